package explain

import (
	"cmp"
	"crypto/tls"
	"fmt"
	"slices"

	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/routing/dispatch"
	"github.com/berth-lb/berth/internal/routing/filter"
	"github.com/berth-lb/berth/internal/routing/match"
	"github.com/berth-lb/berth/internal/routing/message"
)

// This file follows the request's connection as the proxy would: by TCP, TLS or HTTP. A virtual host is one Gateway
// listener with its routes, or the routes of all Ingresses together. A stream is a connection that is forwarded without
// reading HTTP. simulation.go runs the part that does read HTTP.

// prediction is what the proxy would decide for a request.
type prediction struct {
	// gatewayOnly is true if the connection goes to Gateways, so that no Ingress can get the request.
	gatewayOnly bool
	// gatewayListener is the Gateway's listener that takes the connection. It is nil if no Gateway's listener matches.
	gatewayListener *match.VirtualHost
	// route is the route that wins, or nil. routeName is its key in the route table.
	route       *routing.Route
	routeName   string
	certificate *Certificate
	filters     []Filter
	backends    []routing.WeightedBackend
	answer      Answer
	// header is the request's header as routes match it, which includes the X-Forwarded fields that the proxy sets.
	header message.Header
}

func (p *prediction) setVirtualHost(host *match.VirtualHost) {
	p.gatewayOnly = !host.IsIngress()
	if host.IsGateway() {
		p.gatewayListener = host
	}
}

// closedByGateway predicts that a Gateway's listener closes the connection. The format has one %s, for the listener.
func closedByGateway(host *match.VirtualHost, format string) prediction {
	return prediction{gatewayOnly: true, gatewayListener: host, answer: closedAnswer(format, listenerTitle(host.VirtualHost))}
}

// predictor passes one imaginary connection through package dispatch, which makes the real proxy's decisions too.
type predictor struct {
	table    *routing.Table
	compiled *dispatch.Table[*dispatch.Route]
	listener routing.Listener
	request  Request
	conn     dispatch.Connection
}

// predict returns what a proxy with this route table would do with a request that arrives at the listener.
func predict(table *routing.Table, listener routing.Listener, request Request) prediction {
	p := &predictor{table: table, compiled: dispatch.Compile(table), listener: listener, request: request}
	p.conn = dispatch.Connection{Peer: request.Client, Port: fmt.Sprint(listener.Port), AssumeAdmitted: !request.Client.IsValid()}
	if request.Client.IsValid() {
		p.conn.PeerText = request.Client.String()
	}
	switch {
	case listener.Protocol == routing.TCP:
		return p.predictTCP()
	case request.Secure != (listener.Protocol == routing.HTTPS):
		return prediction{answer: closedAnswer("port %d speaks %s; change the URL's scheme or port", request.Port, listener.Protocol)}
	case request.Secure:
		return p.predictTLS()
	}
	return p.predictHTTP()
}

const noStreamRoute = "no route of %s takes the connection; attach one"

// predictTCP predicts a connection to a TCP listener. The connection goes to a TCPRoute, or to the listener's own backend.
func (p *predictor) predictTCP() (result prediction) {
	host := p.compiled.Router.Find(p.listener.Port, p.listener.Protocol, "")
	if route, found := p.compiled.StreamOf(&p.listener); found {
		return p.predictStream(host, route, "passed through as a TCP stream")
	}
	if p.listener.Backend != "" {
		result.backends = []routing.WeightedBackend{{Name: p.listener.Backend, Weight: 1}}
	} else if host.IsGateway() {
		return closedByGateway(host, noStreamRoute)
	}
	result.answer = Answer{Outcome: PassedThrough, Summary: "passed through as a TCP stream; no rule applies"}
	if why := p.explainUnavailable(result.backends); why != "" {
		result.answer = closedAnswer("%s", why)
	}
	return result
}

// predictTLS predicts the TLS handshake, and then the request or the stream that follows it.
func (p *predictor) predictTLS() (result prediction) {
	serverName := p.request.ServerName()
	handshake := p.compiled.DecideHandshake(&p.listener, serverName)
	host := handshake.VirtualHost
	switch {
	case host == nil:
		const format = "no listener on port %d has the TLS server name %q; put a listener's hostname in the URL"
		return prediction{gatewayOnly: true, answer: closedAnswer(format, p.listener.Port, serverName)}
	case !handshake.Terminates && handshake.Stream == nil:
		return closedByGateway(host, noStreamRoute)
	case !handshake.Terminates:
		return p.predictStream(host, handshake.Stream, "passed through still encrypted; the backend shows its own certificate")
	}
	certificate := p.chooseCertificate()
	if certificate == nil {
		return closedByGateway(host, "%s has no usable certificate; check its certificateRefs")
	}
	p.conn.Policy = handshake.Policy
	p.conn.TLS = &filter.Connection{ServerName: serverName, CertificateRequested: handshake.Policy.AsksForCertificate()}
	if handshake.Stream != nil {
		result = p.predictStream(host, handshake.Stream, "decrypted, and passed through as a TCP stream")
	} else {
		result = p.predictHTTP()
	}
	result.certificate = certificate
	if handshake.Policy.RequiresCertificate() && result.answer.Outcome != Closed {
		result.answer = result.answer.withProviso("the client's certificate is accepted")
	}
	return result
}

// chooseCertificate returns the certificate that the proxy would show, or nil if the handshake would fail for lack of one.
// It assumes that the proxy has just started. A running proxy may still serve the last good pair of a Secret that is now broken.
func (p *predictor) chooseCertificate() *Certificate {
	loadPair := func(name string) *tls.Certificate {
		pair, err := tls.X509KeyPair(p.table.Certificates[name].Chain, p.table.Certificates[name].Key)
		if err != nil {
			return nil
		}
		return &pair
	}
	host, serverName := p.request.Name, p.request.ServerName()
	coversServerName := func(pair *tls.Certificate) bool {
		return serverName == "" || pair.Leaf.VerifyHostname(serverName) == nil
	}
	chosen := p.compiled.ChooseCertificate(&p.listener, serverName, loadPair, coversServerName)
	switch {
	case chosen.Pair != nil:
		leaf := chosen.Pair.Leaf
		return &Certificate{Name: chosen.Name, Default: chosen.Default, Covers: leaf.VerifyHostname(host) == nil, NotAfter: leaf.NotAfter}
	// The table has no usable default pair, so the proxy would generate a certificate at startup.
	case chosen.Default:
		coversHost := func(name string) bool { return name == host || ingressHostCovers(name, host) }
		return &Certificate{Name: "generated", Default: true, Covers: slices.ContainsFunc(p.table.DefaultCertificateNames, coversHost)}
	}
	return nil
}

// predictStream predicts a connection that a route forwards without reading HTTP. If nothing stops the connection, the
// answer has successSummary as its summary.
func (p *predictor) predictStream(host *match.VirtualHost, route *dispatch.Route, successSummary string) prediction {
	result := prediction{routeName: route.Name, route: route.Spec, backends: route.Spec.Backends}
	result.setVirtualHost(host)
	for _, spec := range route.Spec.Filters {
		result.filters = append(result.filters, Filter{spec.String(), describeFilter(spec, p.request)})
	}
	reason := p.conn.DecideStream(route)
	unavailable := p.explainUnavailable(result.backends)
	switch {
	case reason == dispatch.NotAdmitted:
		result.answer = closedAnswer("%s", explainNotAdmitted(route.Spec, p.request.Client))
	case reason == dispatch.RouteClosed:
		result.answer = closedAnswer("the rule is closed: %v", route.Closed)
	case result.gatewayOnly && route.Spec.IsClosed():
		result.answer = closedAnswer(noValidBackend)
	case unavailable != "":
		result.answer = closedAnswer("%s", unavailable)
	default:
		result.answer = Answer{Outcome: PassedThrough, Summary: successSummary}
	}
	return result
}

// predictHTTP predicts an HTTP request. The proxy draws at random among weighted backends, so the request is simulated
// once for each possible result. If the simulations' answers differ, the prediction has the first successful answer, with
// the proviso that its backend is drawn.
func (p *predictor) predictHTTP() (result prediction) {
	simulations := p.simulateAll(nil)
	// The route is chosen before any draw, so it is the same in all simulations.
	first := simulations[0]
	result.setVirtualHost(first.VirtualHost)
	result.header = first.header
	result.filters = first.describeRouteFilters()
	if first.Route != nil {
		result.routeName = first.Route.Name
		result.route = first.Route.Spec
		result.backends = first.Route.Spec.Backends
	}
	var answers []Answer
	var drawnBackends []routing.WeightedBackend
	for _, each := range simulations {
		result.filters = append(result.filters, each.backendFilters...)
		answers = append(answers, each.answer())
		drawnBackends = append(drawnBackends, routing.WeightedBackend{Name: each.Backend, Weight: each.weight})
	}
	// A canary is not among the route's own backends.
	if slices.ContainsFunc(simulations, func(each *simulation) bool { return each.ToCanary }) {
		result.backends = drawnBackends
	}
	best := max(0, slices.IndexFunc(answers, Answer.OK))
	result.answer = answers[best]
	if len(slices.Compact(answers)) > 1 {
		result.answer = result.answer.withProviso("the request draws backend " + cmp.Or(simulations[best].Backend, invalidBackend))
	}
	return result
}

func (p *predictor) hasEndpoints(name string) bool {
	backend := p.table.Backends[name]
	return len(backend.Endpoints) > 0 || backend.External != nil
}

// explainUnavailable says why none of the backends can take the request. It returns "" if one of them can.
func (p *predictor) explainUnavailable(backends []routing.WeightedBackend) string {
	firstValid := slices.IndexFunc(backends, func(b routing.WeightedBackend) bool { return b.Name != "" })
	switch {
	case firstValid < 0:
		return "a fault leaves it with no backend"
	case slices.ContainsFunc(backends, func(b routing.WeightedBackend) bool { return b.Weight > 0 && p.hasEndpoints(b.Name) }):
		return ""
	}
	return "backend " + backends[firstValid].Name + " has no ready endpoint; check its pods, and the Service's selector and port"
}
