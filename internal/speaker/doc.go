// Package speaker agrees with the other nodes on who holds each address, and answers ARP and NDP for the addresses that
// this node holds. The berth-speaker program and `berth run` both use it. The rules of the election are in package
// election. This package connects them to the node's sockets, interfaces and health checks.
//
// Start with speaker.go for the API, and then loop_linux.go for the main loop. The other files cover these parts:
//   - changes_linux.go and inbox_linux.go bring new configs, interfaces and check results into the loop.
//   - eligibility.go, rules.go and services.go decide what to check, and whether this node may hold an address.
//   - ports_linux.go and witnesses_linux.go open the ARP and NDP sockets, and ping the witnesses.
//   - leases_linux.go adds held addresses to interfaces, for `berth run`.
//   - report.go, takeovers.go and peerviews_linux.go report the outcome to the caller.
package speaker
