// Package dashboard serves a read-only web page that shows an overview and the doctor's findings. It listens only on loopback.
// `berth dashboard` starts it for a cluster, and `berth run` can start it for manifest files.
//
// Start in dashboard.go, which has the server. files.go supplies the data of `berth run`.
// The page is in the folder page, and its script starts in app.js.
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
	// The server reuses a state or a doctor's report until it is this old.
	stateMaxAge    = 2 * time.Second
	findingsMaxAge = 30 * time.Second

	// The page shows names that tenants have chosen. With Trusted Types, the browser itself refuses to parse any string as markup.
	contentSecurityPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
		"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"
)

// Source supplies the dashboard's data. Its functions are called only while a browser shows the page.
type Source struct {
	// Read returns the current state. It is called every few seconds, so it must be cheap.
	Read func(context.Context) (State, error)
	// Examine runs the doctor.
	Examine func(context.Context) (doctor.Report, error)
}

// State is everything that the page shows, except the doctor's report.
type State struct {
	// Name says where the objects come from: a cluster's URL, or files.
	Name string `json:"name"`
	overview.Overview
	// Findings are the problems that are known without running the doctor, such as an error in a manifest file.
	Findings []doctor.Finding `json:"findings,omitempty"`
}

// newHandler serves the page and its data. It answers only GET requests, and refuses requests that another website could have caused.
func newHandler(source Source, now func() time.Time) http.Handler {
	files, _ := fs.Sub(page, "page") // Sub fails only for an invalid name.
	mux := http.NewServeMux()
	mux.Handle("/", http.FileServerFS(files))
	mux.Handle("/state.json", &cachedJSON[State]{fetch: source.Read, maxAge: stateMaxAge, timeout: 15 * time.Second, now: now})
	mux.Handle("/findings.json", &cachedJSON[doctor.Report]{fetch: source.Examine, maxAge: findingsMaxAge, timeout: time.Minute, now: now})
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		header := w.Header()
		header.Set("Content-Security-Policy", contentSecurityPolicy)
		header.Set("X-Content-Type-Options", "nosniff")
		header.Set("Referrer-Policy", "no-referrer")
		header.Set("Cross-Origin-Resource-Policy", "same-origin")
		header.Set("Cache-Control", "no-store")

		// The browser says in this header which site caused the request. "same-site" includes another port of this
		// machine. Another site may link to the page itself, but may not fetch its data.
		initiator := r.Header.Get("Sec-Fetch-Site")
		isFromOtherOrigin := initiator == "cross-site" || initiator == "same-site"
		switch {
		case !isLoopbackHost((&url.URL{Host: r.Host}).Hostname()):
			// Any other name could belong to an attacker who has pointed it at this machine (DNS rebinding).
			http.Error(w, "open the dashboard by a loopback address, or as localhost", http.StatusForbidden)
		case r.Method != http.MethodGet:
			header.Set("Allow", http.MethodGet)
			http.Error(w, "the dashboard is read-only", http.StatusMethodNotAllowed)
		case r.URL.Path != "/" && isFromOtherOrigin:
			http.Error(w, "only the dashboard's own page may ask for this", http.StatusForbidden)
		default:
			mux.ServeHTTP(w, r)
		}
	})
}

// requireSecretPath serves a handler only under the path /SECRET/.
// The secret is needed because every user of the machine can reach the port, and the page shows every team's routes.
func requireSecretPath(secret string, handler http.Handler) http.Handler {
	handler = http.StripPrefix("/"+secret, handler)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		given, _, hasSlash := strings.Cut(strings.TrimPrefix(r.URL.Path, "/"), "/")
		if !hasSlash || subtle.ConstantTimeCompare([]byte(given), []byte(secret)) != 1 {
			http.Error(w, "open the whole URL that the command printed, with its final slash", http.StatusForbidden)
			return
		}
		handler.ServeHTTP(w, r)
	})
}

func isLoopbackHost(host string) bool {
	address, err := netip.ParseAddr(host)
	return host == "localhost" || err == nil && address.IsLoopback()
}

// cachedJSON serves the result of a function as JSON. All open pages share the result until it is maxAge old.
type cachedJSON[T any] struct {
	fetch   func(context.Context) (T, error)
	maxAge  time.Duration
	timeout time.Duration
	now     func() time.Time

	// mu is held during a fetch, so that only one fetch runs at a time.
	mu          sync.Mutex
	lastAttempt time.Time
	last        fetchResult[T]
}

// fetchResult is the JSON that the page gets. If the last fetch failed, it has that error together with the last good value.
type fetchResult[T any] struct {
	Value *T `json:"value"`
	// At is when the value was fetched.
	At    time.Time `json:"at,omitzero"`
	Error string    `json:"error"`
}

// get returns the cached result. It fetches a new one first if the last attempt is maxAge old.
func (c *cachedJSON[T]) get(ctx context.Context) fetchResult[T] {
	c.mu.Lock()
	defer c.mu.Unlock()
	if ctx.Err() != nil || c.now().Sub(c.lastAttempt) < c.maxAge {
		return c.last
	}
	// Reloading the page cancels its request. The fetch must go on, because otherwise its cancellation error would be
	// cached and shown to the next request.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), c.timeout)
	defer cancel()
	value, err := c.fetch(ctx)
	c.lastAttempt = c.now()
	if err != nil {
		c.last.Error = err.Error()
	} else {
		c.last = fetchResult[T]{Value: &value, At: c.lastAttempt}
	}
	return c.last
}

func (c *cachedJSON[T]) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(c.get(r.Context())) // Encode fails only if the browser has closed the connection.
}

// ParseAddress parses the address and port to serve the dashboard on. It accepts only loopback, because the dashboard has no TLS.
func ParseAddress(text string) (netip.AddrPort, error) {
	numeric := text
	if host, port, err := net.SplitHostPort(text); err == nil && host == "localhost" {
		numeric = "127.0.0.1:" + port
	}
	address, err := netip.ParseAddrPort(numeric)
	if err != nil || !address.Addr().IsLoopback() {
		return netip.AddrPort{}, fmt.Errorf("%q is not a loopback address and port, and the dashboard has no TLS; "+
			"write it like 127.0.0.1:8800, and reach it from elsewhere with ssh -L", text)
	}
	return address, nil
}

// Start serves the dashboard in the background until stop is called. The link is the page's URL, which includes a random secret.
func Start(address netip.AddrPort, source Source) (link string, stop func(), err error) {
	listener, err := net.Listen("tcp", address.String())
	if err != nil {
		return "", nil, fmt.Errorf("cannot serve the dashboard: %w; choose another port, or 0 for a free one", err)
	}
	secret := rand.Text()
	server := &http.Server{
		Handler:           requireSecretPath(secret, newHandler(source, time.Now)),
		ReadHeaderTimeout: 10 * time.Second,
		IdleTimeout:       time.Minute,
	}
	var serving sync.WaitGroup
	serving.Go(func() { _ = server.Serve(listener) }) // Serve returns an error when stop closes the server.
	stop = func() {
		_ = server.Close()
		serving.Wait()
	}
	return "http://" + listener.Addr().String() + "/" + secret + "/", stop, nil
}
