package v1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// CommonStatus has the status fields that every kind has.
type CommonStatus struct {
	// ObservedGeneration is the metadata.generation that this status describes. It is -1 until Berth has
	// seen the object.
	// +optional
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`

	// Conditions describe the object's state. Ready is the summary. Stalled appears only while a person
	// must act, and its message gives the remedy. AddressOutsidePools appears while an address is in use
	// that its pool no longer lists. A claim has four more. Serving is true while its addresses are
	// answered, even if its last edit was refused. HighlyAvailable is true while its proxies serve on at
	// least two nodes. RoutesAccepted is false while an Ingress has a fault. CertificateIssued is true once
	// its default certificate is issued.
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

	// Nodes lists the nodes that serve on their own address. It also lists each selected node that does
	// not serve, with the cause.
	// +optional
	// +listType=atomic
	Nodes []Node `json:"nodes,omitempty"`

	// NodePorts lists the node port of each listener. It is set only for exposure NodePort.
	// +optional
	// +listType=atomic
	NodePorts []NodePort `json:"nodePorts,omitempty"`
}

// Holder is the node that answers for an address.
type Holder struct {
	// Address is one of the load balancer's addresses.
	Address string `json:"address"`
	// Node is the node whose speaker answers for the address.
	Node string `json:"node"`
	// Interface is the network interface on which the speaker answers.
	// +optional
	Interface string `json:"interface,omitempty"`
	// Reason is why the address moved to this node.
	// +optional
	Reason string `json:"reason,omitempty"`
}

// Proxy is one proxy pod.
type Proxy struct {
	// Name is the pod's name.
	Name string `json:"name"`
	// Node is the node that the pod runs on. It is empty until the pod is scheduled.
	// +optional
	Node string `json:"node,omitempty"`
	// Serving is true while the proxy takes requests.
	Serving bool `json:"serving"`
}
