package v1

import corev1 "k8s.io/api/core/v1"

// ServiceTemplate is what a class adds to the Service of a claim with exposure ClusterLoadBalancer.
type ServiceTemplate struct {
	// LoadBalancerClass picks the controller that gives the Service its address.
	// Default: none, which is the cluster's own.
	// +optional
	// +kubebuilder:validation:MaxLength=317
	LoadBalancerClass string `json:"loadBalancerClass,omitempty"`

	// Annotations are for that controller, such as metallb.io/address-pool.
	// +optional
	// +kubebuilder:validation:MaxProperties=64
	Annotations map[string]string `json:"annotations,omitempty"`
}

// AddressTypes are types of a Node's addresses, in order of preference.
//
// +listType=set
// +kubebuilder:validation:MaxItems=5
// +kubebuilder:validation:items:Enum=InternalIP;Hostname;InternalDNS;ExternalDNS;ExternalIP
type AddressTypes []corev1.NodeAddressType

// Access is how clients reach a load balancer that has no address from a pool.
// It is kept from its class and pool, so that deleting those changes nothing.
type Access struct {
	// Network is the one that the proxies are kept to.
	// +optional
	Network *Network `json:"network,omitempty"`

	// AddressTypes pick a node's address when no network is named.
	// +optional
	AddressTypes AddressTypes `json:"addressTypes,omitempty"`

	// Service is the class's template, with exposure ClusterLoadBalancer.
	// +optional
	Service ServiceTemplate `json:"service,omitzero"`

	// AdminPort is the nodes' port for the proxies' probes and metrics, with exposure HostNetwork.
	// +optional
	AdminPort int32 `json:"adminPort,omitempty"`

	// MaxNodes is how many proxies the class and the namespace's limits have admitted, with exposure HostNetwork.
	// +optional
	MaxNodes int32 `json:"maxNodes,omitempty"`
}

// Node is a node that serves a load balancer on its own address, or is left out.
type Node struct {
	// Name is the node's name.
	Name string `json:"name"`
	// Addresses are where clients reach the node, with exposure HostNetwork or NodePort.
	// +optional
	// +listType=atomic
	Addresses []string `json:"addresses,omitempty"`
	// Serving is true while it takes requests there.
	Serving bool `json:"serving"`
	// Reason is why it does not, such as PortTaken or OffNetwork.
	// +optional
	Reason string `json:"reason,omitempty"`
	// Message gives the values and the remedy.
	// +optional
	Message string `json:"message,omitempty"`
}

// NodePort is where a listener is on each node, with exposure NodePort.
type NodePort struct {
	// Listener is the listener's name.
	Listener string `json:"listener"`
	// Port is the port on the nodes' addresses.
	Port int32 `json:"port"`
}
