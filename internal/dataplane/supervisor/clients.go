package supervisor

import (
	"bufio"
	"cmp"
	"io"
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
	eachConnection(c.ports, func(each connection) { found[each.addresses] = each.open })
	return found
}

// connection is a line of the kernel's table. It is waiting if it is open and has no inode, so that it belongs to no process yet.
type connection struct {
	addresses     string
	open, waiting bool
}

func eachConnection(ports map[uint16]bool, visit func(connection)) {
	for _, path := range []string{"/proc/net/tcp", "/proc/net/tcp6"} {
		table, err := os.Open(path)
		if err != nil {
			continue // A kernel may lack IPv6.
		}
		parseConnections(table, ports, visit)
		_ = table.Close()
	}
}

// parseConnections reads lines such as "0: 0100007F:0050 0100007F:D431 01 ...", whose numbers are hexadecimal.
func parseConnections(table io.Reader, ports map[uint16]bool, visit func(connection)) {
	const local, remote, state, inode = 1, 2, 3, 9
	// A client that has half-closed may still be waiting for its answer.
	const established, halfClosed, listening = "01", "08", "0A"
	for lines := bufio.NewScanner(table); lines.Scan(); {
		fields := strings.Fields(lines.Text())
		if len(fields) <= state || fields[state] == listening {
			continue
		}
		_, hex, _ := strings.Cut(fields[local], ":")
		if port, err := strconv.ParseUint(hex, 16, 16); err == nil && len(hex) == 4 && ports[uint16(port)] {
			open := fields[state] == established || fields[state] == halfClosed
			visit(connection{fields[local] + " " + fields[remote], open, open && len(fields) > inode && fields[inode] == "0"})
		}
	}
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
