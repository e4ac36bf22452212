// Package speakerapi defines what the operator and the speakers tell each other over the feed. The operator sends a
// Config, which says which nodes may hold each address. Each speaker sends back a Report, which says which addresses
// its node holds.
//
// Start with speakerapi.go, which has both types. decision.go has the operator's choice between two holders of one
// address.
//
// Terms:
//   - A node's peers are the other nodes that may hold one of its addresses. A peer is silent if its heartbeats have
//     stopped arriving.
//   - A takeover happens when a node becomes the holder of an address. An address's term is a number that grows with
//     each takeover.
//   - An obstacle is why a node cannot serve an address.
//   - A decision is the operator's choice between two nodes that both hold an address, because they cannot exchange
//     heartbeats. The Arbiter is the part of the operator that decides. The node that is not chosen yields: it releases
//     the address.
//   - A round is a number that changes each time that the operator renews a decision, about once a second.
//   - "The rules" are kube-proxy's rules on a node, which forward an address's traffic to pods. They have nothing to do
//     with the JSON name "ruling", which stands for a decision.
package speakerapi

import (
	"net/netip"

	"github.com/berth-lb/berth/internal/base/secret"
	"github.com/berth-lb/berth/internal/feed/reachapi"
)

// This file has the two messages. The operator sends the same Config to every speaker, and the speakers then choose each
// address's holder among themselves. Each speaker sends back a Report, from which the operator writes status and metrics.
// Both messages travel as JSON.

// HeartbeatPort is the UDP port on which speakers exchange heartbeats.
const HeartbeatPort = 7947

// Config lists a cluster's nodes and addresses. Every speaker gets the same config.
type Config struct {
	Cluster
	Nodes     map[string]Node
	Addresses map[netip.Addr]Address
}

// Cluster has the ID and the keys with which a speaker tells its own cluster's heartbeats from those of another cluster
// on the LAN.
type Cluster struct {
	ID string `json:"id"`
	// Key authenticates heartbeats.
	Key secret.Bytes `json:"key"`
	// OtherKey is set only during a key rotation. A speaker accepts heartbeats that are signed with either key, because the
	// speakers do not all change keys at the same moment.
	OtherKey secret.Bytes `json:"otherKey,omitempty"`
}

// Node is a node that runs a speaker.
type Node struct {
	// IPs lists the node's IPs as the API server knows them. Other speakers send their first heartbeats there.
	IPs []netip.Addr `json:"ips,omitempty"`
}

// Address says which nodes may hold an address, and what must work on a node before it does.
type Address struct {
	// Owner is the name of the LoadBalancer that has the address. It is for logs.
	Owner string `json:"owner"`
	// Network selects the interface on which a node announces the address. A node with no such interface cannot hold it.
	Network Network `json:"network,omitzero"`
	// Nodes lists the nodes that may hold the address.
	Nodes []string `json:"nodes,omitempty"`
	// Proxies lists the load balancer's proxies on all nodes.
	Proxies []Proxy `json:"proxies,omitempty"`
	// NeedsProxy is true if a node may serve the address only while a proxy on that node answers the speaker's checks.
	NeedsProxy bool `json:"needsProxy,omitempty"`
	// HealthCheckPort is the Service's healthCheckNodePort, or zero if the Service has none. On that port, kube-proxy
	// reports how many of the Service's pods are on the node. A node is not eligible while that number is zero.
	HealthCheckPort uint16 `json:"healthCheckPort,omitempty"`
	// Decision says which node keeps the address. It is set only while nodes that cannot exchange heartbeats compete for
	// the address. The tag "ruling" is the field's wire name.
	Decision Decision `json:"ruling,omitzero"`
	// Forwarding says where kube-proxy should forward the address's traffic. Each speaker checks its node's rules against it.
	Forwarding Forwarding `json:"forwarding,omitzero"`
}

// Proxy is a proxy pod.
type Proxy struct {
	Node string `json:"node"`
	// Admin is the pod's IP and admin port, at which the speaker checks that the proxy is alive.
	Admin netip.AddrPort `json:"admin"`
	// Draining is true once the proxy has been told to stop. The speaker then no longer expects kube-proxy to forward new
	// connections to this proxy. The holder still keeps the address for as long as the proxy is alive, so that open
	// connections can finish.
	Draining bool `json:"draining,omitempty"`
}

// Report is one speaker's view of its addresses and peers. A speaker sends the report whenever it changes. So the report
// has no timestamps and no packet counters, which would change all the time.
type Report struct {
	// Addresses has an entry for each address that this node may hold or does hold.
	Addresses map[netip.Addr]AddressState `json:"addresses,omitempty"`
	// Interfaces lists the node's interfaces, except those that lead to pods.
	Interfaces []Interface `json:"interfaces,omitempty"`
	// Silent lists the peers whose heartbeats have stopped arriving, sorted.
	Silent []string `json:"silent,omitempty"`
	// Peers is the number of this node's peers, including the silent peers.
	Peers int `json:"peers,omitempty"`
	// Takeovers has a count for each cause of a takeover: how often this speaker has taken an address for that cause since
	// the speaker started.
	Takeovers map[Takeover]uint64 `json:"takeovers,omitempty"`
}

// AddressState is what one node reports about one address.
type AddressState struct {
	// Holding is true if this node is the address's holder.
	Holding bool `json:"holding,omitempty"`
	// Term is a number that grows each time that any node takes the address. If two nodes report that they hold the
	// address, the node with the higher term took it later.
	Term uint64 `json:"term,omitempty"`
	// Interface names the node's network interface for the address.
	Interface string `json:"interface,omitempty"`
	// Cause is why this node took the address, such as "node2 went silent".
	Cause string `json:"cause,omitempty"`
	// Obstacle is why this node cannot serve the address, or empty if it can.
	Obstacle Obstacle `json:"obstacle,omitempty"`
	// Detail explains the obstacle to a person.
	Detail string `json:"detail,omitempty"`
	// ForeignMAC is the MAC of another machine that answers for the address. It is set if Obstacle is ObstacleForeign.
	ForeignMAC string `json:"foreignMAC,omitempty"`
	// AwaitsRules is true if this node holds a new address, but has not yet found kube-proxy's rules for it. The rules come
	// last: kube-proxy learns of an address from the Service's status, and the operator writes the address there only once
	// a node holds it. The load balancer is not ready until the rules exist.
	AwaitsRules bool `json:"awaitsRules,omitempty"`
	// RulesBehind is true while kube-proxy still forwards to a stopping proxy on this node, or does not yet count a new
	// proxy there. The node may still serve clients through the old proxy.
	RulesBehind bool `json:"rulesBehind,omitempty"`
	// CutOff is true if no backend answers the clients that enter through this node.
	CutOff bool `json:"cutOff,omitempty"`
	// Reach says how many of the backends this node can connect to. The operator needs it only to choose between two
	// holders (see Arbiter). It is set only while a peer is silent, because it changes often and each change sends a report.
	Reach reachapi.Score `json:"reach,omitzero"`
	// DecisionRound is set if the operator has chosen this node as the holder. The operator puts a new number in
	// Decision.Round about once a second, and the node copies that number here. While the copy keeps changing, the operator
	// knows that the node is alive. The tag "rulingRound" is the field's wire name.
	DecisionRound int64 `json:"rulingRound,omitempty"`
	// YieldsTo is set if this node has released the address because of a Decision. It names the node that the operator chose.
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
