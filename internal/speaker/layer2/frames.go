package layer2

import (
	"encoding/binary"
	"net"
	"net/netip"

	"github.com/mdlayher/arp"
	"github.com/mdlayher/ndp"
)

const (
	ipv6HeaderSize = 40
	protocolICMPv6 = 58
	etherTypeIPv4  = 0x0800
)

// Frame is what an ARP or NDP packet from another machine means.
type Frame struct {
	MAC [6]byte
	// Has, if valid, is an IP that the sender says is its own.
	Has netip.Addr
	// Asks, if valid, is an IP that it looks for, and Source where the answer goes.
	Asks, Source netip.Addr
}

// outgoing is a packet without its Ethernet header.
type outgoing struct {
	to      [6]byte
	payload []byte
}

func parseARP(payload []byte) (Frame, bool) {
	var p arp.Packet
	// The lengths are checked first: the library expects them to be sane.
	if len(payload) < 28 || payload[4] != 6 || payload[5] != 4 || p.UnmarshalBinary(payload) != nil || p.ProtocolType != etherTypeIPv4 {
		return Frame{}, false
	}
	f := Frame{MAC: [6]byte(p.SenderHardwareAddr), Source: p.SenderIP}
	if !p.SenderIP.IsUnspecified() {
		f.Has = p.SenderIP
	}
	if p.Operation == arp.OperationRequest && p.TargetIP != p.SenderIP {
		f.Asks = p.TargetIP
	}
	return f, true
}

func parseNDP(packet []byte, from [6]byte) (Frame, bool) {
	// A hop limit of 255 shows that no router passed it on.
	if len(packet) < ipv6HeaderSize || packet[6] != protocolICMPv6 || packet[7] != ndp.HopLimit {
		return Frame{}, false
	}
	end := ipv6HeaderSize + int(binary.BigEndian.Uint16(packet[4:]))
	if end > len(packet) || end < ipv6HeaderSize+24 {
		return Frame{}, false
	}
	// Options are left out: the frame's own source says as much, and they are the risky part to parse.
	message, err := ndp.ParseMessage(packet[ipv6HeaderSize : ipv6HeaderSize+24])
	if err != nil {
		return Frame{}, false
	}
	f := Frame{MAC: from, Source: netip.AddrFrom16([16]byte(packet[8:]))}
	switch message := message.(type) {
	case *ndp.NeighborSolicitation:
		f.Asks = message.TargetAddress
	case *ndp.NeighborAdvertisement:
		f.Has = message.TargetAddress
	default:
		return Frame{}, false
	}
	return f, true
}

// announcement makes every neighbour that knows the address learn this interface's MAC.
func (i Interface) announcement(address netip.Addr) []outgoing {
	if address.Is6() {
		return i.advertisement(address, netip.IPv6LinkLocalAllNodes(), [6]byte{})
	}
	// Some devices heed only a request, and some only a reply.
	return append(
		i.arp(arp.OperationRequest, broadcast(), address, [6]byte{}, address),
		i.arp(arp.OperationReply, broadcast(), address, i.MAC, address)...)
}

// probe asks who has an address, without teaching anyone that we do.
func (i Interface) probe(address netip.Addr) []outgoing {
	if address.Is4() {
		return i.arp(arp.OperationRequest, broadcast(), netip.IPv4Unspecified(), [6]byte{}, address)
	}
	// Not from the unspecified address, which would make a host that is just adding
	// the address give it up, and which announcers in user space may not answer.
	group, err := ndp.SolicitedNodeMulticast(address)
	if err != nil {
		return nil
	}
	return icmpv6(i.linkLocal(), group, [6]byte{}, &ndp.NeighborSolicitation{
		TargetAddress: address,
		Options:       []ndp.Option{&ndp.LinkLayerAddress{Direction: ndp.Source, Addr: i.MAC[:]}},
	})
}

// check asks a known neighbour for its MAC by unicast, as the kernel does to see that it is still there.
func (i Interface) check(neighbour netip.Addr, mac [6]byte) []outgoing {
	source, ok := i.SourceFor(neighbour)
	switch {
	case !ok:
		return nil
	case neighbour.Is4():
		return i.arp(arp.OperationRequest, mac, source, [6]byte{}, neighbour)
	}
	return icmpv6(source, neighbour, mac, &ndp.NeighborSolicitation{
		TargetAddress: neighbour,
		Options:       []ndp.Option{&ndp.LinkLayerAddress{Direction: ndp.Source, Addr: i.MAC[:]}},
	})
}

// SourceFor is the interface's own address on a neighbour's subnet, if it has one.
func (i Interface) SourceFor(neighbour netip.Addr) (netip.Addr, bool) {
	for _, prefix := range i.Prefixes {
		if prefix.Contains(neighbour) && prefix.Addr() != neighbour {
			return prefix.Addr(), true
		}
	}
	return netip.Addr{}, false
}

func (i Interface) answer(question Frame) []outgoing {
	switch {
	case question.Asks.Is4():
		return i.arp(arp.OperationReply, question.MAC, question.Asks, question.MAC, question.Source)
	case question.Source.IsUnspecified():
		return i.announcement(question.Asks)
	}
	return i.advertisement(question.Asks, question.Source, question.MAC)
}

func (i Interface) arp(op arp.Operation, to [6]byte, sender netip.Addr, targetMAC [6]byte, target netip.Addr) []outgoing {
	p, err := arp.NewPacket(op, i.MAC[:], sender, targetMAC[:], target)
	if err != nil {
		return nil
	}
	payload, err := p.MarshalBinary()
	if err != nil {
		return nil
	}
	return []outgoing{{to, payload}}
}

func (i Interface) advertisement(address, to netip.Addr, toMAC [6]byte) []outgoing {
	return icmpv6(address, to, toMAC, &ndp.NeighborAdvertisement{
		Solicited: !to.IsMulticast(), Override: true, TargetAddress: address,
		Options: []ndp.Option{&ndp.LinkLayerAddress{Direction: ndp.Target, Addr: net.HardwareAddr(i.MAC[:])}},
	})
}

func icmpv6(source, destination netip.Addr, to [6]byte, message ndp.Message) []outgoing {
	body, err := ndp.MarshalMessageChecksum(message, source, destination)
	if err != nil {
		return nil
	}
	src, dst := source.As16(), destination.As16()
	if destination.IsMulticast() {
		to = [6]byte{0x33, 0x33, dst[12], dst[13], dst[14], dst[15]}
	}
	packet := append(make([]byte, 0, ipv6HeaderSize+len(body)), 6<<4, 0, 0, 0, 0, byte(len(body)), protocolICMPv6, ndp.HopLimit)
	return []outgoing{{to, append(append(append(packet, src[:]...), dst[:]...), body...)}}
}

func broadcast() [6]byte { return [6]byte{0xff, 0xff, 0xff, 0xff, 0xff, 0xff} }
