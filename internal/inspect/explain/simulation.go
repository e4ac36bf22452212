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

// run is one decision of the request. It is the dispatch.Environment of that decision, and notes what each filter does.
type run struct {
	dispatch.Decision[*dispatch.Route]
	on *prediction

	// picks are the results that its draws are given, in order. drawn counts those that are used.
	picks []int
	drawn int
	// choices are the possible results of the first draw that had no pick.
	choices []int
	// weight is that of the share that was drawn last, or zero if none was.
	weight uint32

	// header is the request's before any filter changed it.
	header message.Header
	// filtered says that the route's filters have run. steps is for those, and backendSteps for the filters of the backend.
	filtered            bool
	steps, backendSteps []Filter
	// conditions are what it takes to pass the filters whose outcome cannot be known.
	conditions []string
	answeredBy routing.Filter
}

// runAll returns a run for each way that the draws can fall after the given picks.
func (p *prediction) runAll(picks []int) (runs []*run) {
	r := &run{on: p, picks: picks}
	received, _ := p.request.received() // ParseRequest has checked it.
	r.Start(&p.conn, received, nil)
	r.Subject.ID = "REQUEST_ID"
	p.compiled.Decide(&r.Decision, &p.listener, r)
	r.Subject.Finish()
	if !r.filtered {
		r.header = received.Header
	}
	if len(r.choices) == 0 {
		return []*run{r}
	}
	for _, choice := range r.choices {
		runs = append(runs, p.runAll(append(slices.Clip(picks), choice))...)
	}
	return runs
}

func (r *run) HasEndpoints(backend string) bool { return r.on.hasEndpoints(backend) }

// Draw takes the next pick. Once there is none it notes the choices, and runAll tries each of them in place of this run.
func (r *run) Draw(shares []routing.WeightedBackend) (index int, ok bool) {
	var choices []int
	for i, share := range shares {
		if share.Weight > 0 {
			choices = append(choices, i)
		}
	}
	switch {
	case len(choices) == 0:
		return 0, false
	case r.drawn < len(r.picks):
		index = r.picks[r.drawn]
		r.drawn, r.weight = r.drawn+1, shares[index].Weight
		return index, true
	case r.choices == nil:
		r.choices = choices
	}
	return choices[0], true
}

// RunFilters runs the proxy's own filters one at a time, to see what each does.
// Those whose outcome cannot be known are taken to admit the request, and the answer says so.
func (r *run) RunFilters(specs []routing.Filter, _ *filter.Chain) (answer filter.Answer) {
	if !r.filtered {
		r.header = slices.Clone(r.Subject.Request.Header)
	}
	for _, spec := range specs {
		step := r.stepOf(spec, answer.Status == 0)
		switch condition := conditionOf(spec, &r.Subject); {
		case answer.Status != 0:
		case condition != "":
			r.conditions = append(r.conditions, condition)
		default:
			var effect string
			effect, answer = runFilter(*r.Route.Spec, spec, &r.Subject)
			step.Effect, r.answeredBy = cmp.Or(effect, step.Effect), spec
		}
		if r.filtered {
			step.Effect = "for backend " + cmp.Or(r.Backend, invalidBackend) + ", " + step.Effect
			r.backendSteps = append(r.backendSteps, step)
		} else {
			r.steps = append(r.steps, step)
		}
	}
	r.filtered = true
	return answer
}

// routeSteps lists the route's filters, also for a request that was refused before them.
func (r *run) routeSteps() (steps []Filter) {
	if r.filtered || r.Route == nil {
		return r.steps
	}
	for _, spec := range r.Route.Spec.Filters {
		steps = append(steps, r.stepOf(spec, false))
	}
	return steps
}

// stepOf describes a filter for the client and the scheme that the proxy believes in, which a trusted proxy may have told it.
func (r *run) stepOf(spec routing.Filter, reached bool) Filter {
	if !reached && !alwaysApplies(spec) {
		return Filter{spec.String(), "not reached"}
	}
	request := r.on.request
	request.Client, request.Secure = r.Subject.Client, r.Subject.Secure
	return Filter{spec.String(), describe(spec, request)}
}

// runFilter gives no effect for a filter that neither answers nor rewrites.
func runFilter(route routing.Route, spec routing.Filter, subject *filter.Subject) (effect string, answer filter.Answer) {
	route.Filters = []routing.Filter{spec}
	chain, _ := filter.Compile(route) // A route with a filter that does not compile is closed, and runs none.
	request := subject.Request
	path, query := request.Path, request.Query
	answer = chain.Request(subject)
	switch {
	case answer.Location != "":
		effect = "redirects to " + answer.Location
	case answer.Status != 0:
		effect = fmt.Sprint("answers ", answer.Status)
	case request.Query != query:
		effect = "rewrites " + path + query + " to " + request.Path + request.Query
	case request.Path != path:
		effect = "rewrites " + path + " to " + request.Path
	}
	return effect, answer
}

// alwaysApplies is true of the filters that act even where an earlier one has answered.
func alwaysApplies(spec routing.Filter) bool {
	return spec.Role() == routing.AddressRule || spec.ResponseHeaders != nil || spec.CORS != nil || spec.Ciphers != nil ||
		spec.AccessLog != nil || spec.ErrorPages != nil || spec.TemplatedHeaders != nil && len(spec.TemplatedHeaders.Request) == 0
}

// conditionOf is what it takes to pass a filter, if that cannot be known from the request.
func conditionOf(spec routing.Filter, subject *filter.Subject) string {
	asked := subject.Connection != nil && subject.Connection.Asked
	switch certificate := spec.ClientCertificate; {
	case spec.RateLimit != nil && !filter.Within(spec.RateLimit.Exempt, subject.Client):
		return "the client is within its limits"
	case certificate != nil && asked && (certificate.Optional || certificate.Unverified) && certificate.Subject == "":
		return "the client shows no certificate, or one that is accepted"
	case certificate != nil && asked:
		return "the client's certificate is accepted"
	case spec.Authentication != nil:
		return loginCondition(spec.Authentication, subject.Client)
	}
	return ""
}

func loginCondition(spec *routing.Authentication, client netip.Addr) string {
	if spec.Any && filter.Within(spec.Ranges, client) {
		return ""
	}
	var parts []string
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
