package plan

import (
	"cmp"
	"maps"
	"net/netip"
	"regexp"
	"slices"
	"time"

	"github.com/berth-lb/berth/internal/base/fault"
)

// An address is released when its load balancer is deleted or moves to another address.
// A released address is not free for everyone at once. It can be in any of these states:
//
//   - It is kept: only the namespace that released it may take it, until the pool's keepReleasedFor has passed.
//   - It is lingering: a speaker or a remote device still answers for it, so nobody may take it.
//   - A disconnected speaker may still answer for it, so only the LoadBalancer that released it may take it.
//
// An address in the first or the last state is withheld, which keeps the allocator from picking it.

const (
	defaultKeepReleasedFor = 15 * time.Minute
	maxKeepReleasedFor     = 720 * time.Hour
)

// ParseKeepReleasedFor parses a pool's keepReleasedFor. It accepts the same values as the CRD.
func ParseKeepReleasedFor(text string) (time.Duration, error) {
	// The form is one or more whole numbers with units, such as 1h30m. It and the length of 32 are the CRD's rules.
	form := regexp.MustCompile(`^([0-9]{1,5}(s|m|h))+$`)
	period, err := time.ParseDuration(text)
	if err != nil || len(text) > 32 || !form.MatchString(text) || period > maxKeepReleasedFor {
		return 0, fault.Errorf("not a time from 0s to 720h").WithRemedy("write whole numbers with units, such as 15m or 1h30m")
	}
	return period, nil
}

// readReleased withholds each released address that is kept for its namespace,
// or that a disconnected speaker may still answer for.
func (b *builder) readReleased() {
	b.keptUntil = map[netip.Addr]time.Time{}
	oldestReleaseFirst := func(x, y netip.Addr) int {
		return cmp.Or(b.Ledger[x].Released.Compare(b.Ledger[y].Released), x.Compare(y))
	}
	// An address whose pool is missing is kept for the default time, because the pool may be applied again.
	missingPool := &pool{keepReleasedFor: defaultKeepReleasedFor, keptByNamespace: map[string][]netip.Addr{}}
	for _, address := range slices.SortedFunc(maps.Keys(b.Ledger), oldestReleaseFirst) {
		entry := b.Ledger[address]
		if entry.Owner != "" {
			continue
		}
		p := cmp.Or(b.poolOf(address), missingPool)
		until := entry.Released.Add(p.keepReleasedFor)
		// `berth run` keeps no address, because it has no tenants to protect from each other.
		kept := !b.Standalone && entry.Namespace != "" && p.keepReleasedFor > 0 && b.Now.Before(until)
		if kept {
			b.keptUntil[address] = until
			p.keptByNamespace[entry.Namespace] = append(p.keptByNamespace[entry.Namespace], address)
		}
		if kept || b.DisconnectedHolders[address] != "" {
			b.allocator.Withhold(address)
			p.withheld = append(p.withheld, address)
		}
	}
}

// nextExpiry returns when the next kept address becomes free for every namespace. It returns zero if none is kept.
func (b *builder) nextExpiry() time.Time {
	if len(b.keptUntil) == 0 {
		return time.Time{}
	}
	return slices.MinFunc(slices.Collect(maps.Values(b.keptUntil)), time.Time.Compare)
}

func (b *builder) isKeptForOtherNamespace(address netip.Addr, namespace string) bool {
	_, kept := b.keptUntil[address]
	return kept && b.Ledger[address].Namespace != namespace
}

// checkReleased checks that a load balancer may take an address now, if that address has been released.
func (b *builder) checkReleased(request addressRequest, address netip.Addr) *fault.Fault {
	switch {
	case b.allocator.Owner(address) != "":
		return nil
	case b.isKeptForOtherNamespace(address, request.namespace):
		return fault.Waitingf(ReasonAddressKept, "address %s is kept for the namespace that released it until %s",
			address, formatTime(b.keptUntil[address])).
			WithRemedy("wait until then, or choose another address")
	case b.DisconnectedHolders[address] != "" && b.Ledger[address].FormerOwner != request.balancer:
		return fault.Waitingf(ReasonAddressLingering,
			"address %s was released, but the speaker on node %s is cut off from the operator and may still answer for it",
			address, b.DisconnectedHolders[address]).
			WithRemedy("ask an admin to bring that node back, or to delete the Node object if the machine is powered off")
	case b.allocator.IsLingering(address):
		return lingeringFault(address)
	}
	return nil
}

// formerAddress returns the withheld address that a load balancer of the same name released most recently.
// So a claim that is deleted and applied again gets its address back.
func (b *builder) formerAddress(request addressRequest, ipv4 bool, candidates []*pool) (netip.Addr, bool) {
	var latest netip.Addr
	for _, p := range candidates {
		for _, address := range p.withheld {
			entry := b.Ledger[address]
			if entry.FormerOwner != request.balancer || !b.isUnused(p, address, ipv4) {
				continue
			}
			if !latest.IsValid() || entry.Released.After(b.Ledger[latest].Released) {
				latest = address
			}
		}
	}
	return latest, latest.IsValid()
}

// oldestKeptAddress returns an address that is kept for the request's namespace, and that nothing may still answer for.
// Of several, it returns the one that was released first.
func (b *builder) oldestKeptAddress(request addressRequest, ipv4 bool, p *pool) (netip.Addr, bool) {
	for _, address := range p.keptByNamespace[request.namespace] {
		if b.isUnused(p, address, ipv4) && b.DisconnectedHolders[address] == "" && !b.allocator.IsLingering(address) {
			return address, true
		}
	}
	return netip.Addr{}, false
}

// explainWithheld is for a pool that has no free address. If one of its withheld addresses will become free,
// it returns a fault that says what the request waits for. Otherwise it returns nil.
func (b *builder) explainWithheld(request addressRequest, ipv4 bool, p *pool) *fault.Fault {
	for _, address := range p.withheld {
		if !b.isUnused(p, address, ipv4) {
			continue
		}
		if b.isKeptForOtherNamespace(address, request.namespace) {
			return fault.Waitingf(ReasonAddressKept, "pool %s has no free %s address", p.Name, familyName(ipv4)).
				WithRemedy("wait until %s, when a released address stops being kept for its former namespace, or ask an admin to widen the pool",
					formatTime(b.keptUntil[address]))
		}
		return b.checkReleased(request, address)
	}
	return nil
}

// isUnused reports whether an address is a usable address of this pool and family that no load balancer or Service has.
func (b *builder) isUnused(p *pool, address netip.Addr, ipv4 bool) bool {
	if address.Is4() != ipv4 || !p.usable.Contains(address) {
		return false
	}
	return b.allocator.Owner(address) == "" && len(b.servicesByStatusIP[address]) == 0 && len(b.servicesByExternalIP[address]) == 0
}

// countKept counts the unused addresses of one family that a pool keeps for a namespace.
func (b *builder) countKept(p *pool, namespace string, ipv4 bool) int64 {
	return countIf(p.keptByNamespace[namespace], func(address netip.Addr) bool { return b.isUnused(p, address, ipv4) })
}

// recordNamespaces writes the namespace of each address's owner to the ledger. It cannot wait until the address is
// released, because the LoadBalancer, which has the namespace, is gone by then.
func (b *builder) recordNamespaces() {
	for name, balancer := range b.balancers {
		b.allocator.SetNamespace(name, balancer.namespace())
	}
}

func formatTime(moment time.Time) string { return moment.UTC().Format(time.RFC3339) }
