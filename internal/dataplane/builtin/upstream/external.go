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

const (
	lookupTimeout  = 10 * time.Second
	lookupInterval = 30 * time.Second
	lookupRetry    = 2 * time.Second
)

// dnsLookup is what an external name last resolved to. It is under the registry's lock.
type dnsLookup struct {
	host      string
	addresses []netip.Addr
	failure   error
	due       time.Duration
	running   bool
}

func (l *dnsLookup) begin(now time.Duration) bool {
	if l == nil || l.running || now < l.due {
		return false
	}
	l.running = true
	return true
}

// resolve keeps the last good addresses through a failure of DNS.
func (b *Backend) resolve(l *dnsLookup) {
	r := b.registry
	ctx, cancel := context.WithTimeout(r.lifetime, lookupTimeout)
	defer cancel()
	addresses, err := r.Resolve(ctx, l.host)

	r.mu.Lock()
	defer r.mu.Unlock()
	l.running, l.failure, l.due = false, err, r.now()+lookupRetry
	if err == nil {
		l.addresses, l.due = addresses, r.now()+lookupInterval
	}
	if b.lookup == l {
		b.setResolved()
	}
}

// setResolved makes endpoints of what the name resolved to. An address that the backend's
// namespace may not call never becomes an endpoint, so no health check reaches it either.
func (b *Backend) setResolved() {
	name, cluster, absent := *b.spec.External, b.registry.cluster, b.lookup.failure
	var endpoints []routing.Endpoint
	var shared *grantCheck
	for _, address := range b.lookup.addresses {
		place := netip.AddrPortFrom(address.Unmap(), name.Port)
		switch {
		case !cluster.Contains(address):
		case name.Caller == "":
			shared = &grantCheck{cluster: cluster, host: name.Host}
		case !cluster.Grants(name.Caller, place, name.UDP):
			absent = notGrantedError(name.Host, name.Caller)
			continue
		}
		endpoints = append(endpoints, routing.Endpoint{Address: place})
	}
	b.setEndpoints(endpoints, absent, shared)
}

// grantCheck decides for each call which endpoints of a shared backend the caller may use.
type grantCheck struct {
	cluster *routing.Cluster
	host    string
}

// allowedFor gives the members that a namespace may call.
func (m *endpointSet) allowedFor(caller string) *endpointSet {
	if m.grants == nil {
		return m
	}
	open, cluster := *m, m.grants.cluster
	open.all = slices.DeleteFunc(slices.Clone(m.all), func(e *endpoint) bool {
		return cluster.Contains(e.address.Addr()) && !cluster.Grants(caller, e.address, false)
	})
	open.readyCount = len(open.all) // A name has no last resorts.
	if open.readyCount == 0 {
		open.whyEmpty = notGrantedError(m.grants.host, caller)
	}
	return &open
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

// filterRoutable keeps a tenant's name from leading to the proxy itself, or to a cloud's metadata service.
func filterRoutable(host string, addresses []netip.Addr) ([]netip.Addr, error) {
	var kept []netip.Addr
	for _, address := range addresses {
		if address = address.Unmap(); !routing.Forbidden(address) {
			kept = append(kept, address)
		}
	}
	if len(kept) == 0 {
		return nil, fmt.Errorf("%s resolves only to %v, and loopback, link-local, multicast and metadata addresses are refused; name a host on the network", host, addresses)
	}
	slices.SortFunc(kept, netip.Addr.Compare)
	return kept, nil
}
