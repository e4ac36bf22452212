paused true
pool lan {addresses: [192.0.2.1-192.0.2.9], network: {interface: bond0}}
claim shop/web {}
claim shop/new {addresses: [192.0.2.2]}
service shop/dns {loadBalancerClass: berth.dev/berth}
= claim shop/web waits AllocationPaused ... berth.dev/pause-allocation
= claim shop/new waits AllocationPaused
= service shop/dns has [] status=0 waits AllocationPaused
lb loadbalancerclaim.shop.web {metadata: {labels: {app.kubernetes.io/managed-by: berth}}, spec: {addresses: [192.0.2.7], claimRef: {kind: LoadBalancerClaim, namespace: shop, name: web}}}
lb service.shop.dns {metadata: {labels: {app.kubernetes.io/managed-by: berth}}, spec: {addresses: [192.0.2.2], claimRef: {kind: Service, namespace: shop, name: dns}}}
= claim shop/web serves [192.0.2.7]
= service shop/dns has [192.0.2.2] status=1;
paused false
= claim shop/new stalled AddressTaken: address 192.0.2.2 is held by Service shop/dns
# An address stays on its network after its pool is deleted.
delete pool lan
= announce 192.0.2.7 on "bond0";
