package speaker

import (
	"errors"
	"net/netip"

	"golang.org/x/sys/unix"

	"github.com/berth-lb/berth/internal/feed/speakerapi"
	"github.com/berth-lb/berth/internal/speaker/layer2"
)

// In this file a port is a layer2.Port: the ARP or NDP socket of one interface. It is not a TCP or UDP port.

// portKey identifies a layer2.Port by the index of its interface and its IP family.
type portKey struct {
	index int
	ipv6  bool
}

// syncPorts opens the ARP and NDP ports that are needed, and closes the others.
func (l *loop) syncPorts() error {
	wanted := l.wantedPorts()
	for key, port := range l.ports {
		if _, ok := wanted[key]; !ok {
			port.Close()
			delete(l.ports, key)
		}
	}
	for _, iface := range l.interfaces {
		for _, key := range []portKey{{iface.Index, false}, {iface.Index, true}} {
			if addresses, ok := wanted[key]; ok {
				if err := l.openPort(key, iface, addresses); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

// wantedPorts returns the ports that are needed, each with every address that this node may hold on it.
// An NDP port joins a multicast group for each address. It joins before any takeover, because a switch takes time to learn of that.
func (l *loop) wantedPorts() map[portKey][]netip.Addr {
	wanted := map[portKey][]netip.Addr{}
	if len(l.eligibility) == 0 {
		return wanted
	}
	for address, e := range l.eligibility {
		// The index is zero if the node is not on the address's network.
		if e.iface.Index != 0 {
			key := portKey{e.iface.Index, address.Is6()}
			wanted[key] = append(wanted[key], address)
		}
	}
	// The speaker also sends ARP or NDP requests for its peers' own IPs, which may be of another IP family or on another interface.
	for name, node := range l.config.Nodes {
		if name == l.speaker.options.Node {
			continue
		}
		for _, ip := range node.IPs {
			iface, found := l.interfaces.Choose(ip, speakerapi.Network{})
			key := portKey{iface.Index, ip.Is6()}
			if found && wanted[key] == nil {
				// The port is needed, but receives requests for no address.
				wanted[key] = []netip.Addr{}
			}
		}
	}
	return wanted
}

// openPort opens a port unless it is already open, and makes it receive requests for the addresses.
func (l *loop) openPort(key portKey, iface layer2.Interface, addresses []netip.Addr) error {
	if l.ports[key] == nil {
		port, err := layer2.Open(iface, key.ipv6)
		if errors.Is(err, unix.ENODEV) {
			// The interface has just been deleted. The next list of interfaces will show that.
			return nil
		}
		if err != nil {
			return err
		}
		l.ports[key] = port
	}
	l.ports[key].Interface = iface
	if err := l.ports[key].JoinGroups(addresses); err != nil {
		l.log.Error("cannot update the multicast groups for NDP, so clients may not find this node's IPv6 addresses",
			"interface", iface.Name, "error", err)
	}
	return nil
}

// portFor returns the port on which an address is announced, or nil.
func (l *loop) portFor(address netip.Addr) *layer2.Port {
	return l.ports[portKey{l.eligibility[address].iface.Index, address.Is6()}]
}
