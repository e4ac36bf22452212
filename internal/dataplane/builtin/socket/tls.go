package socket

import (
	"bytes"
	"crypto/tls"
	"net"
)

// StartTLS shakes hands, with tls.Server or tls.Client, and encrypts from then on. Buffered bytes are the handshake's first.
func (c *Conn) StartTLS(side func(net.Conn, *tls.Config) *tls.Conn, config *tls.Config) (protocol string, err error) {
	under := &tlsTransport{Conn: c.plain, owner: c, alreadyRead: bytes.Clone(c.Buffered())}
	c.Discard(len(under.alreadyRead))
	c.ReleaseReadBuffer()
	secure := side(under, config)
	if err := secure.Handshake(); err != nil {
		return "", err
	}
	c.tlsConn = secure
	return secure.ConnectionState().NegotiatedProtocol, nil
}

// TLSState is what Secure settled.
func (c *Conn) TLSState() tls.ConnectionState { return c.tlsConn.ConnectionState() }

// tlsTransport is what crypto/tls reads from. During a Fill it does not block, so the wait needs no buffer.
type tlsTransport struct {
	net.Conn
	owner       *Conn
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
