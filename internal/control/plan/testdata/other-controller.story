# Naming the address of another controller's Service does not take it from another team.
service shop/old {status: {loadBalancer: {ingress: [{ip: 192.0.2.1}]}}}
service shop/ingress {status: {loadBalancer: {ingress: [{ip: 192.0.2.2}]}}}
pool lan {addresses: [192.0.2.1-192.0.2.9]}
claim blog/web {addresses: [192.0.2.1]}
service blog/dns {loadBalancerClass: berth.dev/berth, loadBalancerIP: 192.0.2.1}
= claim blog/web stalled AddressTaken: address 192.0.2.1 is in use by a Service of another namespace; remove spec.addresses
= service blog/dns has [] status=0 stalled AddressTaken: address 192.0.2.1 is in use by a Service of another namespace
# A team may name the address of its own Service.
claim shop/web {addresses: [192.0.2.2]}
= claim shop/web serves [192.0.2.2]
pool lan {addresses: [192.0.2.1-192.0.2.9], defaultForServices: true}
= service shop/old has [192.0.2.1] status=1;
