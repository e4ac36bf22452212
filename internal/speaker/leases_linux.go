package speaker

import (
	"errors"
	"log/slog"
	"net/netip"
	"os"
	"time"

	"github.com/berth-lb/berth/internal/speaker/layer2"
)

const (
	// sharedLease is for a speaker with peers. A killed one's kernel answers until the lease ends,
	// and no peer takes the address before that. It outlasts the election's patience with a starved speaker.
	sharedLease = 3 * time.Second
	// renewals within one lease leave room for a few late ones.
	renewals = 4
)

// leases are the addresses that this speaker has put on interfaces.
type leases struct {
	on      map[netip.Addr]layer2.Interface
	renewAt time.Duration
	// leaving keeps what has been handed over until the speaker ends.
	leaving bool
}

// doubt renews at once if an address has gone, as when a network manager restarts and flushes it.
func (ls *leases) doubt(all layer2.Interfaces) {
	for address, on := range ls.on {
		if now, _ := all.Named(on.Name); !now.HasLease(address) {
			ls.renewAt = 0
		}
	}
}

func (ls *leases) release(address netip.Addr, log *slog.Logger) {
	if err := layer2.Unassign(ls.on[address], address); err != nil {
		log.Warn("leaving an address to expire", "error", err)
	}
	delete(ls.on, address)
}

func (ls *leases) releaseAll(log *slog.Logger) {
	for address := range ls.on {
		ls.release(address, log)
	}
}

// keepLeases makes the interfaces carry just the held addresses.
func (l *loop) keepLeases(changed bool) error {
	ls, lease := &l.leases, layer2.Lease
	if l.socket != nil {
		lease = sharedLease
	}
	renew := l.now() >= ls.renewAt
	if renew {
		ls.renewAt = l.now() + lease/renewals
	}
	l.next = min(l.next, ls.renewAt)
	if !renew && !changed {
		return nil
	}
	for address, on := range ls.on {
		if !l.machine.Holds(address) && !ls.leaving || l.standings[address].on.Index != on.Index {
			ls.release(address, l.log)
		}
	}
	for address, s := range l.standings {
		_, leased := ls.on[address]
		if !leased && !l.machine.Holds(address) && l.socket != nil && s.on.HasLease(address) {
			// A speaker that was killed left it, and peers would wait for it to expire.
			ls.on[address] = s.on
			ls.release(address, l.log)
		}
		if !l.machine.Holds(address) || leased && !renew {
			continue
		}
		// Someone has made it the host's own, and a renewal would make it expire.
		if _, permanent := l.interfaces.Having(address); permanent {
			delete(ls.on, address)
			continue
		}
		switch err := layer2.Assign(s.on, address, lease); {
		case errors.Is(err, os.ErrPermission):
			return err
		case err != nil:
			l.log.Error("cannot serve an address; trying again", "error", err)
		default:
			ls.on[address] = s.on
		}
	}
	return nil
}
