apiVersion: sagamesh.io/v1alpha1
kind: Saga
metadata: {name: book}
spec:
  inputSchema: {type: object, required: [flight, seat, member]}
  # A semantic lock: bookings and cancellations of one flight run one after the other.
  locks: {keys: ["flight/${input.flight}"]}
  steps:
    - name: flight
      action:
        method: GET
        url: http://flights/flights/${input.flight}
        rejectWhen: response.body.cancelled

    - name: seat
      action: {method: PUT, url: "http://seats/seats/${input.flight}/${input.seat}/${run.id}"}
      compensate: {method: DELETE, url: "http://seats/seats/${input.flight}/${input.seat}/${run.id}"}

    # A commutative counter: the member needs no lock, since taking 500 off is right whatever was added in between.
    - name: miles
      after: [flight]
      action: {url: "http://loyalty/miles/${input.member}", body: {add: 500}}
      compensate: {url: "http://loyalty/miles/${input.member}", body: {add: -500}, idempotent: false}

    # Re-reading: a lock binds only sagas. If anything else has written the flight since the first step read it, the
    # service answers 412, and the booking is undone in place of overwriting that change.
    - name: ticket
      kind: pivot
      after: [seat, miles]
      action:
        method: PUT
        url: http://flights/flights/${input.flight}
        headers: {If-Match: "${steps.flight.headers.etag}"}
        body: {cancelled: false, passengers: "${steps.flight.body.passengers + [input.member]}"}
        # A repeat would get 412 for its own first delivery.
        idempotent: false
---
apiVersion: sagamesh.io/v1alpha1
kind: Saga
metadata: {name: cancel-flight}
spec:
  inputSchema: {type: object, required: [flight]}
  locks: {keys: ["flight/${input.flight}"]}
  steps:
    - name: flight
      action: {method: GET, url: "http://flights/flights/${input.flight}"}

    - name: cancel
      kind: pivot
      action:
        method: PUT
        url: http://flights/flights/${input.flight}
        headers: {If-Match: "${steps.flight.headers.etag}"}
        body: {cancelled: true, passengers: []}
        idempotent: false

    - name: miles
      kind: retriable
      forEach: {items: "${steps.flight.body.passengers}", maxConcurrent: 10}
      action: {url: "http://loyalty/miles/${item}", body: {add: -500}, idempotent: false}

    - name: seats
      kind: retriable
      after: [cancel]
      action: {method: DELETE, url: "http://seats/seats/${input.flight}"}
  output: {refunded: "${steps.flight.body.passengers}"}
