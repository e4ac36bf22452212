{apiVersion: apps/v1, kind: Deployment, metadata: {name: store}, spec: {replicas: many}}
---
{apiVersion: serving.knative.dev/v1, kind: Service, metadata: {name: store}}
---
{apiVersion: metallb.io/v1beta1, kind: AddressPool, metadata: {name: lan}}
---
{apiVersion: example.com/v1, kind: AllowList, items: [a, b]}
---
{apiVersion: k8s.io/v1, kind: Loadbalancerclaim, metadata: {name: web}, spec: {addresses: [127.0.0.1], resources: {limits: {cpu: 1, memory: 50Mi}}}}
---
{apiVersion: v1, kind: ServiceList, items: [{metadata: {name: store}, spec: {ports: [{port: 80}]}}]}
---
{apiVersion: v1, kind: SecretList, items: [{metadata: {name: store}, data: {tls.key: YS9i}}]}
