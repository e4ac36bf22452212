package operator

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"time"
)

// errNoView is the answer of a replica that has not loaded the cluster, or whose view may be stale.
// The cause may be an unreachable API server, a missing RBAC rule or a damaged Secret berth-feed.
var errNoView = errors.New("this operator has no current view of the cluster; read its log for the cause")

// HealthHandler answers the kubelet's probes. A replica that is still waiting for the API server is alive, but not ready.
func (o *Operator) HealthHandler() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /healthz", func(http.ResponseWriter, *http.Request) {})
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		if !o.Ready() {
			http.Error(w, errNoView.Error(), http.StatusServiceUnavailable)
		}
	})
	return mux
}

// Serve serves HTTP on an address until the context ends. It uses TLS unless tlsConfig is nil.
func Serve(ctx context.Context, address string, handler http.Handler, tlsConfig *tls.Config) error {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return err
	}
	if tlsConfig != nil {
		listener = tls.NewListener(listener, tlsConfig)
	}
	server := &http.Server{Handler: handler, ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 2 * time.Minute}
	stop := context.AfterFunc(ctx, func() { _ = server.Close() })
	defer stop()
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}
