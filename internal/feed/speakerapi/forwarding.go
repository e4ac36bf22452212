package speakerapi

import "net/netip"

// Forwarding is what kube-proxy should do with an address's traffic. A speaker compares it with what its node's rules really do.
// The zero value means that there is nothing to compare.
type Forwarding struct {
	// To is one port of the Service, which stands for all of them.
	To  netip.AddrPort `json:"to"`
	UDP bool           `json:"udp,omitempty"`
	// Reference is a TCP port of a Service that every speaker already uses. If a node's connection tracking shows no
	// translation for a connection to it, then something other than netfilter forwards Services there.
	Reference netip.AddrPort `json:"reference"`
	// Endpoints are where the rules should lead. A Service with many endpoints lists none.
	Endpoints []Endpoint `json:"endpoints,omitempty"`
	// Pods is a sample of a Service's ready pods, with their ports of To's protocol. It is set only if every node sends clients to all of them.
	Pods []netip.AddrPort `json:"pods,omitempty"`
	// LocalPods is such a sample for each node, of a Service whose nodes send clients only to their own pods.
	LocalPods map[string][]netip.AddrPort `json:"localPods,omitempty"`
	// NodePorts are some of a Service's TCP node ports. They are set only if kube-proxy picks a pod at random for each connection.
	NodePorts []uint16 `json:"nodePorts,omitempty"`
	// Withheld says that kube-proxy has not been given the address yet. The other fields are then zero.
	Withheld bool `json:"withheld,omitempty"`
}

// PodsOf is the sample of the pods to which a node sends clients.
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
	// Terminating marks a proxy that has been told to stop.
	Terminating bool `json:"terminating,omitempty"`
}

// UsedBy says whether the node sends clients to the endpoint.
func (e Endpoint) UsedBy(node string) bool { return e.Node == "" || e.Node == node }
