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

// traffic is the data plane: it serves clients as the project's load balancers would. A change takes effect at once.
// Its maps of resources are keyed by URL.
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

// frontend is the server of one forwarding rule.
type frontend struct {
	server *http.Server
	socket net.Listener
}

// close closes the socket as well as the server, since Serve may not have been called with the socket yet.
func (f frontend) close() {
	_ = f.server.Close()
	_ = f.socket.Close()
}

func newTraffic() *traffic {
	t := &traffic{
		toHTTP1:      &http.Transport{DisableCompression: true},
		toHTTP2:      &http.Transport{DisableCompression: true, Protocols: new(http.Protocols)},
		rules:        map[string]*compute.ForwardingRule{},
		proxies:      map[string]*compute.TargetHttpsProxy{},
		policies:     map[string]*compute.SslPolicy{},
		urlMaps:      map[string]*compute.UrlMap{},
		services:     map[string]*compute.BackendService{},
		checks:       map[string]*compute.HealthCheck{},
		certificates: map[string]tls.Certificate{},
		servers:      map[string]frontend{},
		probes:       map[string]probe{},
		open:         map[string]int{},
		turns:        map[string]int{},
		unbound:      map[string]bool{},
	}
	t.toHTTP2.Protocols.SetUnencryptedHTTP2(true)
	return t
}

// setOrDelete stores a resource under its URL, or deletes the entry if resource is nil.
func setOrDelete[T any](all map[string]*T, link string, resource Resource) {
	all[link] = as[*T](resource)
	if resource == nil {
		delete(all, link)
	}
}

// update records a new or changed resource, or a deletion if resource is nil. key is a certificate's private key.
func (t *traffic) update(link string, resource Resource, key string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	switch collectionOf(link) {
	case "forwardingRules":
		setOrDelete(t.rules, link, resource)
	case "targetHttpProxies", "targetHttpsProxies":
		setOrDelete(t.proxies, link, resource)
	case "sslPolicies":
		setOrDelete(t.policies, link, resource)
	case "urlMaps":
		setOrDelete(t.urlMaps, link, resource)
	case "backendServices":
		setOrDelete(t.services, link, resource)
	case "healthChecks":
		setOrDelete(t.checks, link, resource)
	case "sslCertificates":
		// A deleted certificate fails to parse, which leaves an empty entry.
		t.certificates[link], _ = tls.X509KeyPair([]byte(stringField(resource, "certificate")), []byte(key))
	}
}

// syncSockets opens and closes sockets to match the forwarding rules.
func (t *traffic) syncSockets(endpoints map[string][]endpoint, logf func(string, ...any)) error {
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
			configFor := func(hello *tls.ClientHelloInfo) (*tls.Config, error) { return t.tlsConfigFor(link, hello.ServerName) }
			socket = tls.NewListener(socket, &tls.Config{GetConfigForClient: configFor})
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

// proxyOf returns a forwarding rule's target proxy, or an empty proxy if either is gone. The caller holds t.mu.
func (t *traffic) proxyOf(rule string) *compute.TargetHttpsProxy {
	if t.rules[rule] == nil || t.proxies[t.rules[rule].Target] == nil {
		return new(compute.TargetHttpsProxy)
	}
	return t.proxies[t.rules[rule].Target]
}

// tlsConfigFor returns the TLS configuration for a client. It picks the certificate by the names in the certificates:
// an exact match, then a wildcard, then the first in the proxy's list.
func (t *traffic) tlsConfigFor(rule, serverName string) (*tls.Config, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	proxy := t.proxyOf(rule)
	if len(proxy.SslCertificates) == 0 {
		return nil, errors.New("the proxy is gone")
	}
	config := &tls.Config{MinVersion: tls.VersionTLS10, NextProtos: []string{"h2", "http/1.1"}}
	if policy := t.policies[proxy.SslPolicy]; policy != nil {
		versions := map[string]uint16{
			"TLS_1_0": tls.VersionTLS10,
			"TLS_1_1": tls.VersionTLS11,
			"TLS_1_2": tls.VersionTLS12,
			"TLS_1_3": tls.VersionTLS13,
		}
		config.MinVersion = versions[policy.MinTlsVersion]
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
