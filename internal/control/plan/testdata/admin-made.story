pool lan {addresses: [192.0.2.1-192.0.2.9]}
claim shop/web {loadBalancerName: edge}
= claim shop/web stalled LoadBalancerNotFound: LoadBalancer "edge" does not exist
lb edge {addresses: [192.0.2.1]}
= claim shop/web stalled NotAllowed: LoadBalancer edge is not open to namespace shop
lb edge {addresses: [192.0.2.1], claimRef: {namespace: blog, name: web}}
= claim shop/web stalled LoadBalancerTaken: LoadBalancer edge is reserved for a claim of another namespace
lb edge {addresses: [192.0.2.1], namespaceSelector: {matchLabels: {team: shop}}}
= claim shop/web serves [192.0.2.1] on edge
claim shop/next {loadBalancerName: edge}
= claim shop/next stalled LoadBalancerTaken: LoadBalancer edge is bound to claim shop/web
claim shop/web {loadBalancerName: edge, addresses: [192.0.2.2]}
= claim shop/web serves [192.0.2.1] ... stalled LoadBalancerMismatch
delete claim shop/web
= claim shop/next serves [192.0.2.1] on edge
delete claim shop/next
= lb edge [192.0.2.1] Available ;
# A claim that moves to the admin's LoadBalancer gives up its provisioned LoadBalancer.
claim shop/own {}
= claim shop/own serves [192.0.2.2] on loadbalancerclaim.shop.own
claim shop/own {loadBalancerName: edge}
= claim shop/own serves [192.0.2.1] on edge
! lb loadbalancerclaim
# A bad edit of the admin's LoadBalancer takes no address from another owner, and its claim keeps serving.
claim blog/web {addresses: [192.0.2.7]}
= claim blog/web serves [192.0.2.7]
lb edge {addresses: [192.0.2.7], namespaceSelector: {}}
= lb edge [192.0.2.7] Bound shop/own stalled AddressTaken: address 192.0.2.7 is held by another load balancer
= claim shop/own serves [192.0.2.1]
