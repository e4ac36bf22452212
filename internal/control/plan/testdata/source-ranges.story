# A serving Service whose source ranges stop being enforced is closed, and its address is kept for it.
pool lan {addresses: [192.0.2.1-192.0.2.9], defaultForServices: true}
service shop/db {loadBalancerSourceRanges: [10.0.0.0/8]}
= service shop/db has [192.0.2.1] status=1;
service shop/db {metadata: {annotations: {service.beta.kubernetes.io/load-balancer-source-ranges: 10.0.0.0/8}}}
= service shop/db has [] status=0 stalled Unsupported
= lb service.shop.db [192.0.2.1] Bound
service shop/db {loadBalancerSourceRanges: [10.0.0.0/8]}
= service shop/db has [192.0.2.1] status=1;
