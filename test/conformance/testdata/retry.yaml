apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: failed-attempts, namespace: gateway-conformance-infra}
spec:
  parentRefs: [{name: same-namespace}]
  rules:
    - matches: [{path: {value: /retry/on}}]
      retry: {attempts: 5}
      timeouts: {backendRequest: 1s}
      backendRefs: [{name: infra-backend-v3, port: 8080}]
    - matches: [{path: {value: /retry/off}}]
      timeouts: {backendRequest: 1s}
      backendRefs: [{name: infra-backend-v3, port: 8080}]
