package v1

// Remote has the settings that the providers f5 and gcp have in common.
type Remote struct {
	// ClusterName is a DNS label that marks every object that Berth creates on the device or in the
	// project. It separates this cluster's objects from those of other clusters. A restored cluster with
	// the same name adopts the objects, so two running clusters must never have the same name.
	// +kubebuilder:validation:MaxLength=32
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9]*[a-z0-9])?$`
	ClusterName string `json:"clusterName"`

	// CredentialsSecretName names a Secret in Berth's namespace. For f5, the Secret has the keys username
	// and password. For gcp, it has a service account's key in credentials.json. If the Secret has a
	// ca.crt, Berth verifies the provider's certificate against that, and not against the public roots.
	// +optional
	// +kubebuilder:validation:MaxLength=253
	CredentialsSecretName string `json:"credentialsSecretName,omitempty"`

	// Members is where the provider sends traffic. With NodePorts, each backend must be a Service of type
	// NodePort or LoadBalancer. With Pods, the provider needs a network route to the pods. Default:
	// NodePorts.
	// +optional
	Members Members `json:"members,omitempty"`

	// ResyncSeconds is how often Berth looks for edits that others have made to its objects at the
	// provider, and undoes them. Default: 300.
	// +optional
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=86400
	ResyncSeconds int32 `json:"resyncSeconds,omitempty"`
}

// Members is where a remote provider sends traffic.
//
// +kubebuilder:validation:Enum=NodePorts;Pods
type Members string

// The kinds of members.
const (
	MembersNodePorts Members = "NodePorts"
	MembersPods      Members = "Pods"
)

// The keys in the Secret that CredentialsSecretName names. The Secret may also have CAKey.
const (
	UsernameKey          = "username"
	PasswordKey          = "password"
	ServiceAccountKeyKey = "credentials.json"
)

// F5 has the settings of provider f5.
type F5 struct {
	Remote `json:",inline"`

	// URL is the BIG-IP's management interface, such as https://bigip.example.com. If you edit it, Berth
	// assumes that the same device has moved. For a different device, create another class.
	// +kubebuilder:validation:MaxLength=300
	URL string `json:"url"`

	// LoginProvider names the BIG-IP's authentication provider that checks the password. Default: tmos.
	// +optional
	// +kubebuilder:validation:MaxLength=128
	LoginProvider string `json:"loginProvider,omitempty"`

	// SyncToGroup is the device group to copy each change to, such as /Common/failover. Default: none.
	// +optional
	// +kubebuilder:validation:MaxLength=190
	SyncToGroup string `json:"syncToGroup,omitempty"`
}

// GCP has the settings of provider gcp.
type GCP struct {
	Remote `json:",inline"`

	// Project is the ID of the project to create the load balancers in.
	// +kubebuilder:validation:MaxLength=128
	// +kubebuilder:validation:Pattern=`^[a-z][-a-z0-9.:]*[a-z0-9]$`
	Project string `json:"project"`

	// Network names the project's VPC network from which the nodes or pods can be reached. Default:
	// default.
	// +optional
	// +kubebuilder:validation:MaxLength=63
	// +kubebuilder:validation:Pattern=`^[a-z]([-a-z0-9]*[a-z0-9])?$`
	Network string `json:"network,omitempty"`

	// HybridZone is for a cluster outside Google Cloud that is connected by Cloud VPN or Interconnect. Set
	// it to the zone nearest to the cluster, such as europe-west1-b. If it is unset, the nodes must be VMs
	// in the project.
	// +optional
	// +kubebuilder:validation:MaxLength=63
	// +kubebuilder:validation:Pattern=`^[a-z]([-a-z0-9]*[a-z0-9])?$`
	HybridZone string `json:"hybridZone,omitempty"`

	// WorkloadIdentity makes Berth use the operator pod's own Google credentials, in place of
	// credentialsSecretName.
	// +optional
	WorkloadIdentity bool `json:"workloadIdentity,omitempty"`

	// Endpoint is the URL of the Compute Engine API. It must use https, and end in /compute/v1/. Default:
	// Google's public API.
	// +optional
	// +kubebuilder:validation:MaxLength=300
	Endpoint string `json:"endpoint,omitempty"`
}

// RemoteTarget is an F5 device or a Google Cloud project where a load balancer may have objects. Berth
// records it before creating the first object there, and removes it after deleting the last.
type RemoteTarget struct {
	Engine `json:",inline"`

	// ClassName is the class that these settings came from.
	ClassName string `json:"className"`

	// Addresses lists the addresses from a pool that the device may still answer for. Berth gives them to
	// no other load balancer while they are listed.
	// +optional
	// +listType=atomic
	Addresses []string `json:"addresses,omitempty"`
}

// AnnotationAbandon, set to "true" on a LoadBalancer, stops it from waiting for a remote clean-up. Its
// objects stay on the device or in the project.
const AnnotationAbandon = "berth.dev/abandon-remote"
