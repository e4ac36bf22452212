pool lan {addresses: [192.0.2.1-192.0.2.4], addressesPerNamespace: 4}
# kube-proxy also reads the forms with leading zeros, and IPv4 written as IPv6.
service blog/squat {type: ClusterIP, externalIPs: [192.0.2.1, 192.000.002.002, "::ffff:192.0.2.3"], ports: [{port: 80}]}
claim shop/web {}
= claim shop/web serves [192.0.2.4]
! diverted
claim shop/named {addresses: [192.0.2.1]}
= claim shop/named stalled AddressTaken: address 192.0.2.1 is in spec.externalIPs of a Service of another namespace
delete claim shop/named
# A load balancer that already has the address keeps it, and gets a fault.
service blog/squat {type: ClusterIP, externalIPs: [192.0.2.4], ports: [{port: 8080}]}
= claim shop/web serves [192.0.2.4]
= diverted loadbalancerclaim.shop.web stalled ExternalIPInUse: address 192.0.2.4 is in spec.externalIPs of a Service of another namespace
delete service blog/squat
! diverted
# A team may use its own address as an external IP on other ports, and may name its own external IP in a claim.
service shop/old {type: ClusterIP, externalIPs: [192.0.2.1, 192.0.2.4], ports: [{port: 5432}, {port: 80, protocol: UDP}]}
claim shop/named {addresses: [192.0.2.1]}
= claim shop/named serves [192.0.2.1]
! diverted
service shop/old {type: ClusterIP, externalIPs: [192.0.2.1], ports: [{port: 443}]}
= diverted loadbalancerclaim.shop.named stalled ExternalIPInUse: address 192.0.2.1 is in spec.externalIPs of Service shop/old
delete service shop/old
# A Service does not conflict with itself.
service shop/dns {loadBalancerClass: berth.dev/berth, loadBalancerIP: 192.0.2.2, externalIPs: [192.0.2.2], ports: [{port: 53}]}
= service shop/dns has [192.0.2.2]
! diverted
service blog/squat {type: ClusterIP, externalIPs: [192.0.2.2], ports: [{port: 53}]}
= diverted service.shop.dns stalled ExternalIPInUse
