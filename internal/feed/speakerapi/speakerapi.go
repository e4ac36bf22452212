// Package speakerapi is what the operator and the speakers tell each other: who may
// hold each address, and who holds it now.
package speakerapi

import (
	"net/netip"

	"github.com/berth-lb/berth/internal/base/secret"
	"github.com/berth-lb/berth/internal/feed/reachapi"
)

// HeartbeatPort is the UDP port on which speakers hear each other.
const HeartbeatPort = 7947

// Config is the same for every speaker of a cluster.
type Config struct {
	Cluster
	Nodes     map[string]Node
	Addresses map[netip.Addr]Address
}

// Cluster tells one cluster's speakers from another's on the same LAN.
type Cluster struct {
	ID string `json:"id"`
	// Key authenticates heartbeats.
	Key secret.Bytes `json:"key"`
	// OtherKey is set during a rotation. Heartbeats that are signed with it count too.
	OtherKey secret.Bytes `json:"otherKey,omitempty"`
}

// Node is a peer.
type Node struct {
	// IPs are where its heartbeats go, as far as the API server knows.
	IPs []netip.Addr `json:"ips,omitempty"`
}

// Address says who may hold an address, and what must be true of them first.
type Address struct {
	// Owner is the LoadBalancer's name, for logs.
	Owner   string  `json:"owner"`
	Network Network `json:"network,omitzero"`
	// Nodes may hold the address.
	Nodes []string `json:"nodes,omitempty"`
	// Proxies are the admin ports of the load balancer's proxies. If NeedsProxy is
	// set, a node is eligible only while one of its own answers.
	Proxies    []Proxy `json:"proxies,omitempty"`
	NeedsProxy bool    `json:"needsProxy,omitempty"`
	// HealthCheckPort, unless zero, is the Service's healthCheckNodePort: a node is
	// eligible only once kube-proxy counts a local endpoint there.
	HealthCheckPort uint16 `json:"healthCheckPort,omitempty"`
	// Ruling is set while nodes that do not hear each other contend for the address.
	Ruling Ruling `json:"ruling,omitzero"`
	// Forwarding, unless zero, is what the rules of an eligible node must do with the address.
	Forwarding Forwarding `json:"forwarding,omitzero"`
}

// Proxy is a proxy pod.
type Proxy struct {
	Node  string         `json:"node"`
	Admin netip.AddrPort `json:"admin"`
	// Draining says that it has been told to stop. Its node takes no address for
	// its sake, but keeps one until its pulse ends, so that its connections can finish.
	Draining bool `json:"draining,omitempty"`
}

// Report is what one speaker sees. It changes only when something happened, so
// it holds no clock, and counts nothing as frequent as a packet.
type Report struct {
	// Addresses has an entry for each address that this node may hold or does hold.
	Addresses map[netip.Addr]AddressState `json:"addresses,omitempty"`
	// Interfaces are the node's, less those that lead to pods.
	Interfaces []Interface `json:"interfaces,omitempty"`
	// Silent lists the peers whose heartbeats are expected and missing, sorted.
	Silent []string `json:"silent,omitempty"`
	// Peers counts the nodes that share an address with this one, the silent ones included.
	Peers int `json:"peers,omitempty"`
	// Takeovers counts the addresses that this speaker has taken since it started.
	Takeovers map[Takeover]uint64 `json:"takeovers,omitempty"`
}

// AddressState is one node's standing with one address.
type AddressState struct {
	Holding bool `json:"holding,omitempty"`
	// Term grows with each takeover: of two nodes that report holding, the higher term is the later.
	Term      uint64 `json:"term,omitempty"`
	Interface string `json:"interface,omitempty"`
	// Cause is why the address came here, such as "node2 went silent".
	Cause string `json:"cause,omitempty"`
	// Obstacle is why this node cannot serve the address, or empty if it can.
	Obstacle Obstacle `json:"obstacle,omitempty"`
	// Detail puts the obstacle in words, with the values.
	Detail string `json:"detail,omitempty"`
	// ForeignMAC is the machine that answers for the address, with ObstacleForeign.
	ForeignMAC string `json:"foreignMAC,omitempty"`
	// AwaitsRules says that this node took the address before kube-proxy was given it, and has not seen its rules yet.
	AwaitsRules bool `json:"awaitsRules,omitempty"`
	// RulesBehind says that kube-proxy has yet to follow a change of this node's proxies. The node may still serve through an old one.
	RulesBehind bool `json:"rulesBehind,omitempty"`
	// CutOff says that clients get no answer from any backend through this node.
	CutOff bool `json:"cutOff,omitempty"`
	// Reach says how many of the backends this node reaches. It changes often and only a ruling needs it, so it is set only while a peer is silent.
	Reach reachapi.Figure `json:"reach,omitzero"`
	// RulingRound echoes the round of a ruling for this node, which shows the operator that the node is alive.
	RulingRound int64 `json:"rulingRound,omitempty"`
	// YieldsTo is the node to which a ruling makes this one leave the address.
	YieldsTo string `json:"yieldsTo,omitempty"`
}

// Obstacle is why a node cannot serve an address.
type Obstacle string

// The obstacles.
const (
	ObstacleOffNetwork Obstacle = "OffNetwork"
	ObstacleLinkDown   Obstacle = "LinkDown"
	ObstacleNoProxy    Obstacle = "NoProxy"
	ObstacleNoRules    Obstacle = "NoServiceRules"
	ObstacleForeign    Obstacle = "ForeignMachine"
	// ObstacleBlocked means that heartbeats do not arrive, though their senders may be alive.
	ObstacleBlocked Obstacle = "HeartbeatsBlocked"
	// ObstacleFewerBackends means that another node reaches clearly more of the backends.
	ObstacleFewerBackends Obstacle = "FewerBackends"
)

// Obstacles lists every obstacle.
func Obstacles() []Obstacle {
	return []Obstacle{
		ObstacleOffNetwork, ObstacleLinkDown, ObstacleNoProxy, ObstacleNoRules, ObstacleForeign, ObstacleBlocked, ObstacleFewerBackends,
	}
}
