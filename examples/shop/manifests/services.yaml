apiVersion: v1
kind: Service
metadata: {name: warehouse, namespace: store}
spec:
  selector: {app: warehouse}
  ports: [{name: http, port: 80, targetPort: 8080}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: warehouse, namespace: store}
spec:
  selector: {matchLabels: {app: warehouse}}
  template:
    metadata: {labels: {app: warehouse}}
    spec:
      containers:
        - name: warehouse
          image: localhost/sagamesh-shop:0.2.0
          args: [warehouse]
          readinessProbe: {tcpSocket: {port: 8080}, periodSeconds: 2}
---
apiVersion: v1
kind: Service
metadata: {name: fraud, namespace: store}
spec:
  selector: {app: fraud}
  ports: [{name: grpc, port: 80, targetPort: 8080}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: fraud, namespace: store}
spec:
  selector: {matchLabels: {app: fraud}}
  template:
    metadata: {labels: {app: fraud}}
    spec:
      containers:
        - name: fraud
          image: localhost/sagamesh-shop:0.2.0
          args: [fraud]
          readinessProbe: {tcpSocket: {port: 8080}, periodSeconds: 2}
---
apiVersion: v1
kind: Service
metadata: {name: air, namespace: store}
spec:
  selector: {app: air}
  ports: [{name: http, port: 80, targetPort: 8080}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: air, namespace: store}
spec:
  selector: {matchLabels: {app: air}}
  template:
    metadata: {labels: {app: air}}
    spec:
      containers:
        - name: air
          image: localhost/sagamesh-shop:0.2.0
          args: [air]
          readinessProbe: {tcpSocket: {port: 8080}, periodSeconds: 2}
---
apiVersion: v1
kind: Service
metadata: {name: road, namespace: store}
spec:
  selector: {app: road}
  ports: [{name: http, port: 80, targetPort: 8080}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: road, namespace: store}
spec:
  selector: {matchLabels: {app: road}}
  template:
    metadata: {labels: {app: road}}
    spec:
      containers:
        - name: road
          image: localhost/sagamesh-shop:0.2.0
          args: [road]
          readinessProbe: {tcpSocket: {port: 8080}, periodSeconds: 2}
---
apiVersion: v1
kind: Service
metadata: {name: storefront, namespace: store}
spec:
  selector: {app: storefront}
  ports: [{name: http, port: 80, targetPort: 8080}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: storefront, namespace: store}
spec:
  selector: {matchLabels: {app: storefront}}
  template:
    metadata: {labels: {app: storefront}}
    spec:
      containers:
        - name: storefront
          image: localhost/sagamesh-shop:0.2.0
          args: [storefront]
          readinessProbe: {tcpSocket: {port: 8080}, periodSeconds: 2}
---
# It stands for a company outside, so it has no sidecar.
apiVersion: v1
kind: Service
metadata: {name: provider, namespace: store}
spec:
  selector: {app: provider}
  ports: [{name: http, port: 80, targetPort: 8080}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: provider, namespace: store}
spec:
  selector: {matchLabels: {app: provider}}
  template:
    metadata: {labels: {app: provider, sagamesh.io/inject: disabled}}
    spec:
      containers:
        - name: provider
          image: localhost/sagamesh-shop:0.2.0
          args: [provider]
          env: [{name: WEBHOOK_URL, value: "http://webhooks-gateway/provider"}]
          readinessProbe: {tcpSocket: {port: 8080}, periodSeconds: 2}
