apiVersion: v1
kind: Service
metadata: {name: accounts, namespace: bank}
spec:
  selector: {app: accounts}
  ports: [{name: http, port: 80, targetPort: 8080}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: accounts, namespace: bank}
spec:
  selector: {matchLabels: {app: accounts}}
  template:
    metadata: {labels: {app: accounts}}
    spec:
      containers:
        - name: accounts
          image: localhost/sagamesh-bank:0.2.0
          args: [accounts]
          env: [{name: DATABASE_URL, valueFrom: {secretKeyRef: {name: accounts-db, key: url}}}]
          readinessProbe: {tcpSocket: {port: 8080}, periodSeconds: 2}
---
apiVersion: v1
kind: Service
metadata: {name: fraud, namespace: bank}
spec:
  selector: {app: fraud}
  ports: [{name: http, port: 80, targetPort: 8080}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: fraud, namespace: bank}
spec:
  selector: {matchLabels: {app: fraud}}
  template:
    metadata: {labels: {app: fraud}}
    spec:
      containers:
        - name: fraud
          image: localhost/sagamesh-bank:0.2.0
          args: [fraud]
          readinessProbe: {tcpSocket: {port: 8080}, periodSeconds: 2}
---
apiVersion: v1
kind: Service
metadata: {name: notifications, namespace: bank}
spec:
  selector: {app: notifications}
  ports: [{name: http, port: 80, targetPort: 8080}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: notifications, namespace: bank}
spec:
  selector: {matchLabels: {app: notifications}}
  template:
    metadata: {labels: {app: notifications}}
    spec:
      containers:
        - name: notifications
          image: localhost/sagamesh-bank:0.2.0
          args: [notifications]
          readinessProbe: {tcpSocket: {port: 8080}, periodSeconds: 2}
---
apiVersion: v1
kind: Service
metadata: {name: compliance, namespace: audit}
spec:
  selector: {app: compliance}
  ports: [{name: http, port: 80, targetPort: 8080}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: compliance, namespace: audit}
spec:
  selector: {matchLabels: {app: compliance}}
  template:
    metadata: {labels: {app: compliance}}
    spec:
      containers:
        - name: compliance
          image: localhost/sagamesh-bank:0.2.0
          args: [compliance]
          readinessProbe: {tcpSocket: {port: 8080}, periodSeconds: 2}
