package health

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"net/netip"
	"os"
	"time"

	"github.com/berth-lb/berth/internal/feed/reachapi"
)

// This file checks a proxy by reading its liveness stream. That is the response to GET /pulse on the proxy's admin
// port, which stays open for as long as the proxy serves, and in which the proxy keeps sending bytes.

const (
	// A proxy counts as hung when its liveness stream is idle for streamIdleTimeout, and a new request then gets no
	// response within responseTimeout. An overloaded proxy can be throttled for whole seconds, so the second timeout is
	// the longer one.
	streamIdleTimeout = 3 * time.Second
	responseTimeout   = 8 * time.Second
	// maxLineBytes limits how much of one line of the liveness stream is kept.
	maxLineBytes = 512
	// maxBrokenConnections is how many connections in a row must break before the proxy counts as failed.
	maxBrokenConnections = 3
)

// watchProxy keeps a request for a proxy's liveness stream open, and opens another when it ends. So the speaker sees at
// once that a proxy has exited, and does not mistake a slow proxy for a dead one.
func (m *Monitor) watchProxy(ctx context.Context, c *check, admin netip.AddrPort) {
	for broken := 0; ctx.Err() == nil; {
		began := time.Now()
		problem, served := m.readLivenessStream(ctx, c, admin)
		// A stream that lasted a while starts a new count of broken connections. A stream that ends at once does not,
		// or this loop would reconnect without a pause.
		if served && time.Since(began) > quickPoll {
			broken = 0
		}
		// The connection broke or went idle. The first few times, another is opened at once to find out why.
		if problem == "" {
			broken++
			if broken < maxBrokenConnections {
				continue
			}
			problem = "drops connections"
		}
		if !served && ctx.Err() == nil {
			m.record(c, failed(problem))
		}
		m.waitForNextPoll(ctx, c)
	}
}

// readLivenessStream requests /pulse from a proxy, and records a passing result while the response streams. It returns
// when the stream ends. served is true if the proxy answered with 200. An empty problem means that the connection broke
// or went idle, and that another connection may show why.
func (m *Monitor) readLivenessStream(ctx context.Context, c *check, admin netip.AddrPort) (problem string, served bool) {
	conn, err := m.dial(ctx, admin)
	if err != nil {
		return "does not accept connections", false
	}
	defer conn.close()
	response, err := conn.get("/pulse", responseTimeout) //nolint:bodyclose // That would wait for the endless body.
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded):
		return "has hung", false
	case err != nil:
		return "", false
	case response.StatusCode != http.StatusOK:
		return "has no route table, is restarting its engine, or is shutting down", false
	}
	parser := livenessParser{latest: c.latest().Reach}
	var buffer [128]byte
	for {
		m.record(c, Result{Known: true, OK: true, Reach: parser.latest})
		_ = conn.SetDeadline(time.Now().Add(streamIdleTimeout)) // If the connection has closed, the read fails too.
		n, err := response.Body.Read(buffer[:])
		if err != nil {
			return "", true
		}
		parser.add(buffer[:n])
	}
}

// livenessParser reads the lines of a liveness stream. Any byte shows that the proxy is alive. A whole line of JSON
// also says which backends the proxy reaches.
type livenessParser struct {
	line   []byte
	latest reachapi.Status
}

// add takes the next bytes of the stream, and updates latest for each complete line that is valid.
func (p *livenessParser) add(received []byte) {
	for _, char := range received {
		if char != '\n' {
			p.line = append(p.line[:min(len(p.line), maxLineBytes-1)], char)
			continue
		}
		var next reachapi.Status
		if json.Unmarshal(p.line, &next) == nil {
			p.latest = next
		}
		p.line = p.line[:0]
	}
}
