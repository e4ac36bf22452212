%YAML 1.1
---
# only a comment
---
apiVersion: berth.dev/v1
kind: LoadBalancerClaim
metadata: {name: web, creationTimestamp: null}
spec: {addresses: ["127.0.0.1"], listeners: null, resources: {limits: {cpu: "1", memory: 50Mi}}}
...
---
---
{apiVersion: v1, kind: Service, metadata: {name: store}, spec: {ports: [{port: 80}]}}
---
{apiVersion: v1, kind: Secret, metadata: {name: store}, data: {tls.key: b2xk}, stringData: {tls.key: a/b}}
---
