# A claim that names no address waits for the first speaker, unless a device is to serve it.
networks awaited
pool lan {addresses: [192.0.2.0-192.0.2.1, 192.0.2.3-192.0.2.4, 192.0.2.254/31], addressesPerNamespace: 9}
claim shop/web {}
= claim shop/web waits NetworksUnknown
claim shop/typo {poolName: nowhere}
= claim shop/typo stalled PoolNotFound
pool far {addresses: [198.51.100.9], autoAssign: false}
class device {provider: f5, f5: {url: "https://bigip.test", clusterName: east, credentialsSecretName: f5}}
claim blog/device {className: device, poolName: far}
= lb loadbalancerclaim.blog.device [198.51.100.9]
claim blog/early {addresses: [192.0.2.255]}
= claim blog/early serves [192.0.2.255]
networks 192.0.2.111/24 via 192.0.2.1
= claim shop/web serves [192.0.2.3]
= pool lan used=2 free=2;
= skipped by lan: 192.0.2.0 (the network address of 192.0.2.0/24), 192.0.2.1 (a gateway), 192.0.2.255 (the broadcast address of 192.0.2.0/24);
# An address that is in use is reported and stays, even if the ledger is lost.
= unusable loadbalancerclaim.blog.early stalled AddressReserved: address 192.0.2.255 is the broadcast address
ledger lost
= claim blog/early serves [192.0.2.255]
! unusable loadbalancerclaim.shop.web
# A claim that is created again does not get its former address back.
delete claim blog/early
! blog/early
claim blog/early {}
= claim blog/early serves [192.0.2.4]
! unusable
# Nobody can ask for a reserved address by name. An admin's LoadBalancer that has one gets a fault.
claim shop/named {addresses: [192.0.2.1]}
= claim shop/named stalled AddressReserved: address 192.0.2.1 is a gateway ... remove spec.addresses
service shop/dns {metadata: {annotations: {berth.dev/addresses: 192.0.2.0}}, spec: {loadBalancerClass: berth.dev/berth}}
= service shop/dns has [] status=0 stalled AddressReserved
lb edge {addresses: [192.0.2.0]}
= unusable edge stalled AddressReserved ... ask an admin to give LoadBalancer edge another address
