# What the examples' comments ask for, and the classes that the operator makes.
{apiVersion: v1, kind: Namespace, metadata: {name: berth-system}}
---
{apiVersion: v1, kind: Namespace, metadata: {name: shop}}
---
{apiVersion: v1, kind: Namespace, metadata: {name: edge}}
---
{apiVersion: v1, kind: Namespace, metadata: {name: argocd}}
---
{apiVersion: berth.dev/v1, kind: LoadBalancerClass, metadata: {name: builtin}}
---
{apiVersion: berth.dev/v1, kind: LoadBalancerClass, metadata: {name: nginx}, spec: {provider: nginx}}
---
{apiVersion: v1, kind: Service, metadata: {name: store, namespace: shop}, spec: {ports: [{port: 80}]}}
---
{apiVersion: v1, kind: Service, metadata: {name: blog, namespace: shop}, spec: {ports: [{port: 80}]}}
---
{apiVersion: v1, kind: Service, metadata: {name: postgres, namespace: shop}, spec: {ports: [{port: 5432}]}}
---
{apiVersion: v1, kind: Service, metadata: {name: dns, namespace: shop}, spec: {ports: [{name: tcp, port: 53}, {name: udp, port: 53, protocol: UDP}]}}
