# The prefix of every image that Berth runs, such as registry.example.com/platform.
# The default is for images that were imported on each node, and leaves nginx and Traefik their official names.
registry: localhost

image:
  repository: berth
  # Default: the chart's appVersion.
  tag: ""
  # Pins the image, as in sha256:...
  digest: ""
  pullPolicy: IfNotPresent

# Secrets in the release's namespace, as in [{name: registry}]. Proxies use them too.
imagePullSecrets: []

# Tells this cluster from others on the LAN. Give a rebuilt cluster its old one.
# Default: a random one, kept in the Secret berth-feed.
clusterID: ""

crds:
  # Turn this off if you apply deploy/crds.yaml yourself.
  install: true

defaultClass:
  # The operator creates the classes builtin, nginx and traefik when it starts and finds no default class.
  create: true

gatewayAliases:
  # Each Gateway gets the ExternalName Service NAME-berth in its namespace, with its infrastructure labels and annotations.
  # For that the operator may write Services in every namespace.
  enabled: true
  clusterDomain: cluster.local

externalIPs:
  # Only an admin, or whoever is bound to the ClusterRole berth-external-ips, may add an external IP to a Service.
  # If this is off, anyone who can write a Service can take the traffic of any address.
  restrict: true

tenantRoles:
  # Whoever has admin or edit in a namespace may make claims there, and view may read them.
  # If this is off, bind the ClusterRoles berth-claims-edit and berth-claims-view yourself.
  aggregate: true

operator:
  replicas: 2
  # No memory limit, since its caches grow with the cluster.
  resources:
    requests: {cpu: 50m, memory: 128Mi}
  nodeSelector:
    kubernetes.io/os: linux
  tolerations: []
  priorityClassName: system-cluster-critical
  podAnnotations: {}

speaker:
  # Set no CPU limit: a throttled speaker misses heartbeats, and its addresses move.
  resources:
    requests: {cpu: 20m, memory: 32Mi}
  # A node with no speaker holds no address.
  nodeSelector:
    kubernetes.io/os: linux
  tolerations:
    - operator: Exists
  priorityClassName: system-node-critical
  # Without NET_ADMIN a speaker cannot see where kube-proxy's rules lead, or remove the conntrack entries of replaced proxies.
  dropNetAdmin: false
  podAnnotations: {}

# The first two need the Prometheus Operator's CRDs. Give them the labels that your Prometheus selects by.
monitoring:
  serviceMonitor:
    enabled: false
    labels: {}
    # Default: that of your Prometheus.
    interval: ""
  prometheusRule:
    enabled: false
    labels: {}
    # Alerts to leave out, as in [BerthPoolNearlyFull].
    disabledAlerts: []
  # A ConfigMap for Grafana's sidecar.
  dashboard:
    enabled: false
    labels:
      grafana_dashboard: "1"
    # Default: the release's namespace.
    namespace: ""

# A proxy's resources and placement come from its claim and class.
proxy:
  priorityClassName: ""
