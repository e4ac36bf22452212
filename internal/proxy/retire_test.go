package proxy

import (
	"io"
	"net/http"
	"net/http/httptrace"
	"runtime"
	"testing"
)

func TestRetiringEndsConnectionsAfterTheirResponse(t *testing.T) {
	for _, url := range bothURLs() {
		r := newRig(t, tableTo(endpointOf(t, func(http.ResponseWriter, *http.Request) {})))
		reuses := func() (reused bool) {
			ctx := httptrace.WithClientTrace(t.Context(), &httptrace.ClientTrace{GotConn: func(info httptrace.GotConnInfo) { reused = info.Reused }})
			response := must(r.client.Do(must(http.NewRequestWithContext(ctx, http.MethodGet, url, nil)))) //nolint:bodyclose // It is closed below.
			defer response.Body.Close()
			must(io.Copy(io.Discard, response.Body))
			return reused
		}
		if reuses(); !reuses() {
			t.Fatalf("%s: the connection was not kept to begin with", url)
		}
		r.Retire()
		// A GOAWAY may be a request or two behind its response.
		for tries := 0; reuses(); tries++ {
			if tries > 100 {
				t.Fatalf("%s: the connection is still kept", url)
			}
		}
	}
}

func TestAwaitRequestsWaitsForEarlierOnesOnly(t *testing.T) {
	arrived, release := make(chan struct{}), map[string]chan struct{}{"/early": make(chan struct{}), "/late": make(chan struct{})}
	r := newRig(t, tableTo(endpointOf(t, func(_ http.ResponseWriter, request *http.Request) {
		arrived <- struct{}{}
		<-release[request.URL.Path]
	})))
	answered := make(chan struct{}, 2)
	send := func(path string) {
		go func() {
			must(r.client.Get("http://app.test" + path)).Body.Close() //nolint:bodyclose // It is closed on this line.
			answered <- struct{}{}
		}()
		<-arrived
	}
	send("/early")
	before, waited := r.underWay.Load(), make(chan struct{})
	go func() { r.AwaitRequests(t.Context()); close(waited) }()
	for r.underWay.Load() == before {
		runtime.Gosched()
	}
	send("/late")
	select {
	case <-waited:
		t.Error("it did not wait for the early request")
	default:
	}
	close(release["/early"])
	<-waited
	close(release["/late"])
	<-answered
	<-answered
}
