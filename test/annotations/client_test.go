//go:build linux

package annotations

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
)

// reply is a response, together with the request that the backend says it received.
// Its status is 0 if there was no response, or if the response was cut off.
type reply struct {
	status int
	header http.Header
	tls    tls.ConnectionState
	receivedRequest
}

func (r *rig) get(url string, headers ...string) reply {
	return r.send(http.MethodGet, url, nil, headers...)
}

func (r *rig) send(method, url string, body io.Reader, headers ...string) reply {
	if strings.HasPrefix(url, "/") {
		url = "http://shop.test" + url
	}
	ctx, cancel := context.WithTimeout(r.t.Context(), r.timeout)
	defer cancel()
	request := must(http.NewRequestWithContext(ctx, method, url, body))
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ": ")
		request.Header.Set(name, value)
	}
	response, err := r.client.Do(request)
	if err != nil {
		return reply{}
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	if err != nil {
		return reply{}
	}
	got := reply{status: response.StatusCode, header: response.Header}
	if response.TLS != nil {
		got.tls = *response.TLS
	}
	_ = json.Unmarshal(text, &got.receivedRequest) // The proxy's own answers are not JSON.
	return got
}

func (p reply) redirect() string { return fmt.Sprint(p.status, " ", p.header.Get("Location")) }

// cookie returns the request header that sends the response's cookie back.
func (p reply) cookie() string {
	pair, _, _ := strings.Cut(p.header.Get("Set-Cookie"), ";")
	return "Cookie: " + pair
}

// startHangingRequest sends a request that its backend never answers, and returns the name of that backend.
func (r *rig) startHangingRequest() string {
	var done sync.WaitGroup
	r.t.Cleanup(done.Wait)
	r.timeout = requestTimeout
	done.Go(func() { r.get("/", "Do-Hang: 1") })
	return r.next(r.hangingRequests).Name
}

// useOneConnection sends all later requests over one connection.
func (r *rig) useOneConnection() {
	transport := &http.Transport{DialContext: r.client.Transport.(*http.Transport).DialContext, MaxConnsPerHost: 1}
	r.t.Cleanup(transport.CloseIdleConnections)
	r.client = &http.Client{CheckRedirect: r.client.CheckRedirect, Transport: transport}
}

// countAnswers sends 60 requests, and counts the answers by the backend's name. The name is "" if no backend answered.
func (r *rig) countAnswers(headers ...string) map[string]int {
	names := map[string]int{}
	for range 60 {
		names[r.get("/", headers...).Name]++
	}
	return names
}
