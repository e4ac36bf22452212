package speakerapi

import "net/netip"

// Host describes a node's network set-up, apart from its interfaces. berth doctor shows it, and the operator gives no
// load balancer the IP of a gateway in its routes. The choice of an address's holder does not depend on it.
type Host struct {
	// Routes lists the main routing table, widest route first. Direct routes to a single IP, such as a pod's, are left
	// out.
	Routes []Route `json:"routes,omitempty"`
	// DNS lists the name servers that the node gives its pods.
	DNS []netip.Addr `json:"dns,omitempty"`
	// Leased lists the node's IPs that expire unless they are renewed, such as those from DHCP.
	Leased []netip.Addr `json:"leased,omitempty"`
	// IPVS is true if kube-proxy runs in IPVS mode.
	IPVS bool `json:"ipvs,omitempty"`
	// StrictARP is true if the kernel answers ARP only for the addresses of the interface that was asked.
	StrictARP bool `json:"strictARP,omitempty"`
}

// Route is one entry of a node's routing table.
type Route struct {
	To netip.Prefix `json:"to"`
	// Via is the gateway. It is zero for a network that the node is directly on.
	Via       netip.Addr `json:"via,omitzero"`
	Interface string     `json:"interface,omitempty"`
}
