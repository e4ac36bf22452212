// Package conntrack reads and removes entries of the kernel's connection tracking table. An entry shows where
// kube-proxy's rules really sent a connection. Every call needs the capability NET_ADMIN.
//
// A trace sends one packet through the rules and reads its entry. A sweep removes the entries that lead to dead proxies.
//
// Start with trace_linux.go, which package health uses to check kube-proxy's rules. sweeper.go removes the entries of
// proxies that have gone, for the loop in package speaker. table_linux.go talks to the kernel for both.
package conntrack

import (
	"errors"
	"net/netip"
	"sync/atomic"
)

var (
	// ErrDropped means that one of the node's rules dropped the packet of a trace.
	ErrDropped = errors.New("a rule of the node dropped the packet")
	// ErrNoRoute means that the rules sent the packet of a trace to an endpoint that the node has no route to.
	ErrNoRoute = errors.New("the node has no route to the endpoint that its rules chose")
)

// Tracer finds where the node's rules send new connections. The zero value is ready, and safe for concurrent use.
type Tracer struct {
	// portsTried counts the source ports that have been tried, so that each trace uses the next port.
	portsTried atomic.Uint32
}

// Flow is one entry of the table.
type Flow struct {
	// To is where the client sent the connection.
	To netip.AddrPort
	// Endpoint is where the node's rules sent it. It equals To if no rule applied.
	Endpoint netip.AddrPort
}

// Translated reports whether a rule changed the connection's destination.
func (f Flow) Translated() bool { return f.Endpoint != f.To }
