apiVersion: sagamesh.io/v1alpha1
kind: Saga
metadata: {name: checkout, namespace: shop}
spec:
  inputSchema:
    type: object
    required: [items, amount, card, address]
    properties:
      items: {type: array, items: {type: object, required: [sku, quantity]}}
      amount: {type: integer, minimum: 0, description: in cents}
  steps:
    - name: order
      action: {method: PUT, url: "http://orders/orders/${run.id}"}
      compensate:
        url: http://orders/orders/${run.id}/cancel
        body: {why: "${run.reason}"}
        idempotent: true

    - name: coupon
      when: has(input.coupon)
      action: {method: PUT, url: "http://coupons/coupons/${input.coupon}/uses/${run.id}"}
      compensate: {method: DELETE, url: "http://coupons/coupons/${input.coupon}/uses/${run.id}"}

    - name: stock
      forEach: {items: "${input.items}", maxConcurrent: 5}
      action:
        url: http://inventory/reservations
        body: {order: "${run.id}", sku: "${item.sku}", quantity: "${item.quantity}"}
      compensate: {method: DELETE, url: "http://inventory/reservations/${run.id}/${item.sku}"}

    - name: charge
      action:
        url: http://payments/charges
        body:
          order: ${run.id}
          card: ${input.card}
          amount: "${input.amount - (has(steps.coupon) ? steps.coupon.body.discount : 0)}"
      # Asked only when neither the answer nor the ledger tells whether the card was charged.
      probe: {url: "http://payments/charges/by-order/${run.id}"}
      compensate:
        url: http://payments/charges/${steps.charge.body.id}/refund
        idempotent: true

    # Once the parcel is booked there is no way back.
    - name: courier
      kind: pivot
      action:
        url: http://courier/deliveries
        body: {order: "${run.id}", address: "${input.address}"}
      probe: {url: "http://courier/deliveries/by-order/${run.id}"}

    - name: confirm
      kind: retriable
      action:
        url: http://orders/orders/${run.id}/confirm
        body: {tracking: "${steps.courier.body.tracking}"}
        idempotent: true

  output: {charge: "${steps.charge.body.id}", tracking: "${steps.courier.body.tracking}"}
