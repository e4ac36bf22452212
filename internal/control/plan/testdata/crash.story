pool lan {addresses: [192.0.2.1-192.0.2.9]}
claim shop/b {}
crash
# The new leader finds b's address in the ledger, and gives it to no one else.
claim shop/a {addresses: [192.0.2.1]}
= claim shop/b serves [192.0.2.1]
= claim shop/a stalled AddressTaken
# An address is released if its claim is deleted before the LoadBalancer is stored.
claim shop/c {}
crash
delete claim shop/c
= pool lan used=1 free=8;
