package v1

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Settings are the fields of a claim that a class can give defaults for.
type Settings struct {
	// Exposure is how clients reach the proxies. VirtualIP announces an address
	// from a pool on the LAN. HostNetwork runs a proxy on the own ports of every
	// selected node. NodePort opens a high port on the nodes that have a proxy.
	// ClusterLoadBalancer takes an address from the cloud or MetalLB. Provider is the
	// one exposure of provider gcp, which gives the address itself. Default: the
	// one that the claim already has, else the first of the class's allowedExposures.
	// +optional
	Exposure Exposure `json:"exposure,omitempty"`

	// PoolName names the AddressPool to take addresses from. Default: the first
	// pool, by name, that assigns automatically and has room. Naming another pool
	// later moves the load balancer to an address of that pool. With an exposure
	// other than VirtualIP, only the pool's network is used.
	// +optional
	// +kubebuilder:validation:MaxLength=253
	PoolName string `json:"poolName,omitempty"`

	// IPFamilies lists the families to have an address of. The cluster's Services
	// must support them. Default: those of spec.addresses, else IPv4, else IPv6 if
	// the pools have nothing else.
	// +optional
	// +listType=set
	// +kubebuilder:validation:MaxItems=2
	// +kubebuilder:validation:items:Enum=IPv4;IPv6
	IPFamilies []corev1.IPFamily `json:"ipFamilies,omitempty"`

	// Replicas is the number of proxies, each on a node of its own. Where fewer
	// nodes can run one, there are as many proxies as nodes. HostNetwork ignores
	// it, and runs one on every selected node. Default: 2.
	// +optional
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=1000
	Replicas *int32 `json:"replicas,omitempty"`

	// Resources are the CPU and memory of each proxy. A limit alone is also the
	// request. With no limit, the class's ceiling is the limit. What is left out is
	// fitted to the namespace's ResourceQuotas and to the LimitRanges of Berth's namespace.
	// Default: requests of 50m and 50Mi, or 160Mi with provider traefik.
	// +optional
	Resources *Resources `json:"resources,omitempty"`

	// NodeSelector keeps the proxies on nodes that have all these labels.
	// +optional
	// +kubebuilder:validation:MaxProperties=32
	NodeSelector map[string]string `json:"nodeSelector,omitempty"`

	// NodeAffinity is as in a pod: it keeps the proxies on, or draws them to, nodes
	// whose labels match, such as those with more than 16 cores.
	// +optional
	NodeAffinity *corev1.NodeAffinity `json:"nodeAffinity,omitempty"`

	// Tolerations let the proxies run on tainted nodes, such as control-plane ones.
	// The class must have each in its allowedTolerations or its defaults.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=32
	Tolerations []corev1.Toleration `json:"tolerations,omitempty"`

	// CertificateNames are DNS names for the default certificate, beside the load
	// balancer's addresses. The class's CA issues that certificate, and the class's
	// allowedCertificateNames must allow each name. It is served when no Ingress has
	// one for the name that the client asks for.
	// +optional
	// +listType=set
	// +kubebuilder:validation:MaxItems=64
	// +kubebuilder:validation:items:MaxLength=253
	// +kubebuilder:validation:items:Pattern=`^(\*\.)?[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$`
	CertificateNames []string `json:"certificateNames,omitempty"`

	// DefaultCertificate is served in place of the certificate that Berth issues.
	// While its Secret is missing, the issued one is served.
	// +optional
	DefaultCertificate *CertificateRef `json:"defaultCertificate,omitempty"`

	// DefaultBackend gets the requests that match no rule. Default: a plain 404.
	// +optional
	DefaultBackend *Backend `json:"defaultBackend,omitempty"`

	// IngressNamespaces selects other namespaces whose Ingresses may bind; {} means
	// all. The class must set allowSharing. The claim's own namespace always may.
	// +optional
	IngressNamespaces *metav1.LabelSelector `json:"ingressNamespaces,omitempty"`

	// Compatibility takes another controller's defaults in place of the Ingress
	// specification's. IngressNginx brings its HTTPS redirect, HSTS, 1m limit on bodies,
	// path matching and forwarded headers. Its annotations work with or without this.
	// +optional
	Compatibility Compatibility `json:"compatibility,omitempty"`

	// AnnotationDefaults stand in for ingress-nginx's ConfigMap. Each key is an annotation's
	// name with no prefix, such as proxy-body-size, and holds for the Ingresses that do not set it.
	// The keys hsts, hsts-max-age, hsts-include-subdomains and hsts-preload are taken too.
	// +optional
	// +kubebuilder:validation:MaxProperties=64
	AnnotationDefaults map[string]string `json:"annotationDefaults,omitempty"`

	// Listeners are the ports to serve. Default: HTTP on 80 and HTTPS on 443.
	// A port number can be used twice: once for UDP, and once for another protocol.
	// +optional
	// +listType=map
	// +listMapKey=name
	// +kubebuilder:validation:MaxItems=64
	// +kubebuilder:validation:XValidation:rule="self.all(a, self.exists_one(b, a.port == b.port && (a.protocol == 'UDP') == (b.protocol == 'UDP')))",message="two listeners have the same port; give each its own"
	Listeners []Listener `json:"listeners,omitempty"`

	// TrustedProxies are the CIDRs of the proxies in front of this load balancer.
	// Only their forwarded headers and PROXY headers are believed. Default: none.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=64
	// +kubebuilder:validation:items:MaxLength=64
	// +kubebuilder:validation:items:XValidation:rule="isCIDR(self) && cidr(self) in [cidr(self).masked()]",messageExpression="self + ' is not the CIDR of a network; write one such as 10.20.0.0/24, or 10.20.0.7/32 for one address'"
	TrustedProxies []string `json:"trustedProxies,omitempty"`

	// AccessLog makes the proxies log a line of JSON for each request and stream,
	// and give each request an ID. Default: false.
	// +optional
	AccessLog *bool `json:"accessLog,omitempty"`

	// DrainTimeout is how long a stopping proxy lets each open connection finish, such
	// as 90s or 10m, and at most the class's limits.drainTimeout. A proxy that keeps getting
	// long connections waits up to twice as long. Changing it replaces the proxies.
	// Default: 60s, or that limit if it is less.
	// +optional
	// +kubebuilder:validation:MaxLength=32
	// +kubebuilder:validation:XValidation:rule="self.matches('^([0-9]{1,5}(ms|s|m|h))+$') && duration(self) <= duration('1h')",messageExpression="self + ' is not a time from 0s to 1h; write whole numbers with units, such as 90s or 1m30s'"
	DrainTimeout string `json:"drainTimeout,omitempty"`
}

// Addresses are IP addresses, at most one of each family.
//
// +listType=atomic
// +kubebuilder:validation:MaxItems=2
// +kubebuilder:validation:items:MaxLength=64
// +kubebuilder:validation:items:XValidation:rule="isIP(self)",messageExpression="self + ' is not an IP address; write one such as 192.0.2.10 or 2001:db8::10, with no prefix length'"
// +kubebuilder:validation:XValidation:rule="size(self) < 2 || self[0].contains(':') != self[1].contains(':')",message="two addresses of one family; give at most one IPv4 and one IPv6 address"
type Addresses []string

// Exposure is how clients reach a load balancer's proxies.
//
// +kubebuilder:validation:Enum=VirtualIP;HostNetwork;NodePort;ClusterLoadBalancer;Provider
type Exposure string

// The exposures.
const (
	ExposureVirtualIP           Exposure = "VirtualIP"
	ExposureHostNetwork         Exposure = "HostNetwork"
	ExposureNodePort            Exposure = "NodePort"
	ExposureClusterLoadBalancer Exposure = "ClusterLoadBalancer"
	ExposureProvider            Exposure = "Provider"
)

// Compatibility names a controller whose defaults a claim takes.
//
// +kubebuilder:validation:Enum=IngressNginx
type Compatibility string

// Resources are a proxy's CPU and memory.
type Resources struct {
	// Requests are what the scheduler sets aside for each proxy: cpu and memory.
	// +optional
	Requests ComputeResources `json:"requests,omitempty"`
	// Limits are the most that each proxy may use: cpu and memory.
	// +optional
	Limits ComputeResources `json:"limits,omitempty"`
}

// ComputeResources are amounts of cpu and memory.
//
// +kubebuilder:validation:MaxProperties=2
// +kubebuilder:validation:XValidation:rule="self.all(name, name == 'cpu' || name == 'memory')",message="only cpu and memory can be set; remove the others"
// +kubebuilder:validation:XValidation:rule="self.all(name, type(self[name]) == int || (size(self[name]) <= 32 && !self[name].matches('[eE](.{4}|.*[.])')))",message="a value here is not an amount; write one such as 500m or 64Mi"
type ComputeResources corev1.ResourceList

// Listener is one port of a load balancer.
//
// +kubebuilder:validation:XValidation:rule="(self.protocol == 'TCP' || self.protocol == 'UDP') == has(self.backend)",message="a TCP or UDP listener needs a backend; an HTTP or HTTPS listener takes its backends from Ingresses, so remove it there"
// +kubebuilder:validation:XValidation:rule="self.protocol != 'UDP' || !has(self.proxyProtocol) || !self.proxyProtocol",message="a UDP listener cannot take the PROXY protocol; remove proxyProtocol"
type Listener struct {
	// Name tells this listener from the claim's others. It is a DNS label.
	// +kubebuilder:validation:MaxLength=63
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9]*[a-z0-9])?$`
	Name string `json:"name"`

	// Protocol is what clients speak on this port. HTTP and HTTPS serve the
	// claim's Ingresses. TCP and UDP carry everything to this listener's backend.
	Protocol Protocol `json:"protocol"`

	// Port is the port on the load balancer's addresses. 9254 is taken by the proxy itself.
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=65535
	// +kubebuilder:validation:XValidation:rule="self != 9254",message="port 9254 is the proxy's admin port; choose another"
	Port int32 `json:"port"`

	// NodePort is the port on the nodes, with exposure NodePort. It must be free, and
	// in the cluster's range, usually 30000 to 32767. Default: one that Kubernetes picks.
	// +optional
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=65535
	NodePort int32 `json:"nodePort,omitempty"`

	// Backend gets the traffic of a TCP or UDP listener. The Service's port must be
	// of the same protocol. While it is missing, this listener turns clients away.
	// +optional
	Backend *Backend `json:"backend,omitempty"`

	// ProxyProtocol requires every connection to come from one of trustedProxies,
	// and to start with a PROXY header, version 1 or 2, that gives the client's
	// address. It is not for UDP. Default: false.
	// +optional
	ProxyProtocol bool `json:"proxyProtocol,omitempty"`
}

// Protocol is what a listener speaks.
//
// +kubebuilder:validation:Enum=HTTP;HTTPS;TCP;UDP
type Protocol string

// The protocols.
const (
	ProtocolHTTP  Protocol = "HTTP"
	ProtocolHTTPS Protocol = "HTTPS"
	ProtocolTCP   Protocol = "TCP"
	ProtocolUDP   Protocol = "UDP"
)

// CertificateRef names a certificate and its key.
type CertificateRef struct {
	// SecretName names a Secret in the claim's namespace, with tls.crt and tls.key.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=253
	SecretName string `json:"secretName"`
}

// Backend is where traffic goes. It is written as in an Ingress.
type Backend struct {
	// Service is a Service in the claim's namespace.
	Service ServiceBackend `json:"service"`
}

// ServiceBackend is a port of a Service.
type ServiceBackend struct {
	// Name is the Service's name.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=63
	Name string `json:"name"`
	// Port is one of the Service's ports, by name or by number.
	Port ServicePort `json:"port"`
}

// ServicePort picks a port of a Service.
//
// +kubebuilder:validation:XValidation:rule="has(self.name) != has(self.number)",message="set exactly one of name and number"
type ServicePort struct {
	// Name is the port's name in the Service.
	// +optional
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=63
	Name string `json:"name,omitempty"`
	// Number is the Service's port, not its targetPort.
	// +optional
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=65535
	Number int32 `json:"number,omitempty"`
}
