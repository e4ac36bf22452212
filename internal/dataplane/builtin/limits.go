package builtin

import (
	"cmp"
	"time"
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
	// errorWriteTimeout is how long an interrupted client has to take the answer that says why.
	errorWriteTimeout = time.Second
	// lingerTimeout is how long input is swallowed before a close, which would otherwise be a reset and could destroy the answer.
	lingerTimeout = 2 * time.Second

	// udpReplyGrace is how long a UDP session that has had no reply keeps its place against a new one.
	udpReplyGrace = time.Second

	http2MaxStreams = 128
	http2FrameBytes = 16 << 10
	// A connection may abandon so many streams at once, and then so many a second.
	resetBurst, resetsPerSecond = 256, 4
)
