# Sends no call and reads no event, until this is false again or someone runs `sagamesh resume`.
paused: false

operator:
  # An empty tag is the chart's appVersion.
  image: {repository: localhost/sagamesh-operator, tag: "", pullPolicy: IfNotPresent}
  imagePullSecrets: []
  resources:
    requests: {cpu: 100m, memory: 64Mi}
    # The operator stays within this. Near it, starts get 429.
    limits: {memory: 1Gi}
  log: info
  # How long its pod waits on a node that is lost, before another is made.
  lostNodeSeconds: 15
  nodeSelector: {}
  tolerations: []
  priorityClassName: ""

sidecar:
  image: {repository: localhost/sagamesh-sidecar, tag: "", pullPolicy: IfNotPresent}
  # Added to each injected pod, as in [{name: registry}]. The Secret must be in that pod's namespace.
  imagePullSecrets: []
  # redirect or explicit. A namespace or a pod overrides it with the annotation sagamesh.io/mode.
  mode: redirect
  # A pod overrides these with the annotations sagamesh.io/cpu-request, cpu-limit, memory-request and memory-limit.
  resources:
    requests: {cpu: 10m, memory: 16Mi}
    limits: {memory: 512Mi}
  log: info

# The pods of ApiGateways. They run from the operator's image.
gateway:
  # With true, the operator may create and change Deployments, Services, ServiceAccounts and PodDisruptionBudgets
  # in any namespace.
  # Unset means false, but an upgrade stops and asks if a gateway is in service.
  enabled:
  # The Secret must be in each gateway's namespace.
  imagePullSecrets: []
  resources:
    requests: {cpu: 50m, memory: 32Mi}
    limits: {memory: 512Mi}

store:
  # The default: one replica, and a volume that outlives `helm uninstall`.
  sqlite:
    # At least this much. A volume grows where its StorageClass allows that, and never shrinks.
    size: 10Gi
    storageClassName: ""
    # For a volume that belongs to root, as a hostPath does: an init container, as root, gives it to the operator's user.
    takeOwnership: false
  # Naming a Secret here chooses PostgreSQL and several replicas. An upgrade carries the SQLite store over.
  postgres:
    # Holds a postgres:// URL.
    urlFrom: {name: "", key: url}
    # Holds the server's CA, where the system's roots do not cover it.
    caFrom: {name: "", key: ca.crt}
    # A Secret with a client certificate. It is mounted at /etc/postgres-client, for the URL's sslcert and sslkey.
    clientSecret: ""
    replicas: 2

# The broker for events. Without one, all else works.
nats:
  # NATS with JetStream, such as nats://nats.messaging:4222. Several go with commas between.
  url: ""
  # A Secret in this namespace with user and password, or token, or creds; and ca.crt for a private CA.
  secret: ""
  # Begins the names of subjects and streams. Installations that share a NATS account each need their own.
  prefix: sagamesh
  # One server for trying events out, in place of the above. Its token is in the Secret sagamesh-nats.
  trial: {enabled: false, image: "nats:2.9-alpine", size: 5Gi}

egress:
  # The outside hosts that steps may call and that Outboxes may read, such as api.example.com or *.example.com.
  allow: []
  # An HTTP proxy through which steps call those hosts, such as http://proxy.corp.example:3128.
  proxy: ""
  # The same from a Secret in the operator's namespace, for a URL with a user and a password.
  proxyFrom: {name: "", key: url}
  # The hosts that are called without the proxy.
  noProxy: []
  # A Secret there with certificates that those hosts may be signed by, beside the system's.
  caFrom: {name: "", key: ca.crt}
  # A Secret there with tls.crt and tls.key. Every host that asks for a client's certificate is shown this one.
  clientCertificateFrom: {name: ""}

access:
  # Who may reach the operator with the sagamesh command. What they may then do is granted in each namespace.
  groups: [system:authenticated]

secrets:
  # Steps read only Secrets labelled sagamesh.io/readable, but RBAC cannot select by label. With false, the operator
  # can get Secrets only in the namespaces where you bind the ClusterRole sagamesh-secret-reader to it.
  clusterWide: true

limits:
  # Starts get 429 while this many runs are in flight on one replica.
  backlog: 5000
  # The most calls that one replica has in flight to a destination whose policy has no bulkhead.
  callsPerDestination: 512
  # How much of the store each namespace's idempotency keys may take.
  ledgerQuotaMiB: 1024

certificates:
  # Renewed halfway through, so sidecars can do without the operator for at least half of this.
  lifetime: 24h
  rootLifetime: 8760h

monitoring:
  # prometheus.io annotations on the operator, and on each injected pod that has none of its own.
  annotations: true
  # These two need the Prometheus Operator's CRDs.
  podMonitor: false
  prometheusRule: false
  # ConfigMaps labelled grafana_dashboard.
  dashboards: true
  # For all of the above but the annotations, such as the label that your Prometheus selects by.
  labels: {}
  # The address of your own copy of docs/reference/alerts.md. If it is set, each alert links to it.
  runbooks: ""

# A small Prometheus for trying Sagamesh out. It has no login, and loses its data when it restarts.
prometheus:
  enabled: false
  image: prom/prometheus:v2.42.0

tracing:
  # A collector that takes OTLP over HTTP, such as http://collector.tracing:4318.
  otlp: ""
