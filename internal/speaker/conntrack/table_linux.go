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

// Remove deletes the entries that stale picks, and counts them. It reads the table as a stream,
// since a busy node has hundreds of thousands of entries.
func Remove(stale func(Flow) bool) (int, error) {
	var removed int
	var removeErr error
	dump := newRequest(nl.IPCTNL_MSG_CT_GET, unix.NLM_F_DUMP, unix.AF_UNSPEC)
	err := dump.ExecuteIter(unix.NETLINK_NETFILTER, 0, func(entry []byte) bool {
		flow, ok := parseFlow(entry)
		if !ok || !stale(flow) {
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

// removeEntry takes an entry that parseFlow has accepted, since a request that names no connection would empty the table.
// The entry has the kernel's ID, so a newer connection between the same ports is left alone.
func removeEntry(entry []byte) error {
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
	family, source, destination := uint8(unix.AF_INET), nl.CTA_IP_V4_SRC, nl.CTA_IP_V4_DST
	if to.Addr().Is6() {
		family, source, destination = unix.AF_INET6, nl.CTA_IP_V6_SRC, nl.CTA_IP_V6_DST
	}
	tuple := nl.NewRtAttr(unix.NLA_F_NESTED|nl.CTA_TUPLE_ORIG, nil)
	addresses := tuple.AddRtAttr(unix.NLA_F_NESTED|nl.CTA_TUPLE_IP, nil)
	addresses.AddRtAttr(source, from.Addr().AsSlice())
	addresses.AddRtAttr(destination, to.Addr().AsSlice())
	ports := tuple.AddRtAttr(unix.NLA_F_NESTED|nl.CTA_TUPLE_PROTO, nil)
	ports.AddRtAttr(nl.CTA_PROTO_NUM, []byte{protocol})
	ports.AddRtAttr(nl.CTA_PROTO_SRC_PORT, binary.BigEndian.AppendUint16(nil, from.Port()))
	ports.AddRtAttr(nl.CTA_PROTO_DST_PORT, binary.BigEndian.AppendUint16(nil, to.Port()))

	// The kernel marks its one answer as part of a list. The acknowledgement ends the wait for more.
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

// parseFlow reports false for an entry that has no ports, such as that of a ping.
func parseFlow(entry []byte) (Flow, bool) {
	if len(entry) < nl.SizeofNfgenmsg {
		return Flow{}, false
	}
	attributes := entry[nl.SizeofNfgenmsg:]
	flow := Flow{
		To:       parseEnd(attribute(attributes, nl.CTA_TUPLE_ORIG), nl.CTA_IP_V4_DST, nl.CTA_IP_V6_DST, nl.CTA_PROTO_DST_PORT),
		Endpoint: parseEnd(attribute(attributes, nl.CTA_TUPLE_REPLY), nl.CTA_IP_V4_SRC, nl.CTA_IP_V6_SRC, nl.CTA_PROTO_SRC_PORT),
	}
	return flow, flow.To.IsValid() && flow.Endpoint.IsValid()
}

// parseEnd reads one end of a tuple, or returns the zero value.
func parseEnd(tuple []byte, ipv4Kind, ipv6Kind, portKind uint16) netip.AddrPort {
	ip, ok := netip.AddrFromSlice(attribute(attribute(tuple, nl.CTA_TUPLE_IP), ipv4Kind, ipv6Kind))
	port := attribute(attribute(tuple, nl.CTA_TUPLE_PROTO), portKind)
	if !ok || len(port) != 2 {
		return netip.AddrPort{}
	}
	return netip.AddrPortFrom(ip, binary.BigEndian.Uint16(port))
}

// attribute is the value of the first attribute of one of the kinds, or nil.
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
