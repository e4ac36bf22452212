package standalone

import (
	"context"
	"errors"
	"maps"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	discoveryv1 "k8s.io/api/discovery/v1"

	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/base/objectref"
	"github.com/berth-lb/berth/internal/standalone/manifest"
)

// This file resolves the endpoints that are DNS names, which an EndpointSlice of addressType FQDN lists. The main loop
// in run.go starts the lookups. When a name's addresses change, that loop builds the route tables again. The addresses
// are saved in the state file, so that a host can start while DNS is down.

const (
	// lookupInterval is the time from a successful lookup of a name to the next lookup.
	lookupInterval = 5 * time.Second
	lookupTimeout  = 15 * time.Second
)

// LookUpFunc returns the addresses of a DNS name.
type LookUpFunc func(ctx context.Context, name string) ([]netip.Addr, error)

func systemLookUp(ctx context.Context, name string) ([]netip.Addr, error) {
	return net.DefaultResolver.LookupNetIP(ctx, "ip", name)
}

// dnsCache maps each endpoint's DNS name to the addresses from its last successful lookup. Entries do not expire.
type dnsCache map[string][]netip.Addr

// findEndpointNames maps each DNS name in an EndpointSlice of addressType FQDN to the first slice that lists it.
func findEndpointNames(set *manifest.Set) map[string]*discoveryv1.EndpointSlice {
	names := map[string]*discoveryv1.EndpointSlice{}
	for _, slice := range manifest.All[*discoveryv1.EndpointSlice](set) {
		if slice.AddressType != discoveryv1.AddressTypeFQDN {
			continue
		}
		for _, endpoint := range slice.Endpoints {
			for _, name := range endpoint.Addresses {
				if names[name] == nil {
					names[name] = slice
				}
			}
		}
	}
	return names
}

// resolveEndpointSlices returns the set's EndpointSlices with the cached addresses in place of DNS names.
// A name that is not in the cache gives no address.
func (cache dnsCache) resolveEndpointSlices(set *manifest.Set) []*discoveryv1.EndpointSlice {
	resolved := manifest.All[*discoveryv1.EndpointSlice](set)
	for i, slice := range resolved {
		if slice.AddressType != discoveryv1.AddressTypeFQDN {
			continue
		}
		resolved[i] = slice.DeepCopy()
		for j, endpoint := range slice.Endpoints {
			var addresses []string
			for _, name := range endpoint.Addresses {
				for _, address := range cache[name] {
					addresses = append(addresses, address.String())
				}
			}
			resolved[i].Endpoints[j].Addresses = addresses
		}
	}
	return resolved
}

// dnsResolver looks up the endpoints' names in the background, so that slow DNS does not delay edits.
// The runner's loop starts the lookups and receives their answers.
type dnsResolver struct {
	lookUp  LookUpFunc
	answers chan dnsAnswer
	// lookups has the state of each name. Only the runner's loop uses this map.
	lookups map[string]*lookupState
}

// lookupState is the schedule and the last outcome of the lookups of one name.
type lookupState struct {
	nextAt  time.Time
	running bool
	// failure is the failure in the last answer, or empty after a success.
	failure string
}

// dnsAnswer is the result of one lookup. It has either addresses or a failure.
type dnsAnswer struct {
	name      string
	addresses []netip.Addr
	// failure is one of a few fixed texts. The resolver's own error can differ at each attempt, for example in its
	// source port, and would then be printed as a new problem every second.
	failure string
}

// startDueLookups starts a goroutine for each of the names that is due. Each goroutine sends one answer to r.answers.
// It also forgets the names that are no longer in use.
func (r *dnsResolver) startDueLookups(ctx context.Context, goroutines *sync.WaitGroup, names map[string]*discoveryv1.EndpointSlice) {
	maps.DeleteFunc(r.lookups, func(name string, state *lookupState) bool { return names[name] == nil && !state.running })
	for name := range names {
		if r.lookups[name] == nil {
			r.lookups[name] = &lookupState{}
		}
		state := r.lookups[name]
		if state.running || time.Now().Before(state.nextAt) {
			continue
		}
		state.running = true
		goroutines.Go(func() {
			answer := r.query(ctx, name)
			select {
			case r.answers <- answer:
			case <-ctx.Done():
			}
		})
	}
}

// query looks up one name. The answer has only the addresses that can be endpoints, sorted and without duplicates.
func (r *dnsResolver) query(ctx context.Context, name string) dnsAnswer {
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	found, err := r.lookUp(ctx, name)
	if dnsError, ok := errors.AsType[*net.DNSError](err); ok && dnsError.IsNotFound {
		return dnsAnswer{name: name, failure: "DNS has no such name"}
	}
	if err != nil {
		return dnsAnswer{name: name, failure: "DNS does not answer"}
	}
	var addresses []netip.Addr
	for _, address := range found {
		address = address.Unmap().WithZone("")
		if address.IsGlobalUnicast() || address.IsLoopback() {
			addresses = append(addresses, address)
		}
	}
	if len(addresses) == 0 {
		return dnsAnswer{name: name, failure: "the name has only link-local, multicast or unspecified addresses"}
	}
	slices.SortFunc(addresses, netip.Addr.Compare)
	return dnsAnswer{name: name, addresses: slices.Compact(addresses)}
}

// recordAnswer puts an answer in the cache, schedules the next lookup, and reports whether the addresses have changed.
// After a failure the name keeps its cached addresses, and the next lookup comes sooner.
func (r *dnsResolver) recordAnswer(answer dnsAnswer, cache dnsCache) (changed bool) {
	state := r.lookups[answer.name]
	state.running = false
	state.failure = answer.failure
	if answer.failure != "" {
		state.nextAt = time.Now().Add(retryInterval)
		return false
	}
	state.nextAt = time.Now().Add(lookupInterval)
	changed = !slices.Equal(cache[answer.name], answer.addresses)
	cache[answer.name] = answer.addresses
	return changed
}

// findings returns a problem for each name whose last lookup failed.
func (r *dnsResolver) findings(current *resolution, cache dnsCache) []Finding {
	var findings []Finding
	for _, name := range slices.Sorted(maps.Keys(current.endpointNames)) {
		state := r.lookups[name]
		if state == nil || state.failure == "" {
			continue
		}
		meanwhile := "the endpoint is left out"
		if cached := cache[name]; len(cached) > 0 {
			meanwhile = "Berth keeps using " + joinAddresses(cached)
		}
		why := fault.Errorf("cannot resolve %s: %s", name, state.failure).WithRemedy("fix the name or DNS (until then, %s)", meanwhile)
		findings = append(findings, current.endpointFinding(name, why, asProblem))
	}
	return findings
}

// endpointFinding makes a finding about the first EndpointSlice that lists a DNS name.
func (r *resolution) endpointFinding(name string, why error, level severity) Finding {
	return r.objectFinding(objectref.Of("EndpointSlice", r.endpointNames[name]), why, level)
}
