package dispatch

import (
	"net/netip"

	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/routing/filter"
	"github.com/berth-lb/berth/internal/routing/match"
)

// This file has the decisions that are made once for a connection. A stream is a connection or UDP session that a route
// forwards whole, without reading it as HTTP. A virtual host is the routes of one Gateway listener, or the routes of
// all Ingresses.

// Connection is what a decision needs to know about a client's connection, whichever protocol the connection carries.
type Connection struct {
	// Peer is the remote address of the socket, or the source address from the PROXY header.
	Peer netip.Addr
	// PeerText is Peer as text, and Port is the listener's port as text. They are formatted once for all requests.
	PeerText, Port string
	// TLS is nil unless the connection uses TLS.
	TLS *filter.Connection
	// Policy is the TLS policy under which the handshake was made.
	Policy *match.TLSPolicy
	// Suite is the cipher suite of a TLS 1.2 connection. It is zero for any other connection.
	Suite uint16
	// AssumeAdmitted makes every address range admit the client. `berth explain` sets it when it has no client address.
	AssumeAdmitted bool
}

// admits reports whether a route's address ranges let a client in.
func (c *Connection) admits(route *Route, client netip.Addr) bool {
	return c.AssumeAdmitted || route.Filters.Admits(client)
}

// DecideStream decides whether a route may forward the whole connection.
// If the result is Forward, the caller then picks one of the route's backends with Draw.
func (c *Connection) DecideStream(route *Route) Reason {
	switch {
	case !c.admits(route, c.Peer):
		return NotAdmitted
	case route.Closed != nil:
		return RouteClosed
	}
	return Forward
}

// Handshake says what to do with a new connection to an HTTPS listener.
// If Terminates is false and Stream is nil, the proxy closes the connection.
type Handshake[R RouteWrapper] struct {
	// VirtualHost is nil if a Gateway opened the port and none of its listeners matches the server name.
	VirtualHost *match.VirtualHost
	// Terminates is true if the proxy terminates TLS itself, using Policy.
	Terminates bool
	Policy     *match.TLSPolicy
	// Stream is the route that forwards the whole connection, or nil if the connection carries HTTP requests.
	Stream R
}

// NeedsServerName reports whether the result of DecideHandshake depends on the server name.
// If it does not, the proxy need not parse the ClientHello before the handshake.
func (t *Table[R]) NeedsServerName(listener *routing.Listener) bool {
	return t.Router.IngressReadsServerName() || t.Router.HasGatewayPort(listener.Port, listener.Protocol)
}

// DecideHandshake decides what to do with a TLS connection, given the server name in its ClientHello.
func (t *Table[R]) DecideHandshake(listener *routing.Listener, serverName string) Handshake[R] {
	virtualHost := t.virtualHost(listener, serverName)
	if virtualHost == nil {
		return Handshake[R]{}
	}
	h := Handshake[R]{VirtualHost: virtualHost, Terminates: true, Policy: virtualHost.TLS(serverName)}
	name, isStream := virtualHost.Stream(serverName)
	switch {
	case isStream && virtualHost.IsIngress(): // An Ingress's only stream is TLS passthrough.
		h.Terminates = false
		h.Stream = t.Routes.Get(name)
	case isStream && virtualHost.Protocol == routing.TLS:
		h.Terminates = !virtualHost.Passthrough
		h.Stream = t.Routes.Get(name)
	case virtualHost.Protocol == routing.TLS: // No route matches the server name, so the connection is closed.
		h.Terminates = false
	}
	return h
}

// StreamOf returns the Gateway route that serves a TCP or UDP listener.
// If there is none, the listener's own Backend applies.
func (t *Table[R]) StreamOf(listener *routing.Listener) (route R, found bool) {
	if name, ok := t.Router.StreamOf(*listener); ok {
		return t.Routes.Lookup(name)
	}
	return route, false
}
