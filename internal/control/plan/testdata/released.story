pool lan {addresses: [192.0.2.1-192.0.2.2], addressesPerNamespace: 9}
claim shop/web {addresses: [192.0.2.1]}
= claim shop/web serves [192.0.2.1]
claim blog/web {addresses: [192.0.2.1]}
= claim blog/web stalled AddressTaken
# The owner deletes its claim and applies it again, while another team waits for the address.
delete claim shop/web
= claim blog/web waits AddressKept: address 192.0.2.1 is kept for the namespace that released it until 1970-01-01T00:31:45Z
claim shop/web {addresses: [192.0.2.1]}
= claim shop/web serves [192.0.2.1]
= claim blog/web stalled AddressTaken
# The claim gets its address back without naming it, though the pool has an unused address. It waits until no speaker answers.
answered 192.0.2.1
delete claim shop/web
! claim shop/web
claim shop/web {}
= claim shop/web waits AddressLingering
answered
= claim shop/web serves [192.0.2.1]
# Another claim of the namespace gets the kept address only when there is no other.
delete claim shop/web
! claim shop/web
claim shop/first {}
= claim shop/first serves [192.0.2.2]
service blog/dns {loadBalancerClass: berth.dev/berth}
= service blog/dns has [] status=0 waits AddressKept: pool lan has no free IPv4 address; wait until ... when a released address stops being kept for its former namespace
claim shop/second {}
= claim shop/second serves [192.0.2.1]
delete service blog/dns
# After keepReleasedFor, any namespace may have the address.
delete claim shop/second
= claim blog/web waits AddressKept
after 14m59s
= claim blog/web waits AddressKept
after 1s
= claim blog/web serves [192.0.2.1]
# A Service gets its address back too.
delete claim shop/first
service shop/dns {loadBalancerClass: berth.dev/berth}
= service shop/dns has [192.0.2.2]
pool lan {addresses: [192.0.2.1-192.0.2.9]}
delete service shop/dns
! lb service.shop.dns
service shop/dns {loadBalancerClass: berth.dev/berth}
= service shop/dns has [192.0.2.2]
# An address that a claim gives up by an edit is kept as well. An admin ends the wait in the pool.
claim blog/web {addresses: [192.0.2.9]}
claim shop/web {addresses: [192.0.2.1]}
= claim shop/web waits AddressKept
pool lan {addresses: [192.0.2.1-192.0.2.9], keepReleasedFor: 0s}
= claim shop/web serves [192.0.2.1]
pool lan {addresses: [192.0.2.1-192.0.2.9], keepReleasedFor: soon}
= pool lan ... stalled InvalidValue: spec.keepReleasedFor "soon" is not a time from 0s to 720h
