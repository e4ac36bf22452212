package builtin

import (
	"io"
	"net/http"
	"net/http/httptrace"
	"runtime"
	"slices"
	"testing"
	"time"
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
		reuses() // The first request opens the connection.
		if !reuses() {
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

func TestARequestIsDatedByTheFirstCallThatSeesIt(t *testing.T) {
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
	underWay, early, late := r.FollowRequests(), time.Unix(1, 0), time.Unix(2, 0)
	send("/early")
	underWay(early)
	send("/late")
	got := underWay(late)
	if !slices.Equal(got, []time.Time{early, late}) {
		t.Errorf("the requests are dated %v, want %v and %v", got, early, late)
	}
	close(release["/early"])
	for !slices.Equal(underWay(time.Unix(3, 0)), []time.Time{late}) {
		runtime.Gosched()
	}
	close(release["/late"])
	<-answered
	<-answered
}
