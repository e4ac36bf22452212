# kube-proxy enforces no access annotation, so a Service that has one is closed, and its address is kept for it.
pool lan {addresses: [192.0.2.1-192.0.2.9], defaultForServices: true}
service shop/db {}
= service shop/db has [192.0.2.1] status=1;
service shop/db {metadata: {annotations: {berth.dev/source-ranges: 10.0.0.0/8}}}
= service shop/db has [] status=0 stalled Unsupported
service shop/db {metadata: {annotations: {berth.io/source-range: 10.0.0.0/8}}}
= service shop/db has [] status=0 stalled Unsupported
service shop/db {metadata: {annotations: {nginx.ingress.kubernetes.io/whitelist-source-range: 10.0.0.0/8}}}
= service shop/db has [] status=0 stalled Unsupported
= lb service.shop.db [192.0.2.1] Bound
service shop/db {loadBalancerSourceRanges: [10.0.0.0/8]}
= service shop/db has [192.0.2.1] status=1;
