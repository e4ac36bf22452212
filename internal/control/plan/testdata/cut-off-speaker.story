pool lan {addresses: [192.0.2.1]}
claim shop/web {}
= claim shop/web serves [192.0.2.1]
cutoff node2 192.0.2.1
delete claim shop/web
! claim shop/web
claim blog/named {addresses: [192.0.2.1]}
claim blog/any {}
after 24h
= claim blog/named waits AddressLingering: address 192.0.2.1 was released, but the speaker on node node2 is cut off
= claim blog/any waits AddressLingering: address 192.0.2.1 was released, but the speaker on node node2 is cut off
# The address's last owner may have it back while the speaker is disconnected.
claim shop/web {}
= claim shop/web serves [192.0.2.1]
delete claim shop/web
! claim shop/web
after 24h
= claim blog/named waits AddressLingering
cutoff
= claim blog/named serves [192.0.2.1]
