package speakerapi

import "net/netip"

// Host is how a node's network is set up, beyond its interfaces. Only people are told of it: no decision rests on it.
type Host struct {
	// Routes are those of the main table, less the ones to a single pod, widest first.
	Routes []Route `json:"routes,omitempty"`
	// DNS lists the name servers that the node gives its pods.
	DNS []netip.Addr `json:"dns,omitempty"`
	// Leased lists the addresses that expire unless renewed, as DHCP's do.
	Leased []netip.Addr `json:"leased,omitempty"`
	// IPVS says that kube-proxy is in that mode, and StrictARP that the kernel answers only for an interface's own addresses.
	IPVS      bool `json:"ipvs,omitempty"`
	StrictARP bool `json:"strictARP,omitempty"`
}

// Route is one of a node's.
type Route struct {
	To netip.Prefix `json:"to"`
	// Via is zero for a network that the node is on.
	Via       netip.Addr `json:"via,omitzero"`
	Interface string     `json:"interface,omitempty"`
}
