package builtin

import (
	"net/http"
	"sync/atomic"
	"testing"

	"golang.org/x/net/http2"
)

// A backend may go on working on a request whose connection was closed, so each reset can add to its load.
func TestAConnectionThatResetsTooManyStreamsGetsAGOAWAY(t *testing.T) {
	const maxStreams = 1000
	for name, reset := range map[string]func(f frameConn, stream uint32){
		"the client resets them": func(f frameConn, stream uint32) { _ = f.WriteRSTStream(stream, http2.ErrCodeCancel) },
		"the client has the proxy reset them": func(f frameConn, stream uint32) {
			_ = f.WriteWindowUpdate(stream, 1<<31-1)
			_ = f.WriteWindowUpdate(stream, 1<<31-1)
		},
	} {
		for when, head := range map[string]string{"before the head": "", "after the head": "HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n"} {
			t.Run(name+" "+when, func(t *testing.T) {
				arrived := make(chan struct{}, maxStreams)
				r := newRig(t, tableTo(scriptedEndpoint(t, func(w rawConn) {
					if w.readRequest() {
						w.writeText(head)
						arrived <- struct{}{}
						w.readRequest()
					}
				})))
				f, goAway, heads := r.dialWithZeroWindow(), make(chan http2.ErrCode, 1), make(chan struct{}, 2*maxStreams)
				go func() {
					defer close(goAway)
					for frame, err := f.ReadFrame(); err == nil; frame, err = f.ReadFrame() {
						switch frame := frame.(type) {
						case *http2.MetaHeadersFrame:
							heads <- struct{}{}
						case *http2.GoAwayFrame:
							goAway <- frame.ErrCode
							return
						}
					}
				}()
				progress := arrived
				if head != "" {
					progress = heads
				}
				for i := range uint32(maxStreams) {
					f.writeHeaders(2*i+1, true, ":method", "GET", ":scheme", "http", ":authority", "app.test", ":path", "/")
					select {
					case <-progress:
						reset(f, 2*i+1)
					case code, gotGoAway := <-goAway:
						if !gotGoAway || code != http2.ErrCodeNo || i < http2MaxStreams {
							t.Errorf("after %d streams, the connection ended with %v; GOAWAY: %v", i, code, gotGoAway)
						}
						return
					}
				}
				t.Errorf("the backend got %d requests from one connection, and answered none", maxStreams)
			})
		}
	}
}

func TestAConnectionWhoseStreamsEndWellIsKept(t *testing.T) {
	var served atomic.Int32
	r := newRig(t, tableTo(endpointOf(t, func(w http.ResponseWriter, _ *http.Request) {
		if served.Add(1)%2 == 0 {
			w.WriteHeader(http.StatusInternalServerError)
		}
	})))
	for range 5 * http2MaxStreams {
		r.get("https://app.test/")
	}
	r.awaitMetric(`berth_proxy_connections_total{listener="https"} 1`)
}
