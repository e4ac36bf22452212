# The store fails any story in which a message to one team names another team's object. This story causes each such refusal.
pool lan {addresses: [192.0.2.1-192.0.2.9, 2001:db8::1], defaultForServices: true}
pool shop.only {addresses: [192.0.2.20], autoAssign: false, namespaceSelector: {matchLabels: {team: shop}}}
claim shop/web {addresses: [192.0.2.1]}
service shop/dns {metadata: {annotations: {berth.dev/sharing-key: k}}, spec: {loadBalancerIP: 192.0.2.2, ports: [{port: 53}]}}
lb edge {addresses: [192.0.2.3], namespaceSelector: {}}
claim shop/edge {loadBalancerName: edge}
= claim shop/edge serves
claim blog/a {addresses: [192.0.2.1]}
= claim blog/a stalled AddressTaken: address 192.0.2.1 is held by another load balancer;
claim blog/a {addresses: [192.0.2.20]}
= claim blog/a stalled NotAllowed: address 192.0.2.20 is in a pool that is not open to namespace blog
claim blog/a {loadBalancerName: edge}
= claim blog/a stalled LoadBalancerTaken: LoadBalancer edge is bound to a claim of another namespace
lb restored {addresses: [192.0.2.1], claimRef: {namespace: blog, name: b}}
claim blog/b {}
= claim blog/b stalled AddressTaken
service blog/s {metadata: {annotations: {berth.dev/sharing-key: other}}, spec: {loadBalancerIP: 192.0.2.2, ports: [{port: 53}]}}
= service blog/s has [] status=0 stalled AddressTaken
service blog/s {metadata: {annotations: {berth.dev/sharing-key: k}}, spec: {loadBalancerIP: 192.0.2.2, ports: [{port: 53}]}}
= service blog/s has [] status=0 stalled SharingRefused ... set allowSharing
pool lan {addresses: [192.0.2.1-192.0.2.9, 2001:db8::1], defaultForServices: true, allowSharing: true}
= service blog/s has [] status=0 stalled SharingRefused: port 53
service blog/s {metadata: {annotations: {berth.dev/sharing-key: k}}, spec: {loadBalancerIP: 192.0.2.2, externalTrafficPolicy: Local}}
= service blog/s has [] status=0 stalled SharingRefused ... externalTrafficPolicy
service blog/s {metadata: {annotations: {berth.dev/sharing-key: k, berth.dev/addresses: "192.0.2.2,2001:db8::1"}}, spec: {ipFamilies: [IPv4, IPv6]}}
= service blog/s has [] status=0 stalled SharingRefused ... ask for the same addresses in every Service that shares them
