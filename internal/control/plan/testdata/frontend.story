pool lan {addresses: [192.0.2.1-192.0.2.9]}
claim shop/web {}
= frontend shop/web trusts [] log=false drain=1m0s external=false: http HTTP 80, https HTTPS 443;
# A port number can be used once for TCP and once for UDP.
claim shop/web {listeners: [{name: t, protocol: TCP, port: 53, backend: {service: {name: a, port: {number: 54}}}}, {name: u, protocol: UDP, port: 53, backend: {service: {name: b, port: {number: 55}}}}]}
= frontend shop/web ... : t TCP 53 -> a:54, u UDP 53 -> b:55;
! stalled
claim shop/web {listeners: [{name: t, protocol: TCP, port: 80, backend: {service: {name: a, port: {number: 1}}}}, {name: h, protocol: HTTP, port: 80}]}
= stalled InvalidValue: listeners t:80 and h:80
claim shop/web {listeners: [{name: t, protocol: TCP, port: 22}]}
= stalled InvalidValue: listener t has protocol TCP but no backend; give a backend
claim shop/web {listeners: [{name: h, protocol: HTTP, port: 80, proxyProtocol: true}]}
= stalled InvalidValue: listener h has proxyProtocol, but no peer is trusted ... trustedProxies
claim shop/web {trustedProxies: [10.0.0.0/8], listeners: [{name: u, protocol: UDP, port: 53, proxyProtocol: true, backend: {service: {name: b, port: {number: 53}}}}]}
= stalled InvalidValue: listener u is UDP
claim shop/web {trustedProxies: [10.0.0.7/8]}
= stalled InvalidValue: trustedProxies has "10.0.0.7/8", which is not the CIDR of a network
claim shop/web {drainTimeout: 2h}
= stalled InvalidValue: drainTimeout "2h" is not a time from 0s to 1h
= frontend shop/web trusts [] log=false drain=1m0s external=false: t TCP 53 -> a:54, u UDP 53 -> b:55;
# The class's defaults apply, and the claim can override them.
class builtin {allowExternalName: true, defaults: {trustedProxies: [10.0.0.0/8], accessLog: true, drainTimeout: 5m}}
claim shop/web {listeners: [{name: h, protocol: HTTP, port: 80, proxyProtocol: true}]}
= frontend shop/web trusts [10.0.0.0/8] log=true drain=5m0s external=true: h HTTP 80 [proxy protocol];
claim shop/web {trustedProxies: ["2001:db8::/32"], accessLog: false, drainTimeout: 0s}
= frontend shop/web trusts [2001:db8::/32] log=false drain=0s external=true
# A claim loses a permission when its class stops giving it, even while the claim is stalled.
class builtin {allowExternalName: true, namespaceSelector: {matchLabels: {team: blog}}}
= frontend shop/web trusts [2001:db8::/32] log=false drain=0s external=false
