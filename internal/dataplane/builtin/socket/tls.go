package socket

import (
	"bytes"
	"crypto/tls"
	"net"
)

// StartTLS does a TLS handshake, encrypts the connection from then on, and returns the protocol that ALPN chose. side is
// tls.Server or tls.Client. Bytes that are already buffered are taken as the start of the handshake.
func (c *Conn) StartTLS(side func(net.Conn, *tls.Config) *tls.Conn, config *tls.Config) (protocol string, err error) {
	transport := &tlsTransport{Conn: c.plain, owner: c, alreadyRead: bytes.Clone(c.Buffered())}
	c.Discard(len(transport.alreadyRead))
	c.ReleaseReadBuffer()
	tlsConn := side(transport, config)
	if err := tlsConn.Handshake(); err != nil {
		return "", err
	}
	c.tlsConn = tlsConn
	return tlsConn.ConnectionState().NegotiatedProtocol, nil
}

// TLSState returns the result of the handshake. StartTLS must have succeeded.
func (c *Conn) TLSState() tls.ConnectionState { return c.tlsConn.ConnectionState() }

// tlsTransport is the connection underneath crypto/tls.
// Its Read does not block during a Fill, so a TLS connection can also wait without a buffer.
type tlsTransport struct {
	net.Conn
	owner *Conn
	// alreadyRead has the bytes that were buffered before the handshake began.
	alreadyRead []byte
}

func (t *tlsTransport) Read(into []byte) (int, error) {
	if len(t.alreadyRead) == 0 {
		t.alreadyRead = nil
		return t.owner.receive(into)
	}
	count := copy(into, t.alreadyRead)
	t.alreadyRead = t.alreadyRead[count:]
	return count, nil
}

func (t *tlsTransport) Write(record []byte) (int, error) {
	if err := t.owner.transmit(record); err != nil {
		return 0, err
	}
	return len(record), nil
}
