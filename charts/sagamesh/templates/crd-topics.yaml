# Generated from crds/src by: UPDATE=1 cargo test -p sagamesh-crds
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: topics.sagamesh.io
spec:
  group: sagamesh.io
  names:
    categories:
    - sagamesh
    kind: Topic
    plural: topics
    singular: topic
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.readers
      name: Readers
      type: string
    - jsonPath: .spec.writers
      name: Writers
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
        description: Shares one of a namespace's topics with other namespaces.
        properties:
          spec:
            description: >-
              Shares the topic of this name. A topic that only its own namespace uses needs
              no Topic.
            properties:
              readers:
                description: Namespaces that may read it, as NAME.NAMESPACE.
                items:
                  type: string
                type: array
              writers:
                description: Namespaces that may publish to it.
                items:
                  type: string
                type: array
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
              observedGeneration:
                description: The generation that the conditions describe.
                format: int64
                nullable: true
                type: integer
            type: object
        required:
        - spec
        title: Topic
        type: object
    served: true
    storage: true
    subresources:
      status: {}
