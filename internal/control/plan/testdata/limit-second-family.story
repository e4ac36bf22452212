pool lan {addresses: [192.0.2.1-192.0.2.9, "2001:db8::1-2001:db8::9"], addressesPerNamespace: 1}
claim shop/web {ipFamilies: [IPv6]}
= pool lan used=1
claim shop/web {ipFamilies: [IPv4, IPv6]}
= claim shop/web serves [2001:db8::1] ... stalled LimitExceeded
# An address that the claim gives up does not count against the limit.
claim shop/web {ipFamilies: [IPv4]}
= claim shop/web serves [192.0.2.1]
