package builtin

import (
	"cmp"
	"time"
)

// Timeouts say how long a connection or request may go without progress. A zero field gets its default.
type Timeouts struct {
	// Head limits the PROXY header and TLS handshake together, and each request's line and header fields. Receiving
	// bytes does not extend it.
	Head time.Duration
	// Idle applies between a client's requests.
	Idle time.Duration
	// Request applies during a request and its response, unless the route sets its own timeout.
	Request time.Duration
	// Stream replaces Request for gRPC, server-sent events, WebSockets and TCP.
	Stream time.Duration
	// Session applies to a UDP session, which is the datagrams between one client and one endpoint.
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
	// removedListenerDrain is how long connections may continue after their listener has left the table.
	removedListenerDrain = time.Minute
	// errorWriteTimeout is how long an interrupted client has to receive the error response.
	errorWriteTimeout = time.Second
	// lingerTimeout is how long a client's input is read and discarded before its connection is closed; see client.linger.
	lingerTimeout = 2 * time.Second

	// udpReplyGrace is how long a UDP session may wait for its first reply before a new session can replace it.
	udpReplyGrace = time.Second

	http2MaxStreams = 128
	http2FrameBytes = 16 << 10
	// An HTTP/2 connection may reset resetBurst streams at once, and resetsPerSecond after that. A connection that
	// resets more gets a GOAWAY; see http2Responder.countReset.
	resetBurst      = 256
	resetsPerSecond = 4
)
