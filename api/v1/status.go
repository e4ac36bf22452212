package v1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// Observed is the part of status that every kind has.
type Observed struct {
	// ObservedGeneration is the metadata.generation that this status describes,
	// or -1 while Berth has not seen the object.
	// +optional
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`

	// Conditions: Ready sums up, and Stalled appears while a person must act; its
	// message gives the remedy. A claim also has HighlyAvailable, true while its
	// proxies serve on two nodes or more, RoutesAccepted, false while an Ingress
	// has a fault, and CertificateIssued, for its default certificate.
	// AddressOutsidePools appears while an address is in use that its pool no longer lists.
	// +optional
	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

// Placement says where a load balancer runs now.
type Placement struct {
	// Holders lists the node that answers for each address.
	// +optional
	// +listType=atomic
	Holders []Holder `json:"holders,omitempty"`

	// Proxies lists the proxy pods, which run in Berth's namespace.
	// +optional
	// +listType=atomic
	Proxies []Proxy `json:"proxies,omitempty"`

	// Nodes lists the nodes that serve on their own address, and the selected ones that are left out, with the cause.
	// +optional
	// +listType=atomic
	Nodes []Node `json:"nodes,omitempty"`

	// NodePorts lists each listener's port on the nodes, with exposure NodePort.
	// +optional
	// +listType=atomic
	NodePorts []NodePort `json:"nodePorts,omitempty"`
}

// Holder is the node that answers for an address.
type Holder struct {
	// Address is the address held.
	Address string `json:"address"`
	// Node is the node whose speaker answers for it.
	Node string `json:"node"`
	// Interface is the network interface that it answers on.
	// +optional
	Interface string `json:"interface,omitempty"`
	// Reason is why the address came to this node.
	// +optional
	Reason string `json:"reason,omitempty"`
}

// Proxy is one proxy pod.
type Proxy struct {
	// Name is the pod's name.
	Name string `json:"name"`
	// Node is the node that it runs on, once it is scheduled.
	// +optional
	Node string `json:"node,omitempty"`
	// Serving is true while it takes requests.
	Serving bool `json:"serving"`
}
