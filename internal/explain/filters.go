package explain

import (
	"cmp"
	"fmt"
	"net/http"
	"strings"

	"github.com/berth-lb/berth/internal/proxy/filter"
	"github.com/berth-lb/berth/internal/routing"
)

// runFilters runs the proxy's own, one at a time, until there is an answer. There may be one already.
func runFilters(route routing.Route, request Request, answer Answer) ([]Filter, Answer) {
	received, _ := request.received() // ParseRequest has checked it.
	subject := filter.Subject{Request: received, Client: request.Client, Secure: request.Secure}
	var steps []Filter
	for _, spec := range route.Filters {
		alone := route
		alone.Filters = []routing.Filter{spec}
		step := Filter{spec.String(), describe(alone, request)}
		if answer.Outcome != "" {
			if spec.SourceRanges == nil && spec.ResponseHeaders == nil {
				step.Effect = "not reached"
			}
			steps = append(steps, step)
			continue
		}
		chain, _ := filter.Compile(alone) // A rule with a filter that does not compile has its answer.
		before := received.Path
		switch own := chain.Request(&subject); {
		case own.Location != "":
			step.Effect = "redirects to " + own.Location
			answer = Answer{Outcome: Redirected, Status: own.Status, Location: own.Location, Summary: fmt.Sprintf("%d %s to %s", own.Status, http.StatusText(own.Status), own.Location)}
		case own.Status != 0:
			step.Effect = fmt.Sprint("answers ", own.Status)
			answer = refused(own.Status, "filter "+step.Filter+" refuses the request")
		case received.Path != before:
			step.Effect = "rewrites " + before + " to " + received.Path
		}
		steps = append(steps, step)
	}
	target := received.Path + received.Query
	return steps, cmp.Or(answer, Answer{Outcome: Forwarded, Target: target, Summary: "forwarded as " + target})
}

// describe words a route's one filter, for when it neither answers nor rewrites. A kind that is not listed describes itself.
func describe(alone routing.Route, request Request) string {
	switch spec := alone.Filters[0]; {
	case spec.SourceRanges != nil && !request.Client.IsValid():
		return "refuses clients outside these ranges; pass --from to try one"
	case spec.SourceRanges != nil && admits(alone, request):
		return "admits " + request.Client.String()
	case spec.SourceRanges != nil:
		return "refuses " + request.Client.String()
	case spec.HTTPSRedirect != nil:
		return "does nothing, since the request is HTTPS"
	case spec.ReplacePrefix != nil:
		return "leaves the path as it is"
	case spec.RequestHeaders != nil:
		return headerChanges(spec.RequestHeaders) + " in the request"
	case spec.ResponseHeaders != nil:
		return headerChanges(spec.ResponseHeaders) + " in the response"
	default:
		return spec.String()
	}
}

// headerChanges leaves out the values, which may be secret.
func headerChanges(changes *routing.HeaderChanges) string {
	var parts []string
	for _, name := range changes.Remove {
		parts = append(parts, "removes "+name)
	}
	for _, header := range changes.Set {
		parts = append(parts, "sets "+header.Name)
	}
	return strings.Join(parts, ", ")
}
