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

// This file has the hops that connect from this machine: TCP, TLS and the request itself. A hop is one step of the
// request's path, and it passes, fails or is not tried. The prediction is the answer that package explain expects.

func dial(ctx context.Context, address netip.AddrPort) (net.Conn, error) {
	return new(net.Dialer).DialContext(ctx, "tcp", address.String())
}

// dialAll connects from this machine to all endpoints at once, and closes each connection again.
func dialAll(ctx context.Context, endpoints []netip.AddrPort) map[netip.AddrPort]reachapi.Outcome {
	outcomes := map[netip.AddrPort]reachapi.Outcome{}
	var mu sync.Mutex
	var dialling sync.WaitGroup
	for _, endpoint := range endpoints {
		dialling.Go(func() {
			outcome := dialOnce(ctx, endpoint)
			mu.Lock()
			defer mu.Unlock()
			outcomes[endpoint] = outcome
		})
	}
	dialling.Wait()
	return outcomes
}

func dialOnce(ctx context.Context, endpoint netip.AddrPort) reachapi.Outcome {
	conn, err := dial(ctx, endpoint)
	switch {
	case err == nil:
		_ = conn.Close()
		return reachapi.Connected
	case errors.Is(err, syscall.ECONNREFUSED):
		return reachapi.Refused
	case errors.Is(err, context.DeadlineExceeded):
		return reachapi.Silent
	}
	return reachapi.NoRoute
}

// tryTCP connects to the load balancer. It sets skipReason if the TLS and request hops could not get further.
func (a *attempt) tryTCP(ctx context.Context) explain.Hop {
	switch {
	case !a.address.IsValid():
		a.skipReason = "there is no address to connect to"
		return notTried(a.skipReason)
	case a.balancer.Listener == nil:
		// Do not connect. If the address is a node's own, the port may belong to another program.
		a.skipReason = "there is no listener"
		return failed(a.balancer.Answer.Summary, "use a listener's port in the URL, or add a listener to the claim")
	}
	conn, err := dial(ctx, a.address)
	if err != nil {
		a.skipReason = "there is no connection"
		if a.isLocal() {
			return failed(err.Error(), "start `berth run` with these files")
		}
		return failed(err.Error(),
			"check this machine's route to the address, and any firewall between; `berth doctor` checks the cluster's side")
	}
	defer conn.Close()
	if a.balancer.Listener.ProxyProtocol {
		a.skipReason = "the listener takes only a trusted proxy's PROXY header"
	} else if a.balancer.Listener.ClientCertificate {
		a.skipReason = "the listener requires a client's certificate"
	}
	return passed("connected to " + a.address.String())
}

// dialTLS connects without verifying the certificate, so that tryTLS can describe a bad certificate itself.
// The request hop uses it too. That request carries no credentials except the headers that the user gave.
func (a *attempt) dialTLS(ctx context.Context) (net.Conn, error) {
	dialer := tls.Dialer{Config: &tls.Config{ServerName: a.request.ServerName(), InsecureSkipVerify: true}}
	return dialer.DialContext(ctx, "tcp", a.address.String())
}

// tryTLS checks that the certificate covers the URL's host and is valid now.
// An issuer that this machine does not trust is mentioned, but is no failure, because the clients may trust it.
func (a *attempt) tryTLS(ctx context.Context) explain.Hop {
	if a.skipReason != "" {
		return notTried(a.skipReason)
	}
	conn, err := a.dialTLS(ctx)
	if err != nil {
		a.skipReason = "there is no TLS connection"
		return failed("the handshake failed: "+err.Error(),
			"check that the port is an HTTPS listener's and, for passthrough, that the backend speaks TLS")
	}
	defer conn.Close()
	chain := conn.(*tls.Conn).ConnectionState().PeerCertificates
	leaf := chain[0]
	if err := leaf.VerifyHostname(a.request.Name); err != nil {
		if isGatewayListener := a.balancer.Listener.Source != ""; isGatewayListener {
			return failed(err.Error(),
				"name a Secret that covers the host in the listener's certificateRefs or, for passthrough, give the backend one")
		}
		return failed(err.Error(), "list the host under spec.tls with a Secret that covers it, or in the claim's certificateNames")
	}
	validity := leaf.NotBefore.Format(time.DateOnly) + " to " + leaf.NotAfter.Format(time.DateOnly)
	if now := time.Now(); now.Before(leaf.NotBefore) || now.After(leaf.NotAfter) {
		return failed("the certificate is valid only from "+validity, "renew it, or correct this machine's clock")
	}
	evidence := "the certificate covers " + a.request.Name + ", from " + validity
	intermediates := x509.NewCertPool()
	for _, certificate := range chain[1:] {
		intermediates.AddCert(certificate)
	}
	if _, err := leaf.Verify(x509.VerifyOptions{Intermediates: intermediates}); err != nil {
		evidence += fmt.Sprintf("; this machine does not trust its issuer %q", leaf.Issuer.CommonName)
	}
	return passed(evidence)
}

const readLogsRemedy = "see the proxy's log, which gives the cause, and the backend's"

// tryRequest sends the request, if it is a GET, and compares the response with the prediction.
func (a *attempt) tryRequest(ctx context.Context) explain.Hop {
	if a.skipReason != "" {
		return notTried(a.skipReason)
	}
	if a.request.Method != http.MethodGet {
		return notTried("a probe sends only GET, since another method might change something")
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, a.request.URL, nil)
	if err != nil {
		return notTried(err.Error())
	}
	request.Host = a.request.Authority
	for _, field := range a.request.Header {
		request.Header.Add(field.Name, field.Value)
	}
	request.Header.Set("User-Agent", cmp.Or(request.Header.Get("User-Agent"), "berth-explain"))
	// Unlike a client, a new transport follows no redirect, and ignores the environment's HTTP proxy.
	transport := &http.Transport{
		DisableKeepAlives: true,
		DialContext:       func(context.Context, string, string) (net.Conn, error) { return dial(ctx, a.address) },
		DialTLSContext:    func(context.Context, string, string) (net.Conn, error) { return a.dialTLS(ctx) },
	}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return failed("GET got no answer: "+err.Error(), readLogsRemedy)
	}
	defer response.Body.Close()
	return a.compareWithPrediction(response)
}

// compareWithPrediction decides whether a response means that the path works.
func (a *attempt) compareWithPrediction(response *http.Response) explain.Hop {
	evidence := "GET answered " + response.Status
	if location := response.Header.Get("Location"); location != "" {
		evidence += " to " + location
	}
	predicted, status := a.balancer.Answer, response.StatusCode
	fromProxy := isProxyResponse(response)
	statusDiffers := status != predicted.Status
	// The response contradicts the prediction if it lacks the predicted status. A predicted status of zero means that a
	// backend answers. The proxy should then answer itself only if the backend fails, which gives a 5xx.
	contradicts := predicted.Status != 0 && statusDiffers || predicted.Status == 0 && fromProxy && status < 500
	loginStatuses := []int{http.StatusFound, http.StatusBadRequest, http.StatusUnauthorized, http.StatusForbidden}
	switch {
	// The prediction holds only for a client that passes a login or a similar filter, and the proxy has turned the probe
	// away.
	case predicted.Provided != "" && fromProxy && statusDiffers && slices.Contains(loginStatuses, status):
		return notTried(evidence + "; the probe has no login, and a request goes further only if " + predicted.Provided)
	case status == http.StatusForbidden && fromProxy && statusDiffers:
		return failed(evidence, "this machine is outside the source ranges as the proxy sees it; add it, or probe from within them")
	case predicted.Status == http.StatusForbidden && statusDiffers && a.request.Client.IsValid():
		// The prediction was for the client given with --from, but the probe comes from this machine.
		return passed(evidence + " to this machine, which need not be " + a.request.Client.String())
	case contradicts:
		return failed(evidence+", but the objects say: "+predicted.Summary,
			"check that the proxy has these routes, and that no other machine has the address")
	case !predicted.OK():
		return failed(evidence, predicted.Summary)
	case status >= 500:
		return failed(evidence, readLogsRemedy)
	}
	return passed(evidence)
}

// isProxyResponse reports whether the builtin proxy wrote a response itself. Such a response has its status line as its body.
// The Server header alone does not tell, because the proxy also adds it to a backend's response that has none.
func isProxyResponse(response *http.Response) bool {
	proxyBody := response.Status + "\n"
	if response.Header.Get("Server") != "berth" || response.ContentLength != int64(len(proxyBody)) {
		return false
	}
	body, err := io.ReadAll(response.Body)
	return err == nil && string(body) == proxyBody
}
