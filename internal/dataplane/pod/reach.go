package pod

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"sync"
	"syscall"

	"github.com/berth-lb/berth/internal/feed/reachapi"
)

// reachHandler tells berth doctor whether this pod can connect to endpoints. Every metrics scraper has the token for
// this request, and must not be able to use it as a port scanner. So the handler dials only the table's own endpoints,
// never lists them, and serves one request at a time.
type reachHandler struct {
	busy      chan struct{}
	endpoints *endpointIndex
}

func newReachHandler(endpoints *endpointIndex) *reachHandler {
	return &reachHandler{busy: make(chan struct{}, 1), endpoints: endpoints}
}

// knownEndpoints returns the requested addresses that are endpoints of the table.
func (h *reachHandler) knownEndpoints(asked []string) map[string]netip.AddrPort {
	wanted := map[netip.AddrPort]bool{}
	for _, text := range asked {
		if address, err := netip.ParseAddrPort(text); err == nil {
			wanted[address] = true
		}
	}
	return h.endpoints.among(wanted)
}

// wrap adds the path reachapi.Path to the admin port's handler.
func (h *reachHandler) wrap(admin http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == reachapi.Path && r.Method == http.MethodGet {
			h.serve(w, r)
		} else {
			admin.ServeHTTP(w, r)
		}
	})
}

// serve dials the requested endpoints in parallel, and writes one outcome for each.
func (h *reachHandler) serve(w http.ResponseWriter, r *http.Request) {
	asked := r.URL.Query()[reachapi.Parameter]
	if len(asked) > reachapi.MaxEndpoints {
		message := fmt.Sprintf("too many endpoints: %d; ask for at most %d at a time", len(asked), reachapi.MaxEndpoints)
		http.Error(w, message, http.StatusBadRequest)
		return
	}
	select {
	case h.busy <- struct{}{}:
		defer func() { <-h.busy }()
	case <-r.Context().Done():
		return
	}
	known := h.knownEndpoints(asked)
	outcomes := make([]reachapi.Outcome, len(asked))
	var dials sync.WaitGroup
	for i, text := range asked {
		outcomes[i] = reachapi.Unknown
		if endpoint, found := known[text]; found {
			dials.Go(func() { outcomes[i] = dial(r.Context(), endpoint) })
		}
	}
	dials.Wait()
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(outcomes) // An error means that the client has disconnected.
}

func dial(ctx context.Context, endpoint netip.AddrPort) reachapi.Outcome {
	conn, err := (&net.Dialer{Timeout: reachapi.Timeout}).DialContext(ctx, "tcp", endpoint.String())
	failure, _ := errors.AsType[net.Error](err)
	switch {
	case err == nil:
		_ = conn.Close()
		return reachapi.Connected
	case errors.Is(err, syscall.ECONNREFUSED):
		return reachapi.Refused
	case failure != nil && failure.Timeout():
		return reachapi.Silent
	}
	return reachapi.NoRoute
}
