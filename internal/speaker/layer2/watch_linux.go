package layer2

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"time"

	"github.com/vishvananda/netlink"
	"go4.org/netipx"
	"golang.org/x/sys/unix"
)

const (
	// minListInterval is the shortest time between two listings of the interfaces. It limits the work while pods come and go.
	minListInterval = 50 * time.Millisecond
	// maxListInterval is how long Watch waits for an event before it lists the interfaces anyway. That retries a failed
	// listing, and finds any change for which the kernel sent no event.
	maxListInterval = 5 * time.Second
)

// List returns the node's Ethernet interfaces. If a change interrupts the kernel's answer, it tries up to ten times.
func List() (Interfaces, error) {
	for attempt := 1; ; attempt++ {
		all, err := list()
		if !errors.Is(err, netlink.ErrDumpInterrupted) || attempt == 10 {
			return all, err
		}
	}
}

func list() (Interfaces, error) {
	links, err := netlink.LinkList()
	if err != nil {
		return nil, fmt.Errorf("list interfaces: %w", err)
	}
	addresses, err := netlink.AddrList(nil, netlink.FAMILY_ALL)
	if err != nil {
		return nil, fmt.Errorf("list interface addresses: %w", err)
	}
	var all Interfaces
	for _, link := range links {
		attrs := link.Attrs()
		// The test for NOARP leaves out kube-ipvs0, which has every Service's address.
		if len(attrs.HardwareAddr) == 6 && attrs.RawFlags&(unix.IFF_LOOPBACK|unix.IFF_NOARP) == 0 {
			const up = unix.IFF_UP | unix.IFF_LOWER_UP
			all = append(all, Interface{
				Index: attrs.Index,
				Name:  attrs.Name,
				MAC:   [6]byte(attrs.HardwareAddr),
				Up:    attrs.RawFlags&up == up,
				Veth:  link.Type() == "veth",
			})
		}
	}
	slices.SortFunc(all, func(a, b Interface) int { return cmp.Compare(a.Index, b.Index) })
	for _, address := range addresses {
		i, found := slices.BinarySearchFunc(all, address.LinkIndex, func(each Interface, index int) int {
			return cmp.Compare(each.Index, index)
		})
		if !found || address.IPNet == nil {
			continue
		}
		prefix, _ := netipx.FromStdIPNet(address.IPNet)
		expiresSoon := address.Flags&unix.IFA_F_PERMANENT == 0 && address.ValidLft <= int(Lease/time.Second)
		// A single IP with a short lifetime is what Assign adds, so it does not count as one of the interface's own
		// addresses.
		if prefix.IsSingleIP() && expiresSoon {
			all[i].Leased = append(all[i].Leased, prefix.Addr())
		} else {
			all[i].Prefixes = append(all[i].Prefixes, prefix)
		}
	}
	for _, each := range all {
		slices.SortFunc(each.Leased, netip.Addr.Compare)
	}
	return all, nil
}

// Watch calls onList with the interfaces at once, and again after each change, until ctx ends. Run it on a goroutine of
// its own, because listing can wait a long time for a kernel lock.
func Watch(ctx context.Context, onList func(Interfaces, error)) error {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, unix.NETLINK_ROUTE)
	if err != nil {
		return fmt.Errorf("watch interfaces: %w", err)
	}
	const groups = unix.RTMGRP_LINK | unix.RTMGRP_IPV4_IFADDR | unix.RTMGRP_IPV6_IFADDR
	events := os.NewFile(uintptr(fd), "netlink")
	defer events.Close()
	raw, err := events.SyscallConn()
	err = errors.Join(err, unix.Bind(fd, &unix.SockaddrNetlink{Family: unix.AF_NETLINK, Groups: groups}))
	if err != nil {
		return fmt.Errorf("watch interfaces: %w", err)
	}
	defer context.AfterFunc(ctx, func() { events.Close() })()
	for ctx.Err() == nil {
		onList(List())
		time.Sleep(minListInterval)
		// Wait for an event. An overflow of events and a timeout also lead to another list, so errors do not matter.
		_ = events.SetReadDeadline(time.Now().Add(maxListInterval))
		_ = raw.Read(discardEvents)
	}
	return nil
}

// discardEvents reads all waiting events, and reports whether there were any.
func discardEvents(fd uintptr) (some bool) {
	var buffer [64]byte
	for {
		if _, err := unix.Read(int(fd), buffer[:]); err != nil && !errors.Is(err, unix.ENOBUFS) {
			return some
		}
		some = true
	}
}
