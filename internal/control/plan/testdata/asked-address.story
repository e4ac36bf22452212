pool lan {addresses: [192.0.2.100-192.0.2.179]}
node n1 {status: {addresses: [{type: InternalIP, address: 192.0.2.11}]}}
# The claim that names an address gets it, even though the other claim is older.
claim blog/any {}
claim shop/web {addresses: [192.0.2.100]}
= claim shop/web serves [192.0.2.100]
= claim blog/any serves [192.0.2.101]
claim blog/web {addresses: [192.0.2.100]}
= claim blog/web stalled AddressTaken: address 192.0.2.100 is held by another load balancer; remove spec.addresses or choose one of the 78 free addresses in pool lan;
claim blog/web {addresses: [192.0.2.50]}
= claim blog/web stalled AddressOutsidePools: address 192.0.2.50 is in no pool; ... lan (192.0.2.100-192.0.2.179)
claim blog/web {addresses: [192.0.2.300]}
= claim blog/web stalled AddressInvalid: spec.addresses: "192.0.2.300" is not an IP address; write
claim blog/web {addresses: [127.0.0.2]}
= claim blog/web stalled AddressInvalid: address 127.0.0.2 is a loopback address ... berth run
claim blog/web {addresses: [192.0.2.11]}
= claim blog/web stalled AddressInvalid: address 192.0.2.11 clashes with the address of node n1
# The owner moves to another address. The old address is reassigned once it is no longer kept and no speaker answers for it.
claim blog/web {addresses: [192.0.2.100]}
answered 192.0.2.100
claim shop/web {addresses: [192.0.2.150]}
= claim shop/web serves [192.0.2.150]
= claim blog/web waits AddressKept
after 15m
= claim blog/web waits AddressLingering
answered
= claim blog/web serves [192.0.2.100]
claim blog/web {}
= claim blog/web serves [192.0.2.100]
