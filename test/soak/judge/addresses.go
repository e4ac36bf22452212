package judge

import (
	"net/netip"
	"slices"
	"time"
)

// AddressOwner is a LoadBalancer with the addresses in its spec, or a claim or a Gateway with the addresses in its
// status.
type AddressOwner struct {
	Name, UID string
	Addresses []netip.Addr
}

// releaseMargin is how far apart two load balancers must be deleted for the order of their addresses' release to be
// certain. An address is released late while a speaker is unreachable.
const releaseMargin = 3 * time.Minute

// CheckBalancers checks one list of all LoadBalancers. No two may share an address, and the address that has been free
// for longest must be assigned first.
func (j *Judge) CheckBalancers(at time.Time, balancers []AddressOwner) {
	j.CheckOwners(at, balancers)
	owned := map[netip.Addr]string{}
	for _, balancer := range balancers {
		for _, address := range balancer.Addresses {
			if other, taken := owned[address]; taken {
				j.RecordBreach(OneOwner, at, address.String(), "both %s and %s have it", other, balancer.Name)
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
			return other.Is4() == address.Is4() && owned[other] == "" && j.released[other].Add(releaseMargin).Before(released)
		}); i >= 0 {
			j.RecordBreach(ReusedLast, at, address.String(), "%s got it, though %s had been free for longer", owned[address], j.pool[i])
		}
	}
	j.owned = owned
}

// CheckOwners records a breach if an owner has lost an address. The soak never asks for a different address.
func (j *Judge) CheckOwners(at time.Time, owners []AddressOwner) {
	for _, owner := range owners {
		for _, address := range j.addressesByUID[owner.UID] {
			if !slices.Contains(owner.Addresses, address) {
				j.RecordBreach(NoRenumber, at, owner.Name, "it had %v, and has %v", j.addressesByUID[owner.UID], owner.Addresses)
				break
			}
		}
		j.addressesByUID[owner.UID] = owner.Addresses
	}
}

// lanState is what ARP and NDP queries have shown about one address.
type lanState struct {
	// ready is when the address's frontend became Ready, or zero if the address has no frontend.
	ready  time.Time
	holder string
	// These are the times since which several hosts have answered, no host has answered, and a host has answered for an
	// address that no load balancer has. Each is zero while that is not the case.
	duplicateSince, unansweredSince, ownerlessSince time.Time
}

// RecordReady records that a frontend with this address became Ready.
func (j *Judge) RecordReady(address netip.Addr, at time.Time) { j.lan[address] = &lanState{ready: at} }

// RecordRemoval records that an address's frontend is about to be deleted.
func (j *Judge) RecordRemoval(address netip.Addr) { j.lan[address] = &lanState{} }

// CheckResponders checks which hosts answered an ARP or NDP query for one of the pool's addresses. The query must come
// from a host that no fault cuts off.
func (j *Judge) CheckResponders(asked Span, address netip.Addr, hosts []string) {
	state := j.lan[address]
	at := asked.To
	subject := address.String()
	split := slices.ContainsFunc(j.faults, func(f Fault) bool { return f.maySplit(asked) })
	mayMove := j.isExcused(Fault.mayMove, address, asked)
	serving := !state.ready.IsZero()

	// The old holder answers until the new holder does. Both may therefore answer one query, or two queries in a row.
	if trackDuration(&state.duplicateSince, at, len(hosts) > 1 && !split) > time.Second {
		j.RecordBreach(OneHolder, at, subject, "%v have answered since %s", hosts, state.duplicateSince.Format(time.TimeOnly))
	}
	if trackDuration(&state.unansweredSince, at, len(hosts) == 0 && serving && !j.isExcused(Fault.mayFailOver, address, asked)) > Slack {
		j.RecordBreach(ReadyIsTrue, at, subject, "no node has answered since %s", state.unansweredSince.Format(time.TimeOnly))
	}
	if trackDuration(&state.ownerlessSince, at, len(hosts) > 0 && j.owned[address] == "") > 0 && at.After(j.deadline(state.ownerlessSince)) {
		j.RecordBreach(NothingLeft, at, subject, "%v answer, and no load balancer has had it since %s",
			hosts, state.ownerlessSince.Format(time.TimeOnly))
	}
	// A node that cannot receive answers no query, so only its announcements show that it has taken an address.
	if len(hosts) > 1 && state.holder != "" && !j.isExcused(Fault.mayOverlap, address, asked) {
		j.RecordBreach(HolderStays, at, subject, "%s held it, and %v claimed it; the faults were %q", state.holder, hosts, j.faultsIn(asked))
	}
	if len(hosts) == 1 && serving {
		if state.holder != "" && state.holder != hosts[0] && !mayMove {
			j.RecordBreach(HolderStays, at, subject, "it moved from %s to %s; the faults were %q", state.holder, hosts[0], j.faultsIn(asked))
		}
		state.holder = hosts[0]
	} else if split {
		state.holder = ""
	}
}

// trackDuration returns how long a condition has been true without a break. It keeps the start time in since.
func trackDuration(since *time.Time, now time.Time, holds bool) time.Duration {
	if !holds {
		*since = time.Time{}
		return 0
	}
	if since.IsZero() {
		*since = now
	}
	return now.Sub(*since)
}
