# Generated from crds/src by: UPDATE=1 cargo test -p sagamesh-crds
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: sagas.sagamesh.io
spec:
  group: sagamesh.io
  names:
    categories:
    - sagamesh
    kind: Saga
    plural: sagas
    singular: saga
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.running
      name: Running
      type: integer
    - jsonPath: .status.stuck
      name: Stuck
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
        description: A business operation over several services that ends either done or undone.
        properties:
          spec:
            description: >-
              The steps of a business operation, and how to undo each. A run keeps the
              definition that it started with.
            properties:
              allow:
                description: Pods of other namespaces that may start, read, signal and cancel runs.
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
              inputSchema:
                description: A JSON Schema. A start whose input does not fit it gets 422.
                x-kubernetes-preserve-unknown-fields: true
              labels:
                additionalProperties:
                  type: string
                description: "Up to 8 values by which a run can be found, such as customer: \"${input.email}\". They may read any step."
                nullable: true
                type: object
              locks:
                description: >-
                  Taken all at once before the first step, and shared by all Sagas of the
                  namespace.
                nullable: true
                properties:
                  keys:
                    description: >-
                      Held by one run at a time. An expression that gives a list makes one key of
                      each element.
                    items:
                      type: string
                    nullable: true
                    type: array
                  onConflict:
                    description: "wait (the default): first come, first served. reject: the start gets 409."
                    enum:
                    - wait
                    - reject
                    - null
                    nullable: true
                    type: string
                  shared:
                    description: Held by any number of runs, while none holds the key exclusively.
                    items:
                      type: string
                    nullable: true
                    type: array
                  timeout:
                    description: >-
                      A run that has waited this long is compensated. One that an event started, or
                      that has a step with only `compensate`, is stuck instead, and stays in the queue.
                      Default 10m.
                    nullable: true
                    type: string
                type: object
              maxConcurrentRuns:
                description: Further runs wait as Pending, in the order of their starts. Up to 10,000.
                minimum: 0.0
                nullable: true
                type: integer
              onEnd:
                description: >-
                  A call after any end, retried as a retriable step is. It sees `run.phase`,
                  `run.output` and every step.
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
              output:
                description: What a completed run gives its caller. Strings may hold `${...}`.
                x-kubernetes-preserve-unknown-fields: true
              outputOnFailure:
                description: The same of a compensated run. It may read `run.error`.
                x-kubernetes-preserve-unknown-fields: true
              retention:
                description: >-
                  How long an ended run, and so its id, is kept. A flagged one is kept until it
                  is repaired. Default 168h.
                nullable: true
                type: string
              sensitive:
                description: >-
                  Paths such as input.card. Runs are then stored encrypted, and these values are
                  shown as a mask.
                items:
                  type: string
                nullable: true
                type: array
              steps:
                description: Up to 100.
                items:
                  properties:
                    action:
                      description: The call that does the step.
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
                    after:
                      description: The steps that must end first. By default, the step above.
                      items:
                        type: string
                      nullable: true
                      type: array
                    await:
                      description: Waits for a signal or an event, after the action if there is one.
                      nullable: true
                      properties:
                        event:
                          description: >-
                            An event, in place of a signal. After a publish, it counts from before that is
                            sent.
                          nullable: true
                          properties:
                            runId:
                              description: Which run an event is for, such as "${event.data.runId}".
                              type: string
                            topic:
                              description: NAME, or NAME.NAMESPACE for one that another namespace's Topic shares.
                              type: string
                            types:
                              description: The first event of one of these types ends the wait.
                              items:
                                type: string
                              type: array
                          required:
                          - runId
                          - topic
                          - types
                          type: object
                        rejectWhen:
                          description: >-
                            A condition on `signal` or `event`. Where it is true the step is rejected, and
                            its action is undone, unless this is the reply to a publish or to a call that got
                            202.
                          nullable: true
                          type: string
                        remind:
                          description: >-
                            A call that is sent again and again while the wait lasts. Its failure fails
                            nothing.
                          nullable: true
                          properties:
                            body:
                              description: As in an action.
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
                            every:
                              description: Before the first, and between two. A wait sends up to 1,000.
                              type: string
                            form:
                              additionalProperties:
                                x-kubernetes-preserve-unknown-fields: true
                              description: As in an action.
                              nullable: true
                              type: object
                            headers:
                              additionalProperties:
                                type: string
                              description: As in an action.
                              nullable: true
                              type: object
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
                            url:
                              description: As in an action.
                              type: string
                          required:
                          - every
                          - url
                          type: object
                        signal:
                          description: The signal's name, which no other step may await. One that comes early is kept.
                          nullable: true
                          type: string
                        timeout:
                          description: >-
                            After this long the step fails, and its action is undone. May hold `${...}`. By
                            default it waits without end.
                          nullable: true
                          type: string
                      type: object
                    compensate:
                      description: The call that undoes the step, or `none` with the reason why there is none.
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
                    events:
                      description: "With `track`: the events that tell of this step."
                      nullable: true
                      properties:
                        compensated:
                          description: That it was undone. Without this, the step is taken to need no undoing.
                          nullable: true
                          type: string
                        rejected:
                          description: That it was refused.
                          nullable: true
                          type: string
                        succeeded:
                          description: The type of the event that tells that the step was done.
                          type: string
                      required:
                      - succeeded
                      type: object
                    firstOf:
                      description: >-
                        From 2 to 10 alternatives, in place of an action. The next is tried only on
                        proof that the last had no effect.
                      items:
                        properties:
                          action:
                            description: As in a step.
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
                          compensate:
                            description: As in a step.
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
                          name:
                            description: Later steps read the name of the one that succeeded as `steps.<step>.chosen`.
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
                        required:
                        - action
                        - name
                        type: object
                      nullable: true
                      type: array
                    forEach:
                      description: Runs the action once for each item, each with its own key and compensation.
                      nullable: true
                      properties:
                        items:
                          description: >-
                            A list of up to 1,000, such as "${input.items}". The step's calls see `item`
                            and `index`.
                          x-kubernetes-preserve-unknown-fields: true
                        maxConcurrent:
                          description: How many items are in flight at once. Default 1.
                          maximum: 65535.0
                          minimum: 0.0
                          nullable: true
                          type: integer
                      required:
                      - items
                      type: object
                    kind:
                      description: "compensable (the default): can be undone. pivot: once it succeeds, there is no way back. retriable: comes after that, and is retried until it succeeds."
                      enum:
                      - compensable
                      - pivot
                      - retriable
                      - null
                      nullable: true
                      type: string
                    name:
                      description: Later steps read this one's response as `steps.<name>`.
                      type: string
                    optional:
                      description: If the step fails, whatever it may have done is undone, and the run goes on.
                      nullable: true
                      type: boolean
                    poll:
                      description: Repeats a GET, after the action if there is one, until a condition holds.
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
                        every:
                          description: From one response to the next request. Default 5s.
                          nullable: true
                          type: string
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
                          description: A condition on `response` that tells that the action came to nothing.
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
                          description: >-
                            A condition on `response` that ends the wait. That response is then
                            `steps.<name>.poll`.
                          type: string
                        timeout:
                          description: >-
                            After this long the step fails, and its action is undone. May hold `${...}`.
                            Default 1h.
                          nullable: true
                          type: string
                        url:
                          description: As in an action. It may read this step's own response.
                          type: string
                      required:
                      - succeedWhen
                      - url
                      type: object
                    probe:
                      description: "A GET that tells whether the action happened. A 2xx is read as the action's own response. 404: it did not."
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
                      description: >-
                        How long to seek evidence of what became of a call whose outcome is unknown.
                        Default 1m.
                      nullable: true
                      type: string
                    sleep:
                      description: Waits for a time, and does nothing else.
                      nullable: true
                      properties:
                        for:
                          description: A duration, such as 30m. May hold `${...}`.
                          nullable: true
                          type: string
                        until:
                          description: A time with its offset, such as 2030-01-31T09:00:00Z. May hold `${...}`.
                          nullable: true
                          type: string
                      type: object
                    when:
                      description: A condition. Where it is false, the step is skipped.
                      nullable: true
                      type: string
                    within:
                      description: "With `track`: the run is stuck once the step, or its undoing, has been due for this long. By default, stuckAfter."
                      nullable: true
                      type: string
                  required:
                  - name
                  type: object
                type: array
              stuckAfter:
                description: >-
                  A run that makes no progress for this long, outside a wait, is flagged as
                  stuck. Default 10m.
                nullable: true
                type: string
              timeout:
                description: A run that has not passed its point of no return by then is compensated.
                nullable: true
                type: string
              track:
                description: "Makes it a choreography: it sends nothing, and follows the services' own events."
                nullable: true
                properties:
                  runId:
                    description: >-
                      Which run an event belongs to, such as "${event.data.orderId}". The first event
                      of an id starts its run.
                    type: string
                  topics:
                    description: Where the services publish.
                    items:
                      type: string
                    type: array
                required:
                - runId
                - topics
                type: object
            required:
            - steps
            type: object
          status:
            nullable: true
            properties:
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
                description: >-
                  The steps whose probe has denied an action that is known to have succeeded. Its
                  "no" proves nothing for now.
                items:
                  type: string
                nullable: true
                type: array
              observedGeneration:
                description: The generation that the conditions describe.
                format: int64
                nullable: true
                type: integer
              running:
                description: The runs that have not ended, as of a few seconds ago.
                format: int64
                nullable: true
                type: integer
              stuck:
                description: The runs that need a person.
                format: int64
                nullable: true
                type: integer
            type: object
        required:
        - spec
        title: Saga
        type: object
    served: true
    storage: true
    subresources:
      status: {}
