// Package speaker agrees with the other nodes on who holds each address, and answers ARP and NDP for the addresses that
// this node holds. The berth-speaker program and `berth run` both use it. The rules of the election are in package
// election. This package connects them to the node's sockets, interfaces and health checks.
//
// The package uses these terms, besides those of docs/concepts/glossary.md:
//   - The config is the document that lists each address and the nodes that may hold it.
//   - A peer is another node that may hold one of this node's addresses. It is silent while its heartbeats are missing.
//   - A sibling is a second speaker on this node, as during an upgrade.
//   - A step is one call of election.Machine.Step, which acts on all input so far.
//   - The hold-down is the second after a start, or after a link returns, in which a node takes no address.
//   - An obstacle is a reason why this node is not eligible for an address.
//   - The rules are kube-proxy's forwarding rules. A trace sends a packet through them to see where they lead.
//   - A reach score says how many of a load balancer's backends a node can connect to.
//   - A layer2.Port is the ARP or NDP socket of one interface. It is not a TCP or UDP port.
//   - A lease is an address that the speaker has added to an interface with a short lifetime.
//
// Start with speaker.go for the API, and then loop_linux.go for the main loop. The other files cover these parts:
//   - changes_linux.go and inbox_linux.go bring new configs, interfaces and check results into the loop.
//   - eligibility.go, rules.go and services.go decide what to check, and whether this node may hold an address.
//   - ports_linux.go and witnesses_linux.go open the ARP and NDP sockets, and ping the witnesses.
//   - leases_linux.go adds held addresses to interfaces, for `berth run`.
//   - report.go, takeovers.go and peerviews_linux.go report the outcome to the caller.
package speaker
