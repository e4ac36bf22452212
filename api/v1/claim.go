package v1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// LoadBalancerClaim asks for a load balancer, as a PersistentVolumeClaim asks for a volume. Berth
// gives the claim an address, proxies, and an IngressClass named NAMESPACE.NAME. Berth recycles those
// when the claim is deleted.
//
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:resource:shortName=lbc,categories=berth
// +kubebuilder:printcolumn:name=Class,type=string,JSONPath=`.status.className`
// +kubebuilder:printcolumn:name=Address,type=string,JSONPath=`.status.addresses[0]`
// +kubebuilder:printcolumn:name=Ready,type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name=Reason,type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].reason`
// +kubebuilder:printcolumn:name=Age,type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:printcolumn:name=Ingress Class,type=string,priority=1,JSONPath=`.status.ingressClassName`
// +kubebuilder:printcolumn:name=Holder,type=string,priority=1,JSONPath=`.status.holders[0].node`
// +kubebuilder:printcolumn:name=Message,type=string,priority=1,JSONPath=`.status.conditions[?(@.type=="Ready")].message`
// +kubebuilder:validation:XValidation:rule="size(self.metadata.name) <= 63 && !self.metadata.name.contains('.')",message="a claim's name must be a DNS label, since it becomes part of the IngressClass name NAMESPACE.NAME; use at most 63 characters and no dots"
type LoadBalancerClaim struct {
	metav1.TypeMeta `json:",inline"`
	// +optional
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// Spec is the request. It may be empty or left out, because the class has a default for each field.
	// You can edit every field while the claim serves.
	// +optional
	Spec LoadBalancerClaimSpec `json:"spec,omitzero"`

	// Status shows what the claim got, and whether it serves. If it does not serve, the conditions give
	// the cause.
	// +optional
	// +kubebuilder:default={observedGeneration:-1}
	Status LoadBalancerClaimStatus `json:"status,omitzero"`
}

// LoadBalancerClaimSpec is a team's request for a load balancer.
type LoadBalancerClaimSpec struct {
	// ClassName names the LoadBalancerClass that gives this claim its provider, defaults and limits.
	// Default: the class that the claim already has. A new claim gets the class with the annotation
	// berth.dev/is-default-class, or else builtin.
	// +optional
	// +kubebuilder:validation:MaxLength=253
	ClassName string `json:"className,omitempty"`

	// Addresses asks for specific IP addresses, at most one of each family. Each must be free, and in a
	// pool that this namespace may use. Changing the field moves the load balancer to the new address.
	// Removing the field keeps the current address. Default: any free address.
	// +optional
	Addresses Addresses `json:"addresses,omitempty"`

	// LoadBalancerName binds the claim to a LoadBalancer that an admin created, so that Berth does not
	// provision a new one. That LoadBalancer's claimRef or namespaceSelector must allow this claim.
	// +optional
	// +kubebuilder:validation:MaxLength=253
	LoadBalancerName string `json:"loadBalancerName,omitempty"`

	Settings `json:",inline"`
}

// LoadBalancerClaimStatus has everything that a team needs to know, because a team may not be able to
// read Berth's other kinds.
type LoadBalancerClaimStatus struct {
	// ClassName is the class in use.
	// +optional
	ClassName string `json:"className,omitempty"`

	// Addresses lists where clients reach the load balancer. A virtual IP stays listed during a failover.
	// A node's address is listed only while that node serves.
	// +optional
	// +listType=atomic
	Addresses []string `json:"addresses,omitempty"`

	// IngressClassName names the claim's IngressClass. Put it in an Ingress's spec.ingressClassName to
	// have this load balancer serve the Ingress.
	// +optional
	IngressClassName string `json:"ingressClassName,omitempty"`

	// LoadBalancerName names the LoadBalancer that the claim is bound to.
	// +optional
	LoadBalancerName string `json:"loadBalancerName,omitempty"`

	// Ingresses counts the Ingresses that are bound to the claim.
	// +optional
	Ingresses int32 `json:"ingresses,omitempty"`

	// CACertificate is the PEM certificate of the CA that issued the default certificate. Clients need it
	// to verify the default certificate, as with curl --cacert.
	// +optional
	CACertificate string `json:"caCertificate,omitempty"`

	Placement    `json:",inline"`
	CommonStatus `json:",inline"`
}

// LoadBalancerClaimList is a list of claims.
//
// +kubebuilder:object:root=true
type LoadBalancerClaimList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []LoadBalancerClaim `json:"items"`
}
