pool lan {addresses: [192.0.2.1-192.0.2.9]}
class builtin {reclaimPolicy: Retain}
claim shop/first {}
claim shop/web {}
= claim shop/web serves [192.0.2.2]
delete claim shop/web
= lb loadbalancerclaim.shop.web [192.0.2.2] Reserved shop/web;
! claim shop/web
claim blog/web {addresses: [192.0.2.2]}
= claim blog/web stalled AddressTaken ... held by another load balancer
claim shop/other {addresses: [192.0.2.2]}
= claim shop/other stalled AddressTaken ... reserved for shop/web
delete claim shop/other
claim blog/web {loadBalancerName: loadbalancerclaim.shop.web}
= claim blog/web stalled LoadBalancerTaken
claim shop/web {}
= claim shop/web serves [192.0.2.2]
# A bound LoadBalancer is not deleted until its claim is.
delete lb loadbalancerclaim.shop.web
= claim shop/web serves [192.0.2.2]
delete claim shop/web
! lb loadbalancerclaim.shop.web
= pool lan used=1 free=8;
# If someone puts another owner's address in a provisioned LoadBalancer, Berth undoes the edit.
claim shop/other {addresses: [192.0.2.5]}
= claim shop/other serves
lb loadbalancerclaim.shop.first {addresses: [192.0.2.5], claimRef: {namespace: shop, name: first}}
= lb loadbalancerclaim.shop.first [192.0.2.1] Bound shop/first;
