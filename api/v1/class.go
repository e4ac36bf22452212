package v1

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// LoadBalancerClass is a kind of load balancer that an admin offers, as a StorageClass is a kind of
// volume. A class sets the provider, the defaults, and the limits on what teams may ask for. If you
// tighten or delete a class, the claims that no longer fit are stalled. They keep serving with their
// last accepted settings.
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

	// Spec is what the class offers. An edit applies to the class's claims at once.
	// +optional
	// +kubebuilder:default={}
	Spec LoadBalancerClassSpec `json:"spec,omitzero"`

	// Status shows whether claims can use the class.
	// +optional
	// +kubebuilder:default={observedGeneration:-1}
	Status CommonStatus `json:"status,omitzero"`
}

// LoadBalancerClassSpec is what a class offers.
type LoadBalancerClassSpec struct {
	// Provider is what carries the traffic: builtin, nginx, traefik, f5 or gcp. If you change it, the
	// claims keep their addresses, unless the change is to or from gcp. Default: builtin.
	// +optional
	// +kubebuilder:default=builtin
	Provider Provider `json:"provider,omitempty"`

	ProviderSettings `json:",inline"`

	// NamespaceSelector selects the namespaces that may use the class. Default: all namespaces.
	// +optional
	NamespaceSelector *metav1.LabelSelector `json:"namespaceSelector,omitempty"`

	// Defaults fill in the fields that a claim leaves out.
	// +optional
	Defaults Settings `json:"defaults,omitzero"`

	// Limits restrict what each claim may ask for. A namespace's totals and ResourceQuotas apply as well.
	// If you lower a limit in the class builtin, it also applies in the classes nginx and traefik, unless
	// you have edited that limit there.
	// +optional
	Limits Limits `json:"limits,omitzero"`

	// AllowedExposures lists the exposures that claims may ask for. A claim gets the first one if neither
	// the claim nor the class's defaults name an exposure. Default: only VirtualIP, or only Provider for
	// provider gcp.
	// +optional
	// +listType=set
	// +kubebuilder:validation:MaxItems=4
	AllowedExposures []Exposure `json:"allowedExposures,omitempty"`

	// AllowedTolerations lists the tolerations that claims may use. An entry also allows any narrower
	// toleration, so {operator: Exists} allows all. The tolerations in the class's defaults are always
	// allowed. Default: no others.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=64
	AllowedTolerations []corev1.Toleration `json:"allowedTolerations,omitempty"`

	// AllowSharing lets a claim set ingressNamespaces. Such a claim serves the Ingresses of other
	// namespaces, and so uses their Services and TLS Secrets. Default: false.
	// +optional
	AllowSharing bool `json:"allowSharing,omitempty"`

	// HostGrants lets more namespaces route a host on a shared claim. Without a grant, a host and its
	// certificate belong to the namespace that routed the host first.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=1024
	HostGrants []HostGrant `json:"hostGrants,omitempty"`

	// AllowExternalName lets backends be Services of type ExternalName. A team can then send traffic to
	// any name outside the cluster. Sending traffic to another team's Service still needs that team's
	// grant. Default: false.
	// +optional
	AllowExternalName bool `json:"allowExternalName,omitempty"`

	// AllowedCertificateNames lists what claims may put in certificateNames. An entry is an exact name, or
	// *.example.com for every name below example.com, or * for any name. Berth replaces {namespace} with
	// the claim's namespace. IP addresses and the cluster's own DNS names are never allowed. Default: only
	// the names in the class's defaults.
	// +optional
	// +listType=set
	// +kubebuilder:validation:MaxItems=64
	// +kubebuilder:validation:items:MaxLength=253
	// +kubebuilder:validation:items:Pattern=`^(\*|\{namespace\}|[a-z0-9]([-a-z0-9]*[a-z0-9])?)(\.(\{namespace\}|[a-z0-9]([-a-z0-9]*[a-z0-9])?))*$`
	AllowedCertificateNames []string `json:"allowedCertificateNames,omitempty"`

	// CASecretName names a Secret in Berth's namespace with the CA that issues default certificates. The
	// Secret has the CA's chain in tls.crt, its key in tls.key, and optionally its root in ca.crt.
	// Default: Berth's own CA, in the Secret berth-ca.
	// +optional
	// +kubebuilder:validation:MaxLength=253
	CASecretName string `json:"caSecretName,omitempty"`

	// IngressClassGrants lets a claim of this class also serve the Ingresses of another IngressClass, or
	// the Ingresses that name no class. Berth does not create or change that IngressClass.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=64
	IngressClassGrants []IngressClassGrant `json:"ingressClassGrants,omitempty"`

	// Network is the network on which the proxies run and listen, and on which their addresses are
	// announced. A node is published with its address on this network. If a claim's pool names a network,
	// that network wins.
	// +optional
	Network *Network `json:"network,omitempty"`

	// AddressTypes picks which of a node's addresses is published, if no network is named. Berth uses the
	// first of these types that the Node object has. Default: InternalIP, Hostname, InternalDNS,
	// ExternalDNS, ExternalIP.
	// +optional
	AddressTypes AddressTypes `json:"addressTypes,omitempty"`

	// Service is added to the Service of each claim with exposure ClusterLoadBalancer.
	// +optional
	Service ServiceTemplate `json:"service,omitzero"`

	// ReclaimPolicy is what happens to a load balancer when its claim is deleted. Delete frees the
	// address. Retain removes the proxies, and keeps the address for a later claim with the same namespace
	// and name. Default: Delete.
	// +optional
	// +kubebuilder:default=Delete
	ReclaimPolicy ReclaimPolicy `json:"reclaimPolicy,omitempty"`
}

// Provider is what carries a load balancer's traffic.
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

// Limits are the most that a class lets claims ask for. A limit that is left out does not apply,
// except for drainTimeout, which has a default.
type Limits struct {
	// ClaimsPerNamespace is the most claims of this class that Berth serves for one namespace. Claims of
	// the classes builtin, nginx and traefik count together.
	// +optional
	// +kubebuilder:validation:Minimum=0
	ClaimsPerNamespace *int32 `json:"claimsPerNamespace,omitempty"`

	// Replicas is the most proxies that one claim may have.
	// +optional
	// +kubebuilder:validation:Minimum=1
	Replicas *int32 `json:"replicas,omitempty"`

	// Resources is the most cpu and memory that one proxy may have, as a request or as a limit.
	// +optional
	Resources ComputeResources `json:"resources,omitempty"`

	// DrainTimeout is the longest drainTimeout that a claim may have. A proxy can delay a node's drain by
	// twice this time. Default: 10m, or the class's defaults.drainTimeout if that is longer.
	// +optional
	// +kubebuilder:validation:MaxLength=32
	// +kubebuilder:validation:XValidation:rule="self.matches('^([0-9]{1,5}(ms|s|m|h))+$') && duration(self) <= duration('1h')",messageExpression="self + ' is not a time from 0s to 1h; write whole numbers with units, such as 90s or 1m30s'"
	DrainTimeout string `json:"drainTimeout,omitempty"`
}

// IngressClassGrant lets one claim serve Ingresses that name another IngressClass than the claim's
// own, or that name none.
//
// +kubebuilder:validation:XValidation:rule="has(self.name) || (has(self.default) && self.default)",message="this grants nothing; set name, or default: true, or both"
type IngressClassGrant struct {
	// Name is the IngressClass name to serve, such as nginx.
	// +optional
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=253
	Name string `json:"name,omitempty"`

	// Default makes the claim also serve the Ingresses that name no class.
	// +optional
	Default bool `json:"default,omitempty"`

	// ClaimRef names the claim that serves those Ingresses. The claim's ingressNamespaces still decides
	// which namespaces it serves.
	ClaimRef ClaimRef `json:"claimRef"`
}

// HostGrant lets namespaces route a host that another namespace routed first.
type HostGrant struct {
	// Host is written as in an Ingress, such as shop.example.com or *.example.com. A wildcard also lets
	// the namespaces take any name under it that has no owner. A lone * means the Gateway API routes that
	// name no host.
	// +kubebuilder:validation:MaxLength=253
	// +kubebuilder:validation:Pattern=`^(\*|(\*\.)?[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*)$`
	Host string `json:"host"`

	// Namespaces lists the namespaces that may route the host.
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

	// CIDRs picks the interface that has an address in one of these ranges.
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
