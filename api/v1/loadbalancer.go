package v1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// LoadBalancer records the addresses and the owner of one load balancer. Berth creates a LoadBalancer
// named KIND.NAMESPACE.NAME for each claim, Gateway and Service of type LoadBalancer that it serves.
// An admin can also create a LoadBalancer for any of those to bind to. If you delete a bound
// LoadBalancer, it stays until its owner is deleted.
//
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:resource:scope=Cluster,shortName=lb,categories=berth
// +kubebuilder:printcolumn:name=Addresses,type=string,JSONPath=`.status.addresses`
// +kubebuilder:printcolumn:name=Phase,type=string,JSONPath=`.status.phase`
// +kubebuilder:printcolumn:name=Owner,type=string,JSONPath=`.status.owner`
// +kubebuilder:printcolumn:name=Ready,type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name=Age,type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:printcolumn:name=Class,type=string,priority=1,JSONPath=`.spec.className`
// +kubebuilder:printcolumn:name=Holder,type=string,priority=1,JSONPath=`.status.holders[0].node`
// +kubebuilder:printcolumn:name=Message,type=string,priority=1,JSONPath=`.status.conditions[?(@.type=="Ready")].message`
// +kubebuilder:validation:XValidation:rule="!has(oldSelf.status) || !has(oldSelf.status.phase) || oldSelf.status.phase != 'Bound' || !has(oldSelf.spec.claimRef) || (has(self.spec.claimRef) && self.spec.claimRef == oldSelf.spec.claimRef)",message="spec.claimRef cannot change while the load balancer is bound; delete its claim first"
type LoadBalancer struct {
	metav1.TypeMeta `json:",inline"`
	// +optional
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// Spec has the addresses and the owner, so that they can be restored from a backup or a Git
	// repository.
	Spec LoadBalancerSpec `json:"spec"`

	// Status shows which owner is bound, and where the load balancer runs.
	// +optional
	// +kubebuilder:default={observedGeneration:-1}
	Status LoadBalancerStatus `json:"status,omitzero"`
}

// LoadBalancerSpec has a load balancer's addresses and owner.
type LoadBalancerSpec struct {
	// Addresses lists the load balancer's IP addresses, at most one of each family. If an admin creates
	// the LoadBalancer, this field is required, and the addresses need not be in a pool.
	// +optional
	Addresses Addresses `json:"addresses,omitempty"`

	// Exposure is the claim's exposure, or empty for VirtualIP. Only Berth sets this field. If it is set,
	// the addresses are in status.addresses and not in the spec.
	// +optional
	Exposure Exposure `json:"exposure,omitempty"`

	// ClassName is the class that the bound claim must use. Default: the class that the claim chooses.
	// +optional
	// +kubebuilder:validation:MaxLength=253
	ClassName string `json:"className,omitempty"`

	// Provider is what carries the traffic. Berth copies it from the class.
	// +optional
	Provider Provider `json:"provider,omitempty"`

	// ClaimRef names the owner, which is the only object that may bind. It cannot change while the
	// LoadBalancer is bound.
	// +optional
	ClaimRef *ClaimRef `json:"claimRef,omitempty"`

	// NamespaceSelector selects the namespaces whose claims may bind, one claim at a time. {} selects all
	// namespaces. It applies only if there is no claimRef. If both fields are unset, no claim may bind.
	// +optional
	NamespaceSelector *metav1.LabelSelector `json:"namespaceSelector,omitempty"`

	// ReclaimPolicy is what happens when the bound claim is deleted. Delete removes this LoadBalancer.
	// Retain keeps it and its addresses. Berth copies the policy from the class. Default, if an admin
	// creates the LoadBalancer: Retain.
	// +optional
	ReclaimPolicy ReclaimPolicy `json:"reclaimPolicy,omitempty"`
}

// ClaimRef names a claim, Service or Gateway. It has no UID, so that it stays valid after a restore.
type ClaimRef struct {
	// Kind is the owner's kind. Default: LoadBalancerClaim.
	// +optional
	// +kubebuilder:default=LoadBalancerClaim
	// +kubebuilder:validation:Enum=LoadBalancerClaim;Service;Gateway
	// +kubebuilder:validation:MaxLength=32
	Kind string `json:"kind,omitempty"`

	// Namespace is the owner's namespace.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=63
	Namespace string `json:"namespace"`

	// Name is the owner's name.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=253
	Name string `json:"name"`
}

// Phase tells whether a LoadBalancer is in use, reserved for an owner, or free.
type Phase string

// The phases.
const (
	PhaseAvailable Phase = "Available"
	PhaseReserved  Phase = "Reserved"
	PhaseBound     Phase = "Bound"
)

// LoadBalancerStatus shows which owner is bound, and where the load balancer runs.
type LoadBalancerStatus struct {
	// Phase is Bound while an owner uses the load balancer. It is Reserved while the load balancer waits
	// for the owner in spec.claimRef. Otherwise it is Available.
	// +optional
	// +kubebuilder:validation:MaxLength=32
	Phase Phase `json:"phase,omitempty"`

	// Owner is the NAMESPACE/NAME of the object that the load balancer is bound to or reserved for.
	// +optional
	Owner string `json:"owner,omitempty"`

	// Settings are the claim's last accepted settings, with the defaults filled in. If a later edit of the
	// claim is refused, these settings stay in force.
	// +optional
	Settings *Settings `json:"settings,omitempty"`

	// GatewayPorts lists the ports that Gateways have opened, such as 8443/HTTPS. With exposure HostNetwork
	// or NodePort, Berth adds no port to this list while the owner's current spec is refused.
	// +optional
	// +listType=atomic
	GatewayPorts []string `json:"gatewayPorts,omitempty"`

	// Networks maps each address to its pool's network, if the pool names one. The address stays on that
	// network if the pool is deleted or stops listing the address.
	// +optional
	// +kubebuilder:validation:MaxProperties=2
	Networks map[string]Network `json:"networks,omitempty"`

	// Pools maps each address that came from a pool to the last pool that listed it.
	// +optional
	// +kubebuilder:validation:MaxProperties=2
	Pools map[string]string `json:"pools,omitempty"`

	// Addresses lists where clients reach the load balancer, for every exposure.
	// +optional
	// +listType=atomic
	Addresses []string `json:"addresses,omitempty"`

	// Engine has the provider and its settings. It is unset for provider builtin.
	// +optional
	Engine *Engine `json:"engine,omitempty"`

	// Footprints lists the F5 devices and Google Cloud projects where the load balancer may have objects.
	// Its deletion waits until this list is empty.
	// +optional
	// +listType=atomic
	Footprints []RemoteTarget `json:"footprints,omitempty"`

	// Access describes how clients reach the load balancer. It is unset for exposure VirtualIP.
	// +optional
	Access *Access `json:"access,omitempty"`

	Placement    `json:",inline"`
	CommonStatus `json:",inline"`
}

// LoadBalancerList is a list of load balancers.
//
// +kubebuilder:object:root=true
type LoadBalancerList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []LoadBalancer `json:"items"`
}
