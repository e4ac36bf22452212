// Package speakerapi defines what the operator and the speakers tell each other over the feed. The operator sends a
// Config, which says which nodes may hold each address. Each speaker sends back a Report, which says which addresses
// its node holds.
//
// Start with speakerapi.go, which has both types. decision.go has the operator's choice between two holders of one
// address.
//
// Terms:
//   - A node's peers are the nodes that may hold one of its addresses. A peer is silent if its heartbeats have stopped.
//   - A takeover is a node's taking of an address. The address's term is a number that grows with each takeover.
//   - An obstacle is why a node cannot serve an address.
//   - A decision is the operator's choice between two holders. A node yields when it releases the address for that
//     reason.
//   - "The rules" are kube-proxy's rules on a node, which forward an address's traffic to pods.
package speakerapi

import (
	"net/netip"

	"github.com/berth-lb/berth/internal/base/secret"
	"github.com/berth-lb/berth/internal/feed/reachapi"
)

// HeartbeatPort is the UDP port on which speakers exchange heartbeats.
const HeartbeatPort = 7947

// Config lists a cluster's nodes and addresses. Every speaker gets the same config.
type Config struct {
	Cluster
	Nodes     map[string]Node
	Addresses map[netip.Addr]Address
}

// Cluster has the ID and the keys that distinguish this cluster's heartbeats from those of another cluster on the LAN.
type Cluster struct {
	ID string `json:"id"`
	// Key authenticates heartbeats.
	Key secret.Bytes `json:"key"`
	// OtherKey is set during a key rotation. Heartbeats that are signed with it are accepted too.
	OtherKey secret.Bytes `json:"otherKey,omitempty"`
}

// Node is a node that runs a speaker.
type Node struct {
	// IPs lists the node's IPs as the API server knows them. Other speakers send their first heartbeats there.
	IPs []netip.Addr `json:"ips,omitempty"`
}

// Address says which nodes may hold an address, and what must work on a node before it does.
type Address struct {
	// Owner is the LoadBalancer's name, for logs.
	Owner   string  `json:"owner"`
	Network Network `json:"network,omitzero"`
	// Nodes lists the nodes that may hold the address.
	Nodes []string `json:"nodes,omitempty"`
	// Proxies lists the load balancer's proxies on all nodes.
	Proxies []Proxy `json:"proxies,omitempty"`
	// NeedsProxy is true if a node is eligible only while one of the proxies on that node answers.
	NeedsProxy bool `json:"needsProxy,omitempty"`
	// HealthCheckPort is the Service's healthCheckNodePort, or zero if it has none. A node is not eligible while
	// kube-proxy counts no local endpoint on that port.
	HealthCheckPort uint16 `json:"healthCheckPort,omitempty"`
	// Decision is set while nodes that cannot exchange heartbeats compete for the address.
	Decision Decision `json:"ruling,omitzero"`
	// Forwarding is what kube-proxy's rules on an eligible node must do with the address.
	Forwarding Forwarding `json:"forwarding,omitzero"`
}

// Proxy is a proxy pod.
type Proxy struct {
	Node string `json:"node"`
	// Admin is the pod's IP and admin port, at which the speaker checks that the proxy is alive.
	Admin netip.AddrPort `json:"admin"`
	// Draining is true once the proxy has been told to stop. A draining proxy does not count as an endpoint that
	// kube-proxy should lead to. The holder still keeps the address for as long as the proxy is alive, so that open
	// connections can finish.
	Draining bool `json:"draining,omitempty"`
}

// Report is one speaker's view of its addresses and peers. It is sent whenever it changes, so it has no timestamps and
// no packet counters.
type Report struct {
	// Addresses has an entry for each address that this node may hold or does hold.
	Addresses map[netip.Addr]AddressState `json:"addresses,omitempty"`
	// Interfaces lists the node's interfaces, except those that lead to pods.
	Interfaces []Interface `json:"interfaces,omitempty"`
	// Silent lists the peers whose heartbeats have stopped arriving, sorted.
	Silent []string `json:"silent,omitempty"`
	// Peers counts the nodes that share an address with this one, the silent ones included.
	Peers int `json:"peers,omitempty"`
	// Takeovers counts the addresses that this speaker has taken since it started.
	Takeovers map[Takeover]uint64 `json:"takeovers,omitempty"`
}

// AddressState is what one node reports about one address.
type AddressState struct {
	Holding bool `json:"holding,omitempty"`
	// Term grows with each takeover. If two nodes report that they hold the address, the one with the higher term took
	// it later.
	Term      uint64 `json:"term,omitempty"`
	Interface string `json:"interface,omitempty"`
	// Cause is why this node took the address, such as "node2 went silent".
	Cause string `json:"cause,omitempty"`
	// Obstacle is why this node cannot serve the address, or empty if it can.
	Obstacle Obstacle `json:"obstacle,omitempty"`
	// Detail explains the obstacle to a person.
	Detail string `json:"detail,omitempty"`
	// ForeignMAC is the MAC of the other machine that answers for the address. It is set with ObstacleForeign.
	ForeignMAC string `json:"foreignMAC,omitempty"`
	// AwaitsRules is true if this node took the address before the operator gave the address to kube-proxy, and has not
	// found kube-proxy's rules for the address yet.
	AwaitsRules bool `json:"awaitsRules,omitempty"`
	// RulesBehind is true while kube-proxy has not caught up with a change of this node's proxies. The node may still
	// serve through an old proxy.
	RulesBehind bool `json:"rulesBehind,omitempty"`
	// CutOff is true if no backend answers the clients that enter through this node.
	CutOff bool `json:"cutOff,omitempty"`
	// Reach says how many of the backends this node reaches. It changes often and only the Arbiter needs it, so it is
	// set only while a peer is silent.
	Reach reachapi.Score `json:"reach,omitzero"`
	// DecisionRound repeats the Round of the latest Decision that chose this node. A changing value shows the operator
	// that the node is alive.
	DecisionRound int64 `json:"rulingRound,omitempty"`
	// YieldsTo is the node that the operator has chosen as the holder instead of this node.
	YieldsTo string `json:"yieldsTo,omitempty"`
}

// Obstacle is why a node cannot serve an address.
type Obstacle string

// docs/reference/failover.md explains each obstacle.
const (
	// ObstacleOffNetwork means that none of the node's interfaces is on the address's network.
	ObstacleOffNetwork Obstacle = "OffNetwork"
	// ObstacleLinkDown means that the interface is down, or has no carrier.
	ObstacleLinkDown Obstacle = "LinkDown"
	// ObstacleNoProxy means that the node has no working proxy of the load balancer.
	ObstacleNoProxy Obstacle = "NoProxy"
	// ObstacleNoRules means that kube-proxy's rules on the node are missing or out of date.
	ObstacleNoRules Obstacle = "NoServiceRules"
	// ObstacleForeign means that another machine answers for the address.
	ObstacleForeign Obstacle = "ForeignMachine"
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
