pool lan {addresses: [192.0.2.1-192.0.2.9]}
pool dmz {addresses: [198.51.100.1-198.51.100.9], autoAssign: false}
claim shop/old {}
= claim shop/old serves [192.0.2.1] ... class=builtin
class gold {metadata: {annotations: {berth.dev/is-default-class: "true"}}, spec: {namespaceSelector: {matchLabels: {team: shop}}, limits: {claimsPerNamespace: 1}, defaults: {poolName: dmz, replicas: 3, resources: {limits: {cpu: 100m, memory: 64Mi}}}}}
claim shop/new {resources: {requests: {cpu: 500m}}}
= claim shop/old serves ... class=builtin
= claim shop/new serves [198.51.100.1] ... class=gold ... x3 limits: memory: 64Mi requests: cpu: 500m memory: 64Mi;
claim blog/web {}
= claim blog/web stalled NotAllowed: class gold is not open to namespace blog
claim shop/old {className: gold}
= claim shop/old serves ... class=builtin ... stalled LimitExceeded: namespace shop has reached its limit of 1 claims of class gold
delete claim shop/new
# The new class's default pool does not renumber the claim. A pool that the claim itself names does.
= claim shop/old serves [192.0.2.1] ... class=gold
pool edge {addresses: [203.0.113.1], autoAssign: false}
claim shop/old {className: gold, poolName: edge}
= claim shop/old serves [203.0.113.1]
class f5 {provider: f5}
claim blog/web {className: f5}
= claim blog/web stalled InvalidValue: class f5 cannot be used; ... spec.f5 is missing
