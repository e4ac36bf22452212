package traffic

import (
	"context"
	"errors"
	"math/rand/v2"
	"net"
	"sync/atomic"
	"syscall"
)

// These ports are below Linux's ephemeral range, so no other client takes one by chance.
const firstPort, portCount = 10_000, 22_000

// sourcePorts hands out each port once, until all have been used.
type sourcePorts struct{ next atomic.Uint32 }

func newSourcePorts() *sourcePorts {
	ports := &sourcePorts{}
	ports.next.Store(rand.Uint32N(portCount))
	return ports
}

// dial connects from the next port that is free.
func (p *sourcePorts) dial(ctx context.Context, dialer net.Dialer, network, address string) (net.Conn, error) {
	for {
		dialer.LocalAddr = &net.TCPAddr{Port: firstPort + int(p.next.Add(1)%portCount)}
		conn, err := dialer.DialContext(ctx, network, address)
		if !errors.Is(err, syscall.EADDRINUSE) || ctx.Err() != nil {
			return conn, err
		}
	}
}
