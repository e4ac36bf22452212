service shop/old {status: {loadBalancer: {ingress: [{ip: 192.0.2.1}]}}}
service shop/elsewhere {status: {loadBalancer: {ingress: [{ip: 203.0.113.1}]}}}
pool lan {addresses: [192.0.2.1-192.0.2.9]}
# While the other controller runs, the addresses of its Services are not handed out.
claim blog/web {}
= claim blog/web serves [192.0.2.2]
! service shop
service shop/new {}
pool lan {addresses: [192.0.2.1-192.0.2.9], defaultForServices: true}
= service shop/old has [192.0.2.1] status=1;
= service shop/new has [192.0.2.3] status=1;
! elsewhere
delete pool lan
= service shop/old has [192.0.2.1] status=1;
pool lan {addresses: [192.0.2.1-192.0.2.9]}
! lb service
= pool lan used=1
