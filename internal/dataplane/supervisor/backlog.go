package supervisor

// backlog watches the connections that wait for an engine to accept them on one socket.
type backlog struct {
	// length returns the queue's length. It is cheap.
	length func() int
	// waiting lists the queued connections. It is costly, because the kernel walks all its sockets.
	waiting func() map[string]bool

	lastLength int
	// checks counts the consecutive checks at which the queue was not empty and had not shrunk. firstWaiting holds the
	// connections that waited at the second of those checks. Waiting for the second check avoids the costly listing for
	// a queue that clears at once.
	checks       int
	firstWaiting map[string]bool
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

// stalled is called at each check. It reports whether connections have waited for HungAfter checks with none accepted.
// An overloaded engine's queue stays full too, but its oldest connections leave.
func (b *backlog) stalled() bool {
	length := b.length()
	b.checks++
	if length == 0 || length < b.lastLength {
		b.checks = 0
		b.firstWaiting = nil
	}
	b.lastLength = length
	if b.checks == 2 {
		b.firstWaiting = b.waiting()
	}
	if b.checks < 2+HungAfter {
		return false
	}
	b.checks = 0
	now := b.waiting()
	for connection := range b.firstWaiting {
		if !now[connection] {
			return false
		}
	}
	return len(b.firstWaiting) > 0
}

func waitingOn(port uint16) map[string]bool {
	waiting := map[string]bool{}
	eachConnection(map[uint16]bool{port: true}, func(each connection) {
		if each.waiting {
			waiting[each.addresses] = true
		}
	})
	return waiting
}
