node n1 {spec: {podCIDRs: [192.0.2.8/30]}, status: {addresses: [{type: InternalIP, address: 192.0.2.1}]}}
pool lan {addresses: [192.0.2.1-192.0.2.9, "2001:db8::/64"], addressesPerNamespace: 2}
= pool lan used=0 free=9007199254740991 stalled RangeClash: pool lan shares 192.0.2.8-192.0.2.9 with the pod CIDR 192.0.2.8/30 of node n1, 192.0.2.1 with the address of node n1;
claim shop/web {ipFamilies: [IPv4, IPv6]}
= claim shop/web serves [192.0.2.2 2001:db8::1]
claim shop/more {}
= claim shop/more stalled LimitExceeded: namespace shop has reached its limit of 2 addresses in pool lan
claim shop/web {ipFamilies: [IPv4]}
= claim shop/web serves [192.0.2.2] on
= claim shop/more serves [192.0.2.3]
# Neither of two overlapping pools hands out what they share, and nothing is renumbered.
pool other {addresses: [192.0.2.3-192.0.2.6, 192.0.2.99-192.0.2.90], namespaceSelector: {matchLabels: {team: shop}}}
= pool lan ... 192.0.2.3-192.0.2.6 with pool other
= pool other used=1 free=0 stalled InvalidValue: spec.addresses: range "192.0.2.99-192.0.2.90" ends before it starts
= claim shop/more serves [192.0.2.3]
claim blog/web {}
= claim blog/web serves [192.0.2.7]
claim blog/other {poolName: other}
= claim blog/other stalled NotAllowed: pool other is not open to namespace blog
claim blog/other {poolName: nope}
= claim blog/other stalled PoolNotFound: pool "nope" does not exist
