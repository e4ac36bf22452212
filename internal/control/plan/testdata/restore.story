# A LoadBalancer that is restored before its claim, with no status, waits for it.
lb loadbalancerclaim.shop.web {metadata: {labels: {app.kubernetes.io/managed-by: berth}}, spec: {addresses: [192.0.2.1], reclaimPolicy: Delete, claimRef: {namespace: shop, name: web}}}
pool lan {addresses: [192.0.2.1-192.0.2.9]}
claim blog/web {}
= claim blog/web serves [192.0.2.2]
= lb loadbalancerclaim.shop.web [192.0.2.1] Reserved
claim shop/web {}
= claim shop/web serves [192.0.2.1]
# A LoadBalancer that is restored after its address was reassigned is stalled, and is not renumbered.
lb loadbalancerclaim.shop.late {metadata: {labels: {app.kubernetes.io/managed-by: berth}}, spec: {addresses: [192.0.2.2], claimRef: {namespace: shop, name: late}}}
claim shop/late {}
= claim shop/late stalled AddressTaken ... held by another load balancer
= claim blog/web serves [192.0.2.2]
delete claim blog/web
= claim shop/late serves [192.0.2.2]
