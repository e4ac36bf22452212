package dispatch

import (
	"errors"
	"net/http"
	"slices"

	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/routing/filter"
	"github.com/berth-lb/berth/internal/routing/match"
	"github.com/berth-lb/berth/internal/routing/message"
)

// ErrTooCostly is the cause and the remedy for TooCostly.
var ErrTooCostly = errors.New("matching the request against the host's rules takes too many steps; " +
	"send a shorter URL or header, or begin each regular expression with literal text")

// Reason says which step decided a request.
type Reason uint8

// The reasons, in the order of the steps. For all but Forward, the proxy answers by itself.
const (
	// WholeServer is for OPTIONS *.
	WholeServer Reason = iota + 1
	// NoVirtualHost means that a Gateway opened the port, and none of its listeners has the host.
	NoVirtualHost
	// OtherVirtualHost means that the connection was made for another listener than the host's.
	OtherVirtualHost
	// ClientNotVerified means that the host requires a client certificate which the handshake did not verify. The client must reconnect.
	ClientNotVerified
	// PassthroughHost means that the host takes only whole connections.
	PassthroughHost
	TooCostly
	NoRoute
	NotAdmitted
	// OtherCipher means that the handshake was for another host, and chose a cipher suite that this one does not allow.
	OtherCipher
	// Guarded means that a backend might take the path for that of a route which would keep the client out.
	Guarded
	RouteClosed
	// Filtered means that a filter answered, as with a redirect or a request for a password.
	Filtered
	Forward
)

// Environment is the part of a decision that the table and the request do not settle.
type Environment interface {
	// RunFilters applies the filters of the route, or of the backend that was drawn, to the request. chain is their compiled form.
	RunFilters(specs []routing.Filter, chain *filter.Chain) filter.Answer
	HasEndpoints(backend string) bool
	// Draw picks a share by weight, as the function Draw does.
	Draw(shares []routing.WeightedBackend) (index int, ok bool)
}

// Decision is one request and what becomes of it. Each field is set as soon as it is known, since filters may need it.
type Decision[R Holder] struct {
	// Subject has the request, which the decision changes into the one that the backend gets.
	Subject filter.Subject
	// RequestID is empty unless the request was given an ID.
	RequestID string

	Reason Reason
	// Answer is the proxy's own response. It is zero for Forward.
	Answer filter.Answer
	// VirtualHost, Route and Guard are nil if the decision did not get so far. Guard is the other route, for Guarded.
	VirtualHost *match.VirtualHost
	Route       R
	Guard       *match.Route
	Choice

	conn   *Connection
	budget match.Budget
}

// Start makes the decision that of a new request. The request need not have been read yet.
func (d *Decision[R]) Start(conn *Connection, request *message.Request, asker filter.Asker) {
	d.conn = conn
	d.Subject = filter.Subject{Request: request, Client: conn.Peer, Secure: conn.TLS != nil, Port: conn.Port, Connection: conn.TLS, Asker: asker}
}

// Decide takes every step from the forwarded headers to the choice of a backend. The caller then calls Finish on the subject.
// The backend that is chosen may be missing from the table, or have no endpoints.
func (t *Table[R]) Decide(d *Decision[R], listener *routing.Listener, env Environment) {
	d.Subject.IngressNginx = t.IngressNginx
	identify(&t.Frontend, d.conn, &d.Subject)
	if t.AccessLog || t.IngressNginx {
		t.AssignRequestID(d)
	}
	d.Reason, d.Answer.Status = t.findRoute(d, listener)
	if t.Logs(d) {
		t.AssignRequestID(d)
	}
	if d.Reason != Forward {
		return
	}
	route := d.Route.compiled()
	if route.Closed != nil {
		d.Reason, d.Answer.Status = RouteClosed, route.UnavailableStatus(d.Subject.Request.Header)
		return
	}
	d.Answer = env.RunFilters(route.Spec.Filters, route.Filters)
	if d.Answer.Status == 0 {
		d.choose(route, d.Subject.Request.Header, env)
	}
	if d.BackendFilters != nil {
		d.Answer = env.RunFilters(route.Spec.Backends[d.Share].Filters, d.BackendFilters)
	}
	if d.Answer.Status != 0 {
		d.Reason = Filtered
	}
}

// findRoute returns Forward if the request has a route that admits it, and otherwise the reason and the status that refuse it.
func (t *Table[R]) findRoute(d *Decision[R], listener *routing.Listener) (Reason, int) {
	request := d.Subject.Request
	if request.Path == message.WholeServer {
		return WholeServer, http.StatusOK
	}
	host := t.virtualHost(listener, request.Host)
	if host == nil {
		return NoVirtualHost, http.StatusNotFound
	}
	d.VirtualHost = host
	if reason := t.misdirected(d, listener); reason != Forward {
		return reason, http.StatusMisdirectedRequest
	}
	if host.Clients != nil { // No route may match on what only the proxy can vouch for.
		request.Header = slices.DeleteFunc(request.Header, filter.SpeaksOfCertificate)
	}
	asked := match.Request{
		Host: request.Host, Path: request.Path, Query: request.Query, Method: request.Method, Header: &request.Header,
		IngressNginx: t.IngressNginx, Budget: &d.budget,
	}
	result := host.MatchRequest(&asked)
	if d.budget.Exhausted() {
		return TooCostly, d.budget.Status()
	}
	if result.Route == nil {
		return NoRoute, http.StatusNotFound
	}
	route := t.Routes.Get(result.Route.Name)
	reason, status := t.checkAccess(d, route.compiled(), &asked, result)
	if reason == TooCostly {
		return reason, status
	}
	d.Route = route
	if result.TLS.AsksForCertificate() { // The host's other routes may lead to the same backend.
		request.Header = slices.DeleteFunc(request.Header, filter.SpeaksOfCertificate)
	}
	if reason == Forward {
		request.Path = result.Path
	}
	return reason, status
}

// misdirected returns Forward if the connection may carry requests for the host. A browser reuses a connection
// for every name on its certificate, and a 421 makes it open another.
func (t *Table[R]) misdirected(d *Decision[R], listener *routing.Listener) Reason {
	host, tls := d.VirtualHost, d.conn.TLS
	switch {
	case host.IsGateway() && host.Protocol != listener.Protocol: // It takes streams, or the port has changed its protocol.
		return OtherVirtualHost
	case tls == nil:
	case host.IsGateway():
		// This goes by the present table, so that a host can move from an Ingress under an open connection.
		if greeted := t.virtualHost(listener, tls.ServerName); greeted != host && !greeted.IsIngress() {
			return OtherVirtualHost
		}
		if !host.TLS(tls.ServerName).AllowsClient(d.conn.Policy, tls.Peer) {
			return ClientNotVerified
		}
	case t.Router.IngressReadsServerName():
		if _, passedThrough := host.Stream(d.Subject.Request.Host); passedThrough {
			return PassthroughHost
		}
	}
	return Forward
}

// checkAccess applies the access rules that come before a route's filters.
func (t *Table[R]) checkAccess(d *Decision[R], route *Route, asked *match.Request, result match.Result) (Reason, int) {
	if !d.conn.admits(route, d.Subject.Client) {
		return NotAdmitted, http.StatusForbidden
	}
	if !result.TLS.AllowsSuite(d.conn.Suite) {
		return OtherCipher, http.StatusMisdirectedRequest
	}
	admits := func(other string) bool { return d.conn.admits(t.Routes.Get(other).compiled(), d.Subject.Client) }
	guard, refused := d.VirtualHost.Guard(asked, result, admits)
	switch {
	case d.budget.Exhausted():
		return TooCostly, d.budget.Status()
	case refused:
		d.Guard = guard
		return Guarded, http.StatusForbidden
	}
	return Forward, 0
}

// Logs reports whether the request gets a line in the access log.
func (t *Table[R]) Logs(d *Decision[R]) bool {
	var none R
	if d.Route != none && d.Route.compiled().accessLog != nil {
		return d.Route.compiled().accessLog.On
	}
	return t.AccessLog
}
