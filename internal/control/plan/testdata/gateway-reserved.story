# A LoadBalancer that is reserved for a Gateway is not for the claim of the same name.
pool lan {addresses: [192.0.2.1-192.0.2.9]}
lb edge {addresses: [192.0.2.7], claimRef: {kind: Gateway, namespace: shop, name: web}}
claim shop/web {loadBalancerName: edge}
= claim shop/web stalled LoadBalancerTaken
gateway shop/web {listeners: [{name: http, port: 80, protocol: HTTP}]}
= claim shop/gateway.web serves [192.0.2.7] on edge
# A retained address waits for the same Gateway.
class builtin {reclaimPolicy: Retain}
gateway blog/web {listeners: [{name: http, port: 80, protocol: HTTP}]}
= claim blog/gateway.web serves [192.0.2.1]
delete gateway blog/web
= lb gateway.blog.web [192.0.2.1] Reserved blog/web
claim blog/web {}
= claim blog/web serves [192.0.2.2]
gateway blog/web {listeners: [{name: http, port: 80, protocol: HTTP}]}
= claim blog/gateway.web serves [192.0.2.1] on gateway.blog.web
