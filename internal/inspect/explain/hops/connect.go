package hops

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/berth-lb/berth/internal/feed/reachapi"
	"github.com/berth-lb/berth/internal/inspect/explain"
)

func dial(ctx context.Context, address netip.AddrPort) (net.Conn, error) {
	return new(net.Dialer).DialContext(ctx, "tcp", address.String())
}

func dialAll(ctx context.Context, endpoints []netip.AddrPort) map[netip.AddrPort]reachapi.Outcome {
	outcomes := map[netip.AddrPort]reachapi.Outcome{}
	var mu sync.Mutex
	var dialling sync.WaitGroup
	for _, endpoint := range endpoints {
		dialling.Go(func() {
			outcome := reachapi.NoRoute
			switch conn, err := dial(ctx, endpoint); {
			case err == nil:
				outcome, _ = reachapi.Connected, conn.Close()
			case errors.Is(err, syscall.ECONNREFUSED):
				outcome = reachapi.Refused
			case errors.Is(err, context.DeadlineExceeded):
				outcome = reachapi.Silent
			}
			mu.Lock()
			defer mu.Unlock()
			outcomes[endpoint] = outcome
		})
	}
	dialling.Wait()
	return outcomes
}

func (w *walk) tcp(ctx context.Context) explain.Hop {
	switch {
	case !w.address.IsValid():
		w.blocked = "there is no address to connect to"
		return notTried(w.blocked)
	case w.balancer.Listener == nil:
		// On a node's own address, the port may be another program's.
		w.blocked = "there is no listener"
		return failed(w.balancer.Answer.Summary, "use a listener's port in the URL, or add a listener to the claim")
	}
	conn, err := dial(ctx, w.address)
	if err != nil {
		w.blocked = "there is no connection"
		if w.Reach == nil {
			return failed(err.Error(), "start `berth run` with these files")
		}
		return failed(err.Error(), "check this machine's route to the address, and any firewall between; `berth doctor` checks the cluster's side")
	}
	defer conn.Close()
	if w.balancer.Listener.ProxyProtocol {
		w.blocked = "the listener takes only a trusted proxy's PROXY header"
	} else if w.balancer.Listener.ClientCertificate {
		w.blocked = "the listener requires a client's certificate"
	}
	return passed("connected to " + w.address.String())
}

// dialTLS verifies nothing: the tls hop judges the certificate, and the GET carries only the headers that the user gave.
func (w *walk) dialTLS(ctx context.Context) (net.Conn, error) {
	dialer := tls.Dialer{Config: &tls.Config{ServerName: w.request.ServerName(), InsecureSkipVerify: true}}
	return dialer.DialContext(ctx, "tcp", w.address.String())
}

func (w *walk) tls(ctx context.Context) explain.Hop {
	if w.blocked != "" {
		return notTried(w.blocked)
	}
	conn, err := w.dialTLS(ctx)
	if err != nil {
		w.blocked = "there is no TLS connection"
		return failed("the handshake failed: "+err.Error(), "check that the port is an HTTPS listener's and, for passthrough, that the backend speaks TLS")
	}
	defer conn.Close()
	chain := conn.(*tls.Conn).ConnectionState().PeerCertificates
	leaf, now := chain[0], time.Now()
	validity := leaf.NotBefore.Format(time.DateOnly) + " to " + leaf.NotAfter.Format(time.DateOnly)
	if err := leaf.VerifyHostname(w.request.Name); err != nil {
		if w.balancer.Listener.Source != "" {
			return failed(err.Error(), "name a Secret that covers the host in the listener's certificateRefs or, for passthrough, give the backend one")
		}
		return failed(err.Error(), "list the host under spec.tls with a Secret that covers it, or in the claim's certificateNames")
	}
	if now.Before(leaf.NotBefore) || now.After(leaf.NotAfter) {
		return failed("the certificate is valid only from "+validity, "renew it, or correct this machine's clock")
	}
	evidence, intermediates := "the certificate covers "+w.request.Name+", from "+validity, x509.NewCertPool()
	for _, certificate := range chain[1:] {
		intermediates.AddCert(certificate)
	}
	if _, err := leaf.Verify(x509.VerifyOptions{Intermediates: intermediates}); err != nil {
		evidence += fmt.Sprintf("; this machine does not trust its issuer %q", leaf.Issuer.CommonName)
	}
	return passed(evidence)
}

func (w *walk) get(ctx context.Context) explain.Hop {
	if w.blocked != "" {
		return notTried(w.blocked)
	}
	if w.request.Method != http.MethodGet {
		return notTried("a probe sends only GET, since another method might change something")
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, w.request.URL, nil)
	if err != nil {
		return notTried(err.Error())
	}
	request.Host = w.request.Authority
	for _, field := range w.request.Header {
		request.Header.Add(field.Name, field.Value)
	}
	request.Header.Set("User-Agent", cmp.Or(request.Header.Get("User-Agent"), "berth-explain"))
	// A bare transport follows no redirect, and uses no proxy from the environment.
	transport := &http.Transport{
		DisableKeepAlives: true,
		DialContext:       func(context.Context, string, string) (net.Conn, error) { return dial(ctx, w.address) },
		DialTLSContext:    func(context.Context, string, string) (net.Conn, error) { return w.dialTLS(ctx) },
	}
	const logs = "see the proxy's log, which gives the cause, and the backend's"
	response, err := transport.RoundTrip(request)
	if err != nil {
		return failed("GET got no answer: "+err.Error(), logs)
	}
	defer response.Body.Close()
	expected, status := w.balancer.Answer, response.StatusCode
	evidence := "GET answered " + response.Status
	if location := response.Header.Get("Location"); location != "" {
		evidence += " to " + location
	}
	own := isProxys(response)
	stopped := []int{http.StatusFound, http.StatusBadRequest, http.StatusUnauthorized, http.StatusForbidden}
	switch {
	case expected.Provided != "" && own && status != expected.Status && slices.Contains(stopped, status):
		return notTried(evidence + "; the probe has no login, and a request goes further only if " + expected.Provided)
	case status == http.StatusForbidden && own && expected.Status != status:
		return failed(evidence, "this machine is outside the source ranges as the proxy sees it; add it, or probe from within them")
	case expected.Status == http.StatusForbidden && status != expected.Status && w.request.Client.IsValid():
		return passed(evidence + " to this machine, which need not be " + w.request.Client.String())
	case expected.Status != 0 && status != expected.Status, expected.Status == 0 && own && status < 500:
		return failed(evidence+", but the objects say: "+expected.Summary, "check that the proxy has these routes, and that no other machine has the address")
	case !expected.OK():
		return failed(evidence, expected.Summary)
	case status >= 500:
		return failed(evidence, logs)
	}
	return passed(evidence)
}

// isProxys knows the built-in proxy's own answers by their body, since it also names itself in a backend's that names no server.
func isProxys(response *http.Response) bool {
	text := response.Status + "\n"
	if response.Header.Get("Server") != "berth" || response.ContentLength != int64(len(text)) {
		return false
	}
	body, err := io.ReadAll(response.Body)
	return err == nil && string(body) == text
}
