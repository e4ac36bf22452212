package pod

import (
	"errors"
	"maps"
	"net"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/berth-lb/berth/internal/dataplane/synfilter"
	"github.com/berth-lb/berth/internal/routing"
)

// listenerSet opens and tracks the proxy's listening sockets, so that a drain can pause them.
type listenerSet struct {
	binder
	accepted atomic.Uint64
	// minTTLSet is true once synfilter.ByTTL has been used on the sockets. A connection that was still in its handshake
	// inherits the minimum TTL and would receive nothing, so Accept must clear the setting.
	minTTLSet atomic.Bool

	mu      sync.Mutex
	sockets map[uint16][]*net.TCPListener
	udp     map[uint16][]*net.UDPConn
}

func (e *listenerSet) listen(spec routing.Listener) ([]net.Listener, error) {
	sockets, err := e.binder.listen(spec)
	if err != nil {
		return nil, err
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.sockets == nil {
		e.sockets = map[uint16][]*net.TCPListener{}
	}
	e.sockets[spec.Port] = sockets
	var counted []net.Listener
	for _, socket := range sockets {
		counted = append(counted, countingListener{socket, e})
	}
	return counted, nil
}

func (e *listenerSet) listenUDP(spec routing.Listener) ([]*net.UDPConn, error) {
	sockets, err := e.binder.listenUDP(spec)
	if err != nil {
		return nil, err
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.udp == nil {
		e.udp = map[uint16][]*net.UDPConn{}
	}
	e.udp[spec.Port] = sockets
	return sockets, nil
}

// lastDatagram returns when a UDP listener last received anything, or the zero time. It asks the kernel, so it works
// for every provider.
func (e *listenerSet) lastDatagram() time.Time {
	e.mu.Lock()
	defer e.mu.Unlock()
	var last time.Time
	for _, socket := range slices.Concat(slices.Collect(maps.Values(e.udp))...) {
		received := lastReceived(socket)
		if received.After(last) {
			last = received
		}
	}
	return last
}

// answerNewClients undoes ignoreNewClients.
func (e *listenerSet) answerNewClients() error {
	e.mu.Lock()
	defer e.mu.Unlock()
	var err error
	for _, socket := range slices.Concat(slices.Collect(maps.Values(e.sockets))...) {
		err = errors.Join(err, synfilter.Release(socket))
	}
	return err
}

// ignoreNewClients leaves every SYN unanswered. A refused client fails, whereas an ignored client retries and reaches
// the address's next holder. Copies of the sockets stay open until release is called, because the kernel would refuse
// clients once the proxy had closed its own sockets. If filter fails on a socket, synfilter.ByTTL is used instead.
func (e *listenerSet) ignoreNewClients(filter func(syscall.Conn) error) (release func(), err error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	var copies []*os.File
	for _, socket := range slices.Concat(slices.Collect(maps.Values(e.sockets))...) {
		kept, keepErr := socket.File()
		if errors.Is(keepErr, net.ErrClosed) {
			continue
		}
		err = errors.Join(err, keepErr)
		if filter(socket) != nil {
			e.minTTLSet.Store(true)
			err = errors.Join(err, synfilter.ByTTL(socket))
		}
		copies = append(copies, kept)
	}
	return func() {
		for _, kept := range copies {
			_ = kept.Close()
		}
	}, err
}

// countingListener counts the connections that it accepts.
type countingListener struct {
	*net.TCPListener
	owner *listenerSet
}

func (l countingListener) Accept() (net.Conn, error) {
	conn, err := l.AcceptTCP()
	if err != nil {
		return nil, err
	}
	l.owner.accepted.Add(1)
	if l.owner.minTTLSet.Load() {
		_ = synfilter.Release(conn) // If it fails, the connection has ended.
	}
	return conn, nil
}
