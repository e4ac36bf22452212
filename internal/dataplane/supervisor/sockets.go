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

type socket struct {
	Socket
	original io.Closer
}

type sockets map[port][]socket

// open returns the listeners that have their sockets.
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

func (all sockets) openOne(listener routing.Listener, options Options) error {
	var made []socket
	var failure error
	add := func(original io.Closer, address net.Addr) {
		each := socket{original: original}
		each.Address, _ = netip.ParseAddrPort(address.String())
		err := errors.ErrUnsupported
		if conn, isSocket := original.(syscall.Conn); isSocket {
			each.File, err = Lendable(conn)
		}
		made, failure = append(made, each), errors.Join(failure, err)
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
		closeAll(made)
		return failure
	}
	all[portOf(listener)] = made
	return nil
}

func (all sockets) lend(listeners []routing.Listener) []Socket {
	var lent []Socket
	for _, listener := range listeners {
		for _, each := range all[portOf(listener)] {
			each.Listener = listener.Name
			lent = append(lent, each.Socket)
		}
	}
	return lent
}

func (all sockets) keepOnly(listeners []routing.Listener) {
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
