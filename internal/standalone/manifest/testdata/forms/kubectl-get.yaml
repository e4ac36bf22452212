apiVersion: v1
items:
- apiVersion: berth.dev/v1
  kind: LoadBalancerClaim
  metadata:
    deletionTimestamp: "2024-05-01T12:00:00Z"
    finalizers: [berth.dev/recycle]
    generation: 3
    managedFields:
    - fieldsV1: {"f:spec": {}}
    name: web
    namespace: default
    resourceVersion: "71"
    uid: 0c6f7f5e-3d0b-4b49-8f8e-0d1b8a3f7c11
  spec:
    addresses:
    - 127.0.0.1
    resources:
      limits: {cpu: "1", memory: 50Mi}
  status: {className: other, fromALaterRelease: true}
- {apiVersion: v1, kind: Service, metadata: {name: store}, spec: {ports: [{port: 80}]}, status: {loadBalancer: {}}}
- {apiVersion: v1, kind: Secret, metadata: {name: store}, data: {tls.key: YS9i}}
kind: List
metadata:
  resourceVersion: ""
