package gce

import (
	"crypto/tls"
	"errors"
	"io"
	"log"
	"maps"
	"net"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"

	"google.golang.org/api/compute/v1"
)

// traffic is the load balancers. A change takes effect at once. Its maps are keyed by URL.
type traffic struct {
	toHTTP1, toHTTP2 *http.Transport
	running          sync.WaitGroup

	mu           sync.Mutex
	rules        map[string]*compute.ForwardingRule
	proxies      map[string]*compute.TargetHttpsProxy
	policies     map[string]*compute.SslPolicy
	urlMaps      map[string]*compute.UrlMap
	services     map[string]*compute.BackendService
	checks       map[string]*compute.HealthCheck
	certificates map[string]tls.Certificate
	endpoints    map[string][]endpoint
	servers      map[string]frontend
	unbound      map[string]bool
	probes       map[string]probe
	open, turns  map[string]int
}

type frontend struct {
	server *http.Server
	socket net.Listener
}

// The server may not have taken its socket yet.
func (f frontend) close() { _, _ = f.server.Close(), f.socket.Close() }

func newTraffic() *traffic {
	t := &traffic{
		toHTTP1: &http.Transport{DisableCompression: true}, toHTTP2: &http.Transport{DisableCompression: true, Protocols: new(http.Protocols)},
		rules: map[string]*compute.ForwardingRule{}, proxies: map[string]*compute.TargetHttpsProxy{}, policies: map[string]*compute.SslPolicy{},
		urlMaps: map[string]*compute.UrlMap{}, services: map[string]*compute.BackendService{}, checks: map[string]*compute.HealthCheck{},
		certificates: map[string]tls.Certificate{}, servers: map[string]frontend{}, probes: map[string]probe{}, open: map[string]int{}, turns: map[string]int{},
		unbound: map[string]bool{},
	}
	t.toHTTP2.Protocols.SetUnencryptedHTTP2(true)
	return t
}

func keep[T any](all map[string]*T, link string, resource Resource) {
	if all[link] = as[*T](resource); resource == nil {
		delete(all, link)
	}
}

// note takes in a resource, or with nil its end.
func (t *traffic) note(link string, resource Resource, key string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	switch collectionOf(link) {
	case "forwardingRules":
		keep(t.rules, link, resource)
	case "targetHttpProxies", "targetHttpsProxies":
		keep(t.proxies, link, resource)
	case "sslPolicies":
		keep(t.policies, link, resource)
	case "urlMaps":
		keep(t.urlMaps, link, resource)
	case "backendServices":
		keep(t.services, link, resource)
	case "healthChecks":
		keep(t.checks, link, resource)
	case "sslCertificates":
		t.certificates[link], _ = tls.X509KeyPair([]byte(word(resource, "certificate")), []byte(key)) // One that is gone is empty.
	}
}

// program opens and closes sockets to match the forwarding rules.
func (t *traffic) program(endpoints map[string][]endpoint, logf func(string, ...any)) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.endpoints = maps.Clone(endpoints)
	for link, front := range t.servers {
		if t.rules[link] == nil {
			front.close()
			delete(t.servers, link)
		}
	}
	for link, rule := range t.rules {
		if _, open := t.servers[link]; open || !strings.HasPrefix(rule.IPAddress, "127.") {
			continue
		}
		port, _, _ := strings.Cut(rule.PortRange, "-")
		socket, err := net.Listen("tcp4", rule.IPAddress+":"+port)
		if errors.Is(err, os.ErrPermission) { // Tests of the API alone use ports 80 and 443, and need no root.
			if !t.unbound[link] {
				logf("the simulated load balancer serves nothing on port %s: %v; for traffic, use a port above 1023", port, err)
			}
			t.unbound[link] = true
			continue
		} else if err != nil {
			return err
		}
		if collectionOf(rule.Target) == "targetHttpsProxies" {
			socket = tls.NewListener(socket, &tls.Config{GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) { return t.handshake(link, hello.ServerName) }})
		}
		server := &http.Server{
			Handler:  http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { t.serve(link, w, r) }),
			ErrorLog: log.New(io.Discard, "", 0),
		}
		t.servers[link] = frontend{server, socket}
		t.running.Go(func() { _ = server.Serve(socket) })
	}
	return nil
}

func (t *traffic) proxyOf(rule string) *compute.TargetHttpsProxy {
	if t.rules[rule] == nil || t.proxies[t.rules[rule].Target] == nil {
		return new(compute.TargetHttpsProxy)
	}
	return t.proxies[t.rules[rule].Target]
}

// handshake picks by the certificates' own names: exact, then wildcard, then the first in the list.
func (t *traffic) handshake(rule, serverName string) (*tls.Config, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	proxy := t.proxyOf(rule)
	if len(proxy.SslCertificates) == 0 {
		return nil, errors.New("the proxy is gone")
	}
	config := &tls.Config{MinVersion: tls.VersionTLS10, NextProtos: []string{"h2", "http/1.1"}}
	if policy := t.policies[proxy.SslPolicy]; policy != nil {
		config.MinVersion = map[string]uint16{"TLS_1_0": tls.VersionTLS10, "TLS_1_1": tls.VersionTLS11, "TLS_1_2": tls.VersionTLS12, "TLS_1_3": tls.VersionTLS13}[policy.MinTlsVersion]
	}
	chosen := 0
	_, parent, _ := strings.Cut(strings.ToLower(serverName), ".")
	for _, name := range []string{"*." + parent, strings.ToLower(serverName)} {
		if i := slices.IndexFunc(proxy.SslCertificates, func(link string) bool {
			leaf := t.certificates[link].Leaf
			return leaf != nil && slices.Contains(leaf.DNSNames, name)
		}); i >= 0 {
			chosen = i
		}
	}
	config.Certificates = []tls.Certificate{t.certificates[proxy.SslCertificates[chosen]]}
	return config, nil
}

func (t *traffic) close() {
	t.mu.Lock()
	for _, front := range t.servers {
		front.close()
	}
	t.mu.Unlock()
	t.running.Wait()
	t.toHTTP1.CloseIdleConnections()
	t.toHTTP2.CloseIdleConnections()
}
