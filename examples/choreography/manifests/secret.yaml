apiVersion: v1
kind: Secret
metadata:
  name: database
  labels: {sagamesh.io/readable: "true"}
stringData: {url: "postgres://postgres@127.0.0.1:5544/postgres"}
