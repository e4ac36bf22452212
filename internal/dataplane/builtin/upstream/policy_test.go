package upstream

import (
	"testing"
	"time"

	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/routing/message"
)

func TestChunksAreNeverSentAsHTTP10(t *testing.T) {
	policy := &Policy{Dialect: routing.Dialect{HTTP10: true}}
	for length, want := range map[int64]string{1: "POST / HTTP/1.0\r\n\r\n", message.UnknownLength: "POST / HTTP/1.1\r\n\r\n"} {
		if got := policy.applyDialect([]byte("POST / HTTP/1.1\r\n\r\n"), &message.Request{Length: length}, true); string(got) != want {
			t.Errorf("length %d: %q", length, got)
		}
	}
}

func TestASharedDialKeepsToEachWaitersLimit(t *testing.T) {
	policy := &Policy{Timeouts: routing.Timeouts{Connect: time.Millisecond}}
	if err := (&http2Dial{done: make(chan struct{})}).await(policy.dialLimits()); !isTimeout(err) {
		t.Errorf("got %v", err)
	}
}
