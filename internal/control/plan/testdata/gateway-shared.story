# A Gateway shares only a claim of its own namespace, and keeps its own address until that claim has one.
pool lan {addresses: [192.0.2.1-192.0.2.9]}
claim blog/web {}
gateway shop/web {listeners: [{name: http, port: 80, protocol: HTTP}]}
= gateway shop/web on "gateway.web";
gateway shop/web {infrastructure: {parametersRef: {group: berth.dev, kind: LoadBalancerClaim, name: web}}, listeners: [{name: http, port: 80, protocol: HTTP}]}
= gateway shop/web on "gateway.web" refused InvalidParameters
claim shop/web {addresses: [192.0.2.1]}
= gateway shop/web on "gateway.web";
claim shop/web {}
= gateway shop/web on "web";
! lb gateway.shop.web
# Each port is opened or refused alone. If two Gateways want one port, the older Gateway gets it.
gateway shop/web {infrastructure: {parametersRef: {group: berth.dev, kind: LoadBalancerClaim, name: web}}, listeners: [{name: a, protocol: TCP, port: 443}, {name: b, protocol: TCP, port: 5432}]}
= gateway shop/web on "web" closed: port 443 of claim shop/web already carries HTTPS; choose another port;
gateway shop/next {infrastructure: {parametersRef: {group: berth.dev, kind: LoadBalancerClaim, name: web}}, listeners: [{name: a, protocol: HTTP, port: 5432}, {name: b, protocol: UDP, port: 5432}, {name: c, protocol: HTTP, port: 9254}]}
= gateway shop/next on "web" closed: port 5432 of claim shop/web already carries TCP; choose another port closed: port 9254 is the proxy's admin port
= frontend shop/web ... gateway-tcp-5432 ... gateway-udp-5432
delete gateway shop/web
= frontend shop/web ... gateway-http-5432
! gateway-tcp-5432
