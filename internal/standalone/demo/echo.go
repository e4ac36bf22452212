package demo

import (
	"errors"
	"fmt"
	"net/http"
	"sync"
	"time"
)

// startEcho starts a team's backend. The backend answers every request with the team's name and a summary of the request.
func startEcho(t team, ports reservations) (stop func(), err error) {
	if !t.Backend.IsValid() {
		return nil, errors.New("the team's file is broken, or has no EndpointSlice named echo with a loopback address; " +
			"fix or delete it, and start the demo again")
	}
	listener, err := ports.take(t.Backend)
	if err != nil {
		return nil, fmt.Errorf("%w; unless your own backend has that port, change it in EndpointSlice echo and restart the demo", err)
	}
	echo := func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "text/plain; charset=utf-8")
		w.Header().Set("X-Content-Type-Options", "nosniff")
		fmt.Fprintf(w, "Hello from team %s: %s %s://%s%s from %s\n",
			t.Name, r.Method, r.Header.Get("X-Forwarded-Proto"), r.Host, r.URL.RequestURI(), r.Header.Get("X-Forwarded-For"))
	}
	server := &http.Server{ReadHeaderTimeout: 10 * time.Second, Handler: http.HandlerFunc(echo)}
	var serving sync.WaitGroup
	serving.Go(func() { _ = server.Serve(listener) }) // Serve returns when stop closes the server.
	return func() {
		_ = server.Close()
		serving.Wait()
	}, nil
}
