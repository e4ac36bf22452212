//go:build linux

package main

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"sync"
	"time"

	"github.com/berth-lb/berth/test/bench/rig"
)

const (
	backendRange = "10.200.0.0/16"
	backendPort  = 8080
	labNodes     = 3
)

// backendAddress is the nth of backendRange.
func backendAddress(n int) netip.Addr {
	return netip.AddrFrom4([4]byte{10, 200, byte(n / 250), byte(1 + n%250)})
}

// serveBackends starts one server that acts as thousands of pods, so that no two routes share an endpoint.
// The nodes' default route leads to this machine, which treats all of backendRange as local.
func serveBackends(ctx context.Context) (stop func(), err error) {
	script := "ip route replace local " + backendRange + " dev lo"
	for n := 1; n <= labNodes; n++ {
		script += fmt.Sprintf("; ip route replace 10.244.%d.0/24 via 198.18.0.1%d", n, n)
	}
	if err := rig.Execute(ctx, "sh", "-ec", script); err != nil {
		return nil, err
	}
	listener, err := net.Listen("tcp4", fmt.Sprintf(":%d", backendPort))
	if err != nil {
		return nil, err
	}
	server := &http.Server{Handler: http.HandlerFunc(nameEndpoint), ReadHeaderTimeout: time.Minute}
	// With keep-alives, checking every route would leave each proxy with as many idle connections as its pool allows.
	server.SetKeepAlivesEnabled(false)
	var serving sync.WaitGroup
	// If it stops early, no route answers.
	serving.Go(func() { _ = server.Serve(listener) })
	return func() {
		_ = server.Close()
		serving.Wait()
	}, nil
}

// nameEndpoint answers with the address that was dialled.
func nameEndpoint(w http.ResponseWriter, r *http.Request) {
	if local, isTCP := r.Context().Value(http.LocalAddrContextKey).(*net.TCPAddr); isTCP {
		_, _ = io.WriteString(w, local.IP.String())
	}
}
