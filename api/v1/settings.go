package v1

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Settings are the fields of a claim that a class can give defaults for.
type Settings struct {
	// Exposure is how clients reach the proxies. VirtualIP announces an address from a pool on the LAN.
	// HostNetwork runs a proxy on every selected node, on the node's own ports. NodePort opens a high port
	// on each node that has a proxy. ClusterLoadBalancer gets an address from the cloud or from MetalLB.
	// Provider is only for provider gcp, which assigns the address itself. Default: the exposure that the
	// claim already has. A new claim gets the class's default, or else the first of its allowedExposures.
	// +optional
	Exposure Exposure `json:"exposure,omitempty"`

	// PoolName names the AddressPool to take addresses from. Naming another pool later moves the load
	// balancer to an address in that pool. For an exposure other than VirtualIP, only the pool's network
	// is used. Default: the first pool, by name, that has autoAssign and a free address.
	// +optional
	// +kubebuilder:validation:MaxLength=253
	PoolName string `json:"poolName,omitempty"`

	// IPFamilies lists the IP families that the load balancer gets an address of. The cluster's Services
	// must support each family. Default: the families of spec.addresses. If that is empty, the default is
	// IPv4, or IPv6 if the pools have only IPv6.
	// +optional
	// +listType=set
	// +kubebuilder:validation:MaxItems=2
	// +kubebuilder:validation:items:Enum=IPv4;IPv6
	IPFamilies []corev1.IPFamily `json:"ipFamilies,omitempty"`

	// Replicas is the number of proxies. Each runs on a different node, so there are never more proxies
	// than suitable nodes. Exposure HostNetwork ignores this field, and runs a proxy on every selected
	// node. Default: 2.
	// +optional
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=1000
	Replicas *int32 `json:"replicas,omitempty"`

	// Resources sets the CPU and memory of each proxy. If you set only a limit, it is the request too. If
	// you set no limit, the limit is the class's limits.resources. Berth fits the amounts that you leave
	// out to the namespace's ResourceQuotas, and to the LimitRanges of Berth's namespace. Default:
	// requests of 50m CPU and 50Mi of memory, or 160Mi for provider traefik.
	// +optional
	Resources *Resources `json:"resources,omitempty"`

	// NodeSelector restricts the proxies to nodes that have all of these labels.
	// +optional
	// +kubebuilder:validation:MaxProperties=32
	NodeSelector map[string]string `json:"nodeSelector,omitempty"`

	// NodeAffinity works as in a pod. It requires or prefers nodes whose labels match, such as nodes with
	// more than 16 cores.
	// +optional
	NodeAffinity *corev1.NodeAffinity `json:"nodeAffinity,omitempty"`

	// Tolerations let the proxies run on tainted nodes, such as control-plane nodes. Each toleration must
	// be in the class's allowedTolerations or in its defaults.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=32
	Tolerations []corev1.Toleration `json:"tolerations,omitempty"`

	// CertificateNames adds DNS names to the default certificate, which always names the load balancer's
	// addresses. The default certificate is served when no Ingress has a certificate for the name that a
	// client asks for. The class's CA issues it, and the class's allowedCertificateNames must allow each
	// name.
	// +optional
	// +listType=set
	// +kubebuilder:validation:MaxItems=64
	// +kubebuilder:validation:items:MaxLength=253
	// +kubebuilder:validation:items:Pattern=`^(\*\.)?[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$`
	CertificateNames []string `json:"certificateNames,omitempty"`

	// DefaultCertificate is your own certificate, to serve in place of the default certificate that Berth
	// issues. While its Secret is missing, the proxies serve Berth's certificate.
	// +optional
	DefaultCertificate *CertificateRef `json:"defaultCertificate,omitempty"`

	// DefaultBackend gets the requests that match no route. Default: a plain 404.
	// +optional
	DefaultBackend *Backend `json:"defaultBackend,omitempty"`

	// IngressNamespaces selects the other namespaces whose Ingresses this claim serves. {} selects all
	// namespaces. The class must set allowSharing. The Ingresses of the claim's own namespace need no
	// selector.
	// +optional
	IngressNamespaces *metav1.LabelSelector `json:"ingressNamespaces,omitempty"`

	// Compatibility makes the proxies follow another controller's defaults, and not those of the Ingress
	// specification. IngressNginx turns on ingress-nginx's HTTPS redirect, HSTS, 1m limit on request
	// bodies, path matching and forwarded headers. The annotations of ingress-nginx work with or without
	// this field.
	// +optional
	Compatibility Compatibility `json:"compatibility,omitempty"`

	// AnnotationDefaults replaces ingress-nginx's ConfigMap. Each key is the name of an annotation without
	// its prefix, such as proxy-body-size. The value applies to every Ingress that does not set that
	// annotation. The keys hsts, hsts-max-age, hsts-include-subdomains and hsts-preload are accepted too.
	// +optional
	// +kubebuilder:validation:MaxProperties=64
	AnnotationDefaults map[string]string `json:"annotationDefaults,omitempty"`

	// Listeners lists the ports to serve. A port number can be used twice: once for UDP, and once for
	// another protocol. Default: HTTP on 80 and HTTPS on 443.
	// +optional
	// +listType=map
	// +listMapKey=name
	// +kubebuilder:validation:MaxItems=64
	// +kubebuilder:validation:XValidation:rule="self.all(a, self.exists_one(b, a.port == b.port && (a.protocol == 'UDP') == (b.protocol == 'UDP')))",message="two listeners have the same port; give each its own"
	Listeners []Listener `json:"listeners,omitempty"`

	// TrustedProxies lists the CIDRs of any proxies in front of this load balancer. Berth trusts forwarded
	// headers and PROXY headers only from those addresses. Default: none.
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

	// DrainTimeout is how long a stopping proxy lets each open connection finish, such as 90s or 10m. The
	// maximum is the class's limits.drainTimeout. If long connections keep arriving, the proxy can take up
	// to twice this time to stop. Changing the field replaces the proxies. Default: 60s, or the class's
	// limit if that is shorter.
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

// Compatibility names another Ingress controller, whose defaults a claim follows.
//
// +kubebuilder:validation:Enum=IngressNginx
type Compatibility string

// Resources are a proxy's CPU and memory.
type Resources struct {
	// Requests are the cpu and memory that the scheduler reserves for each proxy.
	// +optional
	Requests ComputeResources `json:"requests,omitempty"`
	// Limits are the most cpu and memory that each proxy may use.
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
// +kubebuilder:validation:XValidation:rule="(self.protocol == 'TCP' || self.protocol == 'UDP') == has(self.backend)",message="a TCP or UDP listener needs a backend, and an HTTP or HTTPS listener cannot have one; add or remove the backend"
// +kubebuilder:validation:XValidation:rule="self.protocol != 'UDP' || !has(self.proxyProtocol) || !self.proxyProtocol",message="a UDP listener cannot take the PROXY protocol; remove proxyProtocol"
type Listener struct {
	// Name identifies the listener, and must be unique in the claim. It is a DNS label.
	// +kubebuilder:validation:MaxLength=63
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9]*[a-z0-9])?$`
	Name string `json:"name"`

	// Protocol is the protocol that clients use on this port. HTTP and HTTPS serve the claim's Ingresses.
	// TCP and UDP forward all traffic to this listener's backend.
	Protocol Protocol `json:"protocol"`

	// Port is the port on the load balancer's addresses. It cannot be 9254, which is the proxy's admin
	// port.
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=65535
	// +kubebuilder:validation:XValidation:rule="self != 9254",message="port 9254 is the proxy's admin port; choose another"
	Port int32 `json:"port"`

	// NodePort is the port on the nodes, for exposure NodePort. It must be free, and in the cluster's node
	// port range, which is usually 30000 to 32767. Default: a port that Kubernetes picks.
	// +optional
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=65535
	NodePort int32 `json:"nodePort,omitempty"`

	// Backend gets the traffic of a TCP or UDP listener. The Service's port must have the same protocol as
	// the listener. While the Service or its port is missing, the listener refuses clients.
	// +optional
	Backend *Backend `json:"backend,omitempty"`

	// ProxyProtocol requires every connection to start with a PROXY header, version 1 or 2, which gives
	// the client's address. The connection must come from one of trustedProxies. A UDP listener cannot set
	// this field. Default: false.
	// +optional
	ProxyProtocol bool `json:"proxyProtocol,omitempty"`
}

// Protocol is the protocol that clients use on a listener.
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
