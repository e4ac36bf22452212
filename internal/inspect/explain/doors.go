package explain

import (
	"cmp"
	"crypto/tls"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/routing/filter"
)

func doorsOf(table *routing.Table) *routing.Doors {
	return routing.CompileDoors(table, routing.Compile(ofIngresses(table).Routes))
}

// titleOf names a Gateway's listener.
func titleOf(host routing.VirtualHost) string {
	return "listener " + host.Section + " of " + host.Source.String()
}

// decideTCP goes by the Gateway's route on the port, or else by the claim's backend.
func decideTCP(table *routing.Table, listener routing.Listener, request Request) verdict {
	door, _ := doorsOf(table).Find(listener.Port, listener.Protocol, "")
	if door == nil {
		return stream(table, listener)
	}
	return streamBehind(table, door, request)
}

func streamBehind(table *routing.Table, door *routing.Door, request Request) verdict {
	v := verdict{door: door, ofGateway: true}
	serverName := ""
	if door.Protocol == routing.TLS {
		serverName = request.ServerName()
	}
	name, ok := door.Stream(serverName)
	if !ok {
		v.answer = closed("no route of %s takes the connection; attach one", titleOf(door.VirtualHost))
		return v
	}
	route := table.Routes[name]
	v.name, v.route, v.backends = name, &route, route.Backends
	v.answer = Answer{Outcome: PassedThrough, Summary: "passed through as a TCP stream"}
	if door.Passthrough {
		v.answer.Summary = "passed through still encrypted; the backend shows its own certificate"
	} else if door.Protocol == routing.TLS {
		v.answer.Summary = "decrypted, and passed through as a TCP stream"
	}
	if !admits(route, request) {
		v.answer = closed("%s", whyNotAdmitted(route, request))
	} else if route.Shut() {
		v.answer = closed("%s", noValidBackend)
	} else if why := unserved(table, slices.DeleteFunc(slices.Clone(route.Backends), isInvalid)); why != "" {
		v.answer = closed("%s", why)
	}
	v.filters, _ = runFilters(route, request, request.matchedPath(), v.answer)
	return v
}

const noValidBackend = "the rule has no valid backend; see its route's status"

func isInvalid(share routing.WeightedBackend) bool { return share.Name == "" }

// decideGreeted is for a connection whose server name a Gateway has, and so its handshake.
func decideGreeted(table *routing.Table, listener routing.Listener, doors *routing.Doors, greeted *routing.Door, request Request) verdict {
	if greeted == nil {
		return verdict{ofGateway: true, answer: closed("no listener on port %d has the TLS server name %q; put a listener's hostname in the URL", listener.Port, request.ServerName())}
	}
	if greeted.Passthrough {
		return streamBehind(table, greeted, request)
	}
	certificate := doorCertificate(table, greeted, request)
	if certificate == nil {
		return verdict{door: greeted, ofGateway: true, answer: closed("%s has no usable certificate; check its certificateRefs", titleOf(greeted.VirtualHost))}
	}
	var v verdict
	if greeted.Protocol == routing.TLS {
		v = streamBehind(table, greeted, request)
	} else {
		v = decideRequest(table, listener, doors, greeted, request)
	}
	if v.certificate = certificate; requiresCertificate(greeted) && v.answer.Outcome != Closed {
		v.answer = v.answer.given("the client's certificate is accepted")
	}
	return v
}

func requiresCertificate(door *routing.Door) bool {
	return door != nil && door.Clients != nil && !door.Clients.Optional
}

// doorCertificate prefers one that covers the name, as the proxy does. It is nil if none is usable.
func doorCertificate(table *routing.Table, door *routing.Door, request Request) (first *Certificate) {
	for _, name := range door.Certificates {
		pair, err := tls.X509KeyPair(table.Certificates[name].Chain, table.Certificates[name].Key)
		if err != nil {
			continue
		}
		each := &Certificate{Name: name, Covers: pair.Leaf.VerifyHostname(request.Name) == nil, NotAfter: pair.Leaf.NotAfter}
		if each.Covers {
			return each
		}
		first = cmp.Or(first, each)
	}
	return first
}

// decideRequest follows a request once any handshake is done. Greeted is the Gateway's listener that made it, if one did.
func decideRequest(table *routing.Table, listener routing.Listener, doors *routing.Doors, greeted *routing.Door, request Request) verdict {
	door, plain := doors.Find(listener.Port, listener.Protocol, request.Authority)
	if plain {
		return decideIngress(ofIngresses(table), request)
	}
	v := verdict{door: door, ofGateway: true}
	switch {
	case door == nil:
		v.answer = refused(http.StatusNotFound, fmt.Sprintf("no listener on port %d has host %s", listener.Port, request.host()))
		return v
	case request.Secure && door != greeted && (door.Protocol == routing.TLS || greeted != nil || requiresCertificate(door)):
		v.answer = refused(http.StatusMisdirectedRequest, "the host belongs to "+titleOf(door.VirtualHost)+", and the TLS server name does not; put the host in the URL")
		return v
	}
	request.ingressNginx = false // A Gateway's paths are matched as they come.
	asked := request.asked()
	asked.Budget = &routing.Budget{}
	name, ok := door.Match(&asked)
	admitted := ok && admits(table.Routes[name], request)
	evades := admitted && door.Evades(asked, name, func(other string) bool { return admits(table.Routes[other], request) })
	if asked.Budget.Exhausted() {
		v.answer = tooCostly(asked.Budget)
		return v
	}
	if !ok {
		v.answer = refused(http.StatusNotFound, "no rule of "+titleOf(door.VirtualHost)+" matches")
		return v
	}
	route := table.Routes[name]
	v.name, v.route, v.backends = name, &route, route.Backends
	if !admitted {
		v.answer = refused(http.StatusForbidden, whyNotAdmitted(route, request))
	} else if evades {
		v.answer = refused(http.StatusForbidden, "a backend might read the path as that of a rule which is closed or guarded")
	} else if _, unusable := filter.Compile(route); unusable != nil {
		v.answer = shut(request, "the rule is closed: "+unusable.Error())
	}
	v.filters, v.answer = runFilters(route, request, request.matchedPath(), v.answer)
	if v.answer.Outcome == Forwarded {
		v.draw(table, request)
	}
	return v
}

// shut is Gateway API's answer for a rule that cannot be served. A gRPC client reads the 503 as UNAVAILABLE.
func shut(request Request, why string) Answer {
	if strings.HasPrefix(request.Header.Get("Content-Type"), "application/grpc") {
		return refused(http.StatusServiceUnavailable, why)
	}
	return refused(http.StatusInternalServerError, why)
}

// draw follows the request to each backend. Where they differ it answers for the first that serves, and says so.
func (v *verdict) draw(table *routing.Table, request Request) {
	var answers []Answer
	var names []string
	for _, share := range v.route.Backends {
		if share.Weight == 0 {
			continue
		}
		whole := *v.route
		whole.Filters = slices.Concat(whole.Filters, share.Filters)
		steps, answer := runFilters(whole, request, request.matchedPath(), Answer{})
		name := cmp.Or(share.Name, invalidBackend)
		for _, step := range steps[len(v.route.Filters):] {
			v.filters = append(v.filters, Filter{step.Filter, "for backend " + name + ", " + step.Effect})
		}
		if why := unserved(table, []routing.WeightedBackend{share}); answer.Outcome == Forwarded && isInvalid(share) {
			answer = shut(request, "its backend is not valid; see its route's status")
		} else if answer.Outcome == Forwarded && why != "" {
			answer = refused(http.StatusServiceUnavailable, why)
		}
		answers, names = append(answers, answer), append(names, name)
	}
	if len(answers) == 0 {
		v.answer = shut(request, noValidBackend)
		return
	}
	best := max(0, slices.IndexFunc(answers, Answer.OK))
	if v.answer = answers[best]; len(slices.Compact(answers)) > 1 {
		v.answer = v.answer.given("the request draws backend " + names[best])
	}
}

// invalidBackend is shown for a reference that names no usable Service.
const invalidBackend = "invalid"

// given adds to what an answer rests on.
func (a Answer) given(condition string) Answer {
	if a.Provided == "" {
		a.Provided, a.Summary = condition, "if "+condition+": "+a.Summary
	} else {
		a.Provided, a.Summary = condition+" and "+a.Provided, "if "+condition+" and "+strings.TrimPrefix(a.Summary, "if ")
	}
	return a
}
