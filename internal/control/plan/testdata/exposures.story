pool lan {addresses: [192.0.2.1-192.0.2.9], network: {interface: bond0}}
class edge {allowedExposures: [VirtualIP, HostNetwork, NodePort]}
claim shop/web {className: edge}
= claim shop/web serves [192.0.2.1]
# A new default exposure takes no address away.
class edge {allowedExposures: [HostNetwork, VirtualIP, NodePort], network: {cidrs: [10.20.0.0/24]}}
= claim shop/web serves [192.0.2.1]
claim shop/new {className: edge}
= claim shop/new serves [] ... HostNetwork on network 10.20.0.0/24 admin=19254
claim blog/web {className: edge, poolName: lan, listeners: [{name: odd, protocol: HTTP, port: 19255}]}
= claim blog/web serves [] ... HostNetwork on interface bond0 admin=19256
# A new admin port avoids other claims' listeners. An admin port that is in use stays, even if a listener takes it.
claim blog/late {className: edge}
= claim blog/late serves [] ... HostNetwork on network 10.20.0.0/24 admin=19257
claim blog/web {className: edge, poolName: lan, listeners: [{name: odd, protocol: HTTP, port: 19257}]}
= claim blog/late serves [] ... HostNetwork on network 10.20.0.0/24 admin=19257
delete claim blog/late
# The claim's own edit takes the address away, and frees it.
claim shop/web {className: edge, exposure: NodePort}
= claim shop/web serves [] ... NodePort on network 10.20.0.0/24 admin=0
claim blog/next {addresses: [192.0.2.1]}
= claim blog/next waits AddressKept
after 15m
= claim blog/next serves [192.0.2.1]
claim shop/web {className: edge, exposure: VirtualIP}
= claim shop/web serves [192.0.2.2]
! claim shop/web serves ... NodePort
claim shop/new {className: edge, addresses: [192.0.2.5]}
= claim shop/new serves [] ... stalled InvalidValue: spec.addresses asks for 192.0.2.5, but exposure HostNetwork takes no address
claim shop/new {className: edge, listeners: [{name: http, protocol: HTTP, port: 80, nodePort: 30080}]}
= stalled InvalidValue: listener http has nodePort 30080, but the exposure is HostNetwork
claim shop/new {className: edge, listeners: [{name: u, protocol: UDP, port: 7947, backend: {service: {name: a, port: {number: 1}}}}]}
= stalled InvalidValue: listener u has UDP port 7947, which the speakers use
claim shop/new {className: edge, poolName: typo}
= stalled PoolNotFound: pool "typo" does not exist, so its network is unknown
claim shop/new {className: edge, nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [{}]}}}
= stalled InvalidValue: nodeAffinity has no nodeSelectorTerms, an empty one
claim shop/new {className: edge, nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [{matchExpressions: [{key: cores, operator: Gt, values: [many]}]}]}}}
= stalled InvalidValue: nodeAffinity is malformed ... "many"
# A claim whose class is deleted stays on its network, and does not start to listen on every network.
claim shop/new {className: edge}
delete class edge
= claim shop/new serves [] ... HostNetwork on network 10.20.0.0/24 admin=19254 ... stalled ClassNotFound
class keep {allowedExposures: [ClusterLoadBalancer], reclaimPolicy: Retain, service: {annotations: {"a b": c}}}
claim shop/cloud {className: keep}
= claim shop/cloud stalled InvalidValue: ... spec.service.annotations has "a b"
class keep {allowedExposures: [ClusterLoadBalancer], reclaimPolicy: Retain}
= claim shop/cloud serves [] ... ClusterLoadBalancer
delete claim shop/cloud
! shop.cloud
