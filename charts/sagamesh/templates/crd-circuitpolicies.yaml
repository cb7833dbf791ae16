# Generated from crds/src by: UPDATE=1 cargo test -p sagamesh-crds
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: circuitpolicies.sagamesh.io
spec:
  group: sagamesh.io
  names:
    categories:
    - sagamesh
    kind: CircuitPolicy
    plural: circuitpolicies
    singular: circuitpolicy
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.targetRef.name
      name: Service
      type: string
    - jsonPath: .status.endpoints
      name: Endpoints
      type: integer
    - jsonPath: .status.openBreakers
      name: Open-Breakers
      type: integer
    - jsonPath: .status.barriers[0].state
      name: Barrier
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          Timeouts, retries, circuit breaking and idempotency keys for calls to one
          Service.
        properties:
          spec:
            description: >-
              Lives beside the Service that it protects, and applies to all its callers. A
              section that is absent is off.
            properties:
              allow:
                description: "Who may call. Absent: anyone. Empty: no one."
                items:
                  description: A namespace, or one ServiceAccount or Saga in it.
                  properties:
                    namespace:
                      description: The caller's namespace.
                      type: string
                    saga:
                      description: Only steps of this Saga.
                      nullable: true
                      type: string
                    serviceAccount:
                      description: Only pods of this ServiceAccount.
                      nullable: true
                      type: string
                  required:
                  - namespace
                  type: object
                nullable: true
                type: array
              breaker:
                description: >-
                  Stops calling an endpoint that keeps failing. Each calling pod keeps its own.
                  `{}` gives the defaults.
                nullable: true
                properties:
                  consecutiveFailures:
                    description: >-
                      Opens after this many failures in a row. A failure is a 5xx, a timeout or a
                      broken connection. Default 5.
                    minimum: 0.0
                    type: integer
                  failureRate:
                    description: Opens when this percentage of the calls in `window` failed. Default 50.
                    minimum: 0.0
                    type: integer
                  minimumCalls:
                    description: Rates count only once `window` holds this many calls. Default 20.
                    minimum: 0.0
                    type: integer
                  openFor:
                    description: How long it stays open before it lets probes through. Default 10s.
                    type: string
                  probes:
                    description: How many calls must succeed to close it. One failure opens it again. Default 1.
                    minimum: 0.0
                    type: integer
                  slowCall:
                    description: Opens when too many of the calls in `window` were slow.
                    nullable: true
                    properties:
                      longerThan:
                        description: A call is slow when its response takes longer than this to start.
                        type: string
                      rate:
                        description: The percentage of slow calls that opens the breaker. Default 50.
                        minimum: 0.0
                        nullable: true
                        type: integer
                    required:
                    - longerThan
                    type: object
                  window:
                    description: The time over which rates are taken. Default 10s.
                    type: string
                type: object
              bulkhead:
                description: Caps the calls in flight from each calling pod.
                nullable: true
                properties:
                  maxConcurrent:
                    description: Calls in flight, each until its response has ended. Default 100.
                    minimum: 0.0
                    type: integer
                  maxWaiting:
                    description: Calls that may wait for a place. Any more get 503 `overloaded`. Default 0.
                    minimum: 0.0
                    type: integer
                type: object
              fallback:
                description: >-
                  What a caller gets when the breaker is open or the last attempt failed. Exactly
                  one kind.
                nullable: true
                properties:
                  enqueue:
                    description: "For a POST: respond 202 with a Location, and deliver the request later."
                    nullable: true
                    type: object
                  lastGood:
                    description: The last 200 that this pod got for the same GET with the same headers.
                    nullable: true
                    properties:
                      maxAge:
                        description: An older response is not used. Default 10m.
                        type: string
                    type: object
                  respond:
                    description: A fixed response.
                    nullable: true
                    properties:
                      body:
                        description: A string is sent as it is, and anything else as JSON.
                        x-kubernetes-preserve-unknown-fields: true
                      headers:
                        additionalProperties:
                          type: string
                        description: Content-Type follows from the body unless it is set here.
                        nullable: true
                        type: object
                      status:
                        description: Default 200.
                        maximum: 65535.0
                        minimum: 0.0
                        nullable: true
                        type: integer
                    type: object
                  service:
                    description: Call another Service of this namespace.
                    nullable: true
                    properties:
                      name:
                        description: The other Service's name.
                        type: string
                      port:
                        description: By default, the port that was called.
                        maximum: 65535.0
                        minimum: 0.0
                        nullable: true
                        type: integer
                    required:
                    - name
                    type: object
                type: object
              idempotency:
                description: >-
                  Delivers a POST or PATCH with an Idempotency-Key at most once, over all
                  replicas. `{}` gives the defaults.
                nullable: true
                properties:
                  barrier:
                    description: >-
                      The service inserts each request's Sagamesh-Barrier header into this table, in
                      the transaction that makes its change. A call in doubt is then settled without a
                      person.
                    nullable: true
                    properties:
                      postgres:
                        description: Where the table is.
                        properties:
                          caFrom:
                            description: >-
                              The server's CA in PEM, in such a Secret, where the system's roots do not cover
                              it.
                            nullable: true
                            properties:
                              key:
                                description: The key in it.
                                type: string
                              name:
                                description: "A Secret in the same namespace, labelled sagamesh.io/readable: \"true\"."
                                type: string
                            required:
                            - key
                            - name
                            type: object
                          table:
                            description: TABLE or SCHEMA.TABLE. Default sagamesh_barrier.
                            type: string
                          urlFrom:
                            description: "A postgres:// URL of the service's own database, in a Secret labelled sagamesh.io/readable: \"true\". Its host is a Service, or an outside host in the chart's `egress.allow`."
                            properties:
                              key:
                                description: The key in it.
                                type: string
                              name:
                                description: "A Secret in the same namespace, labelled sagamesh.io/readable: \"true\"."
                                type: string
                            required:
                            - key
                            - name
                            type: object
                        required:
                        - urlFrom
                        type: object
                      revision:
                        description: >-
                          A barrier that is distrusted stays so. Mend the service, and then raise this
                          number. Default 0. Default 0.
                        minimum: 0.0
                        type: integer
                    required:
                    - postgres
                    type: object
                  credentialHeaders:
                    description: >-
                      A repeat with other values in these headers is refused, so that no one sees
                      another's response. By default, every header whose name suggests a credential or a
                      user.
                    items:
                      type: string
                    nullable: true
                    type: array
                  declinedStatuses:
                    description: Further statuses by which this service means "I did nothing".
                    items:
                      maximum: 65535.0
                      minimum: 0.0
                      type: integer
                    type: array
                  keys:
                    description: "optional; required: 400 without one; generate: the caller's sidecar adds one. Default optional."
                    enum:
                    - optional
                    - required
                    - generate
                    type: string
                  maxRun:
                    description: >-
                      After this long without a response, a call's outcome counts as unknown. Default
                      5m.
                    type: string
                  scopeHeaders:
                    description: >-
                      With other values in these headers, such as a tenant's id, the same key is
                      another entry.
                    items:
                      type: string
                    type: array
                  ttl:
                    description: How long a key is remembered. Default 24h.
                    type: string
                  wait:
                    description: How long a duplicate waits for the first call's response. Default 10s.
                    type: string
                type: object
              retry:
                description: Sends a failed request again, where that is safe. `{}` gives the defaults.
                nullable: true
                properties:
                  attempts:
                    description: Including the first. Default 3.
                    minimum: 0.0
                    type: integer
                  backoff:
                    description: >-
                      The wait between attempts. A Retry-After is obeyed; one longer than `max` ends
                      the retries.
                    properties:
                      initial:
                        description: >-
                          The wait before the first retry. It doubles each time, less up to half at
                          random. Default 100ms.
                        nullable: true
                        type: string
                      max:
                        description: The longest wait. Default 5s in a CircuitPolicy, and 1m in a Saga.
                        nullable: true
                        type: string
                    type: object
                  budget:
                    description: Caps each calling pod's retries.
                    properties:
                      minPerSecond:
                        description: Retries allowed each second on top of that. Default 10.
                        minimum: 0.0
                        type: integer
                      percent:
                        description: Retries per hundred requests of the last ten seconds. Default 20.
                        minimum: 0.0
                        type: integer
                    type: object
                  perTryTimeout:
                    description: How long one attempt may take until its response starts.
                    nullable: true
                    type: string
                  statuses:
                    description: >-
                      The statuses to retry, beside gRPC's UNAVAILABLE and broken connections.
                      Default [429,502,503,504].
                    items:
                      maximum: 65535.0
                      minimum: 0.0
                      type: integer
                    type: array
                type: object
              routes:
                description: The first route that matches a request replaces the sections that it names.
                items:
                  properties:
                    allow:
                      description: Replaces the policy's `allow`.
                      items:
                        description: A namespace, or one ServiceAccount or Saga in it.
                        properties:
                          namespace:
                            description: The caller's namespace.
                            type: string
                          saga:
                            description: Only steps of this Saga.
                            nullable: true
                            type: string
                          serviceAccount:
                            description: Only pods of this ServiceAccount.
                            nullable: true
                            type: string
                        required:
                        - namespace
                        type: object
                      nullable: true
                      type: array
                    breaker:
                      description: Replaces the policy's `breaker`, and opens by itself.
                      nullable: true
                      properties:
                        consecutiveFailures:
                          description: >-
                            Opens after this many failures in a row. A failure is a 5xx, a timeout or a
                            broken connection. Default 5.
                          minimum: 0.0
                          type: integer
                        failureRate:
                          description: Opens when this percentage of the calls in `window` failed. Default 50.
                          minimum: 0.0
                          type: integer
                        minimumCalls:
                          description: Rates count only once `window` holds this many calls. Default 20.
                          minimum: 0.0
                          type: integer
                        openFor:
                          description: How long it stays open before it lets probes through. Default 10s.
                          type: string
                        probes:
                          description: How many calls must succeed to close it. One failure opens it again. Default 1.
                          minimum: 0.0
                          type: integer
                        slowCall:
                          description: Opens when too many of the calls in `window` were slow.
                          nullable: true
                          properties:
                            longerThan:
                              description: A call is slow when its response takes longer than this to start.
                              type: string
                            rate:
                              description: The percentage of slow calls that opens the breaker. Default 50.
                              minimum: 0.0
                              nullable: true
                              type: integer
                          required:
                          - longerThan
                          type: object
                        window:
                          description: The time over which rates are taken. Default 10s.
                          type: string
                      type: object
                    bulkhead:
                      description: Replaces the policy's `bulkhead`, and fills by itself.
                      nullable: true
                      properties:
                        maxConcurrent:
                          description: Calls in flight, each until its response has ended. Default 100.
                          minimum: 0.0
                          type: integer
                        maxWaiting:
                          description: Calls that may wait for a place. Any more get 503 `overloaded`. Default 0.
                          minimum: 0.0
                          type: integer
                      type: object
                    fallback:
                      description: Replaces the policy's `fallback`.
                      nullable: true
                      properties:
                        enqueue:
                          description: "For a POST: respond 202 with a Location, and deliver the request later."
                          nullable: true
                          type: object
                        lastGood:
                          description: The last 200 that this pod got for the same GET with the same headers.
                          nullable: true
                          properties:
                            maxAge:
                              description: An older response is not used. Default 10m.
                              type: string
                          type: object
                        respond:
                          description: A fixed response.
                          nullable: true
                          properties:
                            body:
                              description: A string is sent as it is, and anything else as JSON.
                              x-kubernetes-preserve-unknown-fields: true
                            headers:
                              additionalProperties:
                                type: string
                              description: Content-Type follows from the body unless it is set here.
                              nullable: true
                              type: object
                            status:
                              description: Default 200.
                              maximum: 65535.0
                              minimum: 0.0
                              nullable: true
                              type: integer
                          type: object
                        service:
                          description: Call another Service of this namespace.
                          nullable: true
                          properties:
                            name:
                              description: The other Service's name.
                              type: string
                            port:
                              description: By default, the port that was called.
                              maximum: 65535.0
                              minimum: 0.0
                              nullable: true
                              type: integer
                          required:
                          - name
                          type: object
                      type: object
                    idempotency:
                      description: Replaces the policy's `idempotency`.
                      nullable: true
                      properties:
                        barrier:
                          description: >-
                            The service inserts each request's Sagamesh-Barrier header into this table, in
                            the transaction that makes its change. A call in doubt is then settled without a
                            person.
                          nullable: true
                          properties:
                            postgres:
                              description: Where the table is.
                              properties:
                                caFrom:
                                  description: >-
                                    The server's CA in PEM, in such a Secret, where the system's roots do not cover
                                    it.
                                  nullable: true
                                  properties:
                                    key:
                                      description: The key in it.
                                      type: string
                                    name:
                                      description: "A Secret in the same namespace, labelled sagamesh.io/readable: \"true\"."
                                      type: string
                                  required:
                                  - key
                                  - name
                                  type: object
                                table:
                                  description: TABLE or SCHEMA.TABLE. Default sagamesh_barrier.
                                  type: string
                                urlFrom:
                                  description: "A postgres:// URL of the service's own database, in a Secret labelled sagamesh.io/readable: \"true\". Its host is a Service, or an outside host in the chart's `egress.allow`."
                                  properties:
                                    key:
                                      description: The key in it.
                                      type: string
                                    name:
                                      description: "A Secret in the same namespace, labelled sagamesh.io/readable: \"true\"."
                                      type: string
                                  required:
                                  - key
                                  - name
                                  type: object
                              required:
                              - urlFrom
                              type: object
                            revision:
                              description: >-
                                A barrier that is distrusted stays so. Mend the service, and then raise this
                                number. Default 0. Default 0.
                              minimum: 0.0
                              type: integer
                          required:
                          - postgres
                          type: object
                        credentialHeaders:
                          description: >-
                            A repeat with other values in these headers is refused, so that no one sees
                            another's response. By default, every header whose name suggests a credential or a
                            user.
                          items:
                            type: string
                          nullable: true
                          type: array
                        declinedStatuses:
                          description: Further statuses by which this service means "I did nothing".
                          items:
                            maximum: 65535.0
                            minimum: 0.0
                            type: integer
                          type: array
                        keys:
                          description: "optional; required: 400 without one; generate: the caller's sidecar adds one. Default optional."
                          enum:
                          - optional
                          - required
                          - generate
                          type: string
                        maxRun:
                          description: >-
                            After this long without a response, a call's outcome counts as unknown. Default
                            5m.
                          type: string
                        scopeHeaders:
                          description: >-
                            With other values in these headers, such as a tenant's id, the same key is
                            another entry.
                          items:
                            type: string
                          type: array
                        ttl:
                          description: How long a key is remembered. Default 24h.
                          type: string
                        wait:
                          description: How long a duplicate waits for the first call's response. Default 10s.
                          type: string
                      type: object
                    idempotent:
                      description: >-
                        Whether the service may safely get these requests twice. By default their
                        method tells.
                      nullable: true
                      type: boolean
                    match:
                      description: Which requests it is for.
                      properties:
                        method:
                          description: "In capitals. Absent: any. GET also matches HEAD."
                          nullable: true
                          type: string
                        pathPrefix:
                          description: "Whole segments: /search matches /search/all, and not /searchlight. Absent: any."
                          nullable: true
                          type: string
                      type: object
                    name:
                      description: Names the route in messages.
                      type: string
                    retry:
                      description: Replaces the policy's `retry`, with a budget of its own.
                      nullable: true
                      properties:
                        attempts:
                          description: Including the first. Default 3.
                          minimum: 0.0
                          type: integer
                        backoff:
                          description: >-
                            The wait between attempts. A Retry-After is obeyed; one longer than `max` ends
                            the retries.
                          properties:
                            initial:
                              description: >-
                                The wait before the first retry. It doubles each time, less up to half at
                                random. Default 100ms.
                              nullable: true
                              type: string
                            max:
                              description: The longest wait. Default 5s in a CircuitPolicy, and 1m in a Saga.
                              nullable: true
                              type: string
                          type: object
                        budget:
                          description: Caps each calling pod's retries.
                          properties:
                            minPerSecond:
                              description: Retries allowed each second on top of that. Default 10.
                              minimum: 0.0
                              type: integer
                            percent:
                              description: Retries per hundred requests of the last ten seconds. Default 20.
                              minimum: 0.0
                              type: integer
                          type: object
                        perTryTimeout:
                          description: How long one attempt may take until its response starts.
                          nullable: true
                          type: string
                        statuses:
                          description: >-
                            The statuses to retry, beside gRPC's UNAVAILABLE and broken connections.
                            Default [429,502,503,504].
                          items:
                            maximum: 65535.0
                            minimum: 0.0
                            type: integer
                          type: array
                      type: object
                    timeout:
                      description: Replaces the policy's `timeout`.
                      nullable: true
                      type: string
                  required:
                  - match
                  - name
                  type: object
                nullable: true
                type: array
              targetRef:
                description: The Service, in this namespace.
                properties:
                  kind:
                    description: Always Service. Default Service.
                    enum:
                    - Service
                    type: string
                  name:
                    description: The Service's name.
                    type: string
                  port:
                    description: >-
                      One port of the Service, by number. Needed when it also has ports that are not
                      HTTP.
                    maximum: 65535.0
                    minimum: 0.0
                    nullable: true
                    type: integer
                required:
                - name
                type: object
              timeout:
                description: How long a call may take until its response starts, over all attempts.
                nullable: true
                type: string
            required:
            - targetRef
            type: object
          status:
            nullable: true
            properties:
              barriers:
                description: Each barrier of the policy and its routes, the worst first.
                items:
                  properties:
                    message:
                      description: Why it is not Trusted.
                      nullable: true
                      type: string
                    state:
                      description: >-
                        While it is Unavailable, calls in doubt wait. Distrusted lasts until the
                        barrier's `revision` is raised.
                      enum:
                      - Distrusted
                      - Unavailable
                      - Trusted
                      type: string
                    table:
                      type: string
                  required:
                  - state
                  - table
                  type: object
                nullable: true
                type: array
              conditions:
                description: "`Ready` tells whether the resource is in force, and if not, why."
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
              endpoints:
                description: The Service's ready pods.
                format: int64
                nullable: true
                type: integer
              observedGeneration:
                description: The generation that the conditions describe.
                format: int64
                nullable: true
                type: integer
              openBreakers:
                description: Counts one for each calling pod and endpoint, as of a few seconds ago.
                format: int64
                nullable: true
                type: integer
            type: object
        required:
        - spec
        title: CircuitPolicy
        type: object
    served: true
    storage: true
    subresources:
      status: {}
