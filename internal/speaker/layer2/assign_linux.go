package layer2

import (
	"errors"
	"fmt"
	"net/netip"
	"time"

	"github.com/vishvananda/netlink"
	"go4.org/netipx"
	"golang.org/x/sys/unix"
)

// Lease is the longest that an assigned address outlives a speaker that was killed.
const Lease = 10 * time.Second

// Assign puts an address on an interface for at most one Lease, or renews it.
func Assign(on Interface, address netip.Addr, lease time.Duration) error {
	a := &netlink.Addr{IPNet: netipx.AddrIPNet(address)}
	// With no preferred lifetime, the host does not use it as the source of its own connections.
	a.ValidLft, a.PreferedLft = int(lease/time.Second), 0
	a.Flags = unix.IFA_F_NOPREFIXROUTE
	if address.Is6() {
		// The election has probed already, and a handover overlaps on purpose.
		a.Flags |= unix.IFA_F_NODAD
	}
	if err := netlink.AddrReplace(device(on), a); err != nil {
		return fmt.Errorf("add %s to %s, which needs root or the NET_ADMIN capability: %w", address, on.Name, err)
	}
	return nil
}

// Unassign takes an address off an interface, if both are still there.
func Unassign(on Interface, address netip.Addr) error {
	err := netlink.AddrDel(device(on), &netlink.Addr{IPNet: netipx.AddrIPNet(address)})
	if err != nil && !errors.Is(err, unix.EADDRNOTAVAIL) && !errors.Is(err, unix.ENODEV) {
		return fmt.Errorf("remove %s from %s: %w", address, on.Name, err)
	}
	return nil
}

func device(i Interface) netlink.Link {
	return &netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: i.Index, Name: i.Name}}
}
