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
	// relistGap bounds the work while pods, and so interfaces, come and go.
	relistGap = 50 * time.Millisecond
	// relistEvery is for a list that failed, and for a change that the kernel did not tell of.
	relistEvery = 5 * time.Second
)

// List reads the node's interfaces.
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
	for _, l := range links {
		a := l.Attrs()
		// NOARP leaves out kube-ipvs0, which has every Service's address.
		if len(a.HardwareAddr) == 6 && a.RawFlags&(unix.IFF_LOOPBACK|unix.IFF_NOARP) == 0 {
			const up = unix.IFF_UP | unix.IFF_LOWER_UP
			all = append(all, Interface{Index: a.Index, Name: a.Name, MAC: [6]byte(a.HardwareAddr), Up: a.RawFlags&up == up, Veth: l.Type() == "veth"})
		}
	}
	slices.SortFunc(all, func(a, b Interface) int { return cmp.Compare(a.Index, b.Index) })
	for _, a := range addresses {
		i, found := slices.BinarySearchFunc(all, a.LinkIndex, func(i Interface, index int) int { return cmp.Compare(i.Index, index) })
		if !found || a.IPNet == nil {
			continue
		}
		prefix, _ := netipx.FromStdIPNet(a.IPNet)
		if prefix.IsSingleIP() && a.Flags&unix.IFA_F_PERMANENT == 0 && a.ValidLft <= int(Lease/time.Second) {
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

// Watch lists the interfaces at once and after each change, until ctx ends. Listing
// can wait long for a kernel lock, which is why it has a goroutine of its own.
func Watch(ctx context.Context, listed func(Interfaces, error)) error {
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
		listed(List())
		time.Sleep(relistGap)
		// An event, an overflow and a timeout all call for the same: another list.
		_ = events.SetReadDeadline(time.Now().Add(relistEvery))
		_ = raw.Read(discardEvents)
	}
	return nil
}

// discardEvents reports whether there were any.
func discardEvents(fd uintptr) (some bool) {
	var buffer [64]byte
	for {
		if _, err := unix.Read(int(fd), buffer[:]); err != nil && !errors.Is(err, unix.ENOBUFS) {
			return some
		}
		some = true
	}
}
