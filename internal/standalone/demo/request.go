package demo

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/url"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/standalone"
)

// request is a GET request that the demo sends to one listener of a claim.
type request struct {
	claim      string
	to         standalone.URL
	host, path string
}

// requestsFor returns a request for each HTTP and HTTPS listener. The host and the path come from the claim's first
// route, because the user may have edited the files of an earlier demo.
func requestsFor(status standalone.Status) []request {
	var requests []request
	for _, claim := range status.Claims {
		for _, to := range claim.URLs {
			if to.Protocol != routing.HTTP && to.Protocol != routing.HTTPS {
				continue
			}
			var route routing.Route
			if names := slices.Sorted(maps.Keys(claim.Table.Routes)); len(names) > 0 {
				route = claim.Table.Routes[names[0]]
			}
			requests = append(requests, request{
				claim: claim.Key.String(),
				to:    to,
				host:  strings.Replace(cmp.Or(route.Host, host), "*", "any", 1),
				path:  (&url.URL{Path: cmp.Or(route.Path.Value, "/")}).EscapedPath(),
			})
		}
	}
	return requests
}

func (r request) url() string {
	return fmt.Sprintf("%s://%s:%d%s", strings.ToLower(string(r.to.Protocol)), r.host, r.to.Address.Port(), r.path)
}

// curlCommand returns a shell command that sends the request. The command needs no DNS, and bypasses any HTTP proxy
// that the environment sets.
func (r request) curlCommand() string {
	address := r.to.Address.Addr().String()
	if r.to.Address.Addr().Is6() {
		address = "[" + address + "]"
	}
	program := "curl"
	if runtime.GOOS == "windows" {
		program = "curl.exe" // In PowerShell, curl is an alias of Invoke-WebRequest.
	}
	words := []string{program, "--noproxy", r.host, "--resolve", fmt.Sprintf("%s:%d:%s", r.host, r.to.Address.Port(), address)}
	if r.to.Protocol == routing.HTTPS {
		words = append(words, "--insecure")
	}
	words = append(words, r.url())
	for i, word := range words {
		words[i] = shellQuote(word)
	}
	return strings.Join(words, " ")
}

// shellQuote quotes a word for this system's shell, if the word needs it.
func shellQuote(word string) string {
	switch {
	case regexp.MustCompile(`^[-\w./:%]+$`).MatchString(word): // These characters need no quotes.
		return word
	case runtime.GOOS == "windows":
		return `"` + word + `"`
	}
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}

// sendAll sends the requests and prints each response. It reports whether there was a request and all succeeded.
func sendAll(ctx context.Context, out io.Writer, requests []request) bool {
	fmt.Fprintln(out, "\n4. The same request goes to each load balancer, and reaches that team's backend.")
	allSucceeded := len(requests) > 0
	for _, r := range requests {
		fmt.Fprintf(out, "   GET %s at %s (claim %s)\n", r.url(), r.to.Address.Addr(), r.claim)
		status, body, err := r.send(ctx)
		if err != nil {
			fmt.Fprintf(out, "     failed: %v\n", err)
		} else {
			fmt.Fprintf(out, "     %d %s\n", status, body)
		}
		if err != nil || status >= http.StatusBadRequest {
			allSucceeded = false
		}
	}
	return allSucceeded
}

// send sends the request, and returns the status code and the first line of the body.
func (r request) send(ctx context.Context) (status int, firstLine string, err error) {
	ctx, cancel := context.WithTimeout(ctx, 20*time.Second)
	defer cancel()
	transport := &http.Transport{
		DisableKeepAlives: true,
		// The server is this same process, and the demo does not save its CA.
		TLSClientConfig: &tls.Config{InsecureSkipVerify: true},
		DialContext: func(ctx context.Context, network, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, network, r.to.Address.String())
		},
	}
	outgoing, err := http.NewRequestWithContext(ctx, http.MethodGet, r.url(), nil)
	if err != nil {
		return 0, "", err
	}
	response, err := transport.RoundTrip(outgoing)
	if err != nil {
		return 0, "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(io.LimitReader(response.Body, 200))
	firstLine, _, _ = strings.Cut(string(body), "\n")
	return response.StatusCode, firstLine, err
}
