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

// This file has the step between a request's filters and its backend. A route's delivery settings say how a request is
// sent: its timeouts, retries, body limits, mirrors and error pages. They come from the route's filters that have the
// role routing.Delivery, and are compiled once for each route.

// delivery has a route's delivery settings, except those that package dispatch applies, such as a canary. The zero
// value means that the route has none.
type delivery struct {
	// policy has the route's timeouts and retries. It is nil if the route uses the defaults.
	policy *upstream.Policy
	// subrequestPolicy is for auth, mirror and error page requests. It has the route's connect, read and send timeouts,
	// but none of its deadlines or retries.
	subrequestPolicy *upstream.Policy
	// bodyLimit is the largest request body allowed, and bufferLimit is how much is read before forwarding. Zero turns each off.
	bodyLimit, bufferLimit int64
	throttle               *routing.Throttle
	hashBy                 *routing.HashBy
	mirrors                []*mirror
	errorPages             []*routing.ErrorPages
	// backendMirrors has the mirrors of each backend, by the backend's index in the route.
	backendMirrors [][]*mirror
	// deadline limits the total time of a request and its response. Zero means no limit.
	deadline time.Duration
	// minIdleTimeout raises the default idle timeout above the route's deadlines, so that a deadline is what ends a slow request.
	minIdleTimeout time.Duration
}

// compileDelivery collects a route's delivery settings. It fails only for values that the translators should have refused.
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
	// Error pages need a policy, even an empty one. With a policy, a timeout aborts only the backend, so the page can still be sent.
	if policy != (upstream.Policy{}) || len(d.errorPages) > 0 {
		d.policy = &policy
		d.subrequestPolicy = &upstream.Policy{Timeouts: policy.Timeouts}
	}
	return d, nil
}

// readDeadlines returns a route's deadlines for the whole request and for each attempt, and the idle timeout that they
// need.
//
// That idle timeout is a little longer than each deadline, so that the deadline passes first. It is not infinite: an
// attempt's deadline does not run while a small body is being read, and a stalled client must still time out. Only a
// deadline that is set to zero, which means no limit, removes the idle timeout.
func readDeadlines(spec *routing.Timeouts) (request, attempt, minIdleTimeout time.Duration) {
	read := func(deadline *time.Duration) time.Duration {
		switch {
		case deadline == nil:
			return 0
		case *deadline == 0:
			minIdleTimeout = timeout.Forever
		default:
			minIdleTimeout = max(minIdleTimeout, *deadline+2*timeout.Tick)
		}
		return *deadline
	}
	request = read(spec.Request)
	attempt = read(spec.Backend)
	return request, attempt, minIdleTimeout
}

// deliver reserves memory for a request that the filters have allowed, and forwards the request to its backend.
//
// The steps that few requests need are in prepareAndForward. Their variables would otherwise grow every connection's stack
// from 4 to 8 KiB, and an idle connection keeps its stack.
//
// Like exchange.serve, it reports whether the response was sent completely.
func (x *exchange) deliver() bool {
	d := x.Route.delivery
	request := &x.request
	if d.bodyLimit > 0 && request.Length > d.bodyLimit {
		return x.fail(errBodyTooLarge)
	}
	backend := x.table.backends.Get(x.Backend)
	pin := x.choosePin()
	if backend == nil {
		return x.fail(errNoBackend)
	}
	cost := callCost(request, x.body != nil, backend)
	if err := x.charge(cost); err != nil {
		return x.fail(err)
	}
	defer x.releaseCharge(cost)
	// A request with no body and no mirror needs no preparation. The chosen backend's own filters could add a mirror.
	if request.Length == 0 && x.body == nil && len(d.mirrors) == 0 && x.BackendFilters == nil {
		return x.forward(backend, pin)
	}
	return x.prepareAndForward(backend, pin)
}

// prepareAndForward limits, mirrors and buffers the request's body as the route asks, and then forwards the request.
func (x *exchange) prepareAndForward(backend *upstream.Backend, pin upstream.Pin) bool {
	d := x.Route.delivery
	request := &x.request
	mirrors := d.mirrors
	if x.BackendFilters != nil {
		mirrors = append(slices.Clip(mirrors), d.backendMirrors[x.BackendIndex]...)
	}
	if x.body != nil {
		x.counted = countedBody{Body: x.body, total: &x.byteCounts().Received}
		x.body = &x.counted
	}
	if d.bodyLimit > 0 && request.Length < 0 { // The length is unknown, so deliver could not check it.
		x.limited = limitedBody{Body: x.body, remaining: d.bodyLimit}
		x.body = &x.limited
	}
	if x.body != nil && x.Route.Filters.NeedsLogin() {
		x.body = trailerFilteringBody{x.body, x.Route.Filters}
	}
	for _, m := range mirrors {
		if pending := x.startMirror(m); pending != nil {
			defer pending.drop()
		}
	}
	needsLength := d.policy != nil && d.policy.HTTP10 && !backend.SpeaksHTTP2()
	if x.body != nil && (d.bufferLimit > 0 || needsLength) {
		buffer := &bufferedBody{source: x.body, budget: x.shared.budget}
		defer buffer.free()
		if err := x.bufferBody(buffer, needsLength); err != nil {
			return x.fail(fmt.Errorf("%w: %w", upstream.ErrRequestBody, err))
		}
		x.watch.ChargeMore(buffer.cost)
		if needsLength && request.Length < 0 { // The body did not fit in the buffer, so its length is still unknown.
			return x.sendOwnResponse(http.StatusLengthRequired)
		}
	}
	return x.forward(backend, pin)
}
