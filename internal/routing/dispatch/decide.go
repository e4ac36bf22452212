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

// This file takes one HTTP request from its arrival to its backend. A virtual host is the routes of one Gateway
// listener, or the routes of all Ingresses. An answer is a response that the proxy gives itself, and an answer with
// status 0 lets the request continue. The budget limits the work of matching the request.

// ErrTooCostly explains the reason TooCostly, in the proxy's log and in `berth explain`.
var ErrTooCostly = errors.New("matching the request against the host's rules takes too many steps; " +
	"send a shorter URL or header, or begin each regular expression with literal text")

// Reason says which step decided what happens to a request.
type Reason uint8

// The reasons, in the order of the steps. For every reason except Forward, the proxy answers the request itself.
const (
	// WholeServer means that the request is "OPTIONS *", which is addressed to the server and not to a route.
	WholeServer Reason = iota + 1
	// NoVirtualHost means that a Gateway opened the port, and none of its listeners matches the host.
	NoVirtualHost
	// OtherVirtualHost means that the connection was made for a different Gateway listener than the one that serves the host.
	OtherVirtualHost
	// ClientNotVerified means that the host requires a client certificate, and the connection has no valid one.
	// The client must reconnect.
	ClientNotVerified
	// PassthroughHost means that the host uses TLS passthrough, so the proxy serves no requests for it.
	PassthroughHost
	// TooCostly means that matching the request took more than routing.MaxSteps.
	TooCostly
	// NoRoute means that no route matches the request.
	NoRoute
	// NotAdmitted means that the route's address ranges refuse the client.
	NotAdmitted
	// OtherCipher means that the handshake was for another host, and chose a cipher suite that this host does not allow.
	OtherCipher
	// AccessRuleBypass means that a backend might take the path for the path of another route, which would refuse the client.
	AccessRuleBypass
	// RouteClosed means that the proxy cannot apply the route, usually because a filter does not compile; see Route.Closed.
	RouteClosed
	// Filtered means that a filter answered, for example with a redirect or a request for a password.
	Filtered
	// Forward means that the request goes to a backend.
	Forward
)

// Environment supplies the parts of a decision that do not follow from the table and the request.
// The proxy implements it with real endpoints and random numbers, and `berth explain` with a simulation.
type Environment interface {
	// RunFilters runs the filters of the route, or of the chosen backend, on the request.
	// It gets the same filters twice: as the table has them, and compiled.
	RunFilters(specs []routing.Filter, chain *filter.Chain) filter.Answer
	// HasEndpoints reports whether a backend has an endpoint to send to. A canary without one is skipped.
	HasEndpoints(backend string) bool
	// Draw picks a backend by weight, as the function Draw does.
	Draw(backends []routing.WeightedBackend) (index int, ok bool)
}

// Decision is one request and what happens to it.
// Decide sets each field as soon as the value is known, because filters may need it.
type Decision[R RouteWrapper] struct {
	// Context has the request. Decide changes that request in place into the request for the backend.
	Context filter.RequestContext
	// RequestID is empty unless the request was given an ID.
	RequestID string

	Reason Reason
	// Answer is the proxy's own response. It is zero if Reason is Forward.
	Answer filter.Answer
	// VirtualHost and Route are nil if the request was refused before they were found.
	VirtualHost *match.VirtualHost
	Route       R
	// BypassedRoute is the other route that would refuse the client, if Reason is AccessRuleBypass.
	BypassedRoute *match.Route
	Choice

	conn   *Connection
	budget match.Budget
}

// Start prepares a decision for a new request on a connection.
// It keeps only a pointer to the request, so the caller may fill in the request afterwards.
func (d *Decision[R]) Start(conn *Connection, request *message.Request, subrequester filter.Subrequester) {
	d.conn = conn
	d.Context = filter.RequestContext{
		Request:      request,
		Client:       conn.Peer,
		Secure:       conn.TLS != nil,
		Port:         conn.Port,
		Connection:   conn.TLS,
		Subrequester: subrequester,
	}
}

// Decide runs every step for a request, from the forwarded headers to the choice of a backend, and records the outcome
// in d. The chosen backend may be missing from the table, or have no endpoints.
// When the request is over, the caller must call d.Context.Finish.
func (t *Table[R]) Decide(d *Decision[R], listener *routing.Listener, env Environment) {
	d.Context.IngressNginx = t.IngressNginx
	setForwardedHeaders(&t.Frontend, d.conn, &d.Context)
	if t.AccessLog || t.IngressNginx {
		t.AssignRequestID(d)
	}
	d.Reason, d.Answer.Status = t.findRoute(d, listener)
	if t.ShouldLog(d) { // The route may turn on the access log, which needs an ID.
		t.AssignRequestID(d)
	}
	if d.Reason != Forward {
		return
	}
	route := d.Route.compiled()
	if route.Closed != nil {
		d.Reason = RouteClosed
		d.Answer.Status = route.UnavailableStatus(d.Context.Request.Header)
		return
	}
	d.Answer = env.RunFilters(route.Spec.Filters, route.Filters)
	if d.Answer.Status == 0 {
		d.choose(route, d.Context.Request.Header, env)
	}
	if d.BackendFilters != nil {
		d.Answer = env.RunFilters(route.Spec.Backends[d.BackendIndex].Filters, d.BackendFilters)
	}
	if d.Answer.Status != 0 {
		d.Reason = Filtered
	}
}

// findRoute matches the request to a route, and checks the access rules that come before the filters.
// It returns Forward if the request may continue. Otherwise it returns the reason and the status with which to answer.
func (t *Table[R]) findRoute(d *Decision[R], listener *routing.Listener) (Reason, int) {
	request := d.Context.Request
	if request.Path == message.WholeServer {
		return WholeServer, http.StatusOK
	}
	virtualHost := t.virtualHost(listener, request.Host)
	if virtualHost == nil {
		return NoVirtualHost, http.StatusNotFound
	}
	d.VirtualHost = virtualHost
	if reason := t.checkConnection(d, listener); reason != Forward {
		return reason, http.StatusMisdirectedRequest
	}
	if virtualHost.Clients != nil { // The Gateway's listener asks for client certificates.
		// Only the proxy may set the ssl-client-* headers. Forged ones are removed before a route can match on them.
		request.Header = slices.DeleteFunc(request.Header, filter.IsClientCertificateHeader)
	}
	matchRequest := match.Request{
		Host:         request.Host,
		Path:         request.Path,
		Query:        request.Query,
		Method:       request.Method,
		Header:       &request.Header,
		IngressNginx: t.IngressNginx,
		Budget:       &d.budget,
	}
	result := virtualHost.MatchRequest(&matchRequest)
	if d.budget.Exhausted() {
		return TooCostly, d.budget.Status()
	}
	if result.Route == nil {
		return NoRoute, http.StatusNotFound
	}
	route := t.Routes.Get(result.Route.Name)
	reason, status := t.checkAccess(d, route.compiled(), &matchRequest, result)
	if reason == TooCostly {
		return reason, status
	}
	d.Route = route
	if result.TLS.AsksForCertificate() {
		// Forged ssl-client-* headers are removed on every route of the host. A route that verifies no certificate
		// may lead to the same backend as a route that does.
		request.Header = slices.DeleteFunc(request.Header, filter.IsClientCertificateHeader)
	}
	if reason == Forward {
		request.Path = result.Path
	}
	return reason, status
}

// checkConnection returns Forward if the connection may carry requests for the request's host.
// Otherwise the caller answers 421. A browser reuses one connection for every name on the certificate, and a 421 makes
// it open a new connection.
func (t *Table[R]) checkConnection(d *Decision[R], listener *routing.Listener) Reason {
	virtualHost, tls := d.VirtualHost, d.conn.TLS
	switch {
	case virtualHost.IsGateway() && virtualHost.Protocol != listener.Protocol:
		// Either the virtual host takes whole TLS connections, or the port's protocol has changed since the client connected.
		return OtherVirtualHost
	case tls == nil: // Without a handshake, there is nothing more to check.
	case virtualHost.IsGateway():
		// The server name is looked up in the current table. So an open connection keeps working when its host
		// moves from an Ingress to a Gateway.
		handshakeVirtualHost := t.virtualHost(listener, tls.ServerName)
		if handshakeVirtualHost != virtualHost && !handshakeVirtualHost.IsIngress() {
			return OtherVirtualHost
		}
		if !virtualHost.TLS(tls.ServerName).AllowsClient(d.conn.Policy, tls.Peer) {
			return ClientNotVerified
		}
	case t.Router.IngressReadsServerName():
		if _, passedThrough := virtualHost.Stream(d.Context.Request.Host); passedThrough {
			return PassthroughHost
		}
	}
	return Forward
}

// checkAccess checks the route's address ranges, the connection's cipher suite, and whether the path could bypass
// another route's access rule. It returns Forward if all three pass.
func (t *Table[R]) checkAccess(d *Decision[R], route *Route, matchRequest *match.Request, result match.Result) (Reason, int) {
	if !d.conn.admits(route, d.Context.Client) {
		return NotAdmitted, http.StatusForbidden
	}
	if !result.TLS.AllowsSuite(d.conn.Suite) {
		return OtherCipher, http.StatusMisdirectedRequest
	}
	admits := func(other string) bool { return d.conn.admits(t.Routes.Get(other).compiled(), d.Context.Client) }
	bypassed, refused := d.VirtualHost.FindBypassedRoute(matchRequest, result, admits)
	switch {
	case d.budget.Exhausted():
		return TooCostly, d.budget.Status()
	case refused:
		d.BypassedRoute = bypassed
		return AccessRuleBypass, http.StatusForbidden
	}
	return Forward, 0
}

// ShouldLog reports whether the request gets a line in the access log.
// The route's setting overrides the load balancer's.
func (t *Table[R]) ShouldLog(d *Decision[R]) bool {
	var none R
	if d.Route != none && d.Route.compiled().accessLog != nil {
		return d.Route.compiled().accessLog.On
	}
	return t.AccessLog
}
