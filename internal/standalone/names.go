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

const (
	lookupInterval = 5 * time.Second
	lookupTimeout  = 15 * time.Second
)

// LookUpFunc gives the addresses of a DNS name.
type LookUpFunc func(ctx context.Context, name string) ([]netip.Addr, error)

func lookUp(ctx context.Context, name string) ([]netip.Addr, error) {
	return net.DefaultResolver.LookupNetIP(ctx, "ip", name)
}

// knownNames holds what each name of an endpoint last resolved to.
type knownNames map[string][]netip.Addr

// namedEndpoints lists the names in the slices of addressType FQDN, each with the first slice that has it.
func namedEndpoints(set *manifest.Set) map[string]*discoveryv1.EndpointSlice {
	names := map[string]*discoveryv1.EndpointSlice{}
	for _, slice := range manifest.All[*discoveryv1.EndpointSlice](set) {
		for _, endpoint := range slice.Endpoints {
			for _, name := range endpoint.Addresses {
				if slice.AddressType == discoveryv1.AddressTypeFQDN && names[name] == nil {
					names[name] = slice
				}
			}
		}
	}
	return names
}

// slicesOf returns the set's slices with addresses in place of names.
func (known knownNames) slicesOf(set *manifest.Set) []*discoveryv1.EndpointSlice {
	all := manifest.All[*discoveryv1.EndpointSlice](set)
	for i, slice := range all {
		if slice.AddressType != discoveryv1.AddressTypeFQDN {
			continue
		}
		all[i] = slice.DeepCopy()
		for j, endpoint := range slice.Endpoints {
			var texts []string
			for _, name := range endpoint.Addresses {
				for _, address := range known[name] {
					texts = append(texts, address.String())
				}
			}
			all[i].Endpoints[j].Addresses = texts
		}
	}
	return all
}

// resolver looks names up in the background, so that slow DNS holds up nothing. Only the runner's loop calls it.
type resolver struct {
	lookUp  LookUpFunc
	answers chan answer
	lookups map[string]*lookup
}

type lookup struct {
	due     time.Time
	running bool
	// failure is why the last one gave no address, in words that are the same each time.
	failure string
}

type answer struct {
	name      string
	addresses []netip.Addr
	failure   string
}

// begin starts the lookups that are due, each of which sends one answer.
func (r *resolver) begin(ctx context.Context, owner *sync.WaitGroup, names map[string]*discoveryv1.EndpointSlice) {
	maps.DeleteFunc(r.lookups, func(name string, l *lookup) bool { return names[name] == nil && !l.running })
	for name := range names {
		if r.lookups[name] == nil {
			r.lookups[name] = &lookup{}
		}
		if l := r.lookups[name]; !l.running && !time.Now().Before(l.due) {
			l.running = true
			owner.Go(func() {
				select {
				case r.answers <- r.ask(ctx, name):
				case <-ctx.Done():
				}
			})
		}
	}
}

func (r *resolver) ask(ctx context.Context, name string) answer {
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	found, err := r.lookUp(ctx, name)
	if cause, ok := errors.AsType[*net.DNSError](err); ok && cause.IsNotFound {
		return answer{name: name, failure: "DNS does not know it"}
	} else if err != nil {
		return answer{name: name, failure: "DNS does not answer"}
	}
	var addresses []netip.Addr
	for _, address := range found {
		if address = address.Unmap().WithZone(""); address.IsGlobalUnicast() || address.IsLoopback() {
			addresses = append(addresses, address)
		}
	}
	if len(addresses) == 0 {
		return answer{name: name, failure: "it has only link-local, multicast or unspecified addresses"}
	}
	slices.SortFunc(addresses, netip.Addr.Compare)
	return answer{name: name, addresses: slices.Compact(addresses)}
}

// take reports whether an answer has changed a name's addresses. One that failed leaves them, and is tried again soon.
func (r *resolver) take(a answer, known knownNames) (changed bool) {
	l := r.lookups[a.name]
	l.running, l.failure, l.due = false, a.failure, time.Now().Add(retryInterval)
	if a.failure != "" {
		return false
	}
	l.due = time.Now().Add(lookupInterval)
	changed = !slices.Equal(known[a.name], a.addresses)
	known[a.name] = a.addresses
	return changed
}

func (r *resolver) findings(current *resolution, known knownNames) []Finding {
	var findings []Finding
	for _, name := range slices.Sorted(maps.Keys(current.names)) {
		l := r.lookups[name]
		if l == nil || l.failure == "" {
			continue
		}
		meanwhile := "it is left out"
		if last := known[name]; len(last) > 0 {
			meanwhile = "Berth keeps using " + joinAddresses(last)
		}
		findings = append(findings, current.aboutName(name, fault.Errorf("cannot resolve %s: %s", name, l.failure).
			WithRemedy("until the name or DNS is mended, %s", meanwhile), false))
	}
	return findings
}

func (r *resolution) aboutName(name string, why error, notice bool) Finding {
	return r.about(objectref.Of("EndpointSlice", r.names[name]), why, notice)
}
