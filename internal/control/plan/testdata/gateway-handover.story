# An edit of the claimRef takes effect once the owner has gone, as for a claim.
pool lan {addresses: [192.0.2.1-192.0.2.9]}
lb edge {addresses: [192.0.2.7], claimRef: {kind: Gateway, namespace: shop, name: web}}
gateway shop/web {listeners: [{name: http, port: 80, protocol: HTTP}]}
gateway blog/web {listeners: [{name: http, port: 80, protocol: HTTP}]}
claim shop/web {}
= claim shop/web serves [192.0.2.2]
lb edge {addresses: [192.0.2.7], claimRef: {kind: Gateway, namespace: blog, name: web}}
= claim shop/gateway.web serves [192.0.2.7] on edge
= claim blog/gateway.web serves [192.0.2.1]
# With no claimRef, the LoadBalancer stays with the Gateway, and does not go to the claim of the same name.
lb edge {addresses: [192.0.2.7]}
= claim shop/gateway.web serves [192.0.2.7] on edge
= claim shop/web serves [192.0.2.2]
# A bound claim keeps its LoadBalancer, even if the claimRef now names a Gateway.
lb old {addresses: [192.0.2.8], claimRef: {namespace: news, name: web}}
claim news/web {}
= claim news/web serves [192.0.2.8] on old
lb old {addresses: [192.0.2.8], claimRef: {kind: Gateway, namespace: news, name: web}}
gateway news/web {listeners: [{name: http, port: 80, protocol: HTTP}]}
= claim news/web serves [192.0.2.8] on old
= claim news/gateway.web stalled LoadBalancerTaken
delete claim news/web
= claim news/gateway.web serves [192.0.2.8] on old
# Berth does not serve another controller's Gateway just because a Service of the same name has a LoadBalancer.
service wiki/web {loadBalancerClass: berth.dev/berth, ports: [{port: 80}]}
= service wiki/web has [192.0.2.3]
gateway wiki/web {gatewayClassName: other, listeners: [{name: http, port: 80, protocol: HTTP}]}
! gateway wiki/web
