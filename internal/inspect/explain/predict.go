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

// verdict is the proxy's decision, in the words of a report.
type verdict struct {
	// ofGateway means that no Ingress has a say. gateway is then the Gateway's listener, if one fits.
	ofGateway bool
	gateway   *match.VirtualHost
	// name is the route's key in the table.
	name        string
	route       *routing.Route
	certificate *Certificate
	filters     []Filter
	backends    []routing.WeightedBackend
	answer      Answer
	// header is the request's as the proxy's routes see it, with the forwarded headers that the proxy sets.
	header message.Header
}

func (v *verdict) setVirtualHost(host *match.VirtualHost) {
	v.ofGateway = !host.IsIngress()
	if host.IsGateway() {
		v.gateway = host
	}
}

// prediction plays one connection to the proxy's own decisions, in package dispatch.
type prediction struct {
	table    *routing.Table
	compiled *dispatch.Table[*dispatch.Route]
	listener routing.Listener
	request  Request
	conn     dispatch.Connection
}

func decide(table *routing.Table, listener routing.Listener, request Request) verdict {
	p := &prediction{table: table, compiled: dispatch.Compile(table), listener: listener, request: request}
	p.conn = dispatch.Connection{Peer: request.Client, Port: fmt.Sprint(listener.Port), AssumeAdmitted: !request.Client.IsValid()}
	if request.Client.IsValid() {
		p.conn.PeerText = request.Client.String()
	}
	switch {
	case listener.Protocol == routing.TCP:
		return p.overTCP()
	case request.Secure != (listener.Protocol == routing.HTTPS):
		return verdict{answer: closed("port %d speaks %s; change the URL's scheme or port", request.Port, listener.Protocol)}
	case request.Secure:
		return p.overTLS()
	}
	return p.overHTTP()
}

const noStreamRoute = "no route of %s takes the connection; attach one"

func (p *prediction) overTCP() (v verdict) {
	host := p.compiled.Router.Find(p.listener.Port, p.listener.Protocol, "")
	if route, found := p.compiled.StreamOf(&p.listener); found {
		return p.stream(host, route, "passed through as a TCP stream")
	}
	if p.listener.Backend != "" {
		v.backends = []routing.WeightedBackend{{Name: p.listener.Backend, Weight: 1}}
	} else if host.IsGateway() {
		return verdict{ofGateway: true, gateway: host, answer: closed(noStreamRoute, titleOf(host.VirtualHost))}
	}
	v.answer = Answer{Outcome: PassedThrough, Summary: "passed through as a TCP stream; no rule applies"}
	if why := p.unserved(v.backends); why != "" {
		v.answer = closed("%s", why)
	}
	return v
}

func (p *prediction) overTLS() (v verdict) {
	serverName := p.request.ServerName()
	handshake := p.compiled.DecideHandshake(&p.listener, serverName)
	host := handshake.VirtualHost
	switch {
	case host == nil:
		const format = "no listener on port %d has the TLS server name %q; put a listener's hostname in the URL"
		return verdict{ofGateway: true, answer: closed(format, p.listener.Port, serverName)}
	case !handshake.Terminates && handshake.Stream == nil:
		return verdict{ofGateway: true, gateway: host, answer: closed(noStreamRoute, titleOf(host.VirtualHost))}
	case !handshake.Terminates:
		return p.stream(host, handshake.Stream, "passed through still encrypted; the backend shows its own certificate")
	}
	certificate := p.certificate()
	if certificate == nil {
		const format = "%s has no usable certificate; check its certificateRefs"
		return verdict{ofGateway: true, gateway: host, answer: closed(format, titleOf(host.VirtualHost))}
	}
	p.conn.Policy, p.conn.TLS = handshake.Policy, &filter.Connection{ServerName: serverName, Asked: handshake.Policy.AsksForCertificate()}
	if handshake.Stream != nil {
		v = p.stream(host, handshake.Stream, "decrypted, and passed through as a TCP stream")
	} else {
		v = p.overHTTP()
	}
	v.certificate = certificate
	if handshake.Policy.RequiresCertificate() && v.answer.Outcome != Closed {
		v.answer = v.answer.given("the client's certificate is accepted")
	}
	return v
}

// certificate is that of a proxy that has just started: it has no earlier pair of a Secret that is now broken.
// It is nil if the handshake fails for want of one.
func (p *prediction) certificate() *Certificate {
	pairs := func(name string) *tls.Certificate {
		pair, err := tls.X509KeyPair(p.table.Certificates[name].Chain, p.table.Certificates[name].Key)
		if err != nil {
			return nil
		}
		return &pair
	}
	name, serverName := p.request.Name, p.request.ServerName()
	fits := func(pair *tls.Certificate) bool {
		return serverName == "" || pair.Leaf.VerifyHostname(serverName) == nil
	}
	switch chosen := p.compiled.ChooseCertificate(&p.listener, serverName, pairs, fits); {
	case chosen.Pair != nil:
		return &Certificate{chosen.Name, chosen.Default, chosen.Pair.Leaf.VerifyHostname(name) == nil, chosen.Pair.Leaf.NotAfter}
	case chosen.Default:
		fitsName := func(own string) bool { return own == name || covers(own, name) }
		return &Certificate{Name: "generated", Default: true, Covers: slices.ContainsFunc(p.table.DefaultCertificateNames, fitsName)}
	}
	return nil
}

func (p *prediction) stream(host *match.VirtualHost, route *dispatch.Route, summary string) verdict {
	v := verdict{name: route.Name, route: route.Spec, backends: route.Spec.Backends}
	v.setVirtualHost(host)
	for _, spec := range route.Spec.Filters {
		v.filters = append(v.filters, Filter{spec.String(), describe(spec, p.request)})
	}
	switch reason, why := p.conn.DecideStream(route), p.unserved(v.backends); {
	case reason == dispatch.NotAdmitted:
		v.answer = closed("%s", whyNotAdmitted(route.Spec, p.request.Client))
	case reason == dispatch.RouteClosed:
		v.answer = closed("the rule is closed: %v", route.Closed)
	case v.ofGateway && route.Spec.Shut():
		v.answer = closed(noValidBackend)
	case why != "":
		v.answer = closed("%s", why)
	default:
		v.answer = Answer{Outcome: PassedThrough, Summary: summary}
	}
	return v
}

// overHTTP decides the request once for each way that the proxy's draws can fall.
// Where the answers differ, it gives the first that serves, and says so.
func (p *prediction) overHTTP() (v verdict) {
	runs := p.runAll(nil)
	first := runs[0]
	v.setVirtualHost(first.VirtualHost)
	v.header, v.filters = first.header, first.routeSteps()
	if first.Route != nil {
		v.name, v.route, v.backends = first.Route.Name, first.Route.Spec, first.Route.Spec.Backends
	}
	var answers []Answer
	var shares []routing.WeightedBackend
	for _, each := range runs {
		v.filters, answers = append(v.filters, each.backendSteps...), append(answers, each.answer())
		shares = append(shares, routing.WeightedBackend{Name: each.Backend, Weight: each.weight})
	}
	if slices.ContainsFunc(runs, func(each *run) bool { return each.ToCanary }) {
		v.backends = shares
	}
	best := max(0, slices.IndexFunc(answers, Answer.OK))
	v.answer = answers[best]
	if len(slices.Compact(answers)) > 1 {
		v.answer = v.answer.given("the request draws backend " + cmp.Or(runs[best].Backend, invalidBackend))
	}
	return v
}

func (p *prediction) hasEndpoints(name string) bool {
	backend := p.table.Backends[name]
	return len(backend.Endpoints) > 0 || backend.External != nil
}

// unserved is empty if one of the backends can take the request.
func (p *prediction) unserved(backends []routing.WeightedBackend) string {
	valid := slices.IndexFunc(backends, func(b routing.WeightedBackend) bool { return b.Name != "" })
	switch {
	case valid < 0:
		return "a fault leaves it with no backend"
	case slices.ContainsFunc(backends, func(b routing.WeightedBackend) bool { return b.Weight > 0 && p.hasEndpoints(b.Name) }):
		return ""
	}
	return "backend " + backends[valid].Name + " has no ready endpoint; check its pods, and the Service's selector and port"
}
