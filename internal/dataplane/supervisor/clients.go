package supervisor

import (
	"cmp"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
)

// clients watches a program's connections in the kernel's tables, which works alike for every program.
type clients struct {
	mu      sync.Mutex
	ports   map[uint16]bool
	known   map[string]bool
	counted uint64
}

func (c *clients) follow(sockets []Socket) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.ports = map[uint16]bool{}
	for _, socket := range sockets {
		c.ports[socket.Address.Port()] = true
	}
}

// list gives the connections to the listeners, and whether each is still open. A closed one stays listed for a while.
func (c *clients) list() map[string]bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	found := map[string]bool{}
	for _, path := range []string{"/proc/net/tcp", "/proc/net/tcp6"} {
		table, _ := os.ReadFile(path) // A kernel may lack IPv6.
		maps.Copy(found, parseConnections(string(table), c.ports))
	}
	return found
}

// parseConnections reads lines such as "0: 0100007F:0050 0100007F:D431 01 ...", whose numbers are hexadecimal.
func parseConnections(table string, ports map[uint16]bool) map[string]bool {
	// A client that has half-closed may still be waiting for its answer.
	const established, halfClosed, listening = "01", "08", "0A"
	found := map[string]bool{}
	for line := range strings.Lines(table) {
		fields := strings.Fields(line)
		if len(fields) < 4 || fields[3] == listening {
			continue
		}
		_, hex, _ := strings.Cut(fields[1], ":")
		if port, err := strconv.ParseUint(hex, 16, 16); err == nil && ports[uint16(port)] {
			found[fields[1]+" "+fields[2]] = fields[3] == established || fields[3] == halfClosed
		}
	}
	return found
}

func (c *clients) arrivals() uint64 {
	now := c.list()
	c.mu.Lock()
	defer c.mu.Unlock()
	for connection := range now {
		if _, seen := c.known[connection]; !seen {
			c.counted++
		}
	}
	c.known = now
	return c.counted
}

// FollowRequests returns a function that says when the open connections began. Each is dated by the first call that sees it.
// A program does not say which of its connections are idle, so every one counts as a request.
func (s *Supervisor) FollowRequests() func(now time.Time) []time.Time {
	var seen map[string]time.Time
	return func(now time.Time) []time.Time {
		open := map[string]time.Time{}
		for connection, isOpen := range s.clients.list() {
			if isOpen {
				open[connection] = cmp.Or(seen[connection], now)
			}
		}
		seen = open
		return slices.Collect(maps.Values(open))
	}
}
