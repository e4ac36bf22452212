pool lan {addresses: [192.0.2.1-192.0.2.9], defaultForServices: true}
service shop/tcp {metadata: {annotations: {metallb.universe.tf/allow-shared-ip: dns}}, spec: {ports: [{port: 53, protocol: TCP}]}}
service shop/udp {metadata: {annotations: {metallb.io/allow-shared-ip: dns}}, spec: {ports: [{port: 53, protocol: UDP}]}}
service shop/web {metadata: {annotations: {berth.dev/sharing-key: dns}}, spec: {loadBalancerIP: 192.0.2.1, ports: [{port: 80, protocol: TCP}]}}
= service shop/tcp has [192.0.2.1] status=1;
= service shop/udp has [192.0.2.1] status=1;
= service shop/web has [192.0.2.1] status=1;
= pool lan used=1
inuse 192.0.2.1
service shop/clash {metadata: {annotations: {metallb.io/allow-shared-ip: dns}}, spec: {loadBalancerIP: 192.0.2.1, ports: [{port: 53, protocol: UDP}]}}
= service shop/clash has [] status=0 stalled SharingRefused: port 53/UDP of [192.0.2.1] is used by Service shop/udp
service shop/clash {metadata: {annotations: {metallb.io/allow-shared-ip: other}}, spec: {loadBalancerIP: 192.0.2.1, ports: [{port: 1}]}}
= service shop/clash has [] status=0 stalled AddressTaken ... sharing key is not "other"
service shop/clash {metadata: {annotations: {metallb.io/allow-shared-ip: dns}}, spec: {loadBalancerIP: 192.0.2.1, externalTrafficPolicy: Local, ports: [{port: 1}]}}
= service shop/clash has [] status=0 stalled SharingRefused ... externalTrafficPolicy
delete service shop/clash
# The sharing key alone does not give another team the address. That also needs allowSharing on the pool.
service blog/guest {metadata: {annotations: {metallb.io/allow-shared-ip: dns}}, spec: {loadBalancerIP: 192.0.2.1, ports: [{port: 25, protocol: TCP}]}}
= service blog/guest has [] status=0 stalled SharingRefused ... allowSharing
pool lan {addresses: [192.0.2.1-192.0.2.9], defaultForServices: true, allowSharing: true}
= service blog/guest has [192.0.2.1] status=1;
pool lan {addresses: [192.0.2.1-192.0.2.9], defaultForServices: true}
= service blog/guest has [] status=0 stalled SharingRefused
# The address stays announced when the Service that owns it is deleted or moves, and another Service takes it over.
delete service shop/web
delete service shop/tcp
crash
= lb service.shop.udp [192.0.2.1] Bound
! service.shop.tcp
service shop/late {metadata: {annotations: {metallb.io/allow-shared-ip: dns}}, spec: {ports: [{port: 99, protocol: TCP}]}}
= service shop/late has [192.0.2.1]
service shop/udp {loadBalancerIP: 192.0.2.5}
= service shop/udp has [192.0.2.5]
= lb service.shop.late [192.0.2.1] Bound
inuse
delete service shop/late
= service blog/guest has [] status=0 waits AddressKept
after 15m
= service blog/guest has [192.0.2.1] status=1;
