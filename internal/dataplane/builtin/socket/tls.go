package socket

import (
	"bytes"
	"crypto/tls"
	"net"
)

// Secure shakes hands, with tls.Server or tls.Client, and encrypts from then on. Buffered bytes are the handshake's first.
func (c *Conn) Secure(side func(net.Conn, *tls.Config) *tls.Conn, config *tls.Config) (protocol string, err error) {
	under := &transport{Conn: c.plain, owner: c, early: bytes.Clone(c.Buffered())}
	c.Discard(len(under.early))
	c.Trim()
	secure := side(under, config)
	if err := secure.Handshake(); err != nil {
		return "", err
	}
	c.secure = secure
	return secure.ConnectionState().NegotiatedProtocol, nil
}

// Handshake is what Secure settled.
func (c *Conn) Handshake() tls.ConnectionState { return c.secure.ConnectionState() }

// transport is what crypto/tls reads from. During a Fill it does not block, so the wait needs no buffer.
type transport struct {
	net.Conn
	owner *Conn
	early []byte
}

func (t *transport) Read(into []byte) (int, error) {
	if len(t.early) == 0 {
		t.early = nil
		return t.owner.receive(into)
	}
	count := copy(into, t.early)
	t.early = t.early[count:]
	return count, nil
}

func (t *transport) Write(record []byte) (int, error) {
	if err := t.owner.transmit(record); err != nil {
		return 0, err
	}
	return len(record), nil
}
