apiVersion: v1
kind: Namespace
metadata:
  name: store
  labels: {sagamesh.io/inject: enabled}
