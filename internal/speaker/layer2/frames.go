package layer2

import (
	"encoding/binary"
	"net"
	"net/netip"

	"github.com/mdlayher/arp"
	"github.com/mdlayher/ndp"
)

// This file builds and parses ARP packets, for IPv4, and NDP packets, for IPv6. In NDP, a solicitation is a request and
// an advertisement is a reply.

const (
	arpSize        = 28
	ipv6HeaderSize = 40
	// ndpSize is the size of a neighbour solicitation or advertisement without its options.
	ndpSize        = 24
	protocolICMPv6 = 58
	etherTypeIPv4  = 0x0800
)

// Frame has the facts that the speaker needs from another machine's ARP or NDP packet.
type Frame struct {
	// MAC is the sender's MAC.
	MAC [6]byte
	// AnnouncedIP is an IP that the sender says is its own. It is zero if the packet says no such thing.
	AnnouncedIP netip.Addr
	// RequestedIP is an IP whose MAC the sender asks for. It is zero if the packet is not a request.
	RequestedIP netip.Addr
	// Source is the sender's IP, to which an answer goes.
	Source netip.Addr
}

// outgoing is a packet to send, without its Ethernet header, and the MAC to send it to.
type outgoing struct {
	to      [6]byte
	payload []byte
}

// parseARP reads an ARP packet. It returns false unless the packet is valid, and is for IPv4 over Ethernet.
func parseARP(payload []byte) (Frame, bool) {
	// The library trusts the lengths of the MAC and the IP in the packet, so check them first.
	const macLengthAt, ipLengthAt = 4, 5
	if len(payload) < arpSize || payload[macLengthAt] != 6 || payload[ipLengthAt] != 4 {
		return Frame{}, false
	}
	var p arp.Packet
	if p.UnmarshalBinary(payload) != nil || p.ProtocolType != etherTypeIPv4 {
		return Frame{}, false
	}
	f := Frame{MAC: [6]byte(p.SenderHardwareAddr), Source: p.SenderIP}
	// A probe has the sender IP 0.0.0.0, and so announces nothing.
	if !p.SenderIP.IsUnspecified() {
		f.AnnouncedIP = p.SenderIP
	}
	// A request for the sender's own IP is a gratuitous ARP, which needs no answer.
	if p.Operation == arp.OperationRequest && p.TargetIP != p.SenderIP {
		f.RequestedIP = p.TargetIP
	}
	return f, true
}

// parseNDP reads an IPv6 packet from the given MAC. It returns false unless the packet is a neighbour solicitation or
// advertisement.
func parseNDP(packet []byte, from [6]byte) (Frame, bool) {
	// In the IPv6 header, bytes 4 and 5 are the payload's length, byte 6 its protocol, byte 7 the hop limit, and the
	// source starts at byte 8. A hop limit of 255 shows that no router has forwarded the packet.
	if len(packet) < ipv6HeaderSize || packet[6] != protocolICMPv6 || packet[7] != ndp.HopLimit {
		return Frame{}, false
	}
	end := ipv6HeaderSize + int(binary.BigEndian.Uint16(packet[4:]))
	if end > len(packet) || end < ipv6HeaderSize+ndpSize {
		return Frame{}, false
	}
	// The options are not parsed. They would only repeat the sender's MAC, and they are the risky part to parse.
	message, err := ndp.ParseMessage(packet[ipv6HeaderSize : ipv6HeaderSize+ndpSize])
	if err != nil {
		return Frame{}, false
	}
	f := Frame{MAC: from, Source: netip.AddrFrom16([16]byte(packet[8:]))}
	switch message := message.(type) {
	case *ndp.NeighborSolicitation:
		f.RequestedIP = message.TargetAddress
	case *ndp.NeighborAdvertisement:
		f.AnnouncedIP = message.TargetAddress
	default:
		return Frame{}, false
	}
	return f, true
}

// announcement builds the gratuitous ARP or the neighbour advertisement for an address. It makes every neighbour that
// has the address in its cache store this interface's MAC.
func (i Interface) announcement(address netip.Addr) []outgoing {
	if address.Is6() {
		return i.advertisement(address, netip.IPv6LinkLocalAllNodes(), [6]byte{})
	}
	// Some devices heed only a request, and some only a reply.
	return append(
		i.arp(arp.OperationRequest, broadcast(), address, [6]byte{}, address),
		i.arp(arp.OperationReply, broadcast(), address, i.MAC, address)...)
}

// probe builds a request that asks who has an address. It does not make any neighbour think that this node has the
// address.
func (i Interface) probe(address netip.Addr) []outgoing {
	if address.Is4() {
		return i.arp(arp.OperationRequest, broadcast(), netip.IPv4Unspecified(), [6]byte{}, address)
	}
	// The source is the link-local address. A solicitation from the unspecified address would make a machine that is
	// just adding the address give it up. Announcers in user space also might not answer it.
	group, err := ndp.SolicitedNodeMulticast(address)
	if err != nil {
		return nil
	}
	return icmpv6(i.linkLocal(), group, [6]byte{}, &ndp.NeighborSolicitation{
		TargetAddress: address,
		Options:       []ndp.Option{&ndp.LinkLayerAddress{Direction: ndp.Source, Addr: i.MAC[:]}},
	})
}

// unicastProbe builds a request that asks a known neighbour for its MAC. The kernel sends the same request to check
// that a neighbour is still there.
func (i Interface) unicastProbe(neighbour netip.Addr, mac [6]byte) []outgoing {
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

// SourceFor returns the interface's own IP on a neighbour's subnet. It returns false if there is none.
func (i Interface) SourceFor(neighbour netip.Addr) (netip.Addr, bool) {
	for _, prefix := range i.Prefixes {
		if prefix.Contains(neighbour) && prefix.Addr() != neighbour {
			return prefix.Addr(), true
		}
	}
	return netip.Addr{}, false
}

// answer builds the reply to a request for a held address.
func (i Interface) answer(request Frame) []outgoing {
	switch {
	case request.RequestedIP.Is4():
		return i.arp(arp.OperationReply, request.MAC, request.RequestedIP, request.MAC, request.Source)
	case request.Source.IsUnspecified():
		// The sender is doing duplicate address detection. It has no IP yet, so the reply goes to all nodes.
		return i.announcement(request.RequestedIP)
	}
	return i.advertisement(request.RequestedIP, request.Source, request.MAC)
}

// arp builds an ARP packet from this interface. It returns nil if an IP is not a valid IPv4 address.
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

// advertisement builds a neighbour advertisement, which says that the address is at this interface's MAC.
func (i Interface) advertisement(address, to netip.Addr, toMAC [6]byte) []outgoing {
	return icmpv6(address, to, toMAC, i.advertisementMessage(address, !to.IsMulticast()))
}

func (i Interface) advertisementMessage(address netip.Addr, solicited bool) *ndp.NeighborAdvertisement {
	return &ndp.NeighborAdvertisement{
		Solicited:     solicited,
		Override:      true,
		TargetAddress: address,
		Options:       []ndp.Option{&ndp.LinkLayerAddress{Direction: ndp.Target, Addr: net.HardwareAddr(i.MAC[:])}},
	}
}

// icmpv6 wraps an NDP message in an IPv6 packet. For a multicast destination it ignores the given MAC, and uses the
// group's MAC, which is 33:33 followed by the group's last four bytes.
func icmpv6(source, destination netip.Addr, to [6]byte, message ndp.Message) []outgoing {
	body, err := ndp.MarshalMessageChecksum(message, source, destination)
	if err != nil {
		return nil
	}
	src, dst := source.As16(), destination.As16()
	if destination.IsMulticast() {
		to = [6]byte{0x33, 0x33, dst[12], dst[13], dst[14], dst[15]}
	}
	packet := make([]byte, 0, ipv6HeaderSize+len(body))
	packet = append(packet, 6<<4, 0, 0, 0) // This is the version, with no traffic class and no flow label.
	packet = append(packet, 0, byte(len(body)), protocolICMPv6, ndp.HopLimit)
	packet = append(packet, src[:]...)
	packet = append(packet, dst[:]...)
	packet = append(packet, body...)
	return []outgoing{{to, packet}}
}

func broadcast() [6]byte { return [6]byte{0xff, 0xff, 0xff, 0xff, 0xff, 0xff} }
