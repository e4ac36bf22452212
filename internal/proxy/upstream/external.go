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

// lookup is what an external name last resolved to. It is under the registry's lock.
type lookup struct {
	name      routing.ExternalName
	endpoints []routing.Endpoint
	failure   error
	due       time.Duration
	running   bool
}

func newLookup(name routing.ExternalName) *lookup {
	return &lookup{name: name, failure: fmt.Errorf("%s has not been resolved yet", name.Host)}
}

func (l *lookup) begin(now time.Duration) bool {
	if l == nil || l.running || now < l.due {
		return false
	}
	l.running = true
	return true
}

// resolve keeps the last good addresses through a failure of DNS.
func (b *Backend) resolve(l *lookup) {
	r := b.registry
	ctx, cancel := context.WithTimeout(r.lifetime, lookupTimeout)
	defer cancel()
	addresses, err := r.Resolve(ctx, l.name.Host)

	r.mu.Lock()
	defer r.mu.Unlock()
	l.running, l.failure, l.due = false, err, r.now()+lookupRetry
	if err == nil {
		l.endpoints, l.due = nil, r.now()+lookupInterval
		for _, address := range addresses {
			l.endpoints = append(l.endpoints, routing.Endpoint{Address: netip.AddrPortFrom(address, l.name.Port)})
		}
	}
	if b.lookup == l {
		b.setMembers(l.endpoints, l.failure)
	}
}

func lookUp(ctx context.Context, host string) ([]netip.Addr, error) {
	addresses, err := net.DefaultResolver.LookupNetIP(ctx, "ip", host)
	if err != nil {
		return nil, err
	}
	return routable(host, addresses)
}

// routable keeps a tenant's name from leading to the proxy itself, or to a cloud's metadata service.
func routable(host string, addresses []netip.Addr) ([]netip.Addr, error) {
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
