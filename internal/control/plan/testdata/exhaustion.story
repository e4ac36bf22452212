pool lan {addresses: [192.0.2.1-192.0.2.2], addressesPerNamespace: 9}
claim shop/a {}
claim shop/b {}
claim shop/c {}
= claim shop/c stalled PoolExhausted: pool lan has no free IPv4 address; delete a claim
# While the last holder still answers for the address, the claim waits and is not stalled.
answered 192.0.2.1
delete claim shop/a
= claim shop/c waits AddressLingering: address 192.0.2.1 was released
answered
= claim shop/c serves [192.0.2.1]
! shop.a
# A released address is the last to be used again.
pool lan {addresses: [192.0.2.1-192.0.2.3], addressesPerNamespace: 9}
delete claim shop/b
= pool lan used=1 free=2;
claim shop/d {}
= claim shop/d serves [192.0.2.3]
