package proxy

import (
	"cmp"
	"time"

	"github.com/berth-lb/berth/internal/proxy/message"
	"github.com/berth-lb/berth/internal/proxy/upstream"
)

// Timeouts bound silence. A zero field takes its default.
type Timeouts struct {
	// Head is for a PROXY header and handshake, and for a request's head, however the bytes trickle in.
	Head time.Duration
	// Idle is between a client's requests.
	Idle time.Duration
	// Request is for a request and its response, unless the route says otherwise.
	Request time.Duration
	// Stream takes Request's place for gRPC, server-sent events, WebSockets and TCP.
	Stream time.Duration
	// Session is for UDP.
	Session time.Duration
}

func (t Timeouts) withDefaults() Timeouts {
	return Timeouts{
		Head:    cmp.Or(t.Head, 20*time.Second),
		Idle:    cmp.Or(t.Idle, 75*time.Second),
		Request: cmp.Or(t.Request, time.Minute),
		Stream:  cmp.Or(t.Stream, time.Hour),
		Session: cmp.Or(t.Session, time.Minute),
	}
}

const (
	// removedListenerDrain is how long the connections of a listener that left the table may go on.
	removedListenerDrain = time.Minute
	// lastWords is how long an interrupted client has to take the answer that says why.
	lastWords = time.Second
	// lingering is how long input is swallowed before a close, which would otherwise be a reset and could destroy the answer.
	lingering = 2 * time.Second

	// answerTime is how long a UDP session that has had no reply keeps its place against a new one.
	answerTime = time.Second

	http2MaxStreams = 128
	http2FrameBytes = 16 << 10
)

// What work costs in memory: stacks, heap and the kernel's sockets.
const (
	connectionCost = 15 << 10
	tlsCost        = 20 << 10
	// handshakeCost is on top of that, until the handshake is done.
	handshakeCost = 32 << 10
	// certificateCost is for each that a client shows, beside what its size adds.
	certificateCost = 2 << 10
	http2Cost       = 48 << 10
	requestCost     = 2 << 10
	// goroutineCost is for the second direction of an upload or a tunnel, and for an HTTP/2 stream.
	goroutineCost = 12 << 10

	sessionCost = 10 << 10
	// sessionsPercent of the budget is half of what connections may have.
	sessionsPercent = 35
)

const (
	defaultMemoryLimit = 4 << 30
	// programCost is the code, the runtime and a table of up to tableAllowance.
	programCost    = 14 << 20
	tableAllowance = 3 << 20
	leastBudget    = 2 << 20
)

// What a compiled table costs in memory, beside its text.
const (
	routeCost    = 1100
	hostCost     = 400
	filterCost   = 600
	backendCost  = 550
	endpointCost = 350
	// pairCost is beside the certificates' own bytes.
	pairCost = 500
	// rsaCopies is how many times its modulus a parsed RSA key takes.
	rsaCopies = 16
)

// budgetFor leaves to garbage a fifth of what the program and its table do not need.
func budgetFor(memoryLimit, tableCost int64) int64 {
	return max((cmp.Or(memoryLimit, defaultMemoryLimit)-programCost-max(tableCost-tableAllowance, 0))*4/5, leastBudget)
}

// windowFor is how much an HTTP/2 peer may send ahead. It bounds the speed of an upload over a long distance.
func windowFor(budget int64) int { return int(min(max(budget/256, 64<<10), 1<<20)) }

// RuntimeLimit is the limit to give Go's runtime in a container with this much memory. The rest is for code and the kernel's sockets.
func RuntimeLimit(memoryLimit int64) int64 { return max(memoryLimit*4/5-8<<20, 8<<20) }

// filterMemoryFor is the part of the budget for rate counters, cached replies and checked passwords.
func filterMemoryFor(budget int64) int64 { return min(budget/16, 64<<20) }

func costOf(request *message.Request, hasBody bool, backend *upstream.Backend) int64 {
	cost := int64(requestCost + len(request.Path) + len(request.Query))
	for _, field := range request.Header {
		cost += int64(len(field.Name) + len(field.Value))
	}
	if hasBody && (request.Length < 0 || request.Length > upstream.MaxGathered) || request.Upgrade != "" {
		cost += goroutineCost
	}
	if backend.SpeaksHTTP2() {
		cost += goroutineCost + upstream.HTTP2Window
	}
	return cost
}
