// Package dashboard serves a read-only web page that shows an overview and the doctor's findings. It listens only on loopback.
// `berth dashboard` starts it for a cluster, and `berth run` can start it for manifest files.
//
// Start in dashboard.go, which has the server. source.go decides when its data is fetched, and cache.go shares that data
// among the open pages. files.go supplies the data of `berth run`.
// The page is in the folder page, and its script starts in app.js.
package dashboard

import (
	"crypto/rand"
	"crypto/subtle"
	"embed"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
	"sync"
	"time"
)

//go:embed page
var page embed.FS

// The page shows names that tenants have chosen. With Trusted Types, the browser itself refuses to parse any string as markup.
const contentSecurityPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

// newHandler serves the page and its data. It answers only GET requests, and refuses requests that another website could have caused.
func newHandler(data caches) http.Handler {
	files, _ := fs.Sub(page, "page") // Sub fails only for an invalid name.
	mux := http.NewServeMux()
	mux.Handle("/", http.FileServerFS(files))
	mux.Handle("/state.json", data.state)
	mux.Handle("/findings.json", data.findings)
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
	data := newCaches(source, time.Now)
	server := &http.Server{
		Handler:           requireSecretPath(secret, newHandler(data)),
		ReadHeaderTimeout: 10 * time.Second,
		IdleTimeout:       time.Minute,
	}
	var serving sync.WaitGroup
	serving.Go(func() { _ = server.Serve(listener) }) // Serve returns an error when stop closes the server.
	stop = func() {
		_ = server.Close()
		serving.Wait()
		data.stop()
	}
	return "http://" + listener.Addr().String() + "/" + secret + "/", stop, nil
}
