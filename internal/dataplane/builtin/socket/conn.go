// Package socket provides buffered connections that have a buffer only while there are bytes in it,
// so that an idle connection costs almost no memory. The builtin proxy uses them for clients and for backends.
//
// Start in conn.go, then read read.go and write.go. buffers.go has the pool of buffers, tls.go adds TLS,
// and raw_linux.go has the system calls.
//
// A block is one buffer from the pool. Its memory is reserved in the proxy's budget (package budget). A connection is
// quiet if it is open and has nothing to read, as a pooled connection to a backend should be.
package socket

import (
	"crypto/tls"
	"net"
	"net/netip"
	"syscall"
	"time"
)

// Conn is a buffered connection, with or without TLS. One goroutine may read while another writes.
// Any goroutine may close it, set its deadlines or query the state of its socket.
type Conn struct {
	// plain is the connection underneath any TLS.
	plain net.Conn
	// raw gives non-blocking access to the socket. If it is nil, reads and writes block in package net.
	raw syscall.RawConn
	// tlsConn is nil until StartTLS succeeds.
	tlsConn *tls.Conn
	buffers *Buffers
	in      input
	out     output
}

// New wraps a connection. The Conn owns the connection from then on.
func New(plain net.Conn, buffers *Buffers) *Conn {
	c := &Conn{plain: plain, raw: rawConnOf(plain), buffers: buffers}
	c.in.onReadable, c.out.onWritable = c.tryRead, c.tryWrite
	return c
}

// Close makes every read and write fail. The owner must still call Free.
func (c *Conn) Close() { _ = c.plain.Close() }

// Free closes the connection and returns its buffers. No other goroutine may be reading or writing.
func (c *Conn) Free() {
	c.Close()
	c.Discard(len(c.Buffered()))
	c.ReleaseReadBuffer()
	c.releaseWriteBuffer()
}

// Reset closes the connection with a TCP RST, so that the peer cannot mistake partial data for a complete message.
func (c *Conn) Reset() {
	if tcp, ok := c.plain.(*net.TCPConn); ok {
		_ = tcp.SetLinger(0)
	}
	c.Close()
}

// CloseWrite tells the peer that no more data will be sent. A connection that is not TCP is closed entirely.
func (c *Conn) CloseWrite() error {
	if c.tlsConn != nil {
		if err := c.tlsConn.CloseWrite(); err != nil {
			return err
		}
	}
	if tcp, ok := c.plain.(*net.TCPConn); ok {
		return tcp.CloseWrite()
	}
	return c.plain.Close()
}

// SetReadDeadline works as in net.Conn.
func (c *Conn) SetReadDeadline(deadline time.Time) error { return c.plain.SetReadDeadline(deadline) }

// SetWriteDeadline works as in net.Conn.
func (c *Conn) SetWriteDeadline(deadline time.Time) error { return c.plain.SetWriteDeadline(deadline) }

// AbortRead makes reads fail until the next SetReadDeadline, by setting a deadline that is long past.
func (c *Conn) AbortRead() { _ = c.plain.SetReadDeadline(time.Unix(1, 0)) }

// LocalAddr works as in net.Conn.
func (c *Conn) LocalAddr() net.Addr { return c.plain.LocalAddr() }

// RemoteAddr works as in net.Conn.
func (c *Conn) RemoteAddr() net.Addr { return c.plain.RemoteAddr() }

// AddressOf converts a TCP or UDP address. It removes any IPv6 zone, and unmaps an IPv4-mapped address.
// It returns the zero value for any other kind of address.
func AddressOf(address net.Addr) netip.AddrPort {
	known, ok := address.(interface{ AddrPort() netip.AddrPort })
	if !ok {
		return netip.AddrPort{}
	}
	return netip.AddrPortFrom(known.AddrPort().Addr().Unmap().WithZone(""), known.AddrPort().Port())
}
