package supervisor

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"strings"
)

// backlog follows the connections that wait for a program to accept them on one socket.
type backlog struct {
	// length is cheap to ask. waiting lists the connections, for which the kernel walks all its sockets.
	length  func() int
	waiting func() map[string]bool

	lastLength int
	// checks counts those in a row at which the queue was no shorter than before. first is who waited at the second of them.
	checks int
	first  map[string]bool
}

func backlogsOf(sockets []Socket) []*backlog {
	var backlogs []*backlog
	for _, socket := range sockets {
		backlogs = append(backlogs, &backlog{
			length:  func() int { return queueLength(socket.File) },
			waiting: func() map[string]bool { return waitingOn(socket.Address.Port()) },
		})
	}
	return backlogs
}

// stalled is called at each check. It says that no connection was accepted during HungAfter checks, though some waited.
// The queue of an overloaded program is always full too, but its oldest connections leave.
func (b *backlog) stalled() bool {
	length := b.length()
	b.checks++
	if length == 0 || length < b.lastLength {
		b.checks, b.first = 0, nil
	}
	b.lastLength = length
	if b.checks == 2 {
		b.first = b.waiting()
	}
	if b.checks < 2+HungAfter {
		return false
	}
	b.checks = 0
	now := b.waiting()
	for connection := range b.first {
		if !now[connection] {
			return false
		}
	}
	return len(b.first) > 0
}

func waitingOn(port uint16) map[string]bool {
	waiting := map[string]bool{}
	for _, path := range []string{"/proc/net/tcp", "/proc/net/tcp6"} {
		table, err := os.Open(path)
		if err != nil {
			continue // A kernel may lack IPv6.
		}
		addUnaccepted(waiting, table, port)
		_ = table.Close()
	}
	return waiting
}

// addUnaccepted reads the kernel's table of connections. One that is open and has no inode belongs to no process yet.
func addUnaccepted(waiting map[string]bool, table io.Reader, port uint16) {
	const local, remote, state, inode = 1, 2, 3, 9
	const established, halfClosed = "01", "08"
	suffix := fmt.Sprintf(":%04X", port)
	for lines := bufio.NewScanner(table); lines.Scan(); {
		fields := strings.Fields(lines.Text())
		if len(fields) <= inode || fields[inode] != "0" || !strings.HasSuffix(fields[local], suffix) {
			continue
		}
		if fields[state] == established || fields[state] == halfClosed {
			waiting[fields[local]+" "+fields[remote]] = true
		}
	}
}
