http:
  routers:
    all: {rule: "PathPrefix(`/`)", service: service, middlewares: [retry, breaker]}
  middlewares:
    retry: {retry: {attempts: 3}}
    breaker: {circuitBreaker: {expression: "NetworkErrorRatio() > 0.5"}}
  services:
    service: {loadBalancer: {servers: [{url: "http://@upstream@:8080"}]}}
