package layer2

import (
	"errors"
	"fmt"
	"net/netip"

	"github.com/vishvananda/netlink"
)

// Neighbour is a machine that the kernel has exchanged packets with on some interface.
type Neighbour struct {
	// Index is the index of the interface on which the machine was seen.
	Index int
	IP    netip.Addr
	MAC   [6]byte
	// Router is set for an IPv6 router.
	Router bool
}

// Neighbours reads the kernel's ARP and NDP tables. It leaves out static entries, because those do not show that a
// machine exists.
func Neighbours() ([]Neighbour, error) {
	entries, err := netlink.NeighList(0, netlink.FAMILY_ALL)
	// An interrupted dump gives part of the tables, which is enough to find witnesses.
	if err != nil && !errors.Is(err, netlink.ErrDumpInterrupted) {
		return nil, fmt.Errorf("list the node's neighbours: %w", err)
	}
	const learnt = netlink.NUD_REACHABLE | netlink.NUD_STALE | netlink.NUD_DELAY | netlink.NUD_PROBE
	var neighbours []Neighbour
	for _, entry := range entries {
		ip, ok := netip.AddrFromSlice(entry.IP)
		if ok && entry.State&learnt != 0 && len(entry.HardwareAddr) == 6 {
			neighbours = append(neighbours, Neighbour{
				Index:  entry.LinkIndex,
				IP:     ip.Unmap(),
				MAC:    [6]byte(entry.HardwareAddr),
				Router: entry.Flags&netlink.NTF_ROUTER != 0,
			})
		}
	}
	return neighbours, nil
}
