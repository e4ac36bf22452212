delete class builtin
claim shop/web {}
= claim shop/web stalled ClassNotFound: class "builtin" does not exist; ask an admin
class builtin {}
= claim shop/web stalled PoolNotFound: no AddressPool serves namespace shop; ask an admin
! lb loadbalancerclaim
pool lan {addresses: [192.0.2.100-192.0.2.199]}
= claim shop/web serves [192.0.2.100] on loadbalancerclaim.shop.web class=builtin ingress=[shop.web] ... x2 requests: cpu: 50m memory: 50Mi;
= pool lan used=1 free=99;
