apiVersion: sagamesh.io/v1alpha1
kind: ApiGateway
metadata: {name: customers, namespace: delivery}
spec:
  jwt:
    issuer: https://id.example
    audiences: [customers]
    jwksUrl: http://auth/jwks
    algorithms: [EdDSA]
    claimHeaders: {X-User: sub}
  rateLimit: {requests: 1000, per: 1s, key: "${jwt.sub}"}
  routes:
    - match: {pathPrefix: /notifications}
      backends:                  # ./strangle changes these weights
        - {name: monolith, weight: 100}
        - {name: notifications, weight: 0, replacePrefix: /}
      stickyBy: "${jwt.sub}"
      mirror: {name: notifications, replacePrefix: /}
    - match: {method: GET, path: "/orders/{id}"}
      aggregate:
        calls:
          - {name: order, url: "http://monolith/users/${jwt.sub}/orders/${params.id}"}
          - {name: names, url: "http://catalog/menus/${calls.order.body.menu}", default: {}}
        body:
          courier: "${calls.order.body.courier}"
          dishes: "${calls.order.body.dishes.map(id, id in calls.names.body ? calls.names.body[id] : id)}"
    - match: {method: POST, path: /checkout}
      start: {saga: place-order, input: {cart: "${request.body}", user: "${jwt.sub}"}}
    - match: {method: GET, pathPrefix: /menus}
      public: true
      backends: [{name: catalog}]
    - match: {method: GET, pathPrefix: /tokens}    # for the example only
      public: true
      backends: [{name: auth}]
---
apiVersion: sagamesh.io/v1alpha1
kind: ApiGateway
metadata: {name: couriers, namespace: delivery}
spec:
  replicas: 1
  jwt:
    issuer: https://id.example
    audiences: [couriers]
    jwksUrl: http://auth/jwks
    algorithms: [EdDSA]
    claimHeaders: {X-User: sub}
  routes:
    - match: {pathPrefix: /deliveries}
      backends: [{name: monolith}]
