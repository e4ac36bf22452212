# Claims served by an F5 BIG-IP. First, in Berth's namespace:
#   kubectl create secret generic bigip --from-literal=username=berth --from-file=password --from-file=ca.crt
apiVersion: berth.dev/v1
kind: AddressPool
metadata:
  name: bigip
spec:
  # Unused, and on the network where the device meets its clients.
  addresses:
    - 198.51.100.100-198.51.100.199
  # Only claims of the class below take from it.
  autoAssign: false
---
apiVersion: berth.dev/v1
kind: LoadBalancerClass
metadata:
  name: bigip
spec:
  provider: f5
  f5:
    url: https://bigip.example.com
    clusterName: east
    credentialsSecretName: bigip
  defaults:
    poolName: bigip
---
apiVersion: berth.dev/v1
kind: LoadBalancerClaim
metadata: {name: appliance, namespace: shop}
spec: {className: bigip}
