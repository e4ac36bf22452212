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

// clients watches an engine's connections in the kernel's tables, which works the same for nginx and Traefik.
type clients struct {
	mu    sync.Mutex
	ports map[uint16]bool
	// known holds the connections that the method arrivals saw at its last call.
	known map[string]bool
	// counted is the total that the method arrivals returns.
	counted uint64
}

// setSockets sets the listening sockets whose connections are watched.
func (c *clients) setSockets(sockets []Socket) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.ports = map[uint16]bool{}
	for _, socket := range sockets {
		c.ports[socket.Address.Port()] = true
	}
}

// list returns the connections to the listeners, and whether each is still open. The kernel keeps listing a closed
// connection for a while.
func (c *clients) list() map[string]bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	found := map[string]bool{}
	eachConnection(c.ports, func(each connection) { found[each.addresses] = each.open })
	return found
}

// connection is one line of the kernel's TCP table. A waiting connection is open but has no inode, which means that no
// process has accepted it yet.
type connection struct {
	// addresses holds the local and remote address, which together identify the connection.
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
			visit(connection{
				addresses: fields[local] + " " + fields[remote],
				open:      open,
				waiting:   open && len(fields) > inode && fields[inode] == "0",
			})
		}
	}
}

// arrivals returns how many distinct connections all calls so far have seen.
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

// FollowRequests returns a function that lists the start times of the open connections. A connection's start time is
// the time at which that function first saw it. An engine does not report which connections are idle, so each
// connection counts as a request.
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
