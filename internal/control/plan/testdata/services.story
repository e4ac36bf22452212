pool lan {addresses: [192.0.2.1-192.0.2.9], addressesPerNamespace: 9}
pool dmz {addresses: [198.51.100.1-198.51.100.9], autoAssign: false}
service shop/classless {}
service shop/theirs {loadBalancerClass: example.com/other}
service shop/dns {loadBalancerClass: berth.dev/berth}
= service shop/dns has [192.0.2.1] status=1;
= lb service.shop.dns [192.0.2.1] Bound shop/dns;
! classless
! theirs
# A claim of the same name is another owner.
claim shop/dns {}
= claim shop/dns serves [192.0.2.2]
service shop/dns {loadBalancerClass: berth.dev/berth, loadBalancerIP: 192.0.2.5}
= service shop/dns has [192.0.2.5]
service shop/dns {loadBalancerClass: berth.dev/berth, loadBalancerIP: 192.0.2.2}
= service shop/dns has [192.0.2.5] status=1 stalled AddressTaken: address 192.0.2.2 is held by claim shop/dns; remove spec.loadBalancerIP
service shop/dns {metadata: {annotations: {metallb.universe.tf/address-pool: dmz}}, spec: {loadBalancerClass: berth.dev/berth}}
= service shop/dns has [198.51.100.1] status=1;
service shop/dns {metadata: {annotations: {metallb.io/loadBalancerIPs: 192.0.2.7, metallb.universe.tf/loadBalancerIPs: 192.0.2.8}}, spec: {loadBalancerClass: berth.dev/berth}}
= service shop/dns has [192.0.2.7] status=1;
service shop/dns {metadata: {annotations: {berth.dev/addresses: 192.0.2.8}}, spec: {loadBalancerClass: berth.dev/berth, loadBalancerIP: 192.0.2.9}}
= stalled AddressInvalid: spec.loadBalancerIP is 192.0.2.9 but annotation berth.dev/addresses is "192.0.2.8"
service shop/dns {type: ClusterIP}
! service.shop.dns
service shop/open {metadata: {annotations: {service.beta.kubernetes.io/load-balancer-source-ranges: 10.0.0.0/8}}, spec: {loadBalancerClass: berth.dev/berth}}
= service shop/open has [] status=0 stalled Unsupported ... spec.loadBalancerSourceRanges
# A Service that only prefers dual-stack does without a family that no pool has.
service shop/prefer {loadBalancerClass: berth.dev/berth, ipFamilies: [IPv4, IPv6], ipFamilyPolicy: PreferDualStack}
service shop/require {loadBalancerClass: berth.dev/berth, ipFamilies: [IPv6, IPv4], ipFamilyPolicy: RequireDualStack}
= service shop/prefer has [192.0.2.3] status=1;
= service shop/require has [] status=0 stalled PoolNotFound: no pool assigns IPv6
pool six {addresses: ["2001:db8::/64"]}
= service shop/require has [2001:db8::2 192.0.2.4] status=2;
= service shop/prefer has [192.0.2.3 2001:db8::1] status=2;
