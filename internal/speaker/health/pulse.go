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

const (
	// A proxy has hung when its pulse stops for beatsStopAfter and a new request then goes unanswered for hangAfter.
	// A proxy that is throttled under overload misses whole seconds, so it gets most of the time for that answer.
	beatsStopAfter = 3 * time.Second
	hangAfter      = 8 * time.Second
	// maxBeat is the longest line of a pulse that is read.
	maxBeat = 512
	// redials is how many connections in a row may break before that counts as death.
	redials = 3
)

// watchProxy holds a request open to a proxy, so that its death is seen at once
// while its slowness is not.
func (m *Monitor) watchProxy(ctx context.Context, c *check, admin netip.AddrPort) {
	for broken := 0; ctx.Err() == nil; {
		began := time.Now()
		problem, served := m.followPulse(ctx, c, admin)
		if served && time.Since(began) > quickPoll {
			broken = 0
		}
		if problem == "" {
			if broken++; broken < redials {
				continue
			}
			problem = "drops connections"
		}
		if !served && ctx.Err() == nil {
			m.record(c, failed(problem))
		}
		m.rest(ctx, c)
	}
}

// followPulse returns when the pulse ends. With no problem, the connection broke and another may tell why.
func (m *Monitor) followPulse(ctx context.Context, c *check, admin netip.AddrPort) (problem string, served bool) {
	conn, err := m.dial(ctx, admin)
	if err != nil {
		return "does not accept connections", false
	}
	defer conn.hangUp()
	response, err := conn.get("/pulse", hangAfter) //nolint:bodyclose // That would wait for the endless body; hangUp ends it.
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded):
		return "has hung", false
	case err != nil:
		return "", false
	case response.StatusCode != http.StatusOK:
		return "has no route table, is restarting its engine, or is shutting down", false
	}
	heard := beats{latest: c.latest().Reach}
	var buffer [128]byte
	for {
		m.record(c, Verdict{Known: true, OK: true, Reach: heard.latest})
		_ = conn.SetDeadline(time.Now().Add(beatsStopAfter)) // If the connection has closed, the read fails too.
		n, err := response.Body.Read(buffer[:])
		if err != nil {
			return "", true
		}
		heard.add(buffer[:n])
	}
}

// beats reads a pulse. Any byte shows that the proxy lives, and a whole line of JSON also says what it reaches.
type beats struct {
	line   []byte
	latest reachapi.Pulse
}

func (b *beats) add(received []byte) {
	for _, char := range received {
		if char != '\n' {
			b.line = append(b.line[:min(len(b.line), maxBeat-1)], char)
			continue
		}
		var next reachapi.Pulse
		if json.Unmarshal(b.line, &next) == nil {
			b.latest = next
		}
		b.line = b.line[:0]
	}
}
