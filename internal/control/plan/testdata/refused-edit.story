pool lan {addresses: [192.0.2.1-192.0.2.9]}
class builtin {allowSharing: true, limits: {replicas: 3, resources: {cpu: "1", memory: 1Gi}}}
claim shop/web {replicas: 3, ingressNamespaces: {}, resources: {limits: {cpu: 50m}}}
= claim shop/web serves ... shared=true x3 limits: cpu: 50m memory: 1Gi requests: cpu: 50m memory: 50Mi;
claim shop/web {replicas: 4}
= claim shop/web serves ... x3 ... stalled LimitExceeded: replicas 4 is above the limit of 3 in class builtin; ask for fewer
claim shop/web {resources: {requests: {memory: 2Gi}}}
= claim shop/web serves ... x3 ... stalled LimitExceeded: memory 2Gi is above the limit of 1Gi in class builtin
claim shop/web {resources: {limits: {memory: 50m}}}
= stalled InvalidValue: the memory limit is 50m, too little
claim shop/web {resources: {requests: {cpu: 200m}, limits: {cpu: 100m}}}
= stalled InvalidValue: the cpu request 200m is above its limit 100m
claim shop/web {className: gold}
= claim shop/web serves ... class=builtin ... stalled ClassNotFound: class "gold" does not exist; ... one of: builtin
claim shop/web {exposure: HostNetwork}
= stalled NotAllowed: exposure HostNetwork is not allowed by class builtin
claim shop/web {nodeSelector: {"a b": c}}
= stalled InvalidValue: nodeSelector "a b"
claim shop/web {listeners: [{name: a, protocol: HTTP, port: 80}, {name: b, protocol: HTTPS, port: 80}]}
= stalled InvalidValue: listeners a:80 and b:80
# Old settings outlive a refusal, but a permission does not.
claim shop/web {ingressNamespaces: {}}
class builtin {}
= claim shop/web serves ... shared=false x3 ... stalled NotAllowed: class builtin does not allow ingressNamespaces
delete class builtin
delete pool lan
= claim shop/web serves [192.0.2.1] ... shared=false ... stalled ClassNotFound
class builtin {}
claim shop/web {replicas: 1}
= claim shop/web serves [192.0.2.1] ... x1 requests: cpu: 50m memory: 50Mi;
