# The prefix of every image that Berth runs, such as registry.example.com/platform.
# The default, localhost, is for images that you imported on each node. With it, nginx and Traefik keep their official image names.
registry: localhost

image:
  repository: berth
  # Default: the chart's appVersion.
  tag: ""
  # Pins the image to a digest, such as sha256:...
  digest: ""
  pullPolicy: IfNotPresent

# Image pull Secrets in the release's namespace, such as [{name: registry}]. The proxies use them too.
imagePullSecrets: []

# Identifies this cluster among other Berth clusters on the same LAN. If you rebuild a cluster, give it its old ID.
# Default: a random ID, stored in the Secret berth-feed.
clusterID: ""

crds:
  # Installs and upgrades Berth's CRDs. Turn this off if you apply deploy/crds.yaml yourself.
  install: true

defaultClass:
  # Makes the operator create the classes builtin, nginx and traefik, if it starts and finds no default class.
  create: true

gatewayAliases:
  # Creates an ExternalName Service named NAME-berth in each Gateway's namespace. The Service gets the labels and
  # annotations in the Gateway's spec.infrastructure. This gives the operator the right to write Services in every namespace.
  enabled: true
  # The cluster's DNS domain, for the names that those Services point to.
  clusterDomain: cluster.local

externalIPs:
  # Lets only admins, and users who are bound to the ClusterRole berth-external-ips, add an external IP to a Service.
  # If this is off, anyone who can write a Service can take the traffic of any address.
  restrict: true

tenantRoles:
  # Lets users with the role admin or edit in a namespace manage claims there, and users with the role view read them.
  # If this is off, bind the ClusterRoles berth-claims-edit and berth-claims-view yourself.
  aggregate: true
  # These groups may ask the operator about their own namespaces, as berth status, explain, doctor and logs do.
  groups: ["system:authenticated"]

operator:
  replicas: 2
  # There is no memory limit by default, because the operator's caches grow with the cluster.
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
  # Only a node that runs a speaker can hold an address.
  nodeSelector:
    kubernetes.io/os: linux
  tolerations:
    - operator: Exists
  priorityClassName: system-node-critical
  # Runs the speakers without the capability NET_ADMIN. A speaker then cannot check which pods kube-proxy forwards to,
  # and cannot remove the conntrack entries of replaced proxies.
  dropNetAdmin: false
  podAnnotations: {}

# serviceMonitor and prometheusRule need the Prometheus Operator's CRDs. Give them the labels that your Prometheus selects.
monitoring:
  serviceMonitor:
    enabled: false
    labels: {}
    # How often to scrape, such as 30s. Default: your Prometheus's own interval.
    interval: ""
  prometheusRule:
    enabled: false
    labels: {}
    # Alerts to leave out, such as [BerthPoolNearlyFull].
    disabledAlerts: []
  # Creates a ConfigMap with Berth's dashboard, for Grafana's sidecar to load.
  dashboard:
    enabled: false
    labels:
      grafana_dashboard: "1"
    # The ConfigMap's namespace. Default: the release's namespace.
    namespace: ""

# Set a proxy's resources and node placement in its claim or its class, not here.
proxy:
  priorityClassName: ""
