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
		b := newBench(t, true, func(conn net.Conn) {
			for text := "HTTP/1.1 200 OK\r\n\r\n"; !frozen.Load(); text = "." {
				_, err := io.WriteString(conn, text)
				if err != nil {
					return
				}
				time.Sleep(time.Second)
			}
			hang(conn)
		})
		b.after(time.Minute, true)
		frozen.Store(true)
		b.after(9 * time.Second)
		b.after(3*time.Second, false)
	})
}

func TestAStarvedProxyThatTakesSevenSecondsForEverythingLives(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBench(t, true, func(conn net.Conn) {
			time.Sleep(7 * time.Second)
			pulse(7 * time.Second)(conn)
		})
		b.after(5*time.Minute, true)
	})
}

func TestTheVerdictHasTheFigureOfTheLatestBeat(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sent := make(chan string)
		b := newBench(t, true, func(conn net.Conn) {
			_, _ = io.WriteString(conn, "HTTP/1.1 200 OK\r\n\r\n")
			for {
				select {
				case beat := <-sent:
					_, _ = io.WriteString(conn, beat)
				case <-time.After(beatsStopAfter):
					return
				}
			}
		})
		whole := reachapi.Pulse{Figure: reachapi.Figure{Teams: 1, AtLeast: 30, AtMost: 30}}
		cutOff := reachapi.Pulse{Figure: reachapi.Figure{Teams: 1}, CutOff: true}
		for _, step := range []struct {
			beat string
			want reachapi.Pulse
		}{
			{".", reachapi.Pulse{}},
			{"\n" + `{"teams":1,"atLeast":30,"atMost":30,"addedLater":1}` + "\n", whole},
			{`{"teams":1,`, whole},
			{`"cutOff":true}` + "\n", cutOff},
		} {
			sent <- step.beat
			synctest.Wait()
			got := b.verdict()
			if !got.OK || got.Reach != step.want {
				t.Errorf("after %q: got %+v, want %+v", step.beat, got, step.want)
			}
		}
		time.Sleep(time.Minute)
		got := b.verdict()
		if got.Reach != cutOff {
			t.Errorf("after new requests that brought no beat: got %+v, want the last figure", got)
		}
	})
}

func FuzzBeats(f *testing.F) {
	f.Add(`{"teams":1}`+"\n", 3)
	f.Add(strings.Repeat(".", 3*maxBeat), 1)
	f.Add("null\n[]\n{\"teams\":999}\n", 0)
	f.Fuzz(func(t *testing.T, text string, cut int) {
		cut = min(max(cut, 0), len(text))
		var whole, split beats
		whole.add([]byte(text))
		split.add([]byte(text[:cut]))
		split.add([]byte(text[cut:]))
		if whole.latest != split.latest || len(whole.line) > maxBeat {
			t.Errorf("read at once it gives %+v, and in two parts %+v", whole, split)
		}
	})
}
