package upstream

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/berth-lb/berth/internal/routing"
)

// An external name is a backend that is given as a DNS name: an ExternalName Service, or an auth or mirror URL. This
// file resolves the name again and again, and makes its IPs the backend's endpoints. An IP inside the cluster may be
// called only by a namespace that has a grant for it. That namespace is the "caller".

const (
	lookupTimeout  = 10 * time.Second
	lookupInterval = 30 * time.Second
	lookupRetry    = 2 * time.Second
)

// dnsLookup is the state of the periodic lookup of an external name. The registry's lock protects it.
type dnsLookup struct {
	host      string
	addresses []netip.Addr
	// failure is the error of the latest lookup, or nil.
	failure error
	due     time.Duration
	running bool
}

// begin reports whether a lookup is due. If so, it marks the lookup as running, and the caller must run it. l may be nil.
func (l *dnsLookup) begin(now time.Duration) bool {
	if l == nil || l.running || now < l.due {
		return false
	}
	l.running = true
	return true
}

// resolve looks up the backend's external name and updates its endpoints. If DNS fails, the last good addresses stay in use.
func (b *Backend) resolve(l *dnsLookup) {
	r := b.registry
	ctx, cancel := context.WithTimeout(r.lifetime, lookupTimeout)
	defer cancel()
	addresses, err := r.Resolve(ctx, l.host)

	r.mu.Lock()
	defer r.mu.Unlock()
	l.running = false
	l.failure = err
	l.due = r.now() + lookupRetry
	if err == nil {
		l.addresses = addresses
		l.due = r.now() + lookupInterval
	}
	if b.lookup == l { // Otherwise a new table has changed the name, or removed the backend.
		b.setResolved()
	}
}

// setResolved sets the backend's endpoints to the addresses of its external name. The caller must have locked the registry.
// An address that the backend's namespace may not call never becomes an endpoint, so no health check reaches it either.
func (b *Backend) setResolved() {
	name := *b.spec.External
	cluster := b.registry.cluster
	whyEmpty := b.lookup.failure
	var endpoints []routing.Endpoint
	var grants *grantCheck
	for _, address := range b.lookup.addresses {
		addrPort := netip.AddrPortFrom(address.Unmap(), name.Port)
		switch {
		case !cluster.Contains(address): // An address outside the cluster needs no grant.
		case name.Caller == "": // Several namespaces share the backend, so each call is checked instead.
			grants = &grantCheck{cluster: cluster, host: name.Host}
		case !cluster.Grants(name.Caller, addrPort, name.UDP):
			whyEmpty = notGrantedError(name.Host, name.Caller)
			continue
		}
		endpoints = append(endpoints, routing.Endpoint{Address: addrPort})
	}
	b.setEndpoints(endpoints, whyEmpty, grants)
}

// grantCheck has what is needed to check a caller's grants, for a backend that several namespaces share.
type grantCheck struct {
	cluster *routing.Cluster
	host    string
}

// allowedFor returns the set without the endpoints that the caller's namespace may not call.
func (set *endpointSet) allowedFor(caller string) *endpointSet {
	if set.grants == nil {
		return set
	}
	allowed := *set
	cluster := set.grants.cluster
	allowed.all = slices.DeleteFunc(slices.Clone(set.all), func(e *endpoint) bool {
		return cluster.Contains(e.address.Addr()) && !cluster.Grants(caller, e.address, false) // Calls use TCP, not UDP.
	})
	allowed.readyCount = len(allowed.all) // An external name has no last-resort endpoints.
	if allowed.readyCount == 0 {
		allowed.whyEmpty = notGrantedError(set.grants.host, caller)
	}
	return &allowed
}

func notGrantedError(host, caller string) error {
	return fmt.Errorf("%s resolves to an address in the cluster that namespace %s may not call; "+
		"ask its owner to add the namespace to the annotation berth.dev/allow-calls-from on its Service", host, caller)
}

func resolveWithDNS(ctx context.Context, host string) ([]netip.Addr, error) {
	addresses, err := net.DefaultResolver.LookupNetIP(ctx, "ip", host)
	if err != nil {
		return nil, err
	}
	return filterRoutable(host, addresses)
}

// filterRoutable returns the sorted addresses that are not forbidden, or an error if none is left.
// It stops a tenant's DNS name from leading to the proxy itself, or to a cloud's metadata service.
func filterRoutable(host string, addresses []netip.Addr) ([]netip.Addr, error) {
	var kept []netip.Addr
	for _, address := range addresses {
		address = address.Unmap()
		if !routing.IsForbiddenAddress(address) {
			kept = append(kept, address)
		}
	}
	if len(kept) == 0 {
		return nil, fmt.Errorf("%s resolves only to %s, and loopback, link-local, multicast and metadata addresses are refused; "+
			"name a host on the network", host, listFirstFew(addresses))
	}
	slices.SortFunc(kept, netip.Addr.Compare)
	return kept, nil
}

// listFirstFew formats addresses for a message. It cuts the list off, because a DNS answer can have thousands.
func listFirstFew(addresses []netip.Addr) string {
	const maxListed = 3
	if len(addresses) <= maxListed {
		return fmt.Sprint(addresses)
	}
	return fmt.Sprintf("%v and %d more", addresses[:maxListed], len(addresses)-maxListed)
}
