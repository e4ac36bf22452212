apiVersion: berth.dev/v1
kind: LoadBalancerClaim
metadata:
  name: web
  namespace: default
spec:
  addresses: [127.0.0.1]
  resources:
    limits: {cpu: 1, memory: 50Mi}
---
apiVersion: v1
kind: Service
metadata:
  name: store
  namespace: default
spec:
  type: ClusterIP
  ports:
    - {port: 80, targetPort: 80, protocol: TCP}
---
apiVersion: v1
kind: Secret
metadata:
  name: store
  namespace: default
type: Opaque
data:
  tls.key: YS9i
