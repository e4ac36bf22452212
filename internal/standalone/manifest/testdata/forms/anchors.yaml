kind: List
items:
  - {apiVersion: berth.dev/v1, kind: LoadBalancerClaim, metadata: &web {name: web, namespace: default}, spec: {addresses: [127.0.0.1], resources: {limits: {cpu: 1, memory: 50Mi}}}}
  - apiVersion: &core v1
    kind: Service
    metadata: &store
      name: store
      <<: [*web]
    spec: {ports: [{port: 80}]}
  - {apiVersion: *core, kind: Secret, metadata: *store, data: {tls.key: !!binary YS9i}}
