servicecidrs 10.96.0.0/16
pool lan {addresses: [10.95.255.255-10.96.0.9, "2001:db8::/64"]}
= pool lan ... stalled RangeClash: pool lan shares 10.96.0.0-10.96.0.9 with the Service CIDR 10.96.0.0/16
claim shop/web {}
claim shop/api {addresses: [10.96.0.1]}
= claim shop/web serves [10.95.255.255]
= claim shop/api stalled AddressInvalid: address 10.96.0.1 clashes with the Service CIDR
claim shop/web {ipFamilies: [IPv6]}
= claim shop/web serves [10.95.255.255] ... stalled Unsupported: this cluster has no IPv6 Service range
