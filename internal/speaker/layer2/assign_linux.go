package layer2

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"strings"
	"time"

	"github.com/vishvananda/netlink"
	"go4.org/netipx"
	"golang.org/x/sys/unix"
)

// Lease is the longest lifetime of an assigned address, and so the longest time that it outlives a killed speaker.
const Lease = 10 * time.Second

// Assign adds an address to an interface for the given lifetime, or renews it. The lifetime must not exceed Lease.
func Assign(iface Interface, address netip.Addr, lease time.Duration) error {
	a := &netlink.Addr{IPNet: netipx.AddrIPNet(address)}
	a.ValidLft = int(lease / time.Second)
	// With a preferred lifetime of zero, the machine does not use the address as the source of its own connections.
	a.PreferedLft = 0
	a.Flags = unix.IFA_F_NOPREFIXROUTE
	if address.Is6() {
		// Skip duplicate address detection. The election has already probed, and in a handover both nodes briefly have
		// the address.
		a.Flags |= unix.IFA_F_NODAD
	}
	if err := netlink.AddrReplace(device(iface), a); err != nil {
		return fmt.Errorf("add %s to %s: %w", address, iface.Name, withCapabilityHint(err, "NET_ADMIN"))
	}
	return nil
}

// IPv6Enabled reports whether the kernel's setting for an interface allows IPv6 addresses. It reports false if the
// setting cannot be read.
func IPv6Enabled(interfaceName string) bool {
	disabled, err := os.ReadFile("/proc/sys/net/ipv6/conf/" + interfaceName + "/disable_ipv6")
	return err == nil && strings.TrimSpace(string(disabled)) == "0"
}

// Unassign removes an address from an interface. It is not an error if the address or the interface has already gone.
func Unassign(iface Interface, address netip.Addr) error {
	err := netlink.AddrDel(device(iface), &netlink.Addr{IPNet: netipx.AddrIPNet(address)})
	if err != nil && !errors.Is(err, unix.EADDRNOTAVAIL) && !errors.Is(err, unix.ENODEV) {
		return fmt.Errorf("remove %s from %s: %w", address, iface.Name, err)
	}
	return nil
}

func device(i Interface) netlink.Link {
	return &netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: i.Index, Name: i.Name}}
}
