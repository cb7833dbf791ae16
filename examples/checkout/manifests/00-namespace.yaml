apiVersion: v1
kind: Namespace
metadata:
  name: shop
  labels: {sagamesh.io/inject: enabled}
