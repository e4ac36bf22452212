// Package socket is connections that hold a buffer only while bytes are in it,
// so that one which waits costs next to nothing.
package socket

import (
	"crypto/tls"
	"net"
	"net/netip"
	"syscall"
	"time"
)

// Conn is a buffered connection, plain or TLS. One goroutine may read while another
// writes. Close, the deadlines and the questions about the peer are for any goroutine.
type Conn struct {
	plain net.Conn
	// raw is nil where reads and writes have to block, as package net's do.
	raw     syscall.RawConn
	tlsConn *tls.Conn
	buffers *Buffers
	in      input
	out     output
}

// New takes over a connection.
func New(plain net.Conn, buffers *Buffers) *Conn {
	c := &Conn{plain: plain, raw: rawConnOf(plain), buffers: buffers}
	c.in.onReadable, c.out.onWritable = c.tryRead, c.tryWrite
	return c
}

// Close makes every read and write fail. The owner still calls Free.
func (c *Conn) Close() { _ = c.plain.Close() }

// Free closes the connection and returns its buffers. Nothing else may be using it.
func (c *Conn) Free() {
	c.Close()
	c.Discard(len(c.Buffered()))
	c.ReleaseReadBuffer()
	c.releaseWriteBuffer()
}

// Reset closes so that the peer sees an error, and cannot take what it got for the whole.
func (c *Conn) Reset() {
	if tcp, ok := c.plain.(*net.TCPConn); ok {
		_ = tcp.SetLinger(0)
	}
	c.Close()
}

// CloseWrite tells the peer that nothing more comes.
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

// SetReadDeadline is net.Conn's.
func (c *Conn) SetReadDeadline(deadline time.Time) error { return c.plain.SetReadDeadline(deadline) }

// SetWriteDeadline is net.Conn's.
func (c *Conn) SetWriteDeadline(deadline time.Time) error { return c.plain.SetWriteDeadline(deadline) }

// AbortRead makes reads fail until the next SetReadDeadline.
func (c *Conn) AbortRead() { _ = c.plain.SetReadDeadline(time.Unix(1, 0)) }

// LocalAddr is net.Conn's.
func (c *Conn) LocalAddr() net.Addr { return c.plain.LocalAddr() }

// RemoteAddr is net.Conn's.
func (c *Conn) RemoteAddr() net.Addr { return c.plain.RemoteAddr() }

// AddressOf gives a TCP or UDP address with no zone, and IPv4 as itself.
func AddressOf(address net.Addr) netip.AddrPort {
	known, ok := address.(interface{ AddrPort() netip.AddrPort })
	if !ok {
		return netip.AddrPort{}
	}
	return netip.AddrPortFrom(known.AddrPort().Addr().Unmap().WithZone(""), known.AddrPort().Port())
}
