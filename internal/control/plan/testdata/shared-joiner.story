pool lan {addresses: [192.0.2.1-192.0.2.9], defaultForServices: true, allowSharing: true}
service blog/older {ports: [{port: 80}]}
service shop/a {metadata: {annotations: {berth.dev/sharing-key: k}}, spec: {ports: [{port: 443}]}}
service shop/b {metadata: {annotations: {berth.dev/sharing-key: k}}, spec: {ports: [{port: 25}]}}
service blog/younger {ports: [{port: 25}]}
= service shop/b has [192.0.2.2] status=1;
inuse 192.0.2.2
# A Service with an address of its own can join others, whatever its age, but not on a port that one of them uses.
service blog/younger {metadata: {annotations: {berth.dev/sharing-key: k}}, spec: {loadBalancerIP: 192.0.2.2, ports: [{port: 25}]}}
= service blog/younger has [192.0.2.3] status=1 stalled SharingRefused: port 25 ... used by a Service of another namespace
= service shop/b has [192.0.2.2] status=1;
service blog/older {metadata: {annotations: {berth.dev/sharing-key: k}}, spec: {loadBalancerIP: 192.0.2.2, ports: [{port: 80}]}}
= service blog/older has [192.0.2.2] status=1;
! lb service.blog.older
