//go:build e2e

package e2e

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"testing"
	"time"

	"github.com/mdlayher/arp"

	"github.com/berth-lb/berth/test/echo/reply"
)

// request goes to an address whatever host its URL names. It has its own connection, and is never retried.
type request struct {
	to      netip.AddrPort
	url     string
	method  string
	header  http.Header
	trusted *x509.CertPool
}

type response struct {
	status int
	header http.Header
	body   []byte
}

func get(address netip.Addr, url string) request {
	return request{to: netip.AddrPortFrom(address, 80), url: url}
}

func getTLS(address netip.Addr, url string, trusted *x509.CertPool) request {
	return request{to: netip.AddrPortFrom(address, 443), url: url, trusted: trusted}
}

func (r request) send() (response, error) {
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	outgoing, err := http.NewRequestWithContext(ctx, r.method, r.url, nil)
	if err != nil {
		return response{}, err
	}
	for name, values := range r.header {
		outgoing.Header[name] = values
	}
	transport := &http.Transport{
		DisableKeepAlives:  true,
		DisableCompression: true,
		TLSClientConfig:    &tls.Config{RootCAs: r.trusted},
		DialContext: func(ctx context.Context, network, _ string) (net.Conn, error) {
			return (&net.Dialer{}).DialContext(ctx, network, r.to.String())
		},
	}
	incoming, err := transport.RoundTrip(outgoing)
	if err != nil {
		return response{}, fmt.Errorf("%s at %s: %w", r.url, r.to, err)
	}
	defer incoming.Body.Close()
	body, err := io.ReadAll(incoming.Body)
	return response{status: incoming.StatusCode, header: incoming.Header, body: body}, err
}

// echo sends the request and expects an echo backend's reply.
func (r request) echo() (reply.Reply, error) {
	got, err := r.send()
	if err != nil {
		return reply.Reply{}, err
	}
	return got.echoed()
}

// echoes is like echo, but returns only the error, for use with eventually.
func (r request) echoes() error {
	_, err := r.echo()
	return err
}

func (r response) echoed() (reply.Reply, error) {
	var echoed reply.Reply
	if r.status != http.StatusOK || json.Unmarshal(r.body, &echoed) != nil {
		return echoed, fmt.Errorf("got %d %q, want an echo backend's reply", r.status, r.body)
	}
	return echoed, nil
}

func (r request) expectNotFound(t *testing.T) {
	t.Helper()
	got, err := r.send()
	must(t, err)
	if got.status != http.StatusNotFound {
		t.Errorf("%s at %s: got %d %q, want 404", r.url, r.to, got.status, got.body)
	}
}

// whoHas asks the LAN for an address a few times. It returns nil if nobody answers.
func whoHas(t *testing.T, address netip.Addr) net.HardwareAddr {
	t.Helper()
	lan, err := net.InterfaceByName("eth0")
	must(t, err)
	asker, err := arp.Dial(lan)
	must(t, err)
	defer asker.Close()
	for range 4 {
		must(t, asker.SetReadDeadline(time.Now().Add(500*time.Millisecond)))
		mac, err := asker.Resolve(address)
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			must(t, err)
			return mac
		}
	}
	return nil
}

func awaitNoResponder(t *testing.T, address netip.Addr) {
	t.Helper()
	eventually(t, address.String()+" to be silent", func() error {
		if mac := whoHas(t, address); mac != nil {
			return fmt.Errorf("%s answers for it", mac)
		}
		return nil
	})
}

func trusting(root []byte) *x509.CertPool {
	pool := x509.NewCertPool()
	pool.AppendCertsFromPEM(root)
	return pool
}
