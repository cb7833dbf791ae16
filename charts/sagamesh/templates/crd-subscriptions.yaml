# Generated from crds/src by: UPDATE=1 cargo test -p sagamesh-crds
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: subscriptions.sagamesh.io
spec:
  group: sagamesh.io
  names:
    categories:
    - sagamesh
    kind: Subscription
    plural: subscriptions
    singular: subscription
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.topic
      name: Topic
      type: string
    - jsonPath: .status.backlog
      name: Backlog
      type: integer
    - jsonPath: .status.failed
      name: Failed
      type: integer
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
        description: Delivers a topic's events to a Service, or starts a saga for each.
        properties:
          spec:
            description: >-
              Starts at the oldest event that is kept. Keys go side by side, and each key's
              events in order.
            properties:
              deliver:
                description: >-
                  A call, as in a step, whose expressions see `event`. Without a body or a form,
                  it is the event in CloudEvents' binary mode. It has 20 attempts by default.
                nullable: true
                properties:
                  body:
                    description: >-
                      Sent as JSON. A string that is only `${...}` keeps its value's type. Under a
                      Content-Type that is not JSON, a string is sent as it is.
                    x-kubernetes-preserve-unknown-fields: true
                  descriptors:
                    description: For a grpc:// URL whose server has no reflection.
                    nullable: true
                    properties:
                      configMap:
                        description: A ConfigMap in the Saga's namespace.
                        type: string
                      key:
                        description: The key of what `protoc --include_imports --descriptor_set_out` wrote.
                        type: string
                    required:
                    - configMap
                    - key
                    type: object
                  form:
                    additionalProperties:
                      x-kubernetes-preserve-unknown-fields: true
                    description: >-
                      Sent as application/x-www-form-urlencoded, in place of a body. Nested values
                      are named as in a[b][0].
                    nullable: true
                    type: object
                  headers:
                    additionalProperties:
                      type: string
                    description: >-
                      Values may hold `${...}`. An Idempotency-Key here is what the service sees in
                      place of Sagamesh's.
                    nullable: true
                    type: object
                  idempotent:
                    description: >-
                      Whether the service may safely get the call twice. True for GET, PUT and
                      DELETE. A POST or PATCH compensation must state it.
                    nullable: true
                    type: boolean
                  input:
                    description: The child's input. Strings may hold `${...}`. Default {}.
                    x-kubernetes-preserve-unknown-fields: true
                  method:
                    description: Default POST.
                    enum:
                    - GET
                    - POST
                    - PUT
                    - PATCH
                    - DELETE
                    - null
                    nullable: true
                    type: string
                  none:
                    description: "Only in `compensate`, and alone: why this step needs no undoing."
                    nullable: true
                    type: string
                  oauth2:
                    description: Gets a token by client credentials, and sends it as Authorization.
                    nullable: true
                    properties:
                      credentialsIn:
                        description: "header (the default): HTTP Basic. body: as fields of the request for a token."
                        enum:
                        - header
                        - body
                        - null
                        nullable: true
                        type: string
                      params:
                        additionalProperties:
                          type: string
                        description: Further fields of the request for a token, such as audience.
                        nullable: true
                        type: object
                      scopes:
                        description: By default, none is asked for.
                        items:
                          type: string
                        nullable: true
                        type: array
                      secret:
                        description: "A Secret labelled sagamesh.io/readable: \"true\", with the keys client_id and client_secret."
                        type: string
                      tokenUrl:
                        description: >-
                          Fixed text. Its host is a Service, or an outside host in the chart's
                          `egress.allow`.
                        type: string
                    required:
                    - secret
                    - tokenUrl
                    type: object
                  publish:
                    description: >-
                      Publishes an event, in place of a request. It is resent until the broker has
                      it, and before any compensation.
                    nullable: true
                    properties:
                      data:
                        description: Strings may hold `${...}`.
                        x-kubernetes-preserve-unknown-fields: true
                      key:
                        description: >-
                          Events with the same key keep their order. Default "${run.id}", and in a
                          compensation its action's.
                        nullable: true
                        type: string
                      topic:
                        description: NAME, or NAME.NAMESPACE for one that another namespace's Topic shares.
                        type: string
                      type:
                        description: The event's type.
                        type: string
                    required:
                    - topic
                    - type
                    type: object
                  rejectWhen:
                    description: >-
                      A condition on `response` that tells rejection. Beyond a 2xx, it counts only
                      where it turns on `response.status`.
                    nullable: true
                    type: string
                  retry:
                    description: How often, and how soon, the call is sent again.
                    nullable: true
                    properties:
                      attempts:
                        description: >-
                          Deliveries, including the first. Default 3. Compensations and retriable steps
                          that are safe to resend never run out.
                        minimum: 0.0
                        nullable: true
                        type: integer
                      backoff:
                        description: The wait between attempts.
                        nullable: true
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
                    type: object
                  saga:
                    description: >-
                      Runs this Saga of the same namespace as a child, in place of a request. Its
                      output is the response's body.
                    nullable: true
                    type: string
                  secretHeaders:
                    additionalProperties:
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
                    description: "Headers read, for each attempt, from Secrets labelled sagamesh.io/readable: \"true\"."
                    nullable: true
                    type: object
                  succeedWhen:
                    description: >-
                      A condition on `response` that tells success. Beyond a 2xx, it counts only
                      where it turns on `response.status`.
                    nullable: true
                    type: string
                  timeout:
                    description: For each attempt. Default 30s.
                    nullable: true
                    type: string
                  url:
                    description: "http, https, grpc or grpcs. Its host is fixed text: a Service, or an outside host in the chart's `egress.allow`."
                    nullable: true
                    type: string
                type: object
              onFailure:
                description: "For an event that is refused, out of attempts, or of unknown outcome. hold (the default): later events of its key wait. deadLetter: they go on. Either way it is kept, and can be replayed."
                enum:
                - hold
                - deadLetter
                - null
                nullable: true
                type: string
              probe:
                description: As in a step.
                nullable: true
                properties:
                  body:
                    description: >-
                      Makes it a POST, or is the message of a gRPC call. That call must change
                      nothing.
                    x-kubernetes-preserve-unknown-fields: true
                  descriptors:
                    description: As in an action.
                    nullable: true
                    properties:
                      configMap:
                        description: A ConfigMap in the Saga's namespace.
                        type: string
                      key:
                        description: The key of what `protoc --include_imports --descriptor_set_out` wrote.
                        type: string
                    required:
                    - configMap
                    - key
                    type: object
                  headers:
                    additionalProperties:
                      type: string
                    description: As in an action.
                    nullable: true
                    type: object
                  oauth2:
                    description: As in an action.
                    nullable: true
                    properties:
                      credentialsIn:
                        description: "header (the default): HTTP Basic. body: as fields of the request for a token."
                        enum:
                        - header
                        - body
                        - null
                        nullable: true
                        type: string
                      params:
                        additionalProperties:
                          type: string
                        description: Further fields of the request for a token, such as audience.
                        nullable: true
                        type: object
                      scopes:
                        description: By default, none is asked for.
                        items:
                          type: string
                        nullable: true
                        type: array
                      secret:
                        description: "A Secret labelled sagamesh.io/readable: \"true\", with the keys client_id and client_secret."
                        type: string
                      tokenUrl:
                        description: >-
                          Fixed text. Its host is a Service, or an outside host in the chart's
                          `egress.allow`.
                        type: string
                    required:
                    - secret
                    - tokenUrl
                    type: object
                  rejectWhen:
                    description: A condition on `response` that tells that it did not.
                    nullable: true
                    type: string
                  secretHeaders:
                    additionalProperties:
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
                    description: As in an action.
                    nullable: true
                    type: object
                  succeedWhen:
                    description: A condition on `response` that tells that the action happened.
                    nullable: true
                    type: string
                  timeout:
                    description: For each poll. Default 30s.
                    nullable: true
                    type: string
                  url:
                    description: As in an action.
                    type: string
                required:
                - url
                type: object
              settleTimeout:
                description: As in a step. Default 1m.
                nullable: true
                type: string
              start:
                description: Starts a run, in place of a call.
                nullable: true
                properties:
                  id:
                    description: The run's id. Default "${event.id}@${event.source}".
                    nullable: true
                    type: string
                  input:
                    description: By default the event's data, or {} if it has none.
                    x-kubernetes-preserve-unknown-fields: true
                  saga:
                    description: A Saga of this namespace.
                    type: string
                required:
                - saga
                type: object
              topic:
                description: NAME, or NAME.NAMESPACE for one that another namespace's Topic shares.
                type: string
              types:
                description: By default, all.
                items:
                  type: string
                nullable: true
                type: array
            required:
            - topic
            type: object
          status:
            nullable: true
            properties:
              backlog:
                description: >-
                  The events that have been neither delivered nor given up on, as of a few
                  seconds ago.
                format: int64
                nullable: true
                type: integer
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
              distrustedProbes:
                description: As in a Saga.
                items:
                  type: string
                nullable: true
                type: array
              failed:
                description: The events that are held or dead-lettered, or have kept failing for ten minutes.
                format: int64
                nullable: true
                type: integer
              observedGeneration:
                description: The generation that the conditions describe.
                format: int64
                nullable: true
                type: integer
            type: object
        required:
        - spec
        title: Subscription
        type: object
    served: true
    storage: true
    subresources:
      status: {}
