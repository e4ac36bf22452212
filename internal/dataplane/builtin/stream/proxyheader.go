package stream

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"net"
	"net/netip"

	"github.com/pires/go-proxyproto"

	"github.com/berth-lb/berth/internal/dataplane/builtin/socket"
)

// ConnAddrs are the addresses of the two ends of a client's connection.
type ConnAddrs struct{ Client, Server netip.AddrPort }

// ReadProxyHeader consumes a PROXY protocol header of version 1 or 2, and stores its addresses in addrs.
// A header with no addresses, such as a health check sends, leaves addrs unchanged.
func ReadProxyHeader(conn *socket.Conn, addrs *ConnAddrs) error {
	for {
		length, err := parseProxyHeader(conn.Buffered(), addrs)
		if length > 0 || err != nil {
			conn.Discard(length)
			return err
		}
		if err := conn.Fill(); err != nil {
			return err
		}
	}
}

// parseProxyHeader stores a header's addresses in addrs and returns the header's length. It returns zero if the header is incomplete.
func parseProxyHeader(received []byte, addrs *ConnAddrs) (int, error) {
	length, err := proxyHeaderLength(received)
	if length == 0 || length > len(received) {
		return 0, err
	}
	header, err := proxyproto.Read(bufio.NewReaderSize(bytes.NewReader(received[:length]), length))
	if err != nil {
		return 0, err
	}
	if client, server, ok := header.TCPAddrs(); ok && header.Command.IsProxy() {
		*addrs = ConnAddrs{socket.AddressOf(client), socket.AddressOf(server)}
	}
	return length, nil
}

// proxyHeaderLength returns the length of the header that the received bytes start with, or zero if the length is not
// known yet. Package proxyproto must be given only the header, because it would read past the header's end.
func proxyHeaderLength(received []byte) (int, error) {
	const (
		// The protocol limits a version 1 header to this many bytes.
		maxV1Length = 107
		// The fixed part of a version 2 header ends with two bytes that give the length of the rest.
		fixedV2Length = 16
		// This limit is Berth's own. The protocol allows about 64 KiB, all of which would have to be buffered.
		maxV2Length = 4 << 10
	)
	mayStartWith := func(signature []byte) bool {
		return bytes.HasPrefix(signature, received[:min(len(received), len(signature))])
	}
	switch {
	case mayStartWith(proxyproto.SIGV1):
		// A version 1 header ends at the first newline. The length is zero if no newline has arrived.
		length := bytes.IndexByte(received[:min(len(received), maxV1Length)], '\n') + 1
		// Return the length, or zero if there is still room for a newline. Otherwise the header is too long.
		if length > 0 || len(received) < maxV1Length {
			return length, nil
		}
	case !mayStartWith(proxyproto.SIGV2):
		return 0, errors.New("the connection does not begin with a PROXY header")
	case len(received) < fixedV2Length:
		return 0, nil
	default:
		length := fixedV2Length + int(binary.BigEndian.Uint16(received[fixedV2Length-2:]))
		if length <= maxV2Length {
			return length, nil
		}
	}
	return 0, errors.New("the PROXY header is too long")
}

// FormatProxyHeader returns a PROXY protocol header, of version 1 or 2, that gives a backend these addresses. With the
// zero ConnAddrs, the header marks the connection as the proxy's own, as for a health check.
func FormatProxyHeader(version uint8, addrs ConnAddrs) ([]byte, error) {
	if !addrs.Client.IsValid() {
		return proxyproto.HeaderProxyFromAddrs(version, nil, nil).Format()
	}
	client, server := net.TCPAddrFromAddrPort(addrs.Client), net.TCPAddrFromAddrPort(addrs.Server)
	return proxyproto.HeaderProxyFromAddrs(version, client, server).Format()
}
