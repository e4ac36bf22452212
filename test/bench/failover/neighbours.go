//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/berth-lb/berth/test/bench/rig"
)

// holders counts the addresses that each node holds.
// It flushes the neighbour cache first, and requires an HTTP 200 from each address.
func holders(ctx context.Context, addresses []netip.Addr) (map[node]int, error) {
	if err := rig.Execute(ctx, "ip", "neighbour", "flush", "dev", "eth0"); err != nil {
		return nil, err
	}
	if err := checkAllServe(ctx, addresses); err != nil {
		return nil, err
	}
	neighbours, err := netlink.NeighList(0, netlink.FAMILY_ALL)
	counts := map[node]int{}
	for _, neighbour := range neighbours {
		for _, n := range edgeNodes() {
			if slices.Contains(addresses, addressOf(neighbour)) && n.has(neighbour.HardwareAddr) {
				counts[n]++
			}
		}
	}
	return counts, err
}

func addressOf(neighbour netlink.Neigh) netip.Addr {
	address, _ := netip.AddrFromSlice(neighbour.IP)
	return address.Unmap()
}

// arrivals records when the client's kernel learns that each address has moved to a node.
// Watching the kernel needs no requests.
type arrivals struct {
	done    chan struct{}
	reading sync.WaitGroup

	mu sync.Mutex
	at map[netip.Addr]time.Time
}

func watchArrivals(at node) (*arrivals, error) {
	a := &arrivals{done: make(chan struct{}), at: map[netip.Addr]time.Time{}}
	updates := make(chan netlink.NeighUpdate)
	// Hundreds of updates come at once.
	options := netlink.NeighSubscribeOptions{ReceiveBufferSize: 8 * mebibyte, ReceiveBufferForceSize: true}
	if err := netlink.NeighSubscribeWithOptions(updates, a.done, options); err != nil {
		return nil, err
	}
	a.reading.Go(func() {
		for update := range updates {
			a.mu.Lock()
			if address := addressOf(update.Neigh); at.has(update.HardwareAddr) && a.at[address].IsZero() {
				a.at[address] = time.Now()
			}
			a.mu.Unlock()
		}
	})
	return a, nil
}

func (a *arrivals) close() {
	close(a.done)
	a.reading.Wait()
}

// awaitLast waits for all the addresses to arrive, and returns the one that came last. None may have come before the cut.
func (a *arrivals) awaitLast(ctx context.Context, addresses []netip.Addr, cut time.Time) (netip.Addr, error) {
	for {
		a.mu.Lock()
		last, err := lastToArrive(a.at, addresses, cut)
		a.mu.Unlock()
		if !errors.Is(err, errNotMoved) || rig.Sleep(ctx, 2*time.Millisecond) != nil {
			return last, err
		}
	}
}

var errNotMoved = errors.New("has not moved to the standby")

func lastToArrive(at map[netip.Addr]time.Time, addresses []netip.Addr, cut time.Time) (last netip.Addr, err error) {
	for _, address := range addresses {
		switch arrived := at[address]; {
		case arrived.IsZero():
			return netip.Addr{}, fmt.Errorf("%s %w", address, errNotMoved)
		case arrived.Before(cut):
			return netip.Addr{}, fmt.Errorf("%s moved before the cut", address)
		case arrived.After(at[last]):
			last = address
		}
	}
	return last, nil
}
