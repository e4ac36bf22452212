package dispatch

import (
	"net/netip"

	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/routing/filter"
	"github.com/berth-lb/berth/internal/routing/match"
)

// Connection is what a decision knows of a client's connection, whatever protocol that carries.
type Connection struct {
	// Peer is the socket's address, or the PROXY header's. PeerText is the same as text, and Port is the listener's.
	Peer           netip.Addr
	PeerText, Port string
	// TLS is nil unless the connection is TLS. Policy is the one that its handshake had.
	TLS    *filter.Connection
	Policy *match.TLSPolicy
	// Suite is the cipher suite of a TLS 1.2 connection, and otherwise zero.
	Suite uint16
	// AssumeAdmitted is for a prediction with no client address. All address ranges then admit the client.
	AssumeAdmitted bool
}

func (c *Connection) admits(route *Route, client netip.Addr) bool {
	return c.AssumeAdmitted || route.Filters.Admits(client)
}

// DecideStream says whether a route forwards the connection whole. The caller then draws one of the route's backends.
func (c *Connection) DecideStream(route *Route) Reason {
	switch {
	case !c.admits(route, c.Peer):
		return NotAdmitted
	case route.Closed != nil:
		return RouteClosed
	}
	return Forward
}

// Handshake is how a connection to an HTTPS listener goes on. With neither Terminates nor a Stream, it is closed.
type Handshake[R Holder] struct {
	// VirtualHost is nil if a Gateway opened the port, and none of its listeners has the server name.
	VirtualHost *match.VirtualHost
	// Terminates says that the proxy ends TLS itself, under Policy.
	Terminates bool
	Policy     *match.TLSPolicy
	// Stream is the route that takes the connection whole, or nil.
	Stream R
}

// NeedsServerName is false if DecideHandshake gives every server name the same answer. That spares the proxy from reading the hello twice.
func (t *Table[R]) NeedsServerName(listener *routing.Listener) bool {
	return t.Router.IngressReadsServerName() || t.Router.Has(listener.Port, listener.Protocol)
}

// DecideHandshake takes the server name of a client's hello.
func (t *Table[R]) DecideHandshake(listener *routing.Listener, serverName string) Handshake[R] {
	host := t.virtualHost(listener, serverName)
	if host == nil {
		return Handshake[R]{}
	}
	h := Handshake[R]{VirtualHost: host, Terminates: true, Policy: host.TLS(serverName)}
	name, isStream := host.Stream(serverName)
	switch {
	case isStream && host.IsIngress():
		h.Terminates, h.Stream = false, t.Routes.Get(name)
	case isStream && host.Protocol == routing.TLS:
		h.Terminates, h.Stream = !host.Passthrough, t.Routes.Get(name)
	case host.Protocol == routing.TLS:
		h.Terminates = false
	}
	return h
}

// StreamOf returns the route that a Gateway has for a TCP or UDP listener. With none, the listener's own backend serves.
func (t *Table[R]) StreamOf(listener *routing.Listener) (route R, found bool) {
	if name, ok := t.Router.StreamOf(*listener); ok {
		return t.Routes.Lookup(name)
	}
	return route, false
}
