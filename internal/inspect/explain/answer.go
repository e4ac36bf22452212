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

const (
	noValidBackend = "the rule has no valid backend; see its route's status"
	// invalidBackend is shown for a reference that names no usable Service.
	invalidBackend = "invalid"
)

func closed(format string, args ...any) Answer {
	return Answer{Outcome: Closed, Summary: "no answer: " + fmt.Sprintf(format, args...)}
}

func refused(status int, why string) Answer {
	return Answer{Outcome: Refused, Status: status, Summary: fmt.Sprintf("%d %s: %s", status, http.StatusText(status), why)}
}

// given adds to what an answer rests on.
func (a Answer) given(condition string) Answer {
	if a.Provided == "" {
		a.Provided, a.Summary = condition, "if "+condition+": "+a.Summary
	} else {
		a.Provided, a.Summary = condition+" and "+a.Provided, "if "+condition+" and "+strings.TrimPrefix(a.Summary, "if ")
	}
	return a
}

func (r *run) answer() (answer Answer) {
	status, location := r.Answer.Status, r.Answer.Location
	switch {
	case r.Reason == dispatch.Forward:
		answer = r.forwarded()
	case location != "":
		summary := fmt.Sprintf("%d %s to %s", status, http.StatusText(status), location)
		answer = Answer{Outcome: Redirected, Status: status, Location: location, Summary: summary}
	case status/100 == 2:
		answer = Answer{Outcome: Answered, Status: status, Summary: fmt.Sprintf("%d %s from the proxy itself", status, http.StatusText(status))}
	default:
		answer = refused(status, r.whyRefused())
	}
	if len(r.conditions) > 0 {
		return answer.given(strings.Join(r.conditions, " and "))
	}
	return answer
}

// forwarded is the answer for a request that goes to a backend, which may be invalid or have no endpoints.
func (r *run) forwarded() Answer {
	request := r.Subject.Request
	if r.Backend == "" && r.VirtualHost.IsGateway() {
		why := "its backend is not valid; see its route's status"
		if r.weight == 0 {
			why = noValidBackend
		}
		return refused(r.Route.UnavailableStatus(request.Header), why)
	}
	if why := r.on.unserved([]routing.WeightedBackend{{Name: r.Backend, Weight: 1}}); why != "" {
		return refused(http.StatusServiceUnavailable, why)
	}
	target := request.Path + request.Query
	return Answer{Outcome: Forwarded, Target: target, Summary: "forwarded as " + target}
}

func (r *run) whyRefused() string {
	switch r.Reason {
	case dispatch.NoVirtualHost:
		return fmt.Sprintf("no listener on port %d has host %s", r.on.listener.Port, r.on.request.host())
	case dispatch.OtherVirtualHost, dispatch.ClientNotVerified:
		return "the host belongs to " + titleOf(r.VirtualHost.VirtualHost) + ", and the TLS server name does not; put the host in the URL"
	case dispatch.PassthroughHost:
		return "the host is passed through, which goes by the TLS server name; put the host in the URL"
	case dispatch.TooCostly:
		return dispatch.ErrTooCostly.Error()
	case dispatch.NoRoute:
		if r.VirtualHost.IsGateway() {
			return "no rule of " + titleOf(r.VirtualHost.VirtualHost) + " matches"
		}
		return "no rule matches, and no default backend applies"
	case dispatch.NotAdmitted:
		return whyNotAdmitted(r.Route.Spec, r.Subject.Client)
	case dispatch.Guarded:
		const format = "a backend might read the path as one of %s (%s), which refuses this client or has another login"
		return fmt.Sprintf(format, r.Guard.Key(), r.Guard.Source)
	case dispatch.RouteClosed:
		return "the rule is closed: " + r.Route.Closed.Error()
	case dispatch.Filtered:
		return "filter " + r.answeredBy.String() + " refuses the request"
	}
	return "the proxy refuses the request"
}

func whyNotAdmitted(route *routing.Route, client netip.Addr) string {
	for _, spec := range route.Filters {
		if spec.DenyRanges != nil && filter.Within(spec.DenyRanges.Deny, client) {
			return client.String() + " is within the rule's denied ranges"
		}
	}
	return client.String() + " is outside the rule's source ranges"
}
