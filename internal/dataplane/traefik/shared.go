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

// gate holds new clients back: the kernel drops their SYN, and they send it again a second later.
// It takes a plain TCP socket; Go listens with Multipath TCP unless told not to.
type gate struct {
	mu     sync.Mutex
	holds  map[*os.File]int
	warned bool
}

// hold lasts until its result is called. Holds may overlap.
func (g *gate) hold(sockets []*os.File, log *slog.Logger) (release func()) {
	g.change(sockets, 1, log)
	return func() { g.change(sockets, -1, log) }
}

func (g *gate) change(sockets []*os.File, by int, log *slog.Logger) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.holds == nil {
		g.holds = map[*os.File]int{}
	}
	for _, socket := range sockets {
		g.holds[socket] += by
		var err error
		if g.holds[socket] <= 0 {
			delete(g.holds, socket)
			err = synfilter.Release(socket)
		} else if synfilter.Filter(socket) != nil {
			err = synfilter.ByTTL(socket)
		}
		if err != nil && !g.warned {
			g.warned = true
			log.Warn("new clients are not held back while Traefik starts or stops, so a few may fail", "error", err)
		}
	}
}

// succession keeps a new instance's hold up until the one that it replaces has stopped
// accepting. Otherwise that one would serve new clients with the earlier table.
type succession struct {
	mu sync.Mutex
	// accepting has the release of each instance's hold, or nil while it has no successor.
	accepting map[*instance]func()
}

func (s *succession) join(in *instance) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.accepting == nil {
		s.accepting = map[*instance]func(){}
	}
	for old, release := range s.accepting {
		if release == nil && slices.ContainsFunc(old.accepting, func(socket *os.File) bool { return slices.Contains(in.accepting, socket) }) {
			s.accepting[old] = in.driver.gate.hold(old.accepting, in.log)
		}
	}
	s.accepting[in] = nil
}

func (s *succession) leave(in *instance) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if release := s.accepting[in]; release != nil {
		release()
	}
	delete(s.accepting, in)
}

// sharedPort is a loopback port that is open while any instance has it.
type sharedPort struct {
	mu     sync.Mutex
	socket supervisor.Socket
	users  int
}

func (p *sharedPort) take(port int) (socket supervisor.Socket, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.users == 0 {
		if p.socket, err = listenLoopback(port); err != nil {
			return supervisor.Socket{}, err
		}
	}
	p.users++
	return p.socket, nil
}

func (p *sharedPort) give() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.users--; p.users == 0 {
		_ = p.socket.File.Close()
	}
}

func listenLoopback(port int) (supervisor.Socket, error) {
	listener, err := net.ListenTCP("tcp4", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: port})
	if err != nil {
		return supervisor.Socket{}, err
	}
	defer listener.Close()
	file, err := supervisor.Lendable(listener)
	if err != nil {
		return supervisor.Socket{}, err
	}
	return supervisor.Socket{Address: listener.Addr().(*net.TCPAddr).AddrPort(), File: file}, nil
}
