package explain

import (
	"cmp"
	"fmt"
	"net/http"
	"strings"

	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/routing/filter"
)

// runFilters runs the proxy's own, one at a time, until there is an answer. There may be one already.
// Those whose outcome cannot be known are taken to admit the request, and the answer says so.
func runFilters(route routing.Route, request Request, path string, answer Answer) ([]Filter, Answer) {
	received, _ := request.received() // ParseRequest has checked it.
	received.Path = path
	subject := filter.Subject{
		Request: received, Client: request.Client, Secure: request.Secure, IngressNginx: request.ingressNginx,
		Port: fmt.Sprint(request.Port), ID: "REQUEST_ID",
	}
	defer subject.Finish()
	var steps []Filter
	var conditions []string
	for _, spec := range route.Filters {
		alone := route
		alone.Filters = []routing.Filter{spec}
		step := Filter{spec.String(), describe(alone, request)}
		switch condition := conditionOf(spec, request); {
		case answer.Outcome != "":
			if !alwaysApplies(spec) {
				step.Effect = "not reached"
			}
		case condition != "":
			conditions = append(conditions, condition)
		default:
			var effect string
			effect, answer = runFilter(alone, &subject)
			step.Effect = cmp.Or(effect, step.Effect)
		}
		steps = append(steps, step)
	}
	target := received.Path + received.Query
	answer = cmp.Or(answer, Answer{Outcome: Forwarded, Target: target, Summary: "forwarded as " + target})
	answer.Provided = strings.Join(conditions, " and ")
	return steps, answer
}

func runFilter(alone routing.Route, subject *filter.Subject) (effect string, answer Answer) {
	chain, _ := filter.Compile(alone) // A rule with a filter that does not compile has its answer.
	received := subject.Request
	path, query := received.Path, received.Query
	switch own := chain.Request(subject); {
	case own.Location != "":
		summary := fmt.Sprintf("%d %s to %s", own.Status, http.StatusText(own.Status), own.Location)
		return "redirects to " + own.Location, Answer{Outcome: Redirected, Status: own.Status, Location: own.Location, Summary: summary}
	case own.Status/100 == 2:
		summary := fmt.Sprintf("%d %s from the proxy itself", own.Status, http.StatusText(own.Status))
		return fmt.Sprint("answers ", own.Status), Answer{Outcome: Answered, Status: own.Status, Summary: summary}
	case own.Status != 0:
		return fmt.Sprint("answers ", own.Status), refused(own.Status, "filter "+alone.Filters[0].String()+" refuses the request")
	case received.Query != query:
		effect = "rewrites " + path + query + " to " + received.Path + received.Query
	case received.Path != path:
		effect = "rewrites " + path + " to " + received.Path
	}
	return effect, Answer{}
}

// alwaysApplies is true of the filters that act even where an earlier one has answered.
func alwaysApplies(spec routing.Filter) bool {
	return spec.SourceRanges != nil || spec.DenyRanges != nil || spec.ResponseHeaders != nil || spec.CORS != nil || spec.Ciphers != nil ||
		spec.AccessLog != nil || spec.ErrorPages != nil || spec.TemplatedHeaders != nil && len(spec.TemplatedHeaders.Request) == 0
}

// conditionOf is what it takes to pass a filter, if that cannot be known from the request.
func conditionOf(spec routing.Filter, request Request) string {
	switch certificate := spec.ClientCertificate; {
	case spec.RateLimit != nil && !filter.Within(spec.RateLimit.Exempt, request.Client):
		return "the client is within its limits"
	case certificate != nil && request.Secure && (certificate.Optional || certificate.Unverified) && certificate.Subject == "":
		return "the client shows no certificate, or one that is accepted"
	case certificate != nil && request.Secure:
		return "the client's certificate is accepted"
	case spec.Authentication != nil:
		return loginCondition(spec.Authentication, request)
	}
	return ""
}

func loginCondition(spec *routing.Authentication, request Request) string {
	if spec.Any && filter.Within(spec.Ranges, request.Client) {
		return ""
	}
	var parts []string
	if spec.Any && len(spec.Ranges) > 0 && !request.Client.IsValid() {
		parts = append(parts, fmt.Sprint("the client is within ", spec.Ranges))
	}
	if spec.Basic != nil {
		parts = append(parts, "the password is right")
	}
	if spec.External != nil {
		parts = append(parts, "the auth service agrees")
	}
	if spec.Any && len(parts) > 1 {
		return "either " + strings.Join(parts, " or ")
	}
	return strings.Join(parts, " and ")
}
