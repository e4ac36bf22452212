package cli

import (
	"crypto/subtle"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/spf13/cobra"
)

// metricsOptions has the flags of `berth run` that serve /metrics.
type metricsOptions struct {
	address, tokenFile string
}

func (o *metricsOptions) addFlags(command *cobra.Command) {
	command.Flags().StringVar(&o.address, "metrics", "", "serve /metrics for Prometheus on `ADDRESS`, such as 127.0.0.1:9254 (default: off)")
	command.Flags().StringVar(&o.tokenFile, "metrics-token-file", "", "require the bearer token in `FILE` for /metrics")
}

// serve serves the metrics in the background until stop is called, and prints their URL. Without --metrics it does nothing.
func (o *metricsOptions) serve(metrics http.Handler, out io.Writer) (stop func(), err error) {
	if o.address == "" && o.tokenFile != "" {
		return nil, errors.New("--metrics-token-file has no effect without --metrics; add --metrics 127.0.0.1:9254")
	}
	if o.address == "" {
		return func() {}, nil
	}
	if _, _, err := net.SplitHostPort(o.address); err != nil {
		return nil, fmt.Errorf("--metrics %q is not an address and a port; write it like 127.0.0.1:9254, or :9254 for every address", o.address)
	}
	if o.tokenFile != "" {
		metrics, err = requireToken(o.tokenFile, metrics)
		if err != nil {
			return nil, failure{err}
		}
	}
	listener, err := net.Listen("tcp", o.address)
	if err != nil {
		return nil, failure{fmt.Errorf("cannot serve the metrics: %w; give --metrics another address or port", err)}
	}
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", metrics)
	server := &http.Server{Handler: mux, ReadHeaderTimeout: 10 * time.Second, WriteTimeout: time.Minute, IdleTimeout: 5 * time.Minute}
	var serving sync.WaitGroup
	serving.Go(func() { _ = server.Serve(listener) }) // Serve retries temporary errors, and otherwise returns only after Close.
	fmt.Fprintf(out, "metrics: http://%s/metrics\n", listener.Addr())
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
