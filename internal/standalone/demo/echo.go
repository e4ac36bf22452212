package demo

import (
	"errors"
	"fmt"
	"net/http"
	"sync"
	"time"
)

// startEcho serves a team's backend, which answers with who it is and what it was told.
func startEcho(t team, ports reservations) (stop func(), err error) {
	if !t.Backend.IsValid() {
		return nil, errors.New("its file is broken or has no EndpointSlice echo on a loopback address; mend or delete it, and start the demo again")
	}
	listener, err := ports.take(t.Backend)
	if err != nil {
		return nil, fmt.Errorf("%w; if that is not a server of yours, change the port of EndpointSlice echo and start the demo again", err)
	}
	server := &http.Server{ReadHeaderTimeout: 10 * time.Second, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "text/plain; charset=utf-8")
		w.Header().Set("X-Content-Type-Options", "nosniff")
		fmt.Fprintf(w, "Hello from team %s: %s %s://%s%s from %s\n",
			t.Name, r.Method, r.Header.Get("X-Forwarded-Proto"), r.Host, r.URL.RequestURI(), r.Header.Get("X-Forwarded-For"))
	})}
	var serving sync.WaitGroup
	serving.Go(func() { _ = server.Serve(listener) }) // Serve returns when stop closes it.
	return func() {
		_ = server.Close()
		serving.Wait()
	}, nil
}
