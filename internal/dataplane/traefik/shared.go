package traefik

import (
	"log/slog"
	"net"
	"os"
	"slices"
	"sync"

	"github.com/berth-lb/berth/internal/dataplane/supervisor"
	"github.com/berth-lb/berth/internal/dataplane/synfilter"
)

// This file holds what an instance of Traefik shares with the instance that replaces it. For a while both run, and
// accept clients on the same sockets.

// gate pauses new clients: the kernel drops their SYN, and they resend it a second later. This works only on plain TCP
// sockets, so the listeners must be opened without Multipath TCP, which is Go's default.
type gate struct {
	mu     sync.Mutex
	pauses map[*os.File]int
	warned bool
}

// pause ignores new clients on the sockets until release is called. Pauses may overlap.
func (g *gate) pause(sockets []*os.File, log *slog.Logger) (release func()) {
	g.change(sockets, 1, log)
	return func() { g.change(sockets, -1, log) }
}

// change adds to each socket's count of pauses, and filters the socket while that count is positive.
func (g *gate) change(sockets []*os.File, delta int, log *slog.Logger) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.pauses == nil {
		g.pauses = map[*os.File]int{}
	}
	for _, socket := range sockets {
		g.pauses[socket] += delta
		var err error
		if g.pauses[socket] <= 0 {
			delete(g.pauses, socket)
			err = synfilter.Release(socket)
		} else if synfilter.Filter(socket) != nil { // The kernel may deny a socket filter to an unprivileged program.
			err = synfilter.ByTTL(socket)
		}
		if err != nil && !g.warned {
			g.warned = true
			log.Warn("cannot delay new connections while Traefik starts or stops, so a few may fail", "error", err)
		}
	}
}

// replacements keeps new clients paused until a replaced instance has stopped accepting. Otherwise that instance would
// serve new clients with the old table.
type replacements struct {
	mu sync.Mutex
	// accepting holds the instances that accept connections. The value ends the instance's pause, and is nil until the
	// instance is replaced.
	accepting map[*instance]func()
}

// add records a new instance, and pauses the sockets of each older instance that shares a socket with it.
func (s *replacements) add(in *instance) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.accepting == nil {
		s.accepting = map[*instance]func(){}
	}
	for old, release := range s.accepting {
		if release == nil && slices.ContainsFunc(old.tcpSockets, func(socket *os.File) bool { return slices.Contains(in.tcpSockets, socket) }) {
			s.accepting[old] = in.driver.gate.pause(old.tcpSockets, in.log)
		}
	}
	s.accepting[in] = nil
}

// remove forgets an instance that has stopped accepting, and ends its pause.
func (s *replacements) remove(in *instance) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if release := s.accepting[in]; release != nil {
		release()
	}
	delete(s.accepting, in)
}

// sharedPort is a loopback port that stays open while any instance uses it.
type sharedPort struct {
	mu     sync.Mutex
	socket supervisor.Socket
	users  int
}

// acquire returns the port's socket, and opens it for the first user.
func (p *sharedPort) acquire(port int) (socket supervisor.Socket, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.users == 0 {
		p.socket, err = listenLoopback(port)
		if err != nil {
			return supervisor.Socket{}, err
		}
	}
	p.users++
	return p.socket, nil
}

// release closes the socket when its last user is done.
func (p *sharedPort) release() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.users--
	if p.users == 0 {
		_ = p.socket.File.Close()
	}
}

func listenLoopback(port int) (supervisor.Socket, error) {
	listener, err := net.ListenTCP("tcp4", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: port})
	if err != nil {
		return supervisor.Socket{}, err
	}
	defer listener.Close()
	file, err := supervisor.DupSocket(listener)
	if err != nil {
		return supervisor.Socket{}, err
	}
	return supervisor.Socket{Address: listener.Addr().(*net.TCPAddr).AddrPort(), File: file}, nil
}
