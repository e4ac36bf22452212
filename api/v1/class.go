package v1

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// LoadBalancerClass is a kind of load balancer that an admin offers, as a
// StorageClass is a kind of volume: its provider, its defaults, and what
// tenants may ask for. Tightening or deleting a class stalls the claims that
// no longer fit; they keep serving with the settings that they had.
//
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:resource:scope=Cluster,shortName=lbclass,categories=berth
// +kubebuilder:printcolumn:name=Provider,type=string,JSONPath=`.spec.provider`
// +kubebuilder:printcolumn:name=Reclaim,type=string,JSONPath=`.spec.reclaimPolicy`
// +kubebuilder:printcolumn:name=Ready,type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name=Age,type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:printcolumn:name=Message,type=string,priority=1,JSONPath=`.status.conditions[?(@.type=="Ready")].message`
type LoadBalancerClass struct {
	metav1.TypeMeta `json:",inline"`
	// +optional
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// Spec is what the class offers. Edits apply to its claims at once.
	// +optional
	// +kubebuilder:default={}
	Spec LoadBalancerClassSpec `json:"spec,omitzero"`

	// Status says whether claims can use the class.
	// +optional
	// +kubebuilder:default={observedGeneration:-1}
	Status Observed `json:"status,omitzero"`
}

// LoadBalancerClassSpec is what a class offers.
type LoadBalancerClassSpec struct {
	// Provider is the engine that carries the traffic: builtin, which is the default,
	// nginx, traefik, f5 or gcp. Changing it keeps the claims' addresses, except to or from gcp.
	// +optional
	// +kubebuilder:default=builtin
	Provider Provider `json:"provider,omitempty"`

	Engines `json:",inline"`

	// NamespaceSelector selects the namespaces that may use the class. Default: all.
	// +optional
	NamespaceSelector *metav1.LabelSelector `json:"namespaceSelector,omitempty"`

	// Defaults fill in the fields that a claim leaves out.
	// +optional
	Defaults Settings `json:"defaults,omitzero"`

	// Limits bound what tenants may ask for. A namespace's totals and
	// ResourceQuotas hold as well. In the classes builtin, nginx and traefik, a limit
	// that is still as shipped takes the lowest value that any of the three has.
	// +optional
	Limits Limits `json:"limits,omitzero"`

	// AllowedExposures are the exposures that claims may ask for. The first is what
	// a claim gets if it names none. Default: VirtualIP alone, or Provider for gcp.
	// +optional
	// +listType=set
	// +kubebuilder:validation:MaxItems=4
	AllowedExposures []Exposure `json:"allowedExposures,omitempty"`

	// AllowedTolerations are what claims may put in tolerations. An entry also allows
	// any narrower toleration, so {operator: Exists} allows all. Default: only the
	// tolerations in defaults.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=64
	AllowedTolerations []corev1.Toleration `json:"allowedTolerations,omitempty"`

	// AllowSharing lets a claim set ingressNamespaces, and so serve Ingresses of
	// other namespaces with their Services and TLS Secrets. Default: false.
	// +optional
	AllowSharing bool `json:"allowSharing,omitempty"`

	// HostGrants let more namespaces route a host of a shared claim. Without a grant,
	// a host and its certificate belong to the namespace that routed the host first.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=1024
	HostGrants []HostGrant `json:"hostGrants,omitempty"`

	// AllowExternalName lets backends be Services of type ExternalName. A tenant can
	// then send traffic to any name outside the cluster. Another team's Service
	// still needs that team's grant. Default: false.
	// +optional
	AllowExternalName bool `json:"allowExternalName,omitempty"`

	// AllowedCertificateNames are what claims may put in certificateNames. An entry
	// is a name, or *.example.com for every name below that one, or * for any. The
	// label {namespace} stands for the claim's namespace. Addresses and the cluster's
	// own DNS names are never allowed. Default: only the names in defaults.
	// +optional
	// +listType=set
	// +kubebuilder:validation:MaxItems=64
	// +kubebuilder:validation:items:MaxLength=253
	// +kubebuilder:validation:items:Pattern=`^(\*|\{namespace\}|[a-z0-9]([-a-z0-9]*[a-z0-9])?)(\.(\{namespace\}|[a-z0-9]([-a-z0-9]*[a-z0-9])?))*$`
	AllowedCertificateNames []string `json:"allowedCertificateNames,omitempty"`

	// CASecretName names a Secret in Berth's namespace with the CA that issues
	// default certificates: its chain in tls.crt, its key in tls.key, and optionally
	// its root in ca.crt. Default: Berth's own CA, in the Secret berth-ca.
	// +optional
	// +kubebuilder:validation:MaxLength=253
	CASecretName string `json:"caSecretName,omitempty"`

	// IngressClassGrants let a claim of this class serve another IngressClass name,
	// or Ingresses that name no class. An IngressClass of that name is left as it is.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=64
	IngressClassGrants []IngressClassGrant `json:"ingressClassGrants,omitempty"`

	// Network is where proxies run, listen and are announced, if their pool names no
	// network. A node's published address is then its address on this network.
	// +optional
	Network *Network `json:"network,omitempty"`

	// AddressTypes pick the address that is published for a node when no network is
	// named: the first type that its Node object lists.
	// Default: InternalIP, Hostname, InternalDNS, ExternalDNS, ExternalIP.
	// +optional
	AddressTypes AddressTypes `json:"addressTypes,omitempty"`

	// Service is added to the Service of each claim with exposure ClusterLoadBalancer.
	// +optional
	Service ServiceTemplate `json:"service,omitzero"`

	// ReclaimPolicy is what happens to a load balancer when its claim is deleted.
	// Delete, the default, frees the address. Retain removes the proxies and keeps
	// the address for a later claim of the same namespace and name.
	// +optional
	// +kubebuilder:default=Delete
	ReclaimPolicy ReclaimPolicy `json:"reclaimPolicy,omitempty"`
}

// Provider is the engine that carries a load balancer's traffic.
//
// +kubebuilder:validation:Enum=builtin;nginx;traefik;f5;gcp
type Provider string

// The providers. ProviderBuiltin is Berth's own proxy.
const (
	ProviderBuiltin Provider = "builtin"
	ProviderNginx   Provider = "nginx"
	ProviderTraefik Provider = "traefik"
	ProviderF5      Provider = "f5"
	ProviderGCP     Provider = "gcp"
)

// ReclaimPolicy is what happens to a load balancer when its claim is deleted.
//
// +kubebuilder:validation:Enum=Delete;Retain
type ReclaimPolicy string

// The reclaim policies.
const (
	ReclaimDelete ReclaimPolicy = "Delete"
	ReclaimRetain ReclaimPolicy = "Retain"
)

// Limits are a class's ceilings. One that is left out does not apply, except for drainTimeout.
type Limits struct {
	// ClaimsPerNamespace is the most claims of this class that one namespace may have served.
	// Claims of the classes builtin, nginx and traefik count together.
	// +optional
	// +kubebuilder:validation:Minimum=0
	ClaimsPerNamespace *int32 `json:"claimsPerNamespace,omitempty"`

	// Replicas is the most proxies that one claim may have.
	// +optional
	// +kubebuilder:validation:Minimum=1
	Replicas *int32 `json:"replicas,omitempty"`

	// Resources are the most cpu and memory that one proxy may request or be limited to.
	// +optional
	Resources ComputeResources `json:"resources,omitempty"`

	// DrainTimeout is the longest drainTimeout that a claim may have. Its proxy can delay
	// a node's drain by twice that. Default: 10m, or the one in defaults if that is longer.
	// +optional
	// +kubebuilder:validation:MaxLength=32
	// +kubebuilder:validation:XValidation:rule="self.matches('^([0-9]{1,5}(ms|s|m|h))+$') && duration(self) <= duration('1h')",messageExpression="self + ' is not a time from 0s to 1h; write whole numbers with units, such as 90s or 1m30s'"
	DrainTimeout string `json:"drainTimeout,omitempty"`
}

// IngressClassGrant lets one claim serve Ingresses that do not name its own IngressClass.
//
// +kubebuilder:validation:XValidation:rule="has(self.name) || (has(self.default) && self.default)",message="this grants nothing; set name, or default: true, or both"
type IngressClassGrant struct {
	// Name is the IngressClass name to serve, such as nginx.
	// +optional
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=253
	Name string `json:"name,omitempty"`

	// Default also serves the Ingresses that name no class.
	// +optional
	Default bool `json:"default,omitempty"`

	// ClaimRef is the claim that serves them. Its ingressNamespaces still says from which namespaces.
	ClaimRef ClaimRef `json:"claimRef"`
}

// HostGrant lets namespaces route a host that another namespace routed first.
type HostGrant struct {
	// Host is written as in an Ingress: shop.example.com, or *.example.com.
	// A wildcard also lets the namespaces take the free names that it covers.
	// A lone * stands for the Gateway API routes that name no host.
	// +kubebuilder:validation:MaxLength=253
	// +kubebuilder:validation:Pattern=`^(\*|(\*\.)?[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*)$`
	Host string `json:"host"`

	// Namespaces are the names of the namespaces that may route the host.
	// +listType=set
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=1024
	// +kubebuilder:validation:items:MaxLength=63
	Namespaces []string `json:"namespaces"`
}

// Network picks a node's network interface, by name or by the subnet that it is on.
//
// +kubebuilder:validation:XValidation:rule="has(self.interface) != has(self.cidrs)",message="set exactly one of interface and cidrs"
type Network struct {
	// Interface is the interface's name on every node, such as bond0.20.
	// +optional
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=15
	Interface string `json:"interface,omitempty"`

	// CIDRs pick the interface that has an address in one of these ranges.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=16
	// +kubebuilder:validation:items:MaxLength=64
	// +kubebuilder:validation:items:XValidation:rule="isCIDR(self)",messageExpression="self + ' is not a CIDR; write one such as 10.20.0.0/24'"
	CIDRs []string `json:"cidrs,omitempty"`
}

// LoadBalancerClassList is a list of classes.
//
// +kubebuilder:object:root=true
type LoadBalancerClassList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []LoadBalancerClass `json:"items"`
}
