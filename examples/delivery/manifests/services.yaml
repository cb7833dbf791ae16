apiVersion: v1
kind: Service
metadata: {name: monolith, namespace: delivery}
spec:
  selector: {app: monolith}
  ports: [{name: http, port: 80, targetPort: 8080}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: monolith, namespace: delivery}
spec:
  selector: {matchLabels: {app: monolith}}
  template:
    metadata: {labels: {app: monolith}}
    spec:
      containers:
        - name: monolith
          image: localhost/sagamesh-delivery:0.2.0
          args: [monolith]
          readinessProbe: {tcpSocket: {port: 8080}, periodSeconds: 2}
---
apiVersion: v1
kind: Service
metadata: {name: notifications, namespace: delivery}
spec:
  selector: {app: notifications}
  ports: [{name: http, port: 80, targetPort: 8080}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: notifications, namespace: delivery}
spec:
  selector: {matchLabels: {app: notifications}}
  template:
    metadata: {labels: {app: notifications}}
    spec:
      containers:
        - name: notifications
          image: localhost/sagamesh-delivery:0.2.0
          args: [notifications]
          env: [{name: BUG, value: planted}]
          readinessProbe: {tcpSocket: {port: 8080}, periodSeconds: 2}
---
apiVersion: v1
kind: Service
metadata: {name: catalog, namespace: delivery}
spec:
  selector: {app: catalog}
  ports: [{name: http, port: 80, targetPort: 8080}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: catalog, namespace: delivery}
spec:
  selector: {matchLabels: {app: catalog}}
  template:
    metadata: {labels: {app: catalog}}
    spec:
      containers:
        - name: catalog
          image: localhost/sagamesh-delivery:0.2.0
          args: [catalog]
          readinessProbe: {tcpSocket: {port: 8080}, periodSeconds: 2}
---
apiVersion: v1
kind: Service
metadata: {name: payments, namespace: delivery}
spec:
  selector: {app: payments}
  ports: [{name: http, port: 80, targetPort: 8080}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: payments, namespace: delivery}
spec:
  selector: {matchLabels: {app: payments}}
  template:
    metadata: {labels: {app: payments}}
    spec:
      containers:
        - name: payments
          image: localhost/sagamesh-delivery:0.2.0
          args: [payments]
          readinessProbe: {tcpSocket: {port: 8080}, periodSeconds: 2}
---
apiVersion: v1
kind: Service
metadata: {name: auth, namespace: delivery}
spec:
  selector: {app: auth}
  ports: [{name: http, port: 80, targetPort: 8080}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: auth, namespace: delivery}
spec:
  selector: {matchLabels: {app: auth}}
  template:
    metadata: {labels: {app: auth}}
    spec:
      containers:
        - name: auth
          image: localhost/sagamesh-delivery:0.2.0
          args: [auth]
          readinessProbe: {tcpSocket: {port: 8080}, periodSeconds: 2}
