package builtin

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/berth-lb/berth/internal/dataplane/builtin/timeout"
	"github.com/berth-lb/berth/internal/dataplane/builtin/upstream"
	"github.com/berth-lb/berth/internal/routing"
)

// delivery is a route's filters of role Delivery, less those that package dispatch applies. Its zero value is none of them.
type delivery struct {
	// policy is nil for the proxy's own terms, and asking is as much of it as holds for other backends than the route's.
	policy, subrequestPolicy *upstream.Policy
	bodyLimit, bufferLimit   int64
	throttle                 *routing.Throttle
	hashBy                   *routing.HashBy
	mirrors                  []*mirror
	errorPages               []*routing.ErrorPages
	// backendMirrors has the mirrors of each backend, by its index in the route.
	backendMirrors [][]*mirror
	// deadline bounds the whole exchange. Silence may last for patience, so that only a deadline ends it.
	deadline, minIdleTimeout time.Duration
}

// compileDelivery fails only for what no translator lets through.
func compileDelivery(spec *routing.Route) (d delivery, err error) {
	var policy upstream.Policy
	for _, f := range spec.Filters {
		switch {
		case f.BodyLimit != nil:
			d.bodyLimit = f.BodyLimit.Bytes
		case f.BufferRequest != nil:
			d.bufferLimit = f.BufferRequest.Bytes
		case f.Throttle != nil && f.Throttle.BytesPerSecond > 0:
			d.throttle = f.Throttle
		case f.Timeouts != nil:
			policy.Timeouts = routing.Timeouts{Connect: f.Timeouts.Connect, Read: f.Timeouts.Read, Send: f.Timeouts.Send}
			d.deadline, policy.Deadline, d.minIdleTimeout = readDeadlines(f.Timeouts)
			policy.DialDeadline = cmp.Or(policy.Deadline, d.deadline)
		case f.Retries != nil:
			policy.Retries = f.Retries
		case f.Dialect != nil:
			policy.Dialect = *f.Dialect
		case f.Affinity != nil:
			err = checkAffinity(f.Affinity)
		case f.HashBy != nil:
			d.hashBy = f.HashBy
		case f.ErrorPages != nil:
			d.errorPages = append(d.errorPages, f.ErrorPages)
			for _, header := range f.ErrorPages.Headers {
				err = cmp.Or(err, routing.CheckHeader(header.Name, header.Value))
			}
		}
		if err != nil {
			return delivery{}, err
		}
	}
	d.mirrors = mirrorsOf(spec.Filters)
	for _, backend := range spec.Backends {
		d.backendMirrors = append(d.backendMirrors, mirrorsOf(backend.Filters))
	}
	// Under a policy a timeout spares the client's side, which an error page needs.
	if policy != (upstream.Policy{}) || len(d.errorPages) > 0 {
		d.policy, d.subrequestPolicy = &policy, &upstream.Policy{Timeouts: policy.Timeouts}
	}
	return d, nil
}

// readDeadlines leaves silence a bound beyond each deadline, since a backend's does not run while a small body is gathered.
func readDeadlines(spec *routing.Timeouts) (request, backend, patience time.Duration) {
	read := func(deadline *time.Duration) time.Duration {
		switch {
		case deadline == nil:
			return 0
		case *deadline == 0:
			patience = timeout.Forever
		default:
			patience = max(patience, *deadline+2*timeout.Tick)
		}
		return *deadline
	}
	request, backend = read(spec.Request), read(spec.Backend)
	return request, backend, patience
}

// deliver takes a request that the filters let through to a backend. What few requests need is in functions
// of its own: their frames would grow the stack from 4 to 8 KiB, which an idle connection keeps.
func (x *exchange) deliver() bool {
	r, request := x.Route.delivery, &x.request
	if r.bodyLimit > 0 && request.Length > r.bodyLimit {
		return x.fail(errBodyTooLarge)
	}
	backend, pin := x.table.backends.Get(x.Backend), x.choosePin()
	if backend == nil {
		return x.fail(errNoBackend)
	}
	cost := callCost(request, x.body != nil, backend)
	if err := x.charge(cost); err != nil {
		return x.fail(err)
	}
	defer x.releaseCharge(cost)
	if request.Length == 0 && x.body == nil && len(r.mirrors) == 0 && x.BackendFilters == nil {
		return x.forward(backend, pin)
	}
	return x.prepareAndForward(backend, pin)
}

// prepareAndForward first limits, mirrors and holds the request's body, as the route asks.
func (x *exchange) prepareAndForward(backend *upstream.Backend, pin upstream.Pin) bool {
	r, request := x.Route.delivery, &x.request
	mirrors := r.mirrors
	if x.BackendFilters != nil {
		mirrors = append(slices.Clip(mirrors), r.backendMirrors[x.Share]...)
	}
	if r.bodyLimit > 0 && request.Length < 0 {
		x.limited = limitedBody{Body: x.body, remaining: r.bodyLimit}
		x.body = &x.limited
	}
	if x.body != nil && x.Route.Filters.NeedsLogin() {
		x.body = trailerFilteringBody{x.body, x.Route.Filters}
	}
	for _, m := range mirrors {
		if waiting := x.startMirror(m); waiting != nil {
			defer waiting.drop()
		}
	}
	needsLength := r.policy != nil && r.policy.HTTP10 && !backend.SpeaksHTTP2()
	if x.body != nil && (r.bufferLimit > 0 || needsLength) {
		held := &bufferedBody{source: x.body, budget: x.shared.budget}
		defer held.free()
		if err := x.bufferBody(held, needsLength); err != nil {
			return x.fail(fmt.Errorf("%w: %w", upstream.ErrRequestBody, err))
		}
		x.watch.ChargeMore(held.cost)
		if needsLength && request.Length < 0 {
			return x.sendOwnResponse(http.StatusLengthRequired)
		}
	}
	return x.forward(backend, pin)
}
