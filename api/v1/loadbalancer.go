package v1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// LoadBalancer is one load balancer: its addresses and whose they are. Berth
// makes one, named KIND.NAMESPACE.NAME, for each claim, Gateway and Service of
// type LoadBalancer that it serves; an admin can also make one for any of them to
// bind to. Deleting one that is bound takes effect only when its owner goes.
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

	// Spec holds the addresses and the owner, so that a backup or a Git repository brings them back.
	Spec LoadBalancerSpec `json:"spec"`

	// Status says who is bound, and where the load balancer runs.
	// +optional
	// +kubebuilder:default={observedGeneration:-1}
	Status LoadBalancerStatus `json:"status,omitzero"`
}

// LoadBalancerSpec holds a load balancer's addresses and owner.
type LoadBalancerSpec struct {
	// Addresses belong to this load balancer, at most one of each family. One that
	// an admin makes must list them; they need not be in a pool.
	// +optional
	Addresses Addresses `json:"addresses,omitempty"`

	// Exposure is the claim's, if that is not VirtualIP. Only Berth sets it, and the
	// addresses are then in status.
	// +optional
	Exposure Exposure `json:"exposure,omitempty"`

	// ClassName is the class of the claim that binds. Default: the claim's choice.
	// +optional
	// +kubebuilder:validation:MaxLength=253
	ClassName string `json:"className,omitempty"`

	// Provider is the engine that carries the traffic, as the class gives it.
	// +optional
	Provider Provider `json:"provider,omitempty"`

	// ClaimRef is the owner: the only one that may bind. It cannot change while bound.
	// +optional
	ClaimRef *ClaimRef `json:"claimRef,omitempty"`

	// NamespaceSelector, when there is no claimRef, selects the namespaces whose
	// claims may bind, one at a time; {} means all. With neither, no claim may.
	// +optional
	NamespaceSelector *metav1.LabelSelector `json:"namespaceSelector,omitempty"`

	// ReclaimPolicy is what happens when the bound claim is deleted: Delete removes
	// this object, Retain keeps it and its addresses. Berth copies it from the
	// class. Default, for one that an admin makes: Retain.
	// +optional
	ReclaimPolicy ReclaimPolicy `json:"reclaimPolicy,omitempty"`
}

// ClaimRef names an owner. It has no UID, so that it outlives a restore.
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

// Phase is where a LoadBalancer stands with its owner.
type Phase string

// The phases.
const (
	PhaseAvailable Phase = "Available"
	PhaseReserved  Phase = "Reserved"
	PhaseBound     Phase = "Bound"
)

// LoadBalancerStatus says who is bound, and where the load balancer runs.
type LoadBalancerStatus struct {
	// Phase is Bound while a claim uses it, Reserved while it waits for the claim in
	// spec.claimRef, and otherwise Available.
	// +optional
	// +kubebuilder:validation:MaxLength=32
	Phase Phase `json:"phase,omitempty"`

	// Owner is the NAMESPACE/NAME that it is bound to or reserved for.
	// +optional
	Owner string `json:"owner,omitempty"`

	// Settings are the last settings of its claim that were accepted, with the
	// defaults filled in. They stay in force while a later edit is refused.
	// +optional
	Settings *Settings `json:"settings,omitempty"`

	// GatewayPorts are the ports that Gateways have opened, such as 8443/HTTPS. While its
	// owner's request is refused, no other is opened on the nodes.
	// +optional
	// +listType=atomic
	GatewayPorts []string `json:"gatewayPorts,omitempty"`

	// Networks has, for each address whose pool names a network, that network. It
	// stays in force if the pool is deleted or no longer lists the address.
	// +optional
	// +kubebuilder:validation:MaxProperties=2
	Networks map[string]Network `json:"networks,omitempty"`

	// Pools has, for each address that came from a pool, the last pool that listed it.
	// +optional
	// +kubebuilder:validation:MaxProperties=2
	Pools map[string]string `json:"pools,omitempty"`

	// Addresses are where clients reach the load balancer, whatever its exposure.
	// +optional
	// +listType=atomic
	Addresses []string `json:"addresses,omitempty"`

	// Engine is set for a provider other than builtin.
	// +optional
	Engine *Engine `json:"engine,omitempty"`

	// Footprints lists where it may have objects outside the cluster. Its deletion waits until this is empty.
	// +optional
	// +listType=atomic
	Footprints []Footprint `json:"footprints,omitempty"`

	// Access is set for an exposure other than VirtualIP.
	// +optional
	Access *Access `json:"access,omitempty"`

	Placement `json:",inline"`
	Observed  `json:",inline"`
}

// LoadBalancerList is a list of load balancers.
//
// +kubebuilder:object:root=true
type LoadBalancerList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []LoadBalancer `json:"items"`
}
