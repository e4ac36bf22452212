package stream

import (
	"crypto/tls"
	"errors"
	"io"
	"net"

	"github.com/berth-lb/berth/internal/dataplane/builtin/socket"
)

// PeekServerName reads the name in a TLS ClientHello, and leaves the hello buffered. It is "" if there is none.
func PeekServerName(conn *socket.Conn) (name string) {
	_ = tls.Server(&peeker{conn: conn}, &tls.Config{GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		name = hello.ServerName
		return nil, errors.New("the hello was only to be read")
	}}).Handshake()
	return name
}

// peeker reads without consuming, and sends nothing. A handshake calls none of its other methods.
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
