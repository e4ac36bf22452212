package health

import (
	"io"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/berth-lb/berth/internal/feed/reachapi"
)

func TestAProxyThatFreezesIsGivenUpWithinTwelveSeconds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var frozen atomic.Bool
		proxy := newFixture(t, true, func(conn net.Conn) {
			for text := "HTTP/1.1 200 OK\r\n\r\n"; !frozen.Load(); text = "." {
				_, err := io.WriteString(conn, text)
				if err != nil {
					return
				}
				time.Sleep(time.Second)
			}
			hang(conn)
		})
		proxy.expectAfter(time.Minute, true)
		frozen.Store(true)
		proxy.expectAfter(9 * time.Second)
		proxy.expectAfter(3*time.Second, false)
	})
}

func TestAStarvedProxyThatTakesSevenSecondsForEverythingLives(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		proxy := newFixture(t, true, func(conn net.Conn) {
			time.Sleep(7 * time.Second)
			livenessStream(7 * time.Second)(conn)
		})
		proxy.expectAfter(5*time.Minute, true)
	})
}

func TestTheResultHasTheScoreOfTheLatestLine(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sent := make(chan string)
		proxy := newFixture(t, true, func(conn net.Conn) {
			_, _ = io.WriteString(conn, "HTTP/1.1 200 OK\r\n\r\n")
			for {
				select {
				case line := <-sent:
					_, _ = io.WriteString(conn, line)
				case <-time.After(streamIdleTimeout):
					return
				}
			}
		})
		whole := reachapi.Status{Score: reachapi.Score{Teams: 1, AtLeast: 30, AtMost: 30}}
		cutOff := reachapi.Status{Score: reachapi.Score{Teams: 1}, CutOff: true}
		for _, step := range []struct {
			line string
			want reachapi.Status
		}{
			{".", reachapi.Status{}},
			{"\n" + `{"teams":1,"atLeast":30,"atMost":30,"addedLater":1}` + "\n", whole},
			{`{"teams":1,`, whole},
			{`"cutOff":true}` + "\n", cutOff},
		} {
			sent <- step.line
			synctest.Wait()
			got := proxy.result()
			if !got.OK || got.Reach != step.want {
				t.Errorf("after %q: got %+v, want %+v", step.line, got, step.want)
			}
		}
		time.Sleep(time.Minute)
		got := proxy.result()
		if got.Reach != cutOff {
			t.Errorf("after new requests that brought no line: got %+v, want the last score", got)
		}
	})
}

func FuzzLivenessParser(f *testing.F) {
	f.Add(`{"teams":1}`+"\n", 3)
	f.Add(strings.Repeat(".", 3*maxLineBytes), 1)
	f.Add("null\n[]\n{\"teams\":999}\n", 0)
	f.Fuzz(func(t *testing.T, text string, cut int) {
		cut = min(max(cut, 0), len(text))
		var whole, split livenessParser
		whole.add([]byte(text))
		split.add([]byte(text[:cut]))
		split.add([]byte(text[cut:]))
		if whole.latest != split.latest || len(whole.line) > maxLineBytes {
			t.Errorf("read at once it gives %+v, and in two parts %+v", whole, split)
		}
	})
}
