# The chart's values for the cluster suite. This cluster can pull nothing.
prometheus: {image: "localhost/sagamesh-prometheus:1"}
nats: {trial: {enabled: true, image: "localhost/sagamesh-nats:1"}}
sidecar: {imagePullSecrets: [{name: for-sidecars}]}
gateway: {enabled: true, imagePullSecrets: [{name: for-gateways}]}
