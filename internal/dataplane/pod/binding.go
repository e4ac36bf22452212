package pod

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"syscall"

	"github.com/berth-lb/berth/internal/routing"
)

// binder opens sockets on the given addresses, or on all addresses if there are none. It records the ports that are
// already in use.
type binder struct {
	addresses []netip.Addr
	// taken lists the ports that another program already uses, in the form 80/TCP.
	taken []string
}

func portName(spec routing.Listener) string {
	if spec.Protocol == routing.UDP {
		return fmt.Sprintf("%d/UDP", spec.Port)
	}
	return fmt.Sprintf("%d/TCP", spec.Port)
}

// listenAddresses returns the addresses to listen on for a port, in the form that net.Listen takes.
func (b *binder) listenAddresses(port uint16) []string {
	if len(b.addresses) == 0 {
		return []string{":" + strconv.Itoa(int(port))}
	}
	var joined []string
	for _, address := range b.addresses {
		joined = append(joined, netip.AddrPortFrom(address, port).String())
	}
	return slices.Compact(joined)
}

func (b *binder) config() *net.ListenConfig {
	config := &net.ListenConfig{Control: freeBind}
	config.SetMultipathTCP(false) // A Multipath TCP socket cannot take the SYN filter that a drain needs.
	return config
}

func (b *binder) listen(spec routing.Listener) ([]*net.TCPListener, error) {
	return openAll[*net.TCPListener](b, spec, func(address string) (io.Closer, error) {
		return b.config().Listen(context.Background(), "tcp", address)
	})
}

func (b *binder) listenUDP(spec routing.Listener) ([]*net.UDPConn, error) {
	return openAll[*net.UDPConn](b, spec, func(address string) (io.Closer, error) {
		return b.config().ListenPacket(context.Background(), "udp", address)
	})
}

// openAll opens all of a listener's sockets, or none.
func openAll[S io.Closer](b *binder, spec routing.Listener, open func(address string) (io.Closer, error)) ([]S, error) {
	var sockets []S
	for _, address := range b.listenAddresses(spec.Port) {
		socket, err := open(address)
		if err != nil {
			for _, opened := range sockets {
				_ = opened.Close()
			}
			if errors.Is(err, syscall.EADDRINUSE) {
				b.taken = append(b.taken, portName(spec))
			}
			return nil, err
		}
		sockets = append(sockets, socket.(S))
	}
	return sockets, nil
}
