# A claim that forwards TCP and UDP as well as serving its Ingresses. The namespace shop needs the Services postgres
# and dns. The Service dns needs port 53 for both protocols.
# See docs/guides/tcp-udp.md.
apiVersion: berth.dev/v1
kind: LoadBalancerClaim
metadata:
  name: mixed
  namespace: shop
spec:
  accessLog: true
  drainTimeout: 10m # database sessions get this long when a proxy is replaced
  listeners:
    - {name: https, protocol: HTTPS, port: 443}
    - {name: db, protocol: TCP, port: 5432, backend: {service: {name: postgres, port: {number: 5432}}}}
    - {name: dns-tcp, protocol: TCP, port: 53, backend: {service: {name: dns, port: {number: 53}}}}
    - {name: dns-udp, protocol: UDP, port: 53, backend: {service: {name: dns, port: {number: 53}}}}
