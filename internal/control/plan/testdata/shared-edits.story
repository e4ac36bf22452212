pool lan {addresses: [192.0.2.1-192.0.2.9], defaultForServices: true, allowSharing: true}
service shop/a {metadata: {annotations: {berth.dev/sharing-key: k}}, spec: {ports: [{port: 80}]}}
service shop/b {metadata: {annotations: {berth.dev/sharing-key: k}}, spec: {ports: [{port: 443}]}}
= service shop/b has [192.0.2.1] status=1;
inuse 192.0.2.1
# Services are edited one at a time, and keep their address while they disagree.
service shop/a {metadata: {annotations: {berth.dev/sharing-key: k}}, spec: {externalTrafficPolicy: Local, ports: [{port: 80}]}}
= service shop/b has [192.0.2.1] status=1 stalled SharingRefused ... externalTrafficPolicy
service shop/b {metadata: {annotations: {berth.dev/sharing-key: k}}, spec: {externalTrafficPolicy: Local, ports: [{port: 443}]}}
= service shop/b has [192.0.2.1] status=1;
service shop/a {metadata: {annotations: {berth.dev/sharing-key: new}}, spec: {ports: [{port: 80}]}}
= service shop/b has [192.0.2.1] status=1 stalled AddressTaken ... sharing key
service shop/b {metadata: {annotations: {berth.dev/sharing-key: new}}, spec: {ports: [{port: 443}, {port: 80}]}}
= service shop/b has [192.0.2.1] status=1 stalled SharingRefused: port 80
service shop/b {metadata: {annotations: {berth.dev/sharing-key: new}}, spec: {loadBalancerIP: 203.0.113.9, ports: [{port: 443}]}}
= service shop/b has [192.0.2.1] status=1 stalled AddressOutsidePools
# A Service that takes another team's port loses the shared address.
service blog/c {metadata: {annotations: {berth.dev/sharing-key: new}}, spec: {loadBalancerIP: 192.0.2.1, ports: [{port: 25}]}}
= service blog/c has [192.0.2.1] status=1;
service blog/c {metadata: {annotations: {berth.dev/sharing-key: new}}, spec: {loadBalancerIP: 192.0.2.1, ports: [{port: 80}]}}
= service blog/c has [] status=0 stalled SharingRefused: port 80
# A Service that drops its sharing key gets an address of its own.
service shop/b {ports: [{port: 443}]}
= service shop/b has [192.0.2.2] status=1;
