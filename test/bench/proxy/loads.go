//go:build linux

package main

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"time"
)

const idle = "idle"

// scenario is a column of the results.
type scenario struct {
	named
	// load sends the scenario's requests. It is nil for the scenario that measures memory.
	load func(context.Context, *workload, ports, time.Duration) (loadResult, error)
}

// loadResult is the outcome of a load in which no request failed.
type loadResult struct {
	requests int
	p99      time.Duration
}

func scenarios() []scenario {
	return []scenario{
		{named{"http1", "HTTP/1.1"}, func(ctx context.Context, s *workload, p ports, d time.Duration) (loadResult, error) {
			return wrk(ctx, s, p.HTTP, d, 64, "small", smallBody)
		}},
		{named{"http2", "HTTP/2 over TLS"}, h2load},
		{named{"large", "1 MiB bodies"}, func(ctx context.Context, s *workload, p ports, d time.Duration) (loadResult, error) {
			return wrk(ctx, s, p.HTTP, d, 16, "large", largeBody)
		}},
		{named{"tls", "New TLS connections"}, handshakes},
		{named{"tcp", "TCP"}, func(ctx context.Context, s *workload, p ports, d time.Duration) (loadResult, error) {
			return wrk(ctx, s, p.TCP, d, 64, "small", smallBody)
		}},
		{named{idle, "Memory per idle connection"}, nil},
	}
}

func wrk(
	ctx context.Context, s *workload, port uint16, duration time.Duration, connections int, body string, size int,
) (loadResult, error) {
	printed, err := output(ctx, "wrk", "-t1", fmt.Sprint("-c", connections), fmt.Sprint("-d", int(duration.Seconds())),
		"-s", s.path("load.lua"), "http://"+loopback(port), "--", body)
	if err != nil {
		return loadResult{}, err
	}
	return readWrk(printed, size)
}

// readWrk reads the line that load.lua prints. wrk counts only a status from 400
// as an error, so a redirect or an empty reply is caught by its size.
func readWrk(printed string, size int) (loadResult, error) {
	_, line, _ := strings.Cut(printed, "RESULT ")
	var requests, received, failures, p99 int
	if _, err := fmt.Sscan(line, &requests, &received, &failures, &p99); err != nil {
		return loadResult{}, fmt.Errorf("wrk printed no result: %w:\n%s", err, printed)
	}
	if failures > 0 || requests == 0 || received < requests*size {
		return loadResult{}, fmt.Errorf("%d of %d requests failed, and the replies had %d bytes:\n%s", failures, requests, received, printed)
	}
	return loadResult{requests, time.Duration(p99) * time.Microsecond}, nil
}

func h2load(ctx context.Context, s *workload, p ports, duration time.Duration) (loadResult, error) {
	log := s.path("h2load.log")
	defer os.Remove(log) // h2load appends
	args := []string{
		"-c16", "-m8", fmt.Sprint("-D", int(duration.Seconds())), "--log-file", log, "--connect-to", loopback(p.HTTPS),
		"--npn-list", "h2", "--tls13-ciphers", "TLS_AES_128_GCM_SHA256",
	}
	for _, path := range s.Paths {
		args = append(args, "https://"+s.LoadedHost()+path+"/small")
	}
	printed, err := output(ctx, "h2load", args...)
	if err != nil {
		return loadResult{}, err
	}
	requests, err := os.ReadFile(log)
	if err != nil {
		return loadResult{}, err
	}
	return readH2load(printed, string(requests))
}

// readH2load reads the summary, and the log, which has each request's start, status and microseconds.
func readH2load(printed, log string) (loadResult, error) {
	if !strings.Contains(printed, "Application protocol: h2\n") || !strings.Contains(printed, " 0 failed, 0 errored, 0 timeout") {
		return loadResult{}, fmt.Errorf("h2load had failures, or no HTTP/2:\n%s", printed)
	}
	var latencies []time.Duration
	for line := range strings.Lines(log) {
		var start, status, microseconds int64
		if _, err := fmt.Sscan(line, &start, &status, &microseconds); err != nil || status != http.StatusOK {
			return loadResult{}, fmt.Errorf("h2load logged %q, want status 200", line)
		}
		latencies = append(latencies, time.Duration(microseconds)*time.Microsecond)
	}
	return summarizeLatencies(latencies)
}

func summarizeLatencies(latencies []time.Duration) (loadResult, error) {
	if len(latencies) == 0 {
		return loadResult{}, errors.New("no request was answered")
	}
	slices.Sort(latencies)
	return loadResult{len(latencies), latencies[len(latencies)*99/100]}, nil
}

// emptySessionCache takes session tickets, as a browser does, but never has one to offer.
type emptySessionCache struct{}

func (emptySessionCache) Get(string) (*tls.ClientSessionState, bool) { return nil, false }
func (emptySessionCache) Put(string, *tls.ClientSessionState)        {}

// handshakes makes a full handshake for each request. It offers only X25519, which every contender has.
func handshakes(ctx context.Context, s *workload, p ports, duration time.Duration) (loadResult, error) {
	const clients = 16
	dialer := tls.Dialer{NetDialer: &net.Dialer{Timeout: waitLimit}, Config: &tls.Config{
		ServerName: s.LoadedHost(), InsecureSkipVerify: true,
		MinVersion: tls.VersionTLS13, CurvePreferences: []tls.CurveID{tls.X25519}, ClientSessionCache: emptySessionCache{},
	}}
	visit := func(path string) error {
		conn, err := dialer.DialContext(ctx, "tcp", loopback(p.HTTPS))
		if err != nil {
			return err
		}
		defer conn.Close()
		return requestSmallBody(conn, s.LoadedHost(), path)
	}
	latencies, failures := make([][]time.Duration, clients), make([]error, clients)
	end := time.Now().Add(duration)
	var all sync.WaitGroup
	for i := range clients {
		all.Go(func() {
			for began := time.Now(); began.Before(end) && failures[i] == nil; began = time.Now() {
				failures[i] = visit(s.Paths[i%len(s.Paths)])
				latencies[i] = append(latencies[i], time.Since(began))
			}
		})
	}
	all.Wait()
	if err := errors.Join(failures...); err != nil {
		return loadResult{}, err
	}
	return summarizeLatencies(slices.Concat(latencies...))
}
