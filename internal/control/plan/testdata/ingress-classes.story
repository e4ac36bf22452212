pool lan {addresses: [192.0.2.1-192.0.2.9]}
ingressclass shop.web {controller: example.com/other}
claim shop/web {}
= claim shop/web stalled IngressClassTaken: IngressClass shop.web belongs to controller example.com/other; give the claim another name
! lb loadbalancerclaim
delete ingressclass shop.web
claim blog/web {}
class builtin {ingressClassGrants: [{name: nginx, default: true, claimRef: {namespace: shop, name: web}}, {name: nginx, claimRef: {namespace: blog, name: web}}, {name: shop.web, claimRef: {namespace: blog, name: web}}]}
= claim shop/web serves ... ingress=[shop.web nginx] classless=true
= claim blog/web serves ... ingress=[blog.web] classless=false
= class builtin stalled IngressClassTaken: the grant of IngressClass nginx to claim blog/web has no effect, since claim shop/web serves it
ingressclass shop.web {controller: example.com/other}
= claim shop/web serves ... ingress=[nginx] ... stalled IngressClassTaken
