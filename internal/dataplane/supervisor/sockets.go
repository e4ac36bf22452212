package supervisor

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"slices"
	"syscall"

	"github.com/berth-lb/berth/internal/routing"
)

type port struct {
	number uint16
	udp    bool
}

func portOf(listener routing.Listener) port {
	return port{listener.Port, listener.Protocol == routing.UDP}
}

// socket pairs the copy of a descriptor that the engine inherits with the original listener. Both are closed together.
type socket struct {
	Socket
	original io.Closer
}

// sockets holds the open listening sockets by port. They outlive each run of the engine.
type sockets map[port][]socket

// open opens the sockets that are missing. It returns the listeners that have sockets, and an error for the others.
func (all sockets) open(listeners []routing.Listener, options Options) (opened []routing.Listener, err error) {
	for _, listener := range listeners {
		if all[portOf(listener)] == nil {
			if failure := all.openOne(listener, options); failure != nil {
				err = errors.Join(err, fmt.Errorf("listener %q (%s, port %d): %w", listener.Name, listener.Protocol, listener.Port, failure))
				continue
			}
		}
		opened = append(opened, listener)
	}
	return opened, err
}

// openOne opens all sockets of one listener, or none.
func (all sockets) openOne(listener routing.Listener, options Options) error {
	var opened []socket
	var failure error
	add := func(original io.Closer, address net.Addr) {
		each := socket{original: original}
		each.Address, _ = netip.ParseAddrPort(address.String())
		err := errors.ErrUnsupported
		if conn, isSocket := original.(syscall.Conn); isSocket {
			each.File, err = DupSocket(conn)
		}
		opened = append(opened, each)
		failure = errors.Join(failure, err)
	}
	if listener.Protocol == routing.UDP {
		conns, err := options.ListenUDP(listener)
		if err != nil {
			return err
		}
		for _, conn := range conns {
			add(conn, conn.LocalAddr())
		}
	} else {
		streams, err := options.Listen(listener)
		if err != nil {
			return err
		}
		for _, stream := range streams {
			add(stream, stream.Addr())
		}
	}
	if failure != nil {
		closeAll(opened)
		return failure
	}
	all[portOf(listener)] = opened
	return nil
}

// forListeners returns the sockets of the listeners, each labelled with its listener's current name.
func (all sockets) forListeners(listeners []routing.Listener) []Socket {
	var listed []Socket
	for _, listener := range listeners {
		for _, each := range all[portOf(listener)] {
			each.Listener = listener.Name
			listed = append(listed, each.Socket)
		}
	}
	return listed
}

// closeExcept closes every socket that none of the listeners uses.
func (all sockets) closeExcept(listeners []routing.Listener) {
	for key, opened := range all {
		if !slices.ContainsFunc(listeners, func(listener routing.Listener) bool { return portOf(listener) == key }) {
			closeAll(opened)
			delete(all, key)
		}
	}
}

func closeAll(opened []socket) {
	for _, each := range opened {
		_, _ = each.File.Close(), each.original.Close()
	}
}
