pool lan {addresses: [192.0.2.1-192.0.2.9]}
claim shop/web {}
= claim shop/web serves [192.0.2.1]
service shop/dns {loadBalancerClass: berth.dev/berth}
= service shop/dns has [192.0.2.2]
= pool lan used=2 free=7
# Shrinking or deleting a pool renumbers nothing, though there are addresses to move to.
pool lan {addresses: [192.0.2.5-192.0.2.9]}
claim shop/new {}
= claim shop/new serves [192.0.2.5]
= claim shop/web serves [192.0.2.1]
= service shop/dns has [192.0.2.2] status=1
pool other {addresses: [198.51.100.1-198.51.100.9]}
delete pool lan
= claim shop/new serves [192.0.2.5]
= claim shop/web serves [192.0.2.1]
= service shop/dns has [192.0.2.2] status=1
= pool other used=0 free=9
# Each address that is left in no pool is reported, on the pool too while that exists.
= outside loadbalancerclaim.shop.new stalled AddressOutsidePools: no pool lists 192.0.2.5 ... spec.addresses
= outside service.shop.dns ... the annotation berth.dev/addresses
! dropped by
pool lan {addresses: [192.0.2.5-192.0.2.9]}
= dropped by lan stalled AddressOutsidePools: load balancers still use 192.0.2.1, 192.0.2.2, which
! dropped by other
! outside loadbalancerclaim.shop.new
# Another pool may take an address over, an owner may move, and an admin's LoadBalancer needs no pool.
pool other {addresses: [192.0.2.2]}
claim shop/web {addresses: [192.0.2.6]}
lb edge {addresses: [203.0.113.1]}
! outside
! dropped by
