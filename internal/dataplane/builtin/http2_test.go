package builtin

import (
	"bytes"
	"io"
	"net/http"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"

	"github.com/berth-lb/berth/internal/routing"
)

// frameConn is either end of an HTTP/2 connection, for sending frames that a library would not send.
type frameConn struct{ *http2.Framer }

func (f frameConn) writeHeaders(stream uint32, last bool, pairs ...string) {
	var block bytes.Buffer
	encoder := hpack.NewEncoder(&block)
	for i := 0; i < len(pairs); i += 2 {
		_ = encoder.WriteField(hpack.HeaderField{Name: pairs[i], Value: pairs[i+1], Sensitive: true})
	}
	_ = f.WriteHeaders(http2.HeadersFrameParam{StreamID: stream, BlockFragment: block.Bytes(), EndHeaders: true, EndStream: last})
}

// scriptedHTTP2 returns a table whose HTTP/2 endpoint calls answer when a request ends, or has sent enough bytes of its body.
func scriptedHTTP2(t *testing.T, enough int, answer func(f frameConn, stream uint32, body string)) *routing.Table {
	endpoint := scriptedEndpoint(t, func(w rawConn) {
		_, _ = w.reader.Discard(len(http2.ClientPreface))
		f, bodies := frameConn{http2.NewFramer(w, w.reader)}, map[uint32]string{}
		_ = f.WriteSettings()
		_ = f.WriteWindowUpdate(0, 1<<30)
		for frame, err := f.ReadFrame(); err == nil; frame, err = f.ReadFrame() {
			stream := frame.Header().StreamID
			before, open := bodies[stream]
			switch frame := frame.(type) {
			case *http2.HeadersFrame:
				bodies[stream] = ""
				if frame.StreamEnded() {
					answer(f, stream, "")
				}
			case *http2.DataFrame:
				bodies[stream] += string(frame.Data())
				if open && len(before) < enough && (frame.StreamEnded() || len(bodies[stream]) >= enough) {
					answer(f, stream, bodies[stream])
				}
			}
		}
	})
	return editBackend(tableTo(endpoint), func(backend *routing.Backend) { backend.HTTP2 = true })
}

// refusals returns the two ways in which an HTTP/2 server can refuse a stream without processing it.
func refusals() map[string]func(frameConn, uint32) {
	return map[string]func(frameConn, uint32){
		"GOAWAY":  func(f frameConn, stream uint32) { _ = f.WriteGoAway(max(stream, 2)-2, http2.ErrCodeNo, nil) },
		"refusal": func(f frameConn, stream uint32) { _ = f.WriteRSTStream(stream, http2.ErrCodeRefusedStream) },
	}
}

func TestAPostThatAnHTTP2BackendResetIsNotRepeated(t *testing.T) {
	var delivered atomic.Int32
	r := newRig(t, scriptedHTTP2(t, 1<<20, func(f frameConn, stream uint32, _ string) {
		delivered.Add(1)
		_ = f.WriteRSTStream(stream, http2.ErrCodeProtocol)
	}))
	if got := r.do(http.MethodPost, "http://app.test/", "pay"); got.status != http.StatusBadGateway || delivered.Load() != 1 {
		t.Errorf("got %d, after %d deliveries", got.status, delivered.Load())
	}
}

func TestARefusedRequestIsSentAgainWhole(t *testing.T) {
	for name, refuse := range refusals() {
		var arrivals atomic.Int32
		r := newRig(t, scriptedHTTP2(t, 1<<20, func(f frameConn, stream uint32, body string) {
			if arrivals.Add(1)%3 != 0 {
				refuse(f, stream)
				return
			}
			f.writeHeaders(stream, false, ":status", "200")
			_ = f.WriteData(stream, true, []byte(strconv.Itoa(strings.Count(body, "abc"))))
		}))
		for _, url := range bothURLs() {
			for _, count := range []int{0, 1, 10000} {
				if got := r.do(http.MethodPost, url, strings.Repeat("abc", count)); got.text != strconv.Itoa(count) {
					t.Errorf("%s, %s, %d: got %d %q", name, url, count, got.status, got.text)
				}
			}
		}
		if logs := r.logs.String(); logs != "" {
			t.Errorf("%s: a healthy endpoint was blamed:\n%s", name, logs)
		}
	}
}

func TestAStreamIsSentAgainWhileItsClientIsSilent(t *testing.T) {
	for name, refuse := range refusals() {
		var arrivals atomic.Int32
		r := newRig(t, scriptedHTTP2(t, len("hello"), func(f frameConn, stream uint32, body string) {
			if arrivals.Add(1) == 1 {
				refuse(f, stream)
			} else {
				f.writeHeaders(stream, true, ":status", "200", "received", body)
			}
		}))
		got := r.send("POST / HTTP/1.1\r\nHost: app.test\r\nTransfer-Encoding: chunked\r\n\r\n5\r\nhello\r\n").reply()
		if got.header.Get("Received") != "hello" {
			t.Errorf("%s: got %d %v", name, got.status, got.header)
		}
	}
}

func TestAnEndpointThatRefusesEveryStreamIsEjected(t *testing.T) {
	for name, refuse := range refusals() {
		var arrivals atomic.Int32
		r := newRig(t, scriptedHTTP2(t, 1, func(f frameConn, stream uint32, _ string) {
			arrivals.Add(1)
			refuse(f, stream)
		}))
		got := r.get("http://app.test/")
		if got.status != http.StatusBadGateway || arrivals.Load() != 8 || !strings.Contains(r.logs.String(), "ejected") {
			t.Errorf("%s: got %d after %d attempts, and logged:\n%s", name, got.status, arrivals.Load(), r.logs.String())
		}
	}
}

func TestOddStatusesOfAnHTTP2Backend(t *testing.T) {
	for status, want := range map[string]string{"304": "HTTP/1.1 304", "42": "HTTP/1.1 502", "1000": "HTTP/1.1 502"} {
		r := newRig(t, scriptedHTTP2(t, 1, func(f frameConn, stream uint32, _ string) { f.writeHeaders(stream, true, ":status", status) }))
		got := r.send("GET / HTTP/1.1\r\nHost: app.test\r\nConnection: close\r\n\r\n").readToEnd()
		if !strings.HasPrefix(got, want) || strings.Contains(got, "Content-Length: 0") {
			t.Errorf("%s became %q", status, got)
		}
	}
}

// dialWithZeroWindow opens an HTTP/2 connection whose flow-control window is zero, so the proxy can send it no body.
func (r *rig) dialWithZeroWindow() frameConn {
	w := r.send(http2.ClientPreface)
	f := frameConn{http2.NewFramer(w, w.reader)}
	f.ReadMetaHeaders = hpack.NewDecoder(4096, nil)
	_ = f.WriteSettings(http2.Setting{ID: http2.SettingInitialWindowSize})
	must(f.ReadFrame())
	return f
}

func (f frameConn) get(host string, times int) frameConn {
	for i := range times {
		f.writeHeaders(uint32(2*i+1), true, ":method", "GET", ":scheme", "http", ":authority", host, ":path", "/")
	}
	return f
}

func TestStreamsWithAZeroWindowStayWithinTheBudget(t *testing.T) {
	const requests = http2MaxStreams
	for _, host := range []string{"app.test", "unknown.test"} {
		table := tableServing(t, "h2c", func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(make([]byte, 1<<20)) })
		r := newRigWith(t, table, Options{MemoryLimit: 1})
		shed := 0
		for _, f := range []frameConn{r.dialWithZeroWindow(), r.dialWithZeroWindow()} {
			f.get(host, requests)
			for answered := 0; answered < requests; {
				if head, ok := must(f.ReadFrame()).(*http2.MetaHeadersFrame); ok {
					answered++
					if head.PseudoValue("status") == "503" {
						shed++
					}
				}
			}
		}
		if shed == 0 {
			t.Errorf("%s: %d stuck streams were all let into %d bytes", host, 2*requests, r.budget.Size())
		}
	}
}

func TestAStreamWithAZeroWindowTimesOut(t *testing.T) {
	r := newRigWith(t, tableTo(cannedEndpoint(t, plainOK)), Options{Timeouts: Timeouts{Request: 4 * shortTimeout}})
	for f := r.dialWithZeroWindow().get("app.test", 1); ; {
		switch must(f.ReadFrame()).(type) {
		case *http2.RSTStreamFrame:
			return
		case *http2.DataFrame:
			t.Fatal("data came through a window of zero")
		}
	}
}

func TestAnUpgradeThatAnHTTP2BackendCannotReadEjectsNothing(t *testing.T) {
	r := newRig(t, editBackend(tableTo(scriptedEndpoint(t, func(w rawConn) {
		w.writeText("\x00\x00\x00\x04\x00\x00\x00\x00\x00\r\n\r\n")
		_, _ = io.Copy(io.Discard, w)
	})), func(backend *routing.Backend) { backend.HTTP2 = true }))
	// Repeat often enough that the endpoint's SETTINGS arrive both before and after the request is sent.
	for range 300 {
		got := r.send("GET / HTTP/1.1\r\nHost: app.test\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n").reply()
		if got.status != http.StatusBadGateway || strings.Contains(r.logs.String(), "ejected") {
			t.Fatalf("got %d, and logged:\n%s", got.status, r.logs.String())
		}
	}
}
