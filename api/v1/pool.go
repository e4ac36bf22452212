package v1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// AddressPool is a set of IP addresses that an admin gives Berth to hand out. The addresses must be
// unused on the LAN, and outside its DHCP range. Editing or deleting a pool never changes the address
// of an existing load balancer.
//
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:resource:scope=Cluster,shortName=lbpool,categories=berth
// +kubebuilder:printcolumn:name=Addresses,type=string,JSONPath=`.spec.addresses`
// +kubebuilder:printcolumn:name=Used,type=integer,JSONPath=`.status.used`
// +kubebuilder:printcolumn:name=Free,type=integer,JSONPath=`.status.free`
// +kubebuilder:printcolumn:name=Ready,type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name=Age,type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:printcolumn:name=Message,type=string,priority=1,JSONPath=`.status.conditions[?(@.type=="Ready")].message`
type AddressPool struct {
	metav1.TypeMeta `json:",inline"`
	// +optional
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// Spec lists the addresses and who may take them.
	Spec AddressPoolSpec `json:"spec"`

	// Status counts the addresses, and names any that cannot be handed out.
	// +optional
	// +kubebuilder:default={observedGeneration:-1}
	Status AddressPoolStatus `json:"status,omitzero"`
}

// AddressPoolSpec lists a pool's addresses and who may take them.
type AddressPoolSpec struct {
	// Addresses lists ranges (192.0.2.100-192.0.2.199), CIDRs (192.0.2.64/28) or single addresses, in IPv4
	// or IPv6. For an IPv4 CIDR of /24 or wider, Berth skips the first and the last address. For an IPv6
	// CIDR of /64 or wider, it skips the first. Berth always skips the network, broadcast and gateway
	// addresses of the nodes' networks.
	// +listType=atomic
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=256
	// +kubebuilder:validation:items:MaxLength=100
	// +kubebuilder:validation:items:XValidation:rule="isIP(self) || isCIDR(self) || self.matches('^[0-9a-fA-F:.]+ *- *[0-9a-fA-F:.]+$')",messageExpression="self + ' is not an address, CIDR or range; write 192.0.2.10, 192.0.2.64/28 or 192.0.2.100-192.0.2.199'"
	Addresses []string `json:"addresses"`

	// Network is the network on which the addresses are announced. Default: the class's network. If the
	// class names none, each node uses the interface whose subnet contains the address.
	// +optional
	Network *Network `json:"network,omitempty"`

	// NamespaceSelector selects the namespaces that may take addresses. Default: all namespaces.
	// +optional
	NamespaceSelector *metav1.LabelSelector `json:"namespaceSelector,omitempty"`

	// NodeSelector selects the nodes that may hold the addresses. The proxies behind those addresses run
	// only on these nodes too. Default: all nodes.
	// +optional
	NodeSelector *metav1.LabelSelector `json:"nodeSelector,omitempty"`

	// AddressesPerNamespace is the most addresses that one namespace may take. Retained addresses count,
	// and so do released addresses that are still kept for the namespace. Default: half of the pool's
	// addresses of each IP family, rounded up. That default does not apply if namespaceSelector selects
	// only one namespace.
	// +optional
	// +kubebuilder:validation:Minimum=0
	AddressesPerNamespace *int32 `json:"addressesPerNamespace,omitempty"`

	// KeepReleasedFor is how long a released address is kept for the namespace that had it, such as 15m or
	// 24h. The maximum is 720h. With 0s, any namespace may take the address as soon as no speaker answers
	// for it. Default: 15m.
	// +optional
	// +kubebuilder:validation:MaxLength=32
	// +kubebuilder:validation:XValidation:rule="self.matches('^([0-9]{1,5}(s|m|h))+$') && duration(self) <= duration('720h')",messageExpression="self + ' is not a time from 0s to 720h; write whole numbers with units, such as 15m or 1h30m'"
	KeepReleasedFor string `json:"keepReleasedFor,omitempty"`

	// AutoAssign lets Berth pick this pool for claims and Services that name no pool. If it is false, they
	// must name the pool or one of its addresses. Default: true.
	// +optional
	AutoAssign *bool `json:"autoAssign,omitempty"`

	// DefaultForServices makes the pool also serve Services of type LoadBalancer that have no
	// loadBalancerClass. Leave it off while another controller, such as MetalLB, serves those Services.
	// Default: false.
	// +optional
	DefaultForServices bool `json:"defaultForServices,omitempty"`

	// AllowSharing lets Services in different namespaces share an address, if they have the same sharing
	// key. Services in the same namespace can share without it. Default: false.
	// +optional
	AllowSharing bool `json:"allowSharing,omitempty"`
}

// AddressPoolStatus counts a pool's addresses.
type AddressPoolStatus struct {
	// Used counts the addresses that belong to a LoadBalancer.
	// +optional
	Used int64 `json:"used"`

	// Free counts the usable addresses that belong to no LoadBalancer. It includes released addresses that
	// are still kept for their last namespace. The count stops at 2^53-1.
	// +optional
	Free int64 `json:"free"`

	CommonStatus `json:",inline"`
}

// AddressPoolList is a list of pools.
//
// +kubebuilder:object:root=true
type AddressPoolList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []AddressPool `json:"items"`
}
