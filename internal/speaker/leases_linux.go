package speaker

import (
	"errors"
	"log/slog"
	"net/netip"
	"os"
	"syscall"
	"time"

	"github.com/berth-lb/berth/internal/speaker/layer2"
)

// Without kube-proxy, as with `berth run`, the holder must add each address to an interface so that its kernel accepts
// the traffic. This file does that. A lease is such an address with its lifetime. A peer is another node that may hold
// the same address.

const (
	// sharedLease is the lifetime of an assigned address if the speaker has peers. After a speaker is killed, its
	// kernel answers for the address until the lease ends, and no peer takes the address before that. So the lease is
	// short, but still longer than election.MaxSilence.
	sharedLease = 3 * time.Second
	// renewalsPerLease is how often a lease is renewed within its lifetime, so that a few renewals can be late.
	renewalsPerLease = 4
)

// leases tracks the addresses that this speaker has added to interfaces, with Options.AssignAddresses. Each address has
// a short lifetime, so the kernel removes it if the speaker dies.
type leases struct {
	interfaceByAddress map[netip.Addr]layer2.Interface
	// withoutIPv6 has the names of the interfaces that refused an address because IPv6 is disabled on them.
	withoutIPv6 map[string]bool
	// renewAt is when all leases must be renewed, in the time of loop.now.
	renewAt time.Duration
	// leaving is true once the speaker is stopping. An address that is handed over then stays on its interface until
	// the speaker exits.
	leaving bool
}

// renewSoonIfMissing makes the next step renew all leases if an address is missing from its interface. A network
// manager that restarts can remove addresses.
func (ls *leases) renewSoonIfMissing(all layer2.Interfaces) {
	for address, iface := range ls.interfaceByAddress {
		if current, _ := all.ByName(iface.Name); !current.HasLease(address) {
			ls.renewAt = 0
		}
	}
}

// release removes an address from its interface.
func (ls *leases) release(address netip.Addr, log *slog.Logger) {
	if err := layer2.Unassign(ls.interfaceByAddress[address], address); err != nil {
		log.Warn("cannot remove an address from its interface; it will expire within seconds", "error", err)
	}
	delete(ls.interfaceByAddress, address)
}

func (ls *leases) releaseAll(log *slog.Logger) {
	for address := range ls.interfaceByAddress {
		ls.release(address, log)
	}
}

// recheckIPv6 removes from withoutIPv6 the interfaces on which IPv6 has been enabled again.
func (l *loop) recheckIPv6() {
	for name := range l.leases.withoutIPv6 {
		if layer2.IPv6Enabled(name) {
			delete(l.leases.withoutIPv6, name)
			l.in.requestAssessment()
		}
	}
}

// syncLeases adds the held addresses to their interfaces, renews them when that is due, and removes all others.
// heldMayHaveChanged says whether the set of held addresses may have changed. syncLeases returns an error only if the
// speaker is not permitted to add addresses.
func (l *loop) syncLeases(heldMayHaveChanged bool) error {
	ls := &l.leases
	lifetime := layer2.Lease
	// The heartbeat socket is open only if there are peers.
	if l.socket != nil {
		lifetime = sharedLease
	}
	renew := l.now() >= ls.renewAt
	if renew {
		ls.renewAt = l.now() + lifetime/renewalsPerLease
		l.recheckIPv6()
	}
	l.next = min(l.next, ls.renewAt)
	if !renew && !heldMayHaveChanged {
		return nil
	}
	for address, iface := range ls.interfaceByAddress {
		unwanted := !l.machine.Holds(address) && !ls.leaving
		changedInterface := l.eligibility[address].iface.Index != iface.Index
		if unwanted || changedInterface {
			ls.release(address, l.log)
		}
	}
	for address, e := range l.eligibility {
		_, leased := ls.interfaceByAddress[address]
		if !l.machine.Holds(address) {
			if !leased && l.socket != nil && e.iface.HasLease(address) {
				// A killed speaker left the address behind. Remove it, so that peers need not wait for it to expire.
				ls.interfaceByAddress[address] = e.iface
				ls.release(address, l.log)
			}
			continue
		}
		if leased && !renew {
			continue
		}
		// Someone has added the address to the machine permanently. A renewal would give it a lifetime again.
		if _, permanent := l.interfaces.ByAddress(address); permanent {
			delete(ls.interfaceByAddress, address)
			continue
		}
		switch err := layer2.Assign(e.iface, address, lifetime); {
		case errors.Is(err, syscall.EACCES) && address.Is6() && !layer2.IPv6Enabled(e.iface.Name):
			// The other addresses still work. This one gets an obstacle, so that a peer can take it.
			if !ls.withoutIPv6[e.iface.Name] {
				ls.withoutIPv6[e.iface.Name] = true
				l.in.requestAssessment()
			}
		case errors.Is(err, os.ErrPermission):
			return err
		case err != nil:
			l.log.Error("cannot add an address to its interface; trying again", "error", err)
		default:
			ls.interfaceByAddress[address] = e.iface
		}
	}
	return nil
}
