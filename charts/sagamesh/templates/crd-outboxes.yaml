# Generated from crds/src by: UPDATE=1 cargo test -p sagamesh-crds
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: outboxes.sagamesh.io
spec:
  group: sagamesh.io
  names:
    categories:
    - sagamesh
    kind: Outbox
    plural: outboxes
    singular: outbox
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.topic
      name: Topic
      type: string
    - jsonPath: .status.backlog
      name: Backlog
      type: integer
    - jsonPath: .status.oldest
      name: Oldest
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
        description: Publishes the rows that a service commits to a table of its own database.
        properties:
          spec:
            description: Each committed row is published at least once, and in order for each key.
            properties:
              columns:
                description: The table's columns, spelled as PostgreSQL has them.
                properties:
                  data:
                    description: "The event's data: json, jsonb or text. Default payload."
                    type: string
                  id:
                    description: >-
                      The event's id. It needs a unique index, which in a partitioned table may have
                      further columns. A value must never be used again. Default id.
                    type: string
                  key:
                    description: >-
                      Events with the same key keep their order. Null asks for no order. Default
                      aggregateid.
                    type: string
                  order:
                    description: A number that rises with each row. Default seq.
                    type: string
                  sentAt:
                    description: A timestamp that is null until the row has been published. Default sent_at.
                    type: string
                  traceparent:
                    description: >-
                      A W3C traceparent, for the trace to go on. By default the column traceparent,
                      if the table has one.
                    nullable: true
                    type: string
                  type:
                    description: The event's type. Default type.
                    type: string
                type: object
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
                    description: TABLE or SCHEMA.TABLE. Default outbox.
                    type: string
                  urlFrom:
                    description: "A postgres:// URL, in a Secret labelled sagamesh.io/readable: \"true\". Its host is a Service, or an outside host in the chart's `egress.allow`."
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
              retention:
                description: How long a sent row is kept. Default 1h, and 168h at most.
                nullable: true
                type: string
              topic:
                description: NAME, or NAME.NAMESPACE for one that another namespace's Topic shares.
                type: string
            required:
            - postgres
            - topic
            type: object
          status:
            nullable: true
            properties:
              backlog:
                description: The rows that have not been published, as of a few seconds ago.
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
              observedGeneration:
                description: The generation that the conditions describe.
                format: int64
                nullable: true
                type: integer
              oldest:
                description: "How long the oldest of them may have waited: the time since the relay last caught up."
                nullable: true
                type: string
            type: object
        required:
        - spec
        title: Outbox
        type: object
    served: true
    storage: true
    subresources:
      status: {}
