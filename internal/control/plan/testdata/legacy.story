pool lan {addresses: [192.0.2.1-192.0.2.9]}
claim shop/web {metadata: {annotations: {ingress.alpha.k8s.io/ingress-class: ingress.alpha.k8s.io/ingress-nginx, ingress.alpha.k8s.io/ingress-vip: 192.0.2.5, ingress.alpha.k8s.io/ingress-cpu: 70m, ingress.alpha.k8s.io/ingress-mem: 60Mi, ingress.alpha.k8s.io/provisioning-required: required}}}
= claim shop/web stalled ClassNotFound: class "nginx"
class nginx {}
= claim shop/web serves [192.0.2.5] ... class=nginx ... limits: cpu: 70m memory: 60Mi requests: cpu: 70m memory: 60Mi;
claim shop/spec {metadata: {annotations: {ingress.alpha.k8s.io/ingress-class: nginx, ingress.alpha.k8s.io/ingress-vip: nonsense, ingress.alpha.k8s.io/ingress-cpu: 70m, ingress.alpha.k8s.io/ingress-mem: 60Mi}}, spec: {className: builtin, addresses: [192.0.2.6], resources: {limits: {cpu: 200m}}}}
= claim shop/spec serves [192.0.2.6] ... class=builtin ... limits: cpu: 200m memory: 60Mi requests: cpu: 200m memory: 60Mi;
claim blog/bad {metadata: {annotations: {ingress.alpha.k8s.io/ingress-mem: lots}}}
= claim blog/bad stalled InvalidValue: annotation ingress.alpha.k8s.io/ingress-mem is "lots" ... such as 50Mi
claim blog/bad {metadata: {annotations: {ingress.alpha.k8s.io/ingress-cpu: "1e999999999"}}}
= claim blog/bad stalled InvalidValue: annotation ingress.alpha.k8s.io/ingress-cpu is "1e999999999"
claim blog/bad {metadata: {annotations: {ingress.alpha.k8s.io/ingress-vip: 127.192.0.1}}}
= claim blog/bad stalled AddressInvalid: address 127.192.0.1 is a loopback address
standalone
= claim blog/bad serves [127.192.0.1]
claim blog/wait {metadata: {annotations: {ingress.alpha.k8s.io/provisioning-required: completed}}}
lb closed {addresses: [198.51.100.1]}
= claim blog/wait waits WaitingForLoadBalancer
lb open {addresses: [198.51.100.2], namespaceSelector: {}}
= claim blog/wait serves [198.51.100.2] on open
