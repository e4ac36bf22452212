package stream

import (
	"crypto/tls"
	"errors"
	"io"
	"net"

	"github.com/berth-lb/berth/internal/dataplane/builtin/socket"
)

// PeekServerName returns the server name (SNI) in a TLS ClientHello, or "" if there is none.
// The ClientHello stays buffered, so the caller can still do the handshake or forward the bytes.
func PeekServerName(conn *socket.Conn) (name string) {
	// crypto/tls parses a ClientHello only during a handshake, so start one and then abort it.
	noteNameAndAbort := func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		name = hello.ServerName
		return nil, errors.New("the handshake was started only to read the ClientHello")
	}
	_ = tls.Server(&peeker{conn: conn}, &tls.Config{GetConfigForClient: noteNameAndAbort}).Handshake()
	return name
}

// peeker is a net.Conn that reads without consuming, and refuses to write.
// The embedded net.Conn is nil, because a handshake calls no other method.
type peeker struct {
	net.Conn
	conn   *socket.Conn
	offset int
}

func (p *peeker) Read(into []byte) (int, error) {
	if p.offset == len(p.conn.Buffered()) {
		if err := p.conn.Fill(); err != nil {
			return 0, err
		}
	}
	count := copy(into, p.conn.Buffered()[p.offset:])
	p.offset += count
	return count, nil
}

func (*peeker) Write([]byte) (int, error) { return 0, io.ErrClosedPipe }
