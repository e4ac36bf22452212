package speaker

import (
	"errors"
	"net/netip"

	"golang.org/x/sys/unix"

	"github.com/berth-lb/berth/internal/feed/speakerapi"
	"github.com/berth-lb/berth/internal/speaker/layer2"
)

type portKey struct {
	index int
	ipv6  bool
}

// openPorts listens on just the interfaces that have a use. It does so for every
// address that this node may hold, so that a takeover waits for no switch.
func (l *loop) openPorts() error {
	wanted := map[portKey][]netip.Addr{}
	for address, s := range l.standings {
		if s.on.Index != 0 {
			key := portKey{s.on.Index, address.Is6()}
			wanted[key] = append(wanted[key], address)
		}
	}
	// Peers are knocked on at their own IPs, which may be of another family or network.
	for name, node := range l.config.Nodes {
		for _, ip := range node.IPs {
			if on, ok := l.interfaces.Choose(ip, speakerapi.Network{}); ok && name != l.speaker.options.Node && len(l.standings) > 0 {
				if key := (portKey{on.Index, ip.Is6()}); wanted[key] == nil {
					wanted[key] = []netip.Addr{}
				}
			}
		}
	}
	for key, port := range l.ports {
		if _, ok := wanted[key]; !ok {
			port.Close()
			delete(l.ports, key)
		}
	}
	for _, on := range l.interfaces {
		for _, key := range []portKey{{on.Index, false}, {on.Index, true}} {
			if addresses, ok := wanted[key]; ok {
				if err := l.openPort(key, on, addresses); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

func (l *loop) openPort(key portKey, on layer2.Interface, addresses []netip.Addr) error {
	if l.ports[key] == nil {
		port, err := layer2.Open(on, key.ipv6)
		if errors.Is(err, unix.ENODEV) {
			// It has just been deleted, and the next list will say so.
			return nil
		}
		if err != nil {
			return err
		}
		l.ports[key] = port
	}
	l.ports[key].Interface = on
	if err := l.ports[key].Listen(addresses); err != nil {
		l.log.Error("neighbours may fail to find IPv6 addresses", "interface", on.Name, "error", err)
	}
	return nil
}

// portFor is where an address is announced, or nil.
func (l *loop) portFor(address netip.Addr) *layer2.Port {
	return l.ports[portKey{l.standings[address].on.Index, address.Is6()}]
}
