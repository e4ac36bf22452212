# Addresses on VLAN 20. Only the nodes that have that interface serve them.
# See docs/guides/networks.md.
apiVersion: berth.dev/v1
kind: AddressPool
metadata:
  name: dmz
spec:
  addresses: [10.20.0.100-10.20.0.119]
  network: {interface: bond0.20}
  autoAssign: false
---
apiVersion: berth.dev/v1
kind: LoadBalancerClaim
metadata: {name: public, namespace: shop}
spec: {poolName: dmz}
---
# Proxies listen on the nodes' own addresses in the office network. A claim's poolName can choose another network.
apiVersion: berth.dev/v1
kind: LoadBalancerClass
metadata:
  name: office
spec:
  allowedExposures: [HostNetwork]
  network: {cidrs: [10.30.0.0/24]}
---
apiVersion: berth.dev/v1
kind: LoadBalancerClaim
metadata: {name: intranet, namespace: shop}
spec: {className: office}
