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

// Choice is the backend that a request goes to.
type Choice struct {
	// Backend is empty if the route has no valid one for this request. ToCanary says that it is the route's canary.
	Backend  string
	ToCanary bool
	// Share is the index of the route's backend that was drawn, and BackendFilters are its filters, if it has any.
	Share          int
	BackendFilters *filter.Chain
	// Cookie is the affinity cookie that the client brought, if that backend issued it.
	Cookie AffinityCookie
}

// Draw picks a share at random, by weight. It is false if no share has any weight.
func Draw(shares []routing.WeightedBackend) (index int, ok bool) {
	if len(shares) == 1 {
		return 0, shares[0].Weight > 0
	}
	var total uint64
	for _, share := range shares {
		total += uint64(share.Weight)
	}
	if total == 0 {
		return 0, false
	}
	for draw := rand.Uint64N(total); draw >= uint64(shares[index].Weight); index++ {
		draw -= uint64(shares[index].Weight)
	}
	return index, true
}

func (c *Choice) choose(route *Route, header message.Header, env Environment) {
	if share, ok := env.Draw(route.Spec.Backends); ok {
		c.Backend, c.Share = route.Spec.Backends[share].Name, share
		if route.backendFilters != nil {
			c.BackendFilters = route.backendFilters[share]
		}
	}
	var brought AffinityCookie
	if route.Affinity != nil {
		brought = parseAffinityCookie(header.Cookie(route.Affinity.Cookie))
	}
	if canary := route.canary; canary != nil && env.HasEndpoints(canary.Backend) {
		switch {
		case canary.Sticky && brought.isFrom(c.Backend):
		case canary.Sticky && brought.isFrom(canary.Backend), canary.takes(header, env):
			c.Backend, c.ToCanary = canary.Backend, true
		}
	}
	if brought.isFrom(c.Backend) {
		c.Cookie = brought
	}
}

type canary struct {
	*routing.Canary
	pattern *match.Expression
	// shares are those of the route's own backend and of the canary, for the requests that no header or cookie settles.
	shares [2]routing.WeightedBackend
}

func newCanary(spec *routing.Canary) (*canary, error) {
	c := &canary{Canary: spec}
	c.shares[1].Weight = min(spec.Weight, spec.Total)
	c.shares[0].Weight = spec.Total - c.shares[1].Weight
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

func (c *canary) takes(header message.Header, env Environment) bool {
	const always, never = "always", "never"
	switch said := header.Get(c.Header); {
	case said == "":
	case c.HeaderValue != "":
		if said == c.HeaderValue {
			return true
		}
	case c.pattern != nil:
		// A header that takes too many steps does not match. Both sides have the same access rules.
		if c.pattern.Matches(said, &match.Budget{}) {
			return true
		}
	case said == always || said == never:
		return said == always
	}
	if c.Cookie != "" {
		if said := header.Cookie(c.Cookie); said == always || said == never {
			return said == always
		}
	}
	share, ok := env.Draw(c.shares[:])
	return ok && share == 1
}

// AffinityCookie is the value of an affinity cookie. Its zero value is no cookie.
type AffinityCookie struct {
	Set bool
	// Key is hashed to an endpoint. Mark, unless zero, is that of an endpoint to take before the key's.
	Key  uint64
	Mark uint32
	// issuer tells which backend gave the cookie.
	issuer uint32
}

// NewAffinityCookie makes the cookie that a backend gives.
func NewAffinityCookie(backend string, key uint64, mark uint32) AffinityCookie {
	return AffinityCookie{Set: true, Key: key, Mark: mark, issuer: uint32((xxhash.Sum64String(backend) ^ key) >> 32)}
}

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

func (c AffinityCookie) String() string { return fmt.Sprintf("%016x%08x%08x", c.Key, c.Mark, c.issuer) }

func (c AffinityCookie) isFrom(backend string) bool {
	return c.Set && backend != "" && c == NewAffinityCookie(backend, c.Key, c.Mark)
}
