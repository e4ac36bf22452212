pool lan {addresses: [192.0.2.1-192.0.2.9], defaultForServices: true, allowSharing: true}
service shop/a {metadata: {annotations: {berth.dev/sharing-key: k}}, spec: {ports: [{port: 80}]}}
service shop/b {metadata: {annotations: {berth.dev/sharing-key: k}}, spec: {ports: [{port: 443}]}}
= service shop/b has [192.0.2.1] status=1;
service blog/c {metadata: {annotations: {berth.dev/sharing-key: k}}, spec: {loadBalancerIP: 192.0.2.1, ports: [{port: 25}]}}
= service blog/c has [192.0.2.1] status=1;
inuse 192.0.2.1
pool lan {addresses: [192.0.2.5-192.0.2.9], defaultForServices: true, allowSharing: true}
service blog/late {metadata: {annotations: {berth.dev/sharing-key: k}}, spec: {loadBalancerIP: 192.0.2.1, ports: [{port: 26}]}}
= service blog/c has [192.0.2.1] status=1;
= service blog/late has [] status=0 stalled SharingRefused
delete service shop/a
= lb service.shop.b [192.0.2.1] Bound
= service blog/c has [192.0.2.1] status=1;
