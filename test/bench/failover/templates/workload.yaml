apiVersion: v1
kind: Namespace
metadata:
  name: bench
  annotations: {berth.dev/max-load-balancers: "60"}
---
apiVersion: berth.dev/v1
kind: AddressPool
metadata: {name: lan}
spec:
  addresses: [198.18.0.140-198.18.0.199, "fd18::140-fd18::199"]
  addressesPerNamespace: 120
  nodeSelector:
    matchLabels: {bench: edge}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: echo, namespace: bench}
spec:
  selector:
    matchLabels: {app: echo}
  template:
    metadata:
      labels: {app: echo}
    spec:
      nodeName: node3
      # A node that boots has forgotten the ports it masqueraded from. A SYN that twice meets the backend's TIME_WAIT for one waits a second.
      initContainers:
        - name: no-time-wait
          image: lab.test/busybox:1
          command: [/bin/sh, -c, "echo 0 >/proc/sys/net/ipv4/tcp_max_tw_buckets"]
          securityContext: {privileged: true}
      containers:
        - name: echo
          image: lab.test/echo:1
          resources:
            requests: {cpu: 500m}
---
# keepalived's addresses reach the backend as those of Berth's Services do: through the holder's kube-proxy rules.
apiVersion: v1
kind: Service
metadata: {name: echo, namespace: bench}
spec:
  selector: {app: echo}
  ports: [{port: 80, targetPort: 8080}]
  ipFamilyPolicy: RequireDualStack
  externalIPs:
  {{- range .Keepalived }}
    - "{{ . }}"
  {{- end }}
---
apiVersion: berth.dev/v1
kind: LoadBalancerClaim
metadata: {name: web, namespace: bench}
spec:
  addresses: [198.18.0.140, "fd18::140"]
  defaultBackend: {service: {name: echo, port: {number: 80}}}
{{- range $i, $addresses := .Services }}
---
apiVersion: v1
kind: Service
metadata:
  name: bulk-{{ $i }}
  namespace: bench
  annotations: {berth.dev/addresses: "{{ $addresses }}"}
spec:
  type: LoadBalancer
  loadBalancerClass: berth.dev/berth
  allocateLoadBalancerNodePorts: false
  ipFamilyPolicy: RequireDualStack
  selector: {app: echo}
  ports: [{port: 80, targetPort: 8080}]
{{- end }}
