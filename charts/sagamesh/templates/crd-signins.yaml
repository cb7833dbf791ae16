# Generated from crds/src by: UPDATE=1 cargo test -p sagamesh-crds
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: signins.sagamesh.io
spec:
  group: sagamesh.io
  names:
    kind: SignIn
    plural: signins
    singular: signin
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.user.username
      name: User
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Tells the operator who is using the sagamesh command.
        properties:
          spec:
            description: The sagamesh command makes one, and the operator deletes it a moment later.
            properties:
              secretDigest:
                description: Of a secret that only the command knows.
                type: string
              user:
                description: >-
                  Whoever made this resource. The operator's webhook writes it, and clears it at
                  any edit.
                nullable: true
                properties:
                  extra:
                    additionalProperties:
                      items:
                        type: string
                      type: array
                    nullable: true
                    type: object
                  groups:
                    items:
                      type: string
                    nullable: true
                    type: array
                  uid:
                    nullable: true
                    type: string
                  username:
                    nullable: true
                    type: string
                type: object
            required:
            - secretDigest
            type: object
        required:
        - spec
        title: SignIn
        type: object
    served: true
    storage: true
