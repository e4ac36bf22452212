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

// ConnAddrs are the addresses of a client's connection.
type ConnAddrs struct{ Client, Server netip.AddrPort }

// ReadProxyHeader consumes a PROXY header of either version. One that names nobody, as a health check's does, leaves the ends as they are.
func ReadProxyHeader(conn *socket.Conn, ends *ConnAddrs) error {
	for {
		length, err := parseProxyHeader(conn.Buffered(), ends)
		if length > 0 || err != nil {
			conn.Discard(length)
			return err
		}
		if err := conn.Fill(); err != nil {
			return err
		}
	}
}

// parseProxyHeader returns the header's length, or zero if more is to come.
func parseProxyHeader(received []byte, ends *ConnAddrs) (int, error) {
	length, err := proxyHeaderLength(received)
	if length == 0 || length > len(received) {
		return 0, err
	}
	header, err := proxyproto.Read(bufio.NewReaderSize(bytes.NewReader(received[:length]), length))
	if err != nil {
		return 0, err
	}
	if client, server, ok := header.TCPAddrs(); ok && header.Command.IsProxy() {
		*ends = ConnAddrs{socket.AddressOf(client), socket.AddressOf(server)}
	}
	return length, nil
}

// proxyHeaderLength finds the header's end, since the library would read past it.
func proxyHeaderLength(received []byte) (int, error) {
	const maxText, fixedBinary, maxBinary = 107, 16, 4 << 10
	begins := func(signature []byte) bool {
		return bytes.HasPrefix(signature, received[:min(len(received), len(signature))])
	}
	switch {
	case begins(proxyproto.SIGV1):
		if length := bytes.IndexByte(received[:min(len(received), maxText)], '\n') + 1; length > 0 || len(received) < maxText {
			return length, nil
		}
	case !begins(proxyproto.SIGV2):
		return 0, errors.New("the connection does not begin with a PROXY header")
	case len(received) < fixedBinary:
		return 0, nil
	default:
		if length := fixedBinary + int(binary.BigEndian.Uint16(received[fixedBinary-2:])); length <= maxBinary {
			return length, nil
		}
	}
	return 0, errors.New("the PROXY header is too long")
}

// FormatProxyHeader is the header, of version 1 or 2, that tells a backend of these ends. With none it marks a health check.
func FormatProxyHeader(version uint8, ends ConnAddrs) ([]byte, error) {
	if !ends.Client.IsValid() {
		return proxyproto.HeaderProxyFromAddrs(version, nil, nil).Format()
	}
	return proxyproto.HeaderProxyFromAddrs(version, net.TCPAddrFromAddrPort(ends.Client), net.TCPAddrFromAddrPort(ends.Server)).Format()
}
