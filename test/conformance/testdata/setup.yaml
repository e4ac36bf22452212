apiVersion: berth.dev/v1
kind: AddressPool
metadata: {name: lan}
spec:
  addresses: [198.18.0.100-198.18.0.199]
  # The suite keeps nearly all its Gateways in one namespace.
  addressesPerNamespace: 100
  # The end-to-end tests may have just released most of these addresses, from other namespaces.
  keepReleasedFor: 0s
---
# Only a Gateway that names this address gets it, so it is free for the test of static addresses.
apiVersion: berth.dev/v1
kind: AddressPool
metadata: {name: conformance-static}
spec:
  addresses: [198.18.0.250]
  autoAssign: false
---
apiVersion: gateway.networking.k8s.io/v1
kind: GatewayClass
metadata: {name: berth}
spec:
  controllerName: berth.dev/gateway
  parametersRef: {group: berth.dev, kind: LoadBalancerClass, name: builtin}
