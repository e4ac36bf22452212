package v1

// Remote is the settings that providers f5 and gcp have in common.
type Remote struct {
	// ClusterName marks all that Berth creates there, and tells this cluster from others
	// that use the same device or project. A restored cluster with the same name adopts
	// those objects, so no two live clusters may have one name. It is a DNS label.
	// +kubebuilder:validation:MaxLength=32
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9]*[a-z0-9])?$`
	ClusterName string `json:"clusterName"`

	// CredentialsSecretName names a Secret in Berth's namespace: with username and password
	// for f5, or a service account's key in credentials.json for gcp. Its ca.crt, if it has
	// one, takes the place of the public roots in verifying the provider's certificate.
	// +optional
	// +kubebuilder:validation:MaxLength=253
	CredentialsSecretName string `json:"credentialsSecretName,omitempty"`

	// Members is where the provider sends traffic. NodePorts, the default, needs backends of
	// type NodePort or LoadBalancer. Pods needs a route from the provider to the pods.
	// +optional
	Members Members `json:"members,omitempty"`

	// ResyncSeconds is how often edits that others made there are looked for, and undone. Default: 300.
	// +optional
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=86400
	ResyncSeconds int32 `json:"resyncSeconds,omitempty"`
}

// Members is where a provider outside the cluster sends traffic.
//
// +kubebuilder:validation:Enum=NodePorts;Pods
type Members string

// The kinds of members.
const (
	MembersNodePorts Members = "NodePorts"
	MembersPods      Members = "Pods"
)

// The entries of a Secret that CredentialsSecretName names, beside CAKey.
const (
	UsernameKey          = "username"
	PasswordKey          = "password"
	ServiceAccountKeyKey = "credentials.json"
)

// F5 is the settings of provider f5.
type F5 struct {
	Remote `json:",inline"`

	// URL is the BIG-IP's management interface, such as https://bigip.example.com.
	// Editing it says that the same device has moved. For another device, use another class.
	// +kubebuilder:validation:MaxLength=300
	URL string `json:"url"`

	// LoginProvider is the BIG-IP's name for what checks the password. Default: tmos.
	// +optional
	// +kubebuilder:validation:MaxLength=128
	LoginProvider string `json:"loginProvider,omitempty"`

	// SyncToGroup is the device group to copy each change to, such as /Common/failover. Default: none.
	// +optional
	// +kubebuilder:validation:MaxLength=190
	SyncToGroup string `json:"syncToGroup,omitempty"`
}

// GCP is the settings of provider gcp.
type GCP struct {
	Remote `json:",inline"`

	// Project is the ID of the project to create the load balancers in.
	// +kubebuilder:validation:MaxLength=128
	// +kubebuilder:validation:Pattern=`^[a-z][-a-z0-9.:]*[a-z0-9]$`
	Project string `json:"project"`

	// Network is the name of the project's VPC network that reaches the members. Default: default.
	// +optional
	// +kubebuilder:validation:MaxLength=63
	// +kubebuilder:validation:Pattern=`^[a-z]([-a-z0-9]*[a-z0-9])?$`
	Network string `json:"network,omitempty"`

	// HybridZone is for a cluster outside Google Cloud, behind Cloud VPN or Interconnect:
	// the zone nearest to it, such as europe-west1-b. Without it, the nodes must be VMs of the project.
	// +optional
	// +kubebuilder:validation:MaxLength=63
	// +kubebuilder:validation:Pattern=`^[a-z]([-a-z0-9]*[a-z0-9])?$`
	HybridZone string `json:"hybridZone,omitempty"`

	// WorkloadIdentity takes the operator's own Google credentials, in place of credentialsSecretName.
	// +optional
	WorkloadIdentity bool `json:"workloadIdentity,omitempty"`

	// Endpoint is the Compute Engine API, if not Google's public one: an https URL that ends in /compute/v1/.
	// +optional
	// +kubebuilder:validation:MaxLength=300
	Endpoint string `json:"endpoint,omitempty"`
}

// Footprint is a device or project where a load balancer may have objects. It is
// stored before the first is created, and dropped once the last is gone.
type Footprint struct {
	Engine `json:",inline"`

	// ClassName is the class that these settings came from.
	ClassName string `json:"className"`

	// Addresses are those from a pool that the device may answer for. No one else gets them meanwhile.
	// +optional
	// +listType=atomic
	Addresses []string `json:"addresses,omitempty"`
}

// AnnotationAbandon, set to "true" on a LoadBalancer, gives up the clean-up that it waits for, and leaves those objects behind.
const AnnotationAbandon = "berth.dev/abandon-remote"
