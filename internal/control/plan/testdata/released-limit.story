# A namespace cannot hoard a pool by releasing one address after another.
pool lan {addresses: [192.0.2.1-192.0.2.9], addressesPerNamespace: 1}
claim shop/a {}
= claim shop/a serves [192.0.2.1]
delete claim shop/a
! claim shop/a
claim shop/b {addresses: [192.0.2.5]}
= claim shop/b stalled LimitExceeded: namespace shop has reached its limit of 1 addresses in pool lan, counting 1 that it released
claim shop/b {}
= claim shop/b serves [192.0.2.1]
claim shop/b {addresses: [192.0.2.5]}
= claim shop/b serves [192.0.2.5]
claim shop/c {}
= claim shop/c stalled LimitExceeded
