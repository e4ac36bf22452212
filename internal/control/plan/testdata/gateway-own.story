# A claim and a Gateway of the same name get separate load balancers. Both count against claimsPerNamespace.
pool lan {addresses: [192.0.2.1-192.0.2.9]}
class builtin {limits: {claimsPerNamespace: 2}}
claim shop/web {}
gateway shop/web {listeners: [{name: http, port: 80, protocol: HTTP}]}
= claim shop/web serves [192.0.2.1] on loadbalancerclaim.shop.web
= claim shop/gateway.web serves [192.0.2.2] on gateway.shop.web class=builtin ingress=[] classless=false
gateway shop/more {listeners: [{name: http, port: 80, protocol: HTTP}]}
= gateway shop/more on "" hindered NoResources
delete gateway shop/more
# A refused edit takes nothing down.
gateway shop/web {listeners: [{name: http, port: 80, protocol: HTTP}], addresses: [{value: 192.0.2.1}]}
= gateway shop/web on "gateway.web" hindered AddressNotUsable
gateway shop/web {gatewayClassName: mistyped, listeners: [{name: http, port: 80, protocol: HTTP}]}
= gateway shop/web on "gateway.web" refused InvalidParameters
= claim shop/gateway.web serves [192.0.2.2]
delete gateway shop/web
! lb gateway.shop.web
= claim shop/web serves [192.0.2.1]
