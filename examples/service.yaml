# Two Services of type LoadBalancer that share one address. They need no proxy.
# See docs/guides/services.md.
apiVersion: v1
kind: Service
metadata:
  name: dns-udp
  namespace: shop
  annotations:
    berth.dev/sharing-key: dns
spec:
  type: LoadBalancer
  loadBalancerClass: berth.dev/berth
  selector: {app: dns}
  ports:
    - {name: dns, protocol: UDP, port: 53}
---
apiVersion: v1
kind: Service
metadata:
  name: dns-admin
  namespace: shop
  annotations:
    berth.dev/sharing-key: dns
spec:
  type: LoadBalancer
  loadBalancerClass: berth.dev/berth
  loadBalancerSourceRanges: [192.0.2.0/24]
  selector: {app: dns}
  ports:
    - {name: admin, protocol: TCP, port: 8080}
