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

const (
	defaultKeepReleasedFor = 15 * time.Minute
	maxKeepReleasedFor     = 720 * time.Hour
)

// ParseKeepReleasedFor reads a pool's keepReleasedFor. It accepts the same values as the CRD.
func ParseKeepReleasedFor(text string) (time.Duration, error) {
	form := regexp.MustCompile(`^([0-9]{1,5}(s|m|h))+$`)
	period, err := time.ParseDuration(text)
	if err != nil || len(text) > 32 || !form.MatchString(text) || period > maxKeepReleasedFor {
		return 0, fault.Errorf("not a time from 0s to 720h").WithRemedy("write whole numbers with units, such as 15m or 1h30m")
	}
	return period, nil
}

// readReleased withholds each released address that is kept for its namespace, or that a cut-off speaker may answer for.
func (b *builder) readReleased() {
	b.keptUntil = map[netip.Addr]time.Time{}
	oldestReleaseFirst := func(x, y netip.Addr) int {
		return cmp.Or(b.Ledger[x].Released.Compare(b.Ledger[y].Released), x.Compare(y))
	}
	// An address is kept while its pool is missing too, since the pool may be applied again.
	missing := &pool{keepReleasedFor: defaultKeepReleasedFor, keptFor: map[string][]netip.Addr{}}
	for _, address := range slices.SortedFunc(maps.Keys(b.Ledger), oldestReleaseFirst) {
		entry := b.Ledger[address]
		if entry.Owner != "" {
			continue
		}
		p := cmp.Or(b.poolOf(address), missing)
		until := entry.Released.Add(p.keepReleasedFor)
		// `berth run` has no tenants to keep apart.
		kept := !b.Standalone && entry.Namespace != "" && p.keepReleasedFor > 0 && b.Now.Before(until)
		if kept {
			b.keptUntil[address] = until
			p.keptFor[entry.Namespace] = append(p.keptFor[entry.Namespace], address)
		}
		if kept || b.CutOff[address] != "" {
			b.allocator.Withhold(address)
			p.withheld = append(p.withheld, address)
		}
	}
}

// nextExpiry is when the first kept address becomes free for every namespace, or zero if none is kept.
func (b *builder) nextExpiry() time.Time {
	if len(b.keptUntil) == 0 {
		return time.Time{}
	}
	return slices.MinFunc(slices.Collect(maps.Values(b.keptUntil)), time.Time.Compare)
}

func (b *builder) keptForAnother(address netip.Addr, namespace string) bool {
	_, kept := b.keptUntil[address]
	return kept && b.Ledger[address].Namespace != namespace
}

// checkReleased says why an address that has no owner cannot go to a load balancer yet.
func (b *builder) checkReleased(n need, address netip.Addr) *fault.Fault {
	switch {
	case b.allocator.Owner(address) != "":
		return nil
	case b.keptForAnother(address, n.namespace):
		return fault.Waitingf(ReasonAddressKept, "address %s is kept for the namespace that released it until %s", address, formatTime(b.keptUntil[address])).
			WithRemedy("wait until then, or choose another address")
	case b.CutOff[address] != "" && b.Ledger[address].FormerOwner != n.balancer:
		return fault.Waitingf(ReasonAddressLingering, "address %s was released, but the speaker on node %s is cut off from the operator and may still answer for it",
			address, b.CutOff[address]).WithRemedy("ask an admin to bring that node back, or to delete the Node if it is off")
	case b.allocator.Lingering(address):
		return lingers(address)
	}
	return nil
}

// formerAddress finds the withheld address that a load balancer of this name had last, so that a claim which is applied again gets it back.
func (b *builder) formerAddress(n need, ipv4 bool, candidates []*pool) (netip.Addr, bool) {
	var latest netip.Addr
	for _, p := range candidates {
		for _, address := range p.withheld {
			entry := b.Ledger[address]
			if entry.FormerOwner != n.balancer || !b.isUnused(p, address, ipv4) {
				continue
			}
			if !latest.IsValid() || entry.Released.After(b.Ledger[latest].Released) {
				latest = address
			}
		}
	}
	return latest, latest.IsValid()
}

// keptAddress finds the address of a pool that the namespace released first, and that it can have now.
func (b *builder) keptAddress(n need, ipv4 bool, p *pool) (netip.Addr, bool) {
	for _, address := range p.keptFor[n.namespace] {
		if b.isUnused(p, address, ipv4) && b.CutOff[address] == "" && !b.allocator.Lingering(address) {
			return address, true
		}
	}
	return netip.Addr{}, false
}

// explainWithheld says what a load balancer waits for if a pool's only unused addresses are withheld. Otherwise it returns nil.
func (b *builder) explainWithheld(n need, ipv4 bool, p *pool) *fault.Fault {
	for _, address := range p.withheld {
		if !b.isUnused(p, address, ipv4) {
			continue
		}
		if b.keptForAnother(address, n.namespace) {
			return fault.Waitingf(ReasonAddressKept, "pool %s has no free %s address", p.Name, familyName(ipv4)).
				WithRemedy("one is kept for the namespace that released it until %s, so wait until then, or ask an admin to widen the pool",
					formatTime(b.keptUntil[address]))
		}
		return b.checkReleased(n, address)
	}
	return nil
}

// isUnused says that an address is of the wanted family, that its pool may hand it out, and that no load balancer or Service has it.
func (b *builder) isUnused(p *pool, address netip.Addr, ipv4 bool) bool {
	return address.Is4() == ipv4 && b.allocator.Owner(address) == "" && p.usable.Contains(address) &&
		len(b.listedBy[address]) == 0 && len(b.externalIPs[address]) == 0
}

// countKept counts the addresses of a pool that are kept for a namespace, and that it could take in place of a new one of this family.
func (b *builder) countKept(p *pool, namespace string, ipv4 bool) int64 {
	return countIf(p.keptFor[namespace], func(address netip.Addr) bool { return b.isUnused(p, address, ipv4) })
}

// noteNamespaces records each owner's namespace in the ledger now, because the LoadBalancer is gone when its address is released.
func (b *builder) noteNamespaces() {
	for name, balancer := range b.balancers {
		b.allocator.SetNamespace(name, balancer.namespace())
	}
}

func formatTime(moment time.Time) string { return moment.UTC().Format(time.RFC3339) }
