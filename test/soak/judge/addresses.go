package judge

import (
	"net/netip"
	"slices"
	"time"
)

// Numbered is a LoadBalancer with the addresses in its spec, or a claim or a Gateway with those in its status.
type Numbered struct {
	Name, UID string
	Addresses []netip.Addr
}

// releaseBlur is how far apart two load balancers must go for the order of their addresses' release to be beyond doubt:
// an address lingers while a speaker is out of touch.
const releaseBlur = 3 * time.Minute

// Balancers judges one list of all LoadBalancers.
func (j *Judge) Balancers(at time.Time, balancers []Numbered) {
	j.Owners(at, balancers)
	owned := map[netip.Addr]string{}
	for _, balancer := range balancers {
		for _, address := range balancer.Addresses {
			if other, taken := owned[address]; taken {
				j.Broke(OneOwner, at, address.String(), "both %s and %s have it", other, balancer.Name)
			}
			owned[address] = balancer.Name
		}
	}
	for address, owner := range j.owned {
		if owned[address] != owner {
			j.released[address] = at
		}
	}
	for _, address := range j.pool {
		released, reused := j.released[address]
		if !reused || owned[address] == "" || owned[address] == j.owned[address] {
			continue
		}
		if i := slices.IndexFunc(j.pool, func(other netip.Addr) bool {
			return other.Is4() == address.Is4() && owned[other] == "" && j.released[other].Add(releaseBlur).Before(released)
		}); i >= 0 {
			j.Broke(ReusedLast, at, address.String(), "%s got it, though %s had been free for longer", owned[address], j.pool[i])
		}
	}
	j.owned = owned
}

// Owners judges a list of claims or Gateways. The soak never asks for another address, so the first must stay.
func (j *Judge) Owners(at time.Time, owners []Numbered) {
	for _, owner := range owners {
		for _, address := range j.numbered[owner.UID] {
			if !slices.Contains(owner.Addresses, address) {
				j.Broke(NoRenumber, at, owner.Name, "it had %v, and has %v", j.numbered[owner.UID], owner.Addresses)
				break
			}
		}
		j.numbered[owner.UID] = owner.Addresses
	}
}

// answering is what the LAN has shown of one address.
type answering struct {
	// ready is when its site became Ready, or zero if it has none.
	ready  time.Time
	holder string
	// Each of these is when that state began, or zero.
	crowded, silent, ownerless time.Time
}

// Serving notes that a site with this address became Ready.
func (j *Judge) Serving(address netip.Addr, at time.Time) { j.lan[address] = &answering{ready: at} }

// Retired notes that an address's site is about to be deleted.
func (j *Judge) Retired(address netip.Addr) { j.lan[address] = &answering{} }

// Answers judges who answered ARP or NDP for one of the pool's addresses, as heard by a host that no fault cuts off.
func (j *Judge) Answers(asked Span, address netip.Addr, hosts []string) {
	state, at, subject := j.lan[address], asked.To, address.String()
	split := slices.ContainsFunc(j.faults, func(f Fault) bool { return f.splits(asked) })
	mayMove, serving := j.excused(Fault.mayMove, address, asked), !state.ready.IsZero()

	// A holder answers until its successor does, so two may be heard in one asking, or in two on either side of a move.
	if lasted(&state.crowded, at, len(hosts) > 1 && !split) > time.Second {
		j.Broke(OneHolder, at, subject, "%v have answered since %s", hosts, state.crowded.Format(time.TimeOnly))
	}
	if lasted(&state.silent, at, len(hosts) == 0 && serving && !j.excused(Fault.failsOver, address, asked)) > Slack {
		j.Broke(ReadyIsTrue, at, subject, "no node has answered since %s", state.silent.Format(time.TimeOnly))
	}
	if lasted(&state.ownerless, at, len(hosts) > 0 && j.owned[address] == "") > 0 && at.After(j.due(state.ownerless)) {
		j.Broke(NothingLeft, at, subject, "%v answer, and no load balancer has had it since %s", hosts, state.ownerless.Format(time.TimeOnly))
	}
	// A node that cannot receive answers no question, so only its announcements show that it has taken an address.
	if len(hosts) > 1 && state.holder != "" && !j.excused(Fault.mayOverlap, address, asked) {
		j.Broke(HolderStays, at, subject, "%s held it, and %v claimed it; the faults were %q", state.holder, hosts, j.faultsIn(asked))
	}
	if len(hosts) == 1 && serving {
		if state.holder != "" && state.holder != hosts[0] && !mayMove {
			j.Broke(HolderStays, at, subject, "it moved from %s to %s; the faults were %q", state.holder, hosts[0], j.faultsIn(asked))
		}
		state.holder = hosts[0]
	} else if split {
		state.holder = ""
	}
}

// lasted is how long a state has held without a break. It keeps the state's start in since.
func lasted(since *time.Time, now time.Time, holds bool) time.Duration {
	if !holds {
		*since = time.Time{}
		return 0
	}
	if since.IsZero() {
		*since = now
	}
	return now.Sub(*since)
}
