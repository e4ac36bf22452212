package dispatch

import (
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"math/rand/v2"

	"github.com/cespare/xxhash/v2"

	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/routing/filter"
	"github.com/berth-lb/berth/internal/routing/match"
	"github.com/berth-lb/berth/internal/routing/message"
)

// This file chooses a request's backend, after the route's filters have let the request through. A canary is a second
// backend that takes some of the route's requests. An affinity cookie keeps a client on one endpoint. The proxy chooses
// that endpoint later, from Choice.Cookie.

// Choice is the backend that a request goes to.
type Choice struct {
	// Backend is a key of the table's backends. It is empty if the route has no valid backend for this request.
	Backend string
	// ToCanary is true if Backend is the route's canary.
	ToCanary bool
	// BackendIndex is the index of the route's backend that was picked by weight.
	BackendIndex int
	// BackendFilters are the filters of that backend, or nil.
	BackendFilters *filter.Chain
	// Cookie is the affinity cookie that the client sent, if it was issued for Backend.
	Cookie AffinityCookie
}

// Draw picks one of the backends at random, in proportion to their weights. ok is false if all weights are zero.
func Draw(backends []routing.WeightedBackend) (index int, ok bool) {
	if len(backends) == 1 {
		return 0, backends[0].Weight > 0
	}
	var total uint64
	for _, backend := range backends {
		total += uint64(backend.Weight)
	}
	if total == 0 {
		return 0, false
	}
	remaining := rand.Uint64N(total)
	for remaining >= uint64(backends[index].Weight) {
		remaining -= uint64(backends[index].Weight)
		index++
	}
	return index, true
}

// choose fills in the choice for a request. It picks one of the route's backends by weight, and then lets the canary take over.
func (c *Choice) choose(route *Route, header message.Header, env Environment) {
	if index, ok := env.Draw(route.Spec.Backends); ok {
		c.Backend = route.Spec.Backends[index].Name
		c.BackendIndex = index
		if route.backendFilters != nil {
			c.BackendFilters = route.backendFilters[index]
		}
	}
	var cookie AffinityCookie
	if route.Affinity != nil {
		cookie = parseAffinityCookie(header.Cookie(route.Affinity.Cookie))
	}
	if canary := route.canary; canary != nil && env.HasEndpoints(canary.Backend) {
		switch {
		case canary.Sticky && cookie.isFrom(c.Backend): // The client stays on the route's own backend.
		case canary.Sticky && cookie.isFrom(canary.Backend), canary.selects(header, env):
			c.Backend = canary.Backend
			c.ToCanary = true
		}
	}
	if cookie.isFrom(c.Backend) {
		c.Cookie = cookie
	}
}

// canary is a compiled routing.Canary.
type canary struct {
	*routing.Canary
	pattern *match.Expression
	// weights has the weight of the route's own backend, then the weight of the canary.
	// They apply if neither the header nor the cookie decides.
	weights [2]routing.WeightedBackend
}

func newCanary(spec *routing.Canary) (*canary, error) {
	c := &canary{Canary: spec}
	c.weights[1].Weight = min(spec.Weight, spec.Total)
	c.weights[0].Weight = spec.Total - c.weights[1].Weight
	if spec.HeaderPattern == "" {
		return c, nil
	}
	compiled, err := routing.CompilePattern(spec.HeaderPattern)
	if err != nil {
		return nil, err
	}
	c.pattern = match.NewExpression(compiled)
	return c, nil
}

// selects reports whether a request goes to the canary. The header decides first, then the cookie, then the weights.
func (c *canary) selects(header message.Header, env Environment) bool {
	const always, never = "always", "never"
	switch value := header.Get(c.Header); {
	case value == "": // The header is absent, so the cookie or the weights decide.
	case c.HeaderValue != "":
		if value == c.HeaderValue {
			return true
		}
	case c.pattern != nil:
		// A header that takes too much work to match counts as no match.
		// That is safe, because both backends have the same access rules.
		if c.pattern.Matches(value, &match.Budget{}) {
			return true
		}
	case value == always || value == never:
		return value == always
	}
	if c.Cookie != "" {
		if value := header.Cookie(c.Cookie); value == always || value == never {
			return value == always
		}
	}
	index, ok := env.Draw(c.weights[:])
	return ok && index == 1 // The canary's weight is the second.
}

// AffinityCookie is the decoded value of an affinity cookie. The zero value means that there is no cookie.
type AffinityCookie struct {
	// Set is true if the request has a valid affinity cookie.
	Set bool
	// Key is hashed to choose an endpoint.
	Key uint64
	// Mark, if it is not zero, identifies one endpoint without revealing its address.
	// That endpoint is preferred to the one that Key hashes to.
	Mark uint32
	// issuer is derived from the backend's name. It tells a canary's cookies from those of the route's own backend.
	issuer uint32
}

// NewAffinityCookie returns the cookie that keeps a client on one endpoint of a backend.
func NewAffinityCookie(backend string, key uint64, mark uint32) AffinityCookie {
	issuer := uint32((xxhash.Sum64String(backend) ^ key) >> 32)
	return AffinityCookie{Set: true, Key: key, Mark: mark, issuer: issuer}
}

// parseAffinityCookie decodes what String wrote. It returns the zero value for any other text.
func parseAffinityCookie(text string) AffinityCookie {
	var raw [16]byte
	if len(text) != 2*len(raw) {
		return AffinityCookie{}
	}
	if _, err := hex.Decode(raw[:], []byte(text)); err != nil {
		return AffinityCookie{}
	}
	order := binary.BigEndian
	return AffinityCookie{Set: true, Key: order.Uint64(raw[:]), Mark: order.Uint32(raw[8:]), issuer: order.Uint32(raw[12:])}
}

// String returns the cookie's value: Key, Mark and issuer as 32 hexadecimal digits.
func (c AffinityCookie) String() string { return fmt.Sprintf("%016x%08x%08x", c.Key, c.Mark, c.issuer) }

// isFrom reports whether the cookie was issued for a backend.
func (c AffinityCookie) isFrom(backend string) bool {
	return c.Set && backend != "" && c == NewAffinityCookie(backend, c.Key, c.Mark)
}
