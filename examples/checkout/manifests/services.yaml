# Nothing here knows of Sagamesh. A port named http tells the sidecars that it carries HTTP.
apiVersion: v1
kind: Service
metadata: {name: orders, namespace: shop}
spec:
  selector: {app: orders}
  ports: [{name: http, port: 80, targetPort: 8080}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: orders, namespace: shop}
spec:
  replicas: 1
  selector: {matchLabels: {app: orders}}
  template:
    metadata: {labels: {app: orders}}
    spec:
      containers:
        - name: orders
          image: localhost/sagamesh-checkout:0.2.0
          args: [orders]
          readinessProbe: {tcpSocket: {port: 8080}, periodSeconds: 2}
---
apiVersion: v1
kind: Service
metadata: {name: coupons, namespace: shop}
spec:
  selector: {app: coupons}
  ports: [{name: http, port: 80, targetPort: 8080}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: coupons, namespace: shop}
spec:
  replicas: 1
  selector: {matchLabels: {app: coupons}}
  template:
    metadata: {labels: {app: coupons}}
    spec:
      containers:
        - name: coupons
          image: localhost/sagamesh-checkout:0.2.0
          args: [coupons]
          readinessProbe: {tcpSocket: {port: 8080}, periodSeconds: 2}
---
apiVersion: v1
kind: Service
metadata: {name: inventory, namespace: shop}
spec:
  selector: {app: inventory}
  ports: [{name: http, port: 80, targetPort: 8080}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: inventory, namespace: shop}
spec:
  replicas: 1
  selector: {matchLabels: {app: inventory}}
  template:
    metadata: {labels: {app: inventory}}
    spec:
      containers:
        - name: inventory
          image: localhost/sagamesh-checkout:0.2.0
          args: [inventory]
          readinessProbe: {tcpSocket: {port: 8080}, periodSeconds: 2}
---
apiVersion: v1
kind: Service
metadata: {name: payments, namespace: shop}
spec:
  selector: {app: payments}
  ports: [{name: http, port: 80, targetPort: 8080}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: payments, namespace: shop}
spec:
  replicas: 2
  selector: {matchLabels: {app: payments}}
  template:
    metadata: {labels: {app: payments}}
    spec:
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector: {matchLabels: {app: payments}}
      containers:
        - name: payments
          image: localhost/sagamesh-checkout:0.2.0
          args: [payments]
          readinessProbe: {tcpSocket: {port: 8080}, periodSeconds: 2}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: payments, namespace: shop}
spec:
  maxUnavailable: 1
  selector: {matchLabels: {app: payments}}
---
apiVersion: v1
kind: Service
metadata: {name: bank, namespace: shop}
spec:
  selector: {app: bank}
  ports: [{name: http, port: 80, targetPort: 8080}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: bank, namespace: shop}
spec:
  replicas: 1
  selector: {matchLabels: {app: bank}}
  template:
    metadata: {labels: {app: bank}}
    spec:
      containers:
        - name: bank
          image: localhost/sagamesh-checkout:0.2.0
          args: [bank]
          readinessProbe: {tcpSocket: {port: 8080}, periodSeconds: 2}
---
apiVersion: v1
kind: Service
metadata: {name: courier, namespace: shop}
spec:
  selector: {app: courier}
  ports: [{name: http, port: 80, targetPort: 8080}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: courier, namespace: shop}
spec:
  replicas: 1
  selector: {matchLabels: {app: courier}}
  template:
    metadata: {labels: {app: courier}}
    spec:
      containers:
        - name: courier
          image: localhost/sagamesh-checkout:0.2.0
          args: [courier]
          readinessProbe: {tcpSocket: {port: 8080}, periodSeconds: 2}
