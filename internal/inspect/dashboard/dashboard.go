// Package dashboard serves a read-only page of an overview and the doctor's findings, to this machine alone.
package dashboard

import (
	"context"
	"crypto/rand"
	"crypto/subtle"
	"embed"
	"encoding/json"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
	"sync"
	"time"

	"github.com/berth-lb/berth/internal/inspect/doctor"
	"github.com/berth-lb/berth/internal/inspect/overview"
)

//go:embed page
var page embed.FS

const (
	readEvery    = 2 * time.Second
	examineEvery = 30 * time.Second
	// Trusted Types make the browser itself refuse to parse any string as markup.
	policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
		"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"
)

// Source is asked only while a page is open.
type Source struct {
	Read    func(context.Context) (State, error)
	Examine func(context.Context) (doctor.Report, error)
}

// State is what is cheap to know.
type State struct {
	// Name says what is shown: a cluster's URL, or files.
	Name string `json:"name"`
	overview.Overview
	// Findings are those that need no examination.
	Findings []doctor.Finding `json:"findings,omitempty"`
}

// newHandler serves the page and its data.
func newHandler(source Source, now func() time.Time) http.Handler {
	files, _ := fs.Sub(page, "page") // The name is valid.
	mux := http.NewServeMux()
	mux.Handle("/", http.FileServerFS(files))
	mux.Handle("/state.json", &cached[State]{fetch: source.Read, every: readEvery, patience: 15 * time.Second, now: now})
	mux.Handle("/findings.json", &cached[doctor.Report]{fetch: source.Examine, every: examineEvery, patience: time.Minute, now: now})
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		for name, value := range map[string]string{
			"Content-Security-Policy": policy, "X-Content-Type-Options": "nosniff", "Referrer-Policy": "no-referrer",
			"Cross-Origin-Resource-Policy": "same-origin", "Cache-Control": "no-store",
		} {
			w.Header().Set(name, value)
		}
		site := r.Header.Get("Sec-Fetch-Site")
		switch {
		case !isLocal((&url.URL{Host: r.Host}).Hostname()):
			// Any other name could be a stranger's, pointed at this machine.
			http.Error(w, "open the dashboard by a loopback address, or as localhost", http.StatusForbidden)
		case r.Method != http.MethodGet:
			w.Header().Set("Allow", http.MethodGet)
			http.Error(w, "the dashboard is read-only", http.StatusMethodNotAllowed)
		case r.URL.Path != "/" && (site == "cross-site" || site == "same-site"):
			http.Error(w, "only the dashboard's own page may ask for this", http.StatusForbidden)
		default:
			mux.ServeHTTP(w, r)
		}
	})
}

// behind serves the page only under the path /SECRET/. Every user of the machine can reach the port, and the page shows every team's routes.
func behind(secret string, page http.Handler) http.Handler {
	page = http.StripPrefix("/"+secret, page)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		given, _, closed := strings.Cut(strings.TrimPrefix(r.URL.Path, "/"), "/")
		if !closed || subtle.ConstantTimeCompare([]byte(given), []byte(secret)) != 1 {
			http.Error(w, "open the whole URL that the command printed, with its final slash", http.StatusForbidden)
			return
		}
		page.ServeHTTP(w, r)
	})
}

func isLocal(host string) bool {
	address, err := netip.ParseAddr(host)
	return host == "localhost" || err == nil && address.IsLoopback()
}

// cached shares one fetch among all pages, and keeps the last good value through a failure.
type cached[T any] struct {
	fetch           func(context.Context) (T, error)
	every, patience time.Duration
	now             func() time.Time

	mu    sync.Mutex
	tried time.Time
	last  answer[T]
}

type answer[T any] struct {
	Value *T        `json:"value"`
	At    time.Time `json:"at,omitzero"`
	Error string    `json:"error"`
}

func (c *cached[T]) get(ctx context.Context) answer[T] {
	c.mu.Lock()
	defer c.mu.Unlock()
	if ctx.Err() != nil || c.now().Sub(c.tried) < c.every {
		return c.last
	}
	// A page that is reloaded must not spoil the answer for the next.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), c.patience)
	defer cancel()
	value, err := c.fetch(ctx)
	if c.tried = c.now(); err != nil {
		c.last.Error = err.Error()
	} else {
		c.last = answer[T]{Value: &value, At: c.tried}
	}
	return c.last
}

func (c *cached[T]) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(c.get(r.Context())) // It fails only if the page has gone.
}

// ParseAddress accepts only a loopback address, since the page is served without TLS.
func ParseAddress(text string) (netip.AddrPort, error) {
	written := text
	if host, port, err := net.SplitHostPort(text); err == nil && host == "localhost" {
		text = "127.0.0.1:" + port
	}
	address, err := netip.ParseAddrPort(text)
	if err != nil || !address.Addr().IsLoopback() {
		return netip.AddrPort{}, fmt.Errorf("%q is not a loopback address and port, and the dashboard has no TLS; "+
			"write it like 127.0.0.1:8800, and reach it from elsewhere with ssh -L", written)
	}
	return address, nil
}

// Start serves until stop is called.
func Start(address netip.AddrPort, source Source) (link string, stop func(), err error) {
	socket, err := net.Listen("tcp", address.String())
	if err != nil {
		return "", nil, fmt.Errorf("cannot serve the dashboard: %w; choose another port, or 0 for a free one", err)
	}
	secret := rand.Text()
	server := &http.Server{Handler: behind(secret, newHandler(source, time.Now)), ReadHeaderTimeout: 10 * time.Second, IdleTimeout: time.Minute}
	var serving sync.WaitGroup
	serving.Go(func() { _ = server.Serve(socket) }) // It ends when closed.
	return "http://" + socket.Addr().String() + "/" + secret + "/", func() {
		_ = server.Close()
		serving.Wait()
	}, nil
}
