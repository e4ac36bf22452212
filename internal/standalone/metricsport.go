package standalone

import (
	"crypto/subtle"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"os"
	"strings"
	"sync"
	"time"
)

// MetricsPort says where Run serves /metrics for Prometheus. The zero value serves nothing.
type MetricsPort struct {
	Address netip.AddrPort
	// TokenFile has the bearer token that a scrape must send. If it is empty, a scrape needs no token.
	TokenFile string
}

// Validate checks the flags that the port comes from. It reads no file.
func (p MetricsPort) Validate() error {
	if !p.Address.IsValid() && p.TokenFile != "" {
		return errors.New("--metrics-token-file has no effect without --metrics; add --metrics 127.0.0.1:9254")
	}
	return nil
}

// serve serves the handler at /metrics in the background, until stop is called.
func (p MetricsPort) serve(listen ListenFunc, handler http.Handler) (stop func(), err error) {
	if err := p.Validate(); err != nil || !p.Address.IsValid() {
		return func() {}, err
	}
	if p.TokenFile != "" {
		handler, err = requireToken(p.TokenFile, handler)
		if err != nil {
			return nil, err
		}
	}
	listener, err := listen(p.Address)
	if err != nil {
		return nil, fmt.Errorf("cannot serve the metrics: %w; give --metrics another address or port", err)
	}
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", handler)
	server := &http.Server{Handler: mux, ReadHeaderTimeout: 10 * time.Second, WriteTimeout: time.Minute, IdleTimeout: 5 * time.Minute}
	var serving sync.WaitGroup
	serving.Go(func() { _ = server.Serve(listener) }) // Serve retries temporary errors, and otherwise returns only after Close.
	return func() {
		_ = server.Close()
		serving.Wait()
	}, nil
}

// requireToken returns a handler that answers 401 unless a request has the bearer token that a file contains.
func requireToken(file string, next http.Handler) (http.Handler, error) {
	content, err := os.ReadFile(file)
	if err != nil {
		return nil, fmt.Errorf("cannot read --metrics-token-file: %w", err)
	}
	token := strings.TrimSpace(string(content))
	if token == "" {
		return nil, fmt.Errorf("--metrics-token-file %s is empty; fill it with `openssl rand -hex 32`", file)
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		scheme, sent, _ := strings.Cut(r.Header.Get("Authorization"), " ")
		if !strings.EqualFold(scheme, "Bearer") || subtle.ConstantTimeCompare([]byte(sent), []byte(token)) != 1 {
			w.Header().Set("WWW-Authenticate", `Bearer realm="berth"`)
			http.Error(w, `send the token from --metrics-token-file, as "Authorization: Bearer TOKEN"`, http.StatusUnauthorized)
			return
		}
		next.ServeHTTP(w, r)
	}), nil
}
