package speakerapi

import "net/netip"

// Forwarding describes what kube-proxy should do with an address's traffic. A speaker compares it with what the rules
// on its node really do. The zero value means that there is nothing to check.
type Forwarding struct {
	// To is the address with one of the Service's ports. Only that port is checked.
	To netip.AddrPort `json:"to"`
	// UDP is true if that port is a UDP port.
	UDP bool `json:"udp,omitempty"`
	// Reference is the cluster IP and TCP port of the feed's Service, which is known to work. If conntrack shows that a
	// connection to that Service was not translated, then something other than netfilter forwards Services on the node.
	Reference netip.AddrPort `json:"reference"`
	// Endpoints lists the pods that the rules should lead to. It is empty for a Service with many endpoints.
	Endpoints []Endpoint `json:"endpoints,omitempty"`
	// Pods is a sample of a Service's ready pods, which the speaker tries to connect to. Each has a port of the same
	// protocol as To. It is set only if every node sends clients to all pods.
	Pods []netip.AddrPort `json:"pods,omitempty"`
	// LocalPods replaces Pods if each node sends clients only to its own pods. It has a sample for each node.
	LocalPods map[string][]netip.AddrPort `json:"localPods,omitempty"`
	// NodePorts lists some of a Service's TCP node ports, which a speaker tries on its own node and on a peer. It is
	// set only if kube-proxy picks a pod at random for each connection.
	NodePorts []uint16 `json:"nodePorts,omitempty"`
	// Withheld is true while the address is not in the Service's status, so that kube-proxy does not know of it. The
	// other fields are then zero.
	Withheld bool `json:"withheld,omitempty"`
}

// PodsOf returns the sample of the pods to which a node sends clients.
func (f Forwarding) PodsOf(node string) []netip.AddrPort {
	if f.LocalPods != nil {
		return f.LocalPods[node]
	}
	return f.Pods
}

// Endpoint is a pod that serves an address.
type Endpoint struct {
	IP netip.Addr `json:"ip"`
	// Node is the only node that sends clients to the pod. It is empty if every node does.
	Node string `json:"node,omitempty"`
	// Terminating is true for a proxy that has been told to stop.
	Terminating bool `json:"terminating,omitempty"`
}

// UsedBy reports whether the node sends clients to the endpoint.
func (e Endpoint) UsedBy(node string) bool { return e.Node == "" || e.Node == node }
