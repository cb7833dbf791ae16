# Generated from crds/src by: UPDATE=1 cargo test -p sagamesh-crds
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: apigateways.sagamesh.io
spec:
  group: sagamesh.io
  names:
    categories:
    - sagamesh
    kind: ApiGateway
    plural: apigateways
    singular: apigateway
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.address
      name: Address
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
        description: The front door for one kind of client.
        properties:
          spec:
            description: >-
              Each backend's CircuitPolicy applies. Changes take effect without dropping a
              connection.
            properties:
              cors:
                description: Which web pages may call it.
                nullable: true
                properties:
                  credentials:
                    description: Whether pages may send cookies. Not with "*".
                    nullable: true
                    type: boolean
                  exposeHeaders:
                    description: >-
                      The headers that pages may read, beside Location, Retry-After and Sagamesh's
                      own.
                    items:
                      type: string
                    nullable: true
                    type: array
                  origins:
                    description: Such as https://shop.example, or "*".
                    items:
                      type: string
                    type: array
                required:
                - origins
                type: object
              jwt:
                description: With this, each route needs a token unless it is public.
                nullable: true
                properties:
                  algorithms:
                    description: Default RS256 and ES256.
                    items:
                      enum:
                      - RS256
                      - RS384
                      - RS512
                      - PS256
                      - PS384
                      - PS512
                      - ES256
                      - ES384
                      - EdDSA
                      type: string
                    nullable: true
                    type: array
                  audienceClaim:
                    description: >-
                      Default aud. For an issuer that names the client in its place, such as
                      client_id or azp.
                    nullable: true
                    type: string
                  audiences:
                    description: The audience claim must have one of these.
                    items:
                      type: string
                    type: array
                  claimHeaders:
                    additionalProperties:
                      type: string
                    description: >-
                      Headers for backends, each with the claim that fills it, such as sub or
                      realm_access.roles. A client cannot set them.
                    nullable: true
                    type: object
                  issuer:
                    description: What `iss` must be.
                    type: string
                  jwksUrl:
                    description: An https URL, or an http one of a Service.
                    type: string
                required:
                - audiences
                - issuer
                - jwksUrl
                type: object
              rateLimit:
                description: Over all routes that have none of their own.
                nullable: true
                properties:
                  key:
                    description: >-
                      Who a client is, such as "${jwt.sub}". By default, and where this has no value,
                      its address.
                    nullable: true
                    type: string
                  per:
                    description: The time in which a client earns that many.
                    type: string
                  requests:
                    description: On each replica. They may all come at once.
                    minimum: 0.0
                    type: integer
                required:
                - per
                - requests
                type: object
              replicas:
                description: Default 2. Leave it out to let a HorizontalPodAutoscaler scale the Deployment.
                maximum: 65535.0
                minimum: 0.0
                nullable: true
                type: integer
              routes:
                description: The first that matches is taken. Up to 500.
                items:
                  properties:
                    aggregate:
                      description: Builds one response from several GETs.
                      nullable: true
                      properties:
                        body:
                          description: The response. Strings may hold `${...}`.
                          x-kubernetes-preserve-unknown-fields: true
                        calls:
                          description: Up to 32. They go side by side, unless one refers to another above it.
                          items:
                            properties:
                              default:
                                description: "Makes the call optional: this is its body if it fails."
                                x-kubernetes-preserve-unknown-fields: true
                              name:
                                description: Its response is `calls.<name>`, with `status` and `body`.
                                type: string
                              timeout:
                                description: Default 5s.
                                nullable: true
                                type: string
                              url:
                                description: Its host is a Service.
                                type: string
                            required:
                            - name
                            - url
                            type: object
                          type: array
                      required:
                      - body
                      - calls
                      type: object
                    backends:
                      description: Passes the request on to one of these Services.
                      items:
                        properties:
                          name:
                            description: A Service of this namespace.
                            type: string
                          port:
                            description: Default 80.
                            maximum: 65535.0
                            minimum: 0.0
                            nullable: true
                            type: integer
                          replacePrefix:
                            description: Takes the place of the pathPrefix.
                            nullable: true
                            type: string
                          weight:
                            description: >-
                              Its share, against the sum of the route's weights. Needed where there are
                              several.
                            maximum: 65535.0
                            minimum: 0.0
                            nullable: true
                            type: integer
                        required:
                        - name
                        type: object
                      nullable: true
                      type: array
                    match:
                      description: By default, any request.
                      nullable: true
                      properties:
                        escapedSlashes:
                          description: >-
                            Whether a segment such as {id} may hold %2F. Only for backends that do not
                            decode a path before they route it.
                          nullable: true
                          type: boolean
                        headers:
                          additionalProperties:
                            type: string
                          description: Each must be there, with just this value.
                          nullable: true
                          type: object
                        host:
                          description: Such as shop.example or *.shop.example.
                          nullable: true
                          type: string
                        method:
                          description: GET also takes HEAD.
                          nullable: true
                          type: string
                        path:
                          description: >-
                            The whole path. A segment such as {id} takes any, and expressions see it as
                            params.id.
                          nullable: true
                          type: string
                        pathPrefix:
                          description: Whole segments at the start of the path.
                          nullable: true
                          type: string
                      type: object
                    mirror:
                      description: >-
                        Also sends a copy to this Service, and compares its response with the one that
                        the client got.
                      nullable: true
                      properties:
                        ignore:
                          description: Names of JSON fields that may differ, such as a time.
                          items:
                            type: string
                          nullable: true
                          type: array
                        methods:
                          description: Default GET. A copy of a write takes effect too.
                          items:
                            type: string
                          nullable: true
                          type: array
                        name:
                          description: A Service of this namespace.
                          type: string
                        percent:
                          description: Default 100.
                          maximum: 65535.0
                          minimum: 0.0
                          nullable: true
                          type: integer
                        port:
                          description: Default 80.
                          maximum: 65535.0
                          minimum: 0.0
                          nullable: true
                          type: integer
                        replacePrefix:
                          description: Takes the place of the pathPrefix.
                          nullable: true
                          type: string
                      required:
                      - name
                      type: object
                    name:
                      description: For metrics and logs. By default, its method and path.
                      nullable: true
                      type: string
                    public:
                      description: Needs no token, and reads none.
                      nullable: true
                      type: boolean
                    rateLimit:
                      description: In place of the gateway's.
                      nullable: true
                      properties:
                        key:
                          description: >-
                            Who a client is, such as "${jwt.sub}". By default, and where this has no value,
                            its address.
                          nullable: true
                          type: string
                        per:
                          description: The time in which a client earns that many.
                          type: string
                        requests:
                          description: On each replica. They may all come at once.
                          minimum: 0.0
                          type: integer
                      required:
                      - per
                      - requests
                      type: object
                    signal:
                      description: Gives a run a signal. On a route that needs no token, it needs verify.
                      nullable: true
                      properties:
                        body:
                          description: Default "${request.body}".
                          x-kubernetes-preserve-unknown-fields: true
                        id:
                          description: The run's id, such as "${request.body.order}".
                          type: string
                        name:
                          description: The signal that a step of the Saga awaits.
                          type: string
                        saga:
                          description: A Saga of this namespace.
                          type: string
                        when:
                          description: >-
                            A condition. Where it is false, a webhook gets 204 and is passed over, and any
                            other request gets 403.
                          nullable: true
                          type: string
                      required:
                      - id
                      - name
                      - saga
                      type: object
                    start:
                      description: >-
                        Starts a run. Its starter alone can follow it, with a GET of this path and the
                        run's id.
                      nullable: true
                      properties:
                        compensatedStatus:
                          description: For a run that was undone. Default 422.
                          maximum: 65535.0
                          minimum: 0.0
                          nullable: true
                          type: integer
                        input:
                          description: Default "${request.body}".
                          x-kubernetes-preserve-unknown-fields: true
                        saga:
                          description: A Saga of this namespace.
                          type: string
                        wait:
                          description: How long to wait for the run's end before answering 202. Default 10s.
                          nullable: true
                          type: string
                      required:
                      - saga
                      type: object
                    stickyBy:
                      description: Requests with the same value, such as "${jwt.sub}", go to the same backend.
                      nullable: true
                      type: string
                    verify:
                      description: Takes only webhooks with a valid signature. Goes with signal.
                      nullable: true
                      properties:
                        scheme:
                          description: How the sender signs.
                          enum:
                          - stripe
                          - standard-webhooks
                          - github
                          type: string
                        secret:
                          description: >-
                            The signing secret, as the sender shows it. While it is being replaced, it may
                            have one on each line.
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
                      - scheme
                      - secret
                      type: object
                  type: object
                type: array
              serviceType:
                description: Default ClusterIP.
                enum:
                - ClusterIP
                - NodePort
                - LoadBalancer
                - null
                nullable: true
                type: string
              tls:
                description: Serves HTTPS, and redirects HTTP to it.
                nullable: true
                properties:
                  secretName:
                    description: "Has tls.crt and tls.key, and the label sagamesh.io/readable: \"true\". It is read again every few seconds."
                    type: string
                required:
                - secretName
                type: object
              trustedHops:
                description: >-
                  How many proxies of your own stand in front, each adding to X-Forwarded-For.
                  Default 0.
                maximum: 65535.0
                minimum: 0.0
                nullable: true
                type: integer
            required:
            - routes
            type: object
          status:
            nullable: true
            properties:
              address:
                description: >-
                  The load balancer's, once it has one, and otherwise the Service's within the
                  cluster.
                nullable: true
                type: string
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
        title: ApiGateway
        type: object
    served: true
    storage: true
    subresources:
      status: {}
