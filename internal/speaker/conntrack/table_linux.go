package conntrack

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// This file reads and deletes entries of the kernel's connection tracking table over netlink. Each entry has two
// tuples, which are the IPs and ports of the original direction and of the replies.

// Remove deletes the entries for which isStale returns true, and returns how many it deleted. It reads the table as a
// stream, because a busy node has hundreds of thousands of entries.
func Remove(isStale func(Flow) bool) (int, error) {
	var removed int
	var removeErr error
	dump := newRequest(nl.IPCTNL_MSG_CT_GET, unix.NLM_F_DUMP, unix.AF_UNSPEC)
	err := dump.ExecuteIter(unix.NETLINK_NETFILTER, 0, func(entry []byte) bool {
		flow, ok := parseFlow(entry)
		if !ok || !isStale(flow) {
			return true
		}
		removeErr = removeEntry(entry)
		if removeErr == nil {
			removed++
		}
		return removeErr == nil
	})
	if err != nil {
		return removed, fmt.Errorf("list the tracked connections: %w", err)
	}
	return removed, removeErr
}

func newRequest(operation, flags int, family uint8) *nl.NetlinkRequest {
	request := nl.NewNetlinkRequest(unix.NFNL_SUBSYS_CTNETLINK<<8|operation, flags)
	request.AddData(&nl.Nfgenmsg{NfgenFamily: family, Version: nl.NFNETLINK_V0})
	return request
}

// removeEntry deletes one entry. Pass only an entry that parseFlow has accepted, because a request that names no
// connection would empty the whole table. The entry includes the kernel's ID, so a newer connection between the same
// ports is not deleted.
func removeEntry(entry []byte) error {
	// The entry's first byte is its IP family, and its attributes follow the header.
	request := newRequest(nl.IPCTNL_MSG_CT_DELETE, unix.NLM_F_ACK, entry[0])
	request.AddRawData(entry[nl.SizeofNfgenmsg:])
	_, err := request.Execute(unix.NETLINK_NETFILTER, 0)
	if err != nil && !errors.Is(err, unix.ENOENT) {
		return fmt.Errorf("remove a tracked connection: %w", err)
	}
	return nil
}

// takeEntry reads the entry of one connection, and removes it.
func takeEntry(protocol uint8, from, to netip.AddrPort) (Flow, error) {
	family := uint8(unix.AF_INET)
	source, destination := nl.CTA_IP_V4_SRC, nl.CTA_IP_V4_DST
	if to.Addr().Is6() {
		family = unix.AF_INET6
		source, destination = nl.CTA_IP_V6_SRC, nl.CTA_IP_V6_DST
	}
	tuple := nl.NewRtAttr(unix.NLA_F_NESTED|nl.CTA_TUPLE_ORIG, nil)
	addresses := tuple.AddRtAttr(unix.NLA_F_NESTED|nl.CTA_TUPLE_IP, nil)
	addresses.AddRtAttr(source, from.Addr().AsSlice())
	addresses.AddRtAttr(destination, to.Addr().AsSlice())
	ports := tuple.AddRtAttr(unix.NLA_F_NESTED|nl.CTA_TUPLE_PROTO, nil)
	ports.AddRtAttr(nl.CTA_PROTO_NUM, []byte{protocol})
	ports.AddRtAttr(nl.CTA_PROTO_SRC_PORT, binary.BigEndian.AppendUint16(nil, from.Port()))
	ports.AddRtAttr(nl.CTA_PROTO_DST_PORT, binary.BigEndian.AppendUint16(nil, to.Port()))

	// The kernel marks its single answer as part of a list. Without an acknowledgement, the library would wait for
	// more.
	request := newRequest(nl.IPCTNL_MSG_CT_GET, unix.NLM_F_ACK, family)
	request.AddData(tuple)
	entries, err := request.Execute(unix.NETLINK_NETFILTER, 0)
	if err != nil {
		return Flow{}, fmt.Errorf("look up the connection to %s: %w", to, err)
	}
	for _, entry := range entries {
		flow, ok := parseFlow(entry)
		if ok {
			return flow, removeEntry(entry)
		}
	}
	return Flow{}, fmt.Errorf("the kernel's entry for the connection to %s has no addresses or ports", to)
}

// parseFlow reads an entry in the kernel's netlink format. It returns false for an entry without ports, such as a
// ping's.
func parseFlow(entry []byte) (Flow, bool) {
	if len(entry) < nl.SizeofNfgenmsg {
		return Flow{}, false
	}
	attributes := entry[nl.SizeofNfgenmsg:]
	original := attribute(attributes, nl.CTA_TUPLE_ORIG)
	reply := attribute(attributes, nl.CTA_TUPLE_REPLY)
	// The endpoint that the rules chose is the source of the replies.
	flow := Flow{
		To:       parseEnd(original, nl.CTA_IP_V4_DST, nl.CTA_IP_V6_DST, nl.CTA_PROTO_DST_PORT),
		Endpoint: parseEnd(reply, nl.CTA_IP_V4_SRC, nl.CTA_IP_V6_SRC, nl.CTA_PROTO_SRC_PORT),
	}
	return flow, flow.To.IsValid() && flow.Endpoint.IsValid()
}

// parseEnd reads the source or the destination of a conntrack tuple, as the given attribute kinds select. It returns
// the zero value if the IP or the port is missing.
func parseEnd(tuple []byte, ipv4Kind, ipv6Kind, portKind uint16) netip.AddrPort {
	ip, ok := netip.AddrFromSlice(attribute(attribute(tuple, nl.CTA_TUPLE_IP), ipv4Kind, ipv6Kind))
	port := attribute(attribute(tuple, nl.CTA_TUPLE_PROTO), portKind)
	if !ok || len(port) != 2 {
		return netip.AddrPort{}
	}
	return netip.AddrPortFrom(ip, binary.BigEndian.Uint16(port))
}

// attribute returns the value of the first netlink attribute in the list that has one of the kinds, or nil.
func attribute(list []byte, kinds ...uint16) []byte {
	if len(list)%unix.NLA_ALIGNTO != 0 {
		return nil // The library would read past the end.
	}
	attributes, err := nl.ParseRouteAttr(list)
	if err != nil {
		return nil
	}
	for _, each := range attributes {
		if slices.Contains(kinds, each.Attr.Type&nl.NLA_TYPE_MASK) {
			return each.Value
		}
	}
	return nil
}
