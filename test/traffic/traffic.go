// Package traffic sends HTTP requests to one address for as long as a test or a benchmark
// does something to it, and reports what the clients saw.
package traffic

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/netip"
	"strings"
	"sync"
	"time"
)

// Options say what to send. Only To is required.
type Options struct {
	To netip.AddrPort
	// URL gives the host and the path, not the destination. The default is http://To/.
	URL string
	// Body makes each request a POST of it, which no client repeats once it is sent.
	Body string
	// Every is the time between new connections, and between one keep-alive client's requests. The default is 50 ms.
	Every time.Duration
	// Timeout bounds a request, with its connection. The default is 5 s. TCP sends a lost packet
	// again within that, so a short outage may show as a gap and not as a failure.
	Timeout time.Duration
	// KeepAlive is the number of further clients, each of which reuses one connection. As browsers do, they
	// repeat a request that finds the connection closed; Report.Redials counts how often they connect again.
	KeepAlive int
	// UniquePorts gives each connection a source port of its own. A node's conntrack can keep a closed connection
	// for five minutes, and sends a new one from the same port to the same pod, even if that pod has gone.
	// Speakers remove such entries, but those of release 0.1.0 do not.
	UniquePorts bool
	// Limit ends a run that nobody stops. The default is 15 minutes.
	Limit time.Duration
	// TLS is for a URL that begins with https.
	TLS *tls.Config
	// Observe is called when each request ends. It may be called from any goroutine.
	Observe func(Exchange)
}

// Exchange is one request and its answer.
type Exchange struct {
	Sent, Ended time.Time
	// Redialed is set if the connection of a keep-alive client's last request had failed, or been closed by the server.
	Redialed bool
	// Lost is the reason that the previous connection ended, as far as the client saw.
	Lost string
	// Certificate is the server's, if this request made a TLS connection.
	Certificate *x509.Certificate
	Status      int
	Body        []byte
	// Err says why there is no whole answer.
	Err error
}

// Run is traffic in progress. Its methods may be called from any goroutine.
type Run struct {
	options Options
	started time.Time
	stop    context.CancelFunc
	clients sync.WaitGroup
	ports   *sourcePorts

	mu       sync.Mutex
	ended    *sync.Cond
	inFlight map[*outcome]bool
	outcomes []outcome // in order of ending
	redials  []time.Time
	stopped  time.Time
}

// Start sends until Stop is called, ctx ends or the limit is reached.
func Start(ctx context.Context, options Options) *Run {
	options.URL = cmp.Or(options.URL, "http://"+options.To.String()+"/")
	options.Every = cmp.Or(options.Every, 50*time.Millisecond)
	options.Timeout = cmp.Or(options.Timeout, 5*time.Second)
	ctx, stop := context.WithTimeout(ctx, cmp.Or(options.Limit, 15*time.Minute))
	r := &Run{options: options, started: time.Now(), stop: stop, ports: newSourcePorts(), inFlight: map[*outcome]bool{}}
	r.ended = sync.NewCond(&r.mu)

	r.clients.Go(func() {
		transport := r.transport(func() {}, nil)
		transport.DisableKeepAlives = true
		// Each request has its own goroutine, so that one that hangs does not hide the recovery.
		r.repeat(ctx, func() { r.clients.Go(func() { r.send(transport, nil, false) }) })
		r.mu.Lock()
		defer r.mu.Unlock()
		r.stopped = time.Now()
	})
	for range options.KeepAlive {
		r.clients.Go(func() {
			end := &closeReason{}
			transport := r.transport(r.redialCounter(), end)
			defer transport.CloseIdleConnections()
			connected := false
			r.repeat(ctx, func() {
				r.send(transport, end, connected)
				connected = true
			})
		})
	}
	return r
}

// Stop lets the requests in flight end, and reports on the whole run. It may be called again.
func (r *Run) Stop() Report {
	r.stop()
	r.clients.Wait()
	return r.Since(r.started)
}

func (r *Run) repeat(ctx context.Context, do func()) {
	ticker := time.NewTicker(r.options.Every)
	defer ticker.Stop()
	for ctx.Err() == nil {
		do()
		select {
		case <-ticker.C:
		case <-ctx.Done():
		}
	}
}

func (r *Run) transport(onDial func(), end *closeReason) *http.Transport {
	return &http.Transport{
		DisableCompression: true,
		TLSClientConfig:    r.options.TLS,
		DialContext: func(ctx context.Context, network, _ string) (net.Conn, error) {
			onDial()
			conn, err := r.dial(ctx, network)
			if err != nil {
				return nil, err
			}
			return watchedConn{conn, end}, nil
		},
	}
}

func (r *Run) dial(ctx context.Context, network string) (net.Conn, error) {
	dialer := net.Dialer{Timeout: r.options.Timeout}
	if r.options.UniquePorts {
		return r.ports.dial(ctx, dialer, network, r.options.To.String())
	}
	return dialer.DialContext(ctx, network, r.options.To.String())
}

// redialCounter returns a function that records every call but the first.
func (r *Run) redialCounter() func() {
	dialed := false
	return func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		if dialed {
			r.redials = append(r.redials, time.Now())
		}
		dialed = true
	}
}

// send makes one request and records the result. end is nil unless the client uses keep-alive.
func (r *Run) send(transport *http.Transport, end *closeReason, wasConnected bool) {
	o := &outcome{sent: time.Now(), keepAlive: end != nil}
	r.mu.Lock()
	r.inFlight[o] = true
	r.mu.Unlock()

	seen := Exchange{Sent: o.sent}
	reused, closing, err := r.exchange(transport, &seen)
	if wasConnected && !reused {
		seen.Lost = end.take()
		seen.Redialed = seen.Lost != ""
	}
	if err != nil {
		end.note("a request failed on it")
	} else if closing {
		end.note("the server asked to close it")
	}
	if r.options.Observe != nil {
		seen.Ended, seen.Err = time.Now(), err
		r.options.Observe(seen)
	}
	if err == nil && seen.Status != http.StatusOK {
		err = fmt.Errorf("status %d: %.100q", seen.Status, seen.Body)
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	o.ended, o.err = time.Now(), err
	r.outcomes = append(r.outcomes, *o)
	delete(r.inFlight, o)
	r.ended.Broadcast()
}

// exchange makes one request and stores the response in seen.
func (r *Run) exchange(transport *http.Transport, seen *Exchange) (reused, closing bool, err error) {
	// The request does not use the run's context, because stopping the run must not fail the requests in flight.
	ctx, cancel := context.WithTimeout(context.Background(), r.options.Timeout)
	defer cancel()
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: func(conn httptrace.GotConnInfo) { reused = conn.Reused }})
	method := http.MethodGet
	if r.options.Body != "" {
		method = http.MethodPost
	}
	request, err := http.NewRequestWithContext(ctx, method, r.options.URL, strings.NewReader(r.options.Body))
	if err != nil {
		return reused, false, err
	}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return reused, false, err
	}
	defer response.Body.Close()
	if response.TLS != nil && !reused {
		seen.Certificate = response.TLS.PeerCertificates[0]
	}
	seen.Status = response.StatusCode
	seen.Body, err = io.ReadAll(response.Body)
	return reused, response.Close, err
}
