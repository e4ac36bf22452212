# A controller as its chart installs it, a second one of another class, and some teams.
{apiVersion: v1, kind: Namespace, metadata: {name: ingress-nginx}}
---
{apiVersion: v1, kind: Namespace, metadata: {name: inner}}
---
{apiVersion: v1, kind: Namespace, metadata: {name: shop}}
---
{apiVersion: networking.k8s.io/v1, kind: IngressClass, metadata: {name: nginx}, spec: {controller: k8s.io/ingress-nginx}}
---
{apiVersion: networking.k8s.io/v1, kind: IngressClass, metadata: {name: inner}, spec: {controller: k8s.io/ingress-nginx-inner}}
---
apiVersion: v1
kind: Pod
metadata: {name: controller-a, namespace: ingress-nginx, labels: {app: edge}}
spec:
  containers:
  - name: controller
    image: controller
    env: [{name: POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}]
    ports: [{name: web, containerPort: 8080}, {name: secure, containerPort: 443}, {name: 2222-tcp, containerPort: 2222}]
    args:
    - /nginx-ingress-controller
    - --configmap=$(POD_NAMESPACE)/settings
    - --tcp-services-configmap
    - $(POD_NAMESPACE)/tcp
    - --udp-services-configmap=$(POD_NAMESPACE)/udp
    - --default-ssl-certificate=$(POD_NAMESPACE)/wildcard
    - --default-backend-service=shop/store
    - --http-port=8080
    - --watch-ingress-without-class=true
    - --enable-ssl-passthrough
---
apiVersion: v1
kind: Pod
metadata: {name: controller-b, namespace: inner}
spec:
  hostNetwork: true
  nodeSelector: {role: ingress}
  containers:
  - name: controller
    image: controller
    args: [/nginx-ingress-controller, --controller-class=k8s.io/ingress-nginx-inner, --ingress-class=inner, --configmap=inner/settings, --watch-namespace=shop]
---
apiVersion: v1
kind: Service
metadata: {name: edge, namespace: ingress-nginx}
spec:
  type: LoadBalancer
  selector: {app: edge}
  ports:
  - {name: http, port: 80, targetPort: web}
  - {name: https, port: 443, targetPort: secure}
  - {name: ssh, port: 22, targetPort: 2222-tcp}
status: {loadBalancer: {ingress: [{ip: 192.0.2.80}]}}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: settings, namespace: ingress-nginx}
data:
  proxy-body-size: 20m
  use-forwarded-headers: "true"
  proxy-real-ip-cidr: 10.1.0.0/16,10.2.0.7
  log-format-upstream: |
    $remote_addr
    $status
---
apiVersion: v1
kind: ConfigMap
metadata: {name: settings, namespace: inner}
data:
  server-snippet: |
    allow 10.0.0.0/8;
    deny all;
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: tcp, namespace: ingress-nginx}, data: {"2222": "shop/store:ssh:PROXY:PROXY"}}
---
{apiVersion: v1, kind: Service, metadata: {name: store, namespace: shop}, spec: {ports: [{name: http, port: 80}, {name: ssh, port: 2022}]}}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: classless, namespace: shop}
spec:
  rules: [{host: shop.test, http: {paths: [{path: /, pathType: Prefix, backend: {service: {name: store, port: {number: 80}}}}]}}]
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: vault, namespace: shop, annotations: {nginx.ingress.kubernetes.io/ssl-passthrough: "true"}}
spec:
  ingressClassName: nginx
  rules: [{host: vault.test, http: {paths: [{path: /, pathType: Prefix, backend: {service: {name: store, port: {number: 80}}}}]}}]
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: staff, namespace: shop}
spec:
  ingressClassName: inner
  rules: [{host: staff.test, http: {paths: [{path: /, pathType: Prefix, backend: {service: {name: store, port: {number: 80}}}}]}}]
---
# A third has hostPorts, a Service that only the cluster reaches, and an --ingress-class that is not its IngressClass's name.
{apiVersion: networking.k8s.io/v1, kind: IngressClass, metadata: {name: ports}, spec: {controller: k8s.io/ingress-nginx-ports}}
---
apiVersion: v1
kind: Pod
metadata: {name: controller-c, namespace: inner}
spec:
  containers:
  - name: controller
    image: controller
    ports: [{containerPort: 80, hostPort: 80}, {containerPort: 2222, hostPort: 22}, {containerPort: 6379}]
    args: [/nginx-ingress-controller, --controller-class=k8s.io/ingress-nginx-ports, --ingress-class=legacy, --tcp-services-configmap=inner/tcp, --publish-service=inner/ports]
---
{apiVersion: v1, kind: Service, metadata: {name: ports, namespace: inner}, spec: {ports: [{name: http, port: 80}, {name: cache, port: 6379}]}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: tcp, namespace: inner}, data: {"2222": "shop/store:ssh", "6379": "shop/store:80"}}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: legacy, namespace: shop, annotations: {kubernetes.io/ingress.class: legacy}}
spec:
  rules: [{host: legacy.test, http: {paths: [{path: /, pathType: Prefix, backend: {service: {name: store, port: {number: 80}}}}]}}]
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: dark, namespace: shop, annotations: {kubernetes.io/ingress.class: ports}}
spec:
  rules: [{host: dark.test, http: {paths: [{path: /, pathType: Prefix, backend: {service: {name: store, port: {number: 80}}}}]}}]
