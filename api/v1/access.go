package v1

import corev1 "k8s.io/api/core/v1"

// ServiceTemplate is what a class adds to the Service of a claim with exposure ClusterLoadBalancer.
type ServiceTemplate struct {
	// LoadBalancerClass picks the controller that gives the Service its address. Default: none, so the
	// cluster's default controller does.
	// +optional
	// +kubebuilder:validation:MaxLength=317
	LoadBalancerClass string `json:"loadBalancerClass,omitempty"`

	// Annotations are put on the Service for that controller, such as metallb.io/address-pool.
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

// Access describes how clients reach a load balancer that has no address from a pool. Berth copies
// these values from the class and the pool, so that deleting either changes nothing.
type Access struct {
	// Network is the only network on which the proxies serve.
	// +optional
	Network *Network `json:"network,omitempty"`

	// AddressTypes picks which of a node's addresses is published, if no network is named.
	// +optional
	AddressTypes AddressTypes `json:"addressTypes,omitempty"`

	// Service is a copy of the class's spec.service. It is set only for exposure ClusterLoadBalancer.
	// +optional
	Service ServiceTemplate `json:"service,omitzero"`

	// AdminPort is the port on the nodes for the proxies' probes and metrics. It is set only for exposure
	// HostNetwork.
	// +optional
	AdminPort int32 `json:"adminPort,omitempty"`

	// MaxNodes is the most nodes that may run a proxy, within the limits of the class and the namespace.
	// It is set only for exposure HostNetwork.
	// +optional
	MaxNodes int32 `json:"maxNodes,omitempty"`
}

// Node is a node that serves a load balancer on its own address, or that is selected but does not
// serve.
type Node struct {
	// Name is the node's name.
	Name string `json:"name"`
	// Addresses lists where clients reach the node, for exposure HostNetwork or NodePort.
	// +optional
	// +listType=atomic
	Addresses []string `json:"addresses,omitempty"`
	// Serving is true while the node takes requests at those addresses.
	Serving bool `json:"serving"`
	// Reason is why the node does not serve, such as PortTaken or OffNetwork.
	// +optional
	Reason string `json:"reason,omitempty"`
	// Message explains the reason, and gives the remedy.
	// +optional
	Message string `json:"message,omitempty"`
}

// NodePort is the port of one listener on each node, for exposure NodePort.
type NodePort struct {
	// Listener is the listener's name.
	Listener string `json:"listener"`
	// Port is the port on the nodes' addresses.
	Port int32 `json:"port"`
}
