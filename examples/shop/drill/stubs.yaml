# The shop's services, as far as its sagas can tell. A run that is undone must leave no record standing.
- request: PUT warehouse/reservations/{order}/{line}
  creates: reservation ${params.order}/${params.line}
- request: DELETE warehouse/reservations/{order}/{line}
  deletes: reservation ${params.order}/${params.line}
- request: DELETE warehouse/reservations/{order}

- request: POST fraud/fraud.v1.Fraud/Check
  body: {needsReview: "${request.body.amount > 100000}"}

- request: POST provider/payments
  status: 202
  creates: payment ${request.body["metadata[order]"]}
- request: POST provider/refunds
  status: 202
  deletes: payment ${request.body.order}
  body: {id: refund-1}
- request: GET provider/refunds/refund-1
  body: {status: succeeded, amount: 150000}

- request: POST air/parcels
  creates: air parcel ${request.body.order}
  body: {tracking: air-1}
- request: GET air/parcels/{order}
  reads: air parcel ${params.order}
  body: {tracking: air-1}
- request: POST road/parcels
  creates: road parcel ${run.id}
  body: {tracking: road-1}
- request: GET road/parcels/{order}
  reads: road parcel ${params.order}
  body: {tracking: road-1}

- request: POST storefront/reminders
- request: PUT storefront/orders/{order}
