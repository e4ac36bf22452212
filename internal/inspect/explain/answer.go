package explain

import (
	"fmt"
	"net/http"
	"net/netip"
	"strings"

	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/routing/dispatch"
	"github.com/berth-lb/berth/internal/routing/filter"
)

// This file puts the result of one simulation into words. The answer is what the client gets. A proviso is something that
// must hold for the answer and cannot be predicted, such as a correct password.

const (
	noValidBackend = "the rule has no valid backend; see its route's status"
	// invalidBackend is shown as the name of a backend whose reference names no usable Service.
	invalidBackend = "invalid"
)

// closedAnswer describes a connection that the proxy closes without an HTTP response.
func closedAnswer(format string, args ...any) Answer {
	return Answer{Outcome: Closed, Summary: "no answer: " + fmt.Sprintf(format, args...)}
}

// refusedAnswer describes an error response that the proxy itself sends.
func refusedAnswer(status int, why string) Answer {
	return Answer{Outcome: Refused, Status: status, Summary: fmt.Sprintf("%d %s: %s", status, http.StatusText(status), why)}
}

// withProviso returns the answer with one more proviso, such as "the password is right".
func (a Answer) withProviso(proviso string) Answer {
	if a.Provided == "" {
		a.Provided = proviso
		a.Summary = "if " + proviso + ": " + a.Summary
		return a
	}
	a.Provided = proviso + " and " + a.Provided
	a.Summary = "if " + proviso + " and " + strings.TrimPrefix(a.Summary, "if ")
	return a
}

// answer describes what the client gets in this simulation.
func (s *simulation) answer() (answer Answer) {
	status, location := s.Answer.Status, s.Answer.Location
	switch {
	case s.Reason == dispatch.Forward:
		answer = s.backendAnswer()
	case location != "":
		summary := fmt.Sprintf("%d %s to %s", status, http.StatusText(status), location)
		answer = Answer{Outcome: Redirected, Status: status, Location: location, Summary: summary}
	case status/100 == 2:
		summary := fmt.Sprintf("%d %s from the proxy itself", status, http.StatusText(status))
		answer = Answer{Outcome: Answered, Status: status, Summary: summary}
	default:
		answer = refusedAnswer(status, s.explainRefusal())
	}
	if len(s.provisos) > 0 {
		return answer.withProviso(strings.Join(s.provisos, " and "))
	}
	return answer
}

// backendAnswer describes a request that the proxy has decided to forward.
// The request still fails if its backend is invalid or has no endpoints.
func (s *simulation) backendAnswer() Answer {
	request := s.Context.Request
	// In a Gateway's route, the empty name stands for an invalid backendRef. A weight of zero means that the route had no
	// backend to draw at all.
	if s.Backend == "" && s.VirtualHost.IsGateway() {
		why := "its backend is not valid; see its route's status"
		if s.weight == 0 {
			why = noValidBackend
		}
		return refusedAnswer(s.Route.UnavailableStatus(request.Header), why)
	}
	// The backend is already chosen, so any weight above zero will do.
	if why := s.predictor.explainUnavailable([]routing.WeightedBackend{{Name: s.Backend, Weight: 1}}); why != "" {
		return refusedAnswer(http.StatusServiceUnavailable, why)
	}
	target := request.Path + request.Query
	return Answer{Outcome: Forwarded, Target: target, Summary: "forwarded as " + target}
}

// explainRefusal describes the reason that package dispatch gave for refusing the request.
func (s *simulation) explainRefusal() string {
	switch s.Reason {
	case dispatch.NoVirtualHost:
		return fmt.Sprintf("no listener on port %d has host %s", s.predictor.listener.Port, s.predictor.request.host())
	case dispatch.OtherVirtualHost, dispatch.ClientNotVerified:
		return "the host belongs to " + listenerTitle(s.VirtualHost.VirtualHost) + ", and the TLS server name does not; put the host in the URL"
	case dispatch.PassthroughHost:
		return "the host is passed through, which goes by the TLS server name; put the host in the URL"
	case dispatch.TooCostly:
		return dispatch.ErrTooCostly.Error()
	case dispatch.NoRoute:
		if s.VirtualHost.IsGateway() {
			return "no rule of " + listenerTitle(s.VirtualHost.VirtualHost) + " matches"
		}
		return "no rule matches, and no default backend applies"
	case dispatch.NotAdmitted:
		return explainNotAdmitted(s.Route.Spec, s.Context.Client)
	case dispatch.AccessRuleBypass:
		const format = "a backend might read the path as one of %s (%s), which refuses this client or has another login"
		return fmt.Sprintf(format, s.BypassedRoute.Key(), s.BypassedRoute.Source)
	case dispatch.RouteClosed:
		return "the rule is closed: " + s.Route.Closed.Error()
	case dispatch.Filtered:
		return "filter " + s.lastFilterRun.String() + " refuses the request"
	}
	return "the proxy refuses the request"
}

// explainNotAdmitted says which kind of address range keeps a client out of a route.
func explainNotAdmitted(route *routing.Route, client netip.Addr) string {
	for _, spec := range route.Filters {
		if spec.DenyRanges != nil && filter.Within(spec.DenyRanges.Deny, client) {
			return client.String() + " is within the rule's denied ranges"
		}
	}
	return client.String() + " is outside the rule's source ranges"
}
