apiVersion: v1
kind: Namespace
metadata:
  name: delivery
  labels: {sagamesh.io/inject: enabled}
