package f5

import (
	"cmp"
	"crypto/ecdsa"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/base/objectref"
	"github.com/berth-lb/berth/internal/control/remoteapi"
	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/routing/capability"
)

// rendering is a table as an AS3 application. Each method adds an item, and returns its name.
type rendering struct {
	table *routing.Table
	items application
	capability.Refusals
}

// render is pure, and gives the same for the same.
func render(desired remoteapi.Desired) (application, []fault.Fault, error) {
	if len(desired.Addresses) == 0 {
		return nil, nil, fault.New(remoteapi.ReasonRefused, "load balancer %s has no address, and a BIG-IP gives none", desired.LoadBalancer).
			WithRemedy("name a pool in the claim or its class")
	}
	var addresses []string
	for _, address := range ordered(desired.Addresses) {
		addresses = append(addresses, address.String())
	}
	// The iRule is there even with no listener, since AS3 takes a tenant with no content for a removal.
	r := &rendering{table: desired.Table, items: application{answersName: iRule{class{"iRule"}, answers}}}
	for _, listener := range r.table.Listeners {
		virtual := service{Addresses: addresses, Port: listener.Port, Persistence: []string{}, SNAT: "auto"}
		switch {
		case listener.Protocol == routing.HTTP:
			r.serveHTTP(&virtual, listener)
		case listener.Protocol == routing.HTTPS:
			r.serveHTTP(&virtual, listener)
			if err := r.serveTLS(&virtual); err != nil {
				return nil, r.Faults, err
			}
		case listener.Protocol == routing.TCP && listener.Backend != "":
			virtual.Class, virtual.Pool = "Service_TCP", r.pool(listener.Backend, objectref.Ref{})
		default:
			continue
		}
		r.items[fmt.Sprint("port_", listener.Port)] = virtual
	}
	return r.items, r.Faults, nil
}

func ordered(addresses []netip.Addr) []netip.Addr {
	return slices.SortedFunc(slices.Values(addresses), netip.Addr.Compare)
}

func (r *rendering) serveHTTP(virtual *service, listener routing.Listener) {
	r.items["http"] = httpProfile{class: class{"HTTP_Profile"}, ForwardedFor: true, WebSockets: true, WebSocketMasking: "preserve"}
	virtual.Class, virtual.HTTP = "Service_HTTP", pointer{Use: "http"}
	virtual.Policy, virtual.IRules = r.policy(listener), []string{answersName}
	// Without OneConnect, a member is picked for each connection and not for each request.
	virtual.Multiplex = pointer{BigIP: "/Common/oneconnect"}
}

func (r *rendering) serveTLS(virtual *service) error {
	virtual.Class, virtual.TLS, virtual.HTTP2, virtual.Redirect80 = "Service_HTTPS", "tls", "basic", new(false)
	fallback, usable := r.certificate(routing.DefaultCertificate)
	if !usable {
		return fault.New(remoteapi.ReasonRefused, "the default certificate cannot be sent: %w", unusablePair())
	}
	// TLS 1.3 needs a cipher group, and HTTP/2 needs renegotiation off.
	server := tlsServer{
		class: class{"TLS_Server"}, TLS12: true, TLS13: true, CipherGroup: pointer{BigIP: "/Common/f5-default"},
		Certificates: []serverName{{Certificate: fallback, Default: true}},
	}
	taken := map[string]bool{}
	for _, name := range slices.Sorted(maps.Keys(r.table.Certificates)) {
		pair, usable := r.certificate(name)
		if !usable {
			pair = fallback
			r.Record(objectref.Ref{}, fault.Errorf("certificate %q is left out, and its hosts get the default one: %w", name, unusablePair()))
		}
		for _, host := range r.table.Certificates[name].Hosts {
			if !plainHost(host) || host == "" {
				r.Record(objectref.Ref{}, fault.Errorf("certificate %q is not served for %.80q", name, host).WithRemedy("give a DNS name"))
			} else if !taken[host] {
				taken[host] = true
				server.Certificates = append(server.Certificates, serverName{Certificate: pair, Match: host})
			}
		}
	}
	r.items["tls"] = server
	return nil
}

func unusablePair() error {
	return fault.Errorf("a BIG-IP needs a chain of well-formed certificates, and a key of RSA up to 4096 bits or of ECDSA P-256, P-384 or P-521").
		WithRemedy("issue it so")
}

func usableKey(leaf *x509.Certificate) bool {
	switch key := leaf.PublicKey.(type) {
	case *rsa.PublicKey:
		return key.N.BitLen() <= 4096
	case *ecdsa.PublicKey:
		return key.Params().BitSize >= 256
	}
	return false
}

// wellFormed looks past the leaf, which is all that the keyring parses.
func wellFormed(chain []byte) bool {
	for block, rest := pem.Decode(chain); block != nil; block, rest = pem.Decode(rest) {
		if _, err := x509.ParseCertificate(block.Bytes); err != nil {
			return false
		}
	}
	return true
}

// certificate checks the key and the chain, since one item that the device refuses would stop the whole tenant.
func (r *rendering) certificate(name string) (itemKey string, usable bool) {
	pair := r.table.Certificates[name]
	block, chain := pem.Decode(pair.Chain)
	if block == nil {
		return "", false
	}
	leaf, err := x509.ParseCertificate(block.Bytes)
	if err != nil || !usableKey(leaf) || !wellFormed(chain) {
		return "", false
	}
	// A renewal gets a new name: the device refuses to change a key and certificate that are in use one at a time.
	itemKey = "cert_" + shorten(name, 40, name+"\x00"+string(pair.Chain))
	r.items[itemKey] = certificate{class{"Certificate"}, string(pem.EncodeToMemory(block)), strings.TrimSpace(string(chain)), string(pair.Key)}
	return itemKey, true
}

func plainHost(host string) bool { return routing.IsPlain(strings.TrimPrefix(host, "*."), ".-_") }

func (r *rendering) pool(name string, source objectref.Ref) string {
	backend, key := r.table.Backends[name], itemName("pool", name)
	check := r.monitor(name, source)
	if _, done := r.items[key]; done {
		return key
	}
	made := pool{class: class{"Pool"}, Mode: "round-robin", Monitors: []pointer{check}}
	if backend.Balance == routing.LeastRequests {
		made.Mode = "least-connections-member"
	}
	byPort := map[uint16][]string{}
	for _, endpoint := range remoteapi.Members(backend) {
		byPort[endpoint.Port()] = append(byPort[endpoint.Port()], endpoint.Addr().String())
	}
	for _, port := range slices.Sorted(maps.Keys(byPort)) {
		// A node that is not shared belongs to one tenant, and stops every other that has its address.
		made.Members = append(made.Members, member{Discovery: "static", Port: port, Addresses: byPort[port], ShareNodes: true})
	}
	r.items[key] = made
	return key
}

func (r *rendering) monitor(backend string, source objectref.Ref) pointer {
	check := r.table.Backends[backend].Check
	if check == nil {
		return pointer{BigIP: "/Common/tcp"}
	}
	// F5 advises a timeout of three intervals and a second, and AS3 allows one of 900 s.
	interval := min(max(int(cmp.Or(check.Interval, 5*time.Second)/time.Second), 1), 299)
	made := monitor{class: class{"Monitor"}, Type: "tcp", Interval: interval, Timeout: 3*interval + 1}
	// AS3 expands backquotes in what a monitor sends, and the device expands backslashes.
	if !routing.IsPlain(check.Path, "/._~-?=&%") {
		r.Record(source, fault.Errorf("the health check of backend %q only connects: its path %.80q has characters that mean something to a BIG-IP",
			backend, check.Path).WithRemedy("use letters, digits and /._~-?=&%%"))
	} else if check.Path != "" {
		made.Type, made.Receive = "http", "^HTTP/1.[01] [23]"
		made.Send = "GET " + check.Path + ` HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n`
		if check.TLS != nil {
			made.Type = "https"
		}
		if check.TLS != nil && len(check.TLS.CA) > 0 {
			r.Record(source, fault.Errorf("the health check of backend %q does not verify its certificate: Berth gives a BIG-IP's monitor no CA", backend).
				WithRemedy("check without one"))
		}
	}
	// The device cannot change the type of a monitor.
	key := itemName(made.Type, backend)
	r.items[key] = made
	return pointer{Use: key}
}
