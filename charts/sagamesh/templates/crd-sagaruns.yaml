# Generated from crds/src by: UPDATE=1 cargo test -p sagamesh-crds
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: sagaruns.sagamesh.io
spec:
  group: sagamesh.io
  names:
    categories:
    - sagamesh
    kind: SagaRun
    plural: sagaruns
    singular: sagarun
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.saga
      name: Saga
      type: string
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.reason
      name: Reason
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: One run of a Saga, started by kubectl apply.
        properties:
          spec:
            description: >-
              Starts the run of this resource's name, once only. It cannot be changed, and
              deleting it does not cancel the run.
            properties:
              input:
                description: >-
                  The run's input. Kubernetes reads numbers as 64-bit values, so write longer
                  ones as strings.
                x-kubernetes-preserve-unknown-fields: true
              saga:
                description: The Saga, in this namespace.
                type: string
            required:
            - saga
            type: object
          status:
            nullable: true
            properties:
              conditions:
                description: "`Ready`: the run has started. `Complete`: it is done. `Failed`: it was undone, abandoned or refused."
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
                description: The generation that the status describes.
                format: int64
                nullable: true
                type: integer
              output:
                description: The Saga's `output`, once the run has completed.
                x-kubernetes-preserve-unknown-fields: true
              phase:
                description: Pending, Running, Compensating, Completed, Compensated or Abandoned.
                nullable: true
                type: string
              reason:
                description: Why the run is stuck, or was undone.
                nullable: true
                type: string
              steps:
                description: Each step's name, state and attempts.
                x-kubernetes-preserve-unknown-fields: true
              stuck:
                description: Whether the run needs attention.
                nullable: true
                type: boolean
              unconfirmed:
                description: Whether a step may have left an effect that the phase does not tell of.
                nullable: true
                type: boolean
            type: object
        required:
        - spec
        title: SagaRun
        type: object
    served: true
    storage: true
    subresources:
      status: {}
