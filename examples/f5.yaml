# A claim that an F5 BIG-IP serves. First create the device's credentials in Berth's namespace:
#   kubectl create secret generic bigip --from-literal=username=berth --from-file=password --from-file=ca.crt
# See docs/guides/f5.md.
apiVersion: berth.dev/v1
kind: AddressPool
metadata:
  name: bigip
spec:
  # Choose unused addresses on the network where clients reach the device.
  addresses:
    - 198.51.100.100-198.51.100.199
  # Only claims of the class below get addresses from this pool.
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
