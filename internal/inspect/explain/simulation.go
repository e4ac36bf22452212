package explain

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/routing/dispatch"
	"github.com/berth-lb/berth/internal/routing/filter"
	"github.com/berth-lb/berth/internal/routing/message"
)

// This file runs the proxy's own code for an HTTP request, with no network and no randomness.
//
// A draw is the proxy's random choice among weighted backends, and its result is the index of a backend. A simulation is
// given the results of its draws in advance. If it needs one more, it is thrown away and repeated once for each possible
// result.
//
// A proviso is something that must hold for the request to pass a filter and cannot be predicted, such as a correct
// password.

// simulation is one run of the proxy's decision for the request, with a fixed result for each random draw.
// It implements dispatch.Environment, and records what each filter does.
type simulation struct {
	dispatch.Decision[*dispatch.Route]
	predictor *predictor

	// fixedResults are the results for Draw to return, in order. drawsMade counts the results that it has returned.
	fixedResults []int
	drawsMade    int
	// untriedResults are the possible results of the first draw for which fixedResults had no entry. If there are any,
	// the simulation is discarded.
	untriedResults []int
	// weight is the weight of the backend that was drawn last, or zero if nothing was drawn.
	weight uint32

	// header is the request's header before any filter changed it.
	header message.Header
	// routeFiltersRan is set by the first call of RunFilters. Any later call is for the filters of the drawn backend.
	routeFiltersRan bool
	routeFilters    []Filter
	backendFilters  []Filter
	// provisos say what must hold for the request to pass the filters whose outcome cannot be predicted.
	provisos []string
	// lastFilterRun is the filter that ran last. No filter runs after one has answered, so if a filter answered, it is
	// this one.
	lastFilterRun routing.Filter
}

// simulateAll returns a simulation for each possible sequence of results that begins with fixedResults.
func (p *predictor) simulateAll(fixedResults []int) (simulations []*simulation) {
	s := &simulation{predictor: p, fixedResults: fixedResults}
	request, _ := p.request.toMessage() // ParseRequest has already checked the request.
	s.Start(&p.conn, request, nil)
	// The output shows this placeholder wherever a filter would write the request's ID.
	s.Context.ID = "REQUEST_ID"
	p.compiled.Decide(&s.Decision, &p.listener, s)
	s.Context.Finish()
	if !s.routeFiltersRan {
		s.header = request.Header
	}
	if len(s.untriedResults) == 0 {
		return []*simulation{s}
	}
	for _, result := range s.untriedResults {
		simulations = append(simulations, p.simulateAll(append(slices.Clip(fixedResults), result))...)
	}
	return simulations
}

// HasEndpoints reports whether the route table has any endpoint for a backend. A simulation assumes that all endpoints are up.
func (s *simulation) HasEndpoints(backend string) bool { return s.predictor.hasEndpoints(backend) }

// Draw returns the next fixed result, where the proxy would choose at random by weight. If none is left, it records the
// possible results, and simulateAll then starts a new simulation for each. It returns false if no backend has a weight.
func (s *simulation) Draw(backends []routing.WeightedBackend) (index int, ok bool) {
	var possibleResults []int
	for i, backend := range backends {
		if backend.Weight > 0 {
			possibleResults = append(possibleResults, i)
		}
	}
	if len(possibleResults) == 0 {
		return 0, false
	}
	if s.drawsMade < len(s.fixedResults) {
		index = s.fixedResults[s.drawsMade]
		s.drawsMade++
		s.weight = backends[index].Weight
		return index, true
	}
	if s.untriedResults == nil {
		s.untriedResults = possibleResults
	}
	return possibleResults[0], true
}

// RunFilters runs the proxy's own filters one at a time, and records what each does. It returns the response of the
// filter that answers the request, or the zero value if none does. A filter whose outcome cannot be predicted is not run.
// The request is assumed to pass it, and a proviso is added to s.provisos.
func (s *simulation) RunFilters(specs []routing.Filter, _ *filter.Chain) (answer filter.Answer) {
	if !s.routeFiltersRan {
		s.header = slices.Clone(s.Context.Request.Header)
	}
	for _, spec := range specs {
		isReached := answer.Status == 0
		described := s.describe(spec, isReached)
		if isReached {
			if proviso := provisoToPass(spec, &s.Context); proviso != "" {
				s.provisos = append(s.provisos, proviso)
			} else {
				var effect string
				effect, answer = runFilter(*s.Route.Spec, spec, &s.Context)
				described.Effect = cmp.Or(effect, described.Effect)
				s.lastFilterRun = spec
			}
		}
		if s.routeFiltersRan {
			described.Effect = "for backend " + cmp.Or(s.Backend, invalidBackend) + ", " + described.Effect
			s.backendFilters = append(s.backendFilters, described)
		} else {
			s.routeFilters = append(s.routeFilters, described)
		}
	}
	s.routeFiltersRan = true
	return answer
}

// describeRouteFilters lists the route's filters with their effects, even if the request was refused before any filter ran.
func (s *simulation) describeRouteFilters() (filters []Filter) {
	if s.routeFiltersRan || s.Route == nil {
		return s.routeFilters
	}
	for _, spec := range s.Route.Spec.Filters {
		filters = append(filters, s.describe(spec, false))
	}
	return filters
}

// describe says what a filter does to the request. It uses the client address and the scheme that the proxy has settled
// on, which differ from the connection's if a trusted proxy has sent X-Forwarded headers. isReached is false if the
// request was answered before this filter.
func (s *simulation) describe(spec routing.Filter, isReached bool) Filter {
	if !isReached && !alwaysApplies(spec) {
		return Filter{spec.String(), "not reached"}
	}
	request := s.predictor.request
	request.Client = s.Context.Client
	request.Secure = s.Context.Secure
	return Filter{spec.String(), describeFilter(spec, request)}
}

// runFilter runs one filter of a route on the request. The effect is empty unless the filter answers or rewrites the request.
func runFilter(route routing.Route, spec routing.Filter, requestContext *filter.RequestContext) (effect string, answer filter.Answer) {
	route.Filters = []routing.Filter{spec}
	chain, _ := filter.Compile(route) // If a filter did not compile, its route would be closed and no filter would run.
	request := requestContext.Request
	oldPath, oldQuery := request.Path, request.Query
	answer = chain.Request(requestContext)
	switch {
	case answer.Location != "":
		effect = "redirects to " + answer.Location
	case answer.Status != 0:
		effect = fmt.Sprint("answers ", answer.Status)
	case request.Query != oldQuery:
		effect = "rewrites " + oldPath + oldQuery + " to " + request.Path + request.Query
	case request.Path != oldPath:
		effect = "rewrites " + oldPath + " to " + request.Path
	}
	return effect, answer
}

// alwaysApplies reports whether a filter takes effect even when an earlier filter has answered the request.
func alwaysApplies(spec routing.Filter) bool {
	onlySetsResponseHeaders := spec.ResponseHeaders != nil || spec.TemplatedHeaders != nil && len(spec.TemplatedHeaders.Request) == 0
	return spec.Role() == routing.AddressRule || onlySetsResponseHeaders ||
		spec.CORS != nil || spec.Ciphers != nil || spec.AccessLog != nil || spec.ErrorPages != nil
}

// provisoToPass says what must hold for the request to pass a filter, such as a rate limit or a login.
// It returns "" if the filter's outcome follows from the request alone.
func provisoToPass(spec routing.Filter, requestContext *filter.RequestContext) string {
	certificate := spec.ClientCertificate
	checksCertificate := certificate != nil && requestContext.Connection != nil && requestContext.Connection.CertificateRequested
	switch {
	case spec.RateLimit != nil && !filter.Within(spec.RateLimit.Exempt, requestContext.Client):
		return "the client is within its limits"
	case checksCertificate && (certificate.Optional || certificate.Unverified) && certificate.Subject == "":
		return "the client shows no certificate, or one that is accepted"
	case checksCertificate:
		return "the client's certificate is accepted"
	case spec.Authentication != nil:
		return loginProviso(spec.Authentication, requestContext.Client)
	}
	return ""
}

// loginProviso is provisoToPass for authentication. With spec.Any, the client must pass only one of the methods, and not all.
func loginProviso(spec *routing.Authentication, client netip.Addr) string {
	if spec.Any && filter.Within(spec.Ranges, client) {
		return ""
	}
	var parts []string
	// The client's address is not valid if the user gave no --from. The client may then be within the ranges.
	if spec.Any && len(spec.Ranges) > 0 && !client.IsValid() {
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
