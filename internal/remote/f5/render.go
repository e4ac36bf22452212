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

// This file turns a route table into the items of an AS3 application. Each listener becomes a virtual server, each
// backend a pool, and each health check a monitor. A tenant here is a partition of the BIG-IP, and not a Berth team.

// renderer builds the AS3 application for a route table, and collects faults for what it leaves out.
type renderer struct {
	table *routing.Table
	items application
	capability.Refusals
}

// render returns the AS3 application for a load balancer, and the faults for what it left out. It is deterministic and
// does no I/O.
func render(desired remoteapi.Desired) (application, []fault.Fault, error) {
	if len(desired.Addresses) == 0 {
		return nil, nil, fault.New(remoteapi.ReasonRefused,
			"load balancer %s has no address, and a BIG-IP does not allocate addresses", desired.LoadBalancer).
			WithRemedy("name a pool in the claim or its class")
	}
	var addresses []string
	for _, address := range sortedAddresses(desired.Addresses) {
		addresses = append(addresses, address.String())
	}
	// The iRule is added even if there is no listener, since AS3 removes a tenant that has no content.
	r := &renderer{table: desired.Table, items: application{statusIRuleName: iRule{class{"iRule"}, statusIRule}}}
	for _, listener := range r.table.Listeners {
		virtual := service{Addresses: addresses, Port: listener.Port, Persistence: []string{}, SNAT: "auto"}
		switch {
		case listener.Protocol == routing.HTTP:
			r.configureHTTP(&virtual, listener)
		case listener.Protocol == routing.HTTPS:
			r.configureHTTP(&virtual, listener)
			if err := r.configureTLS(&virtual); err != nil {
				return nil, r.Faults, err
			}
		case listener.Protocol == routing.TCP && listener.Backend != "":
			virtual.Class = "Service_TCP"
			virtual.Pool = r.addPool(listener.Backend, objectref.Ref{})
		default:
			continue
		}
		r.items[fmt.Sprint("port_", listener.Port)] = virtual
	}
	return r.items, r.Faults, nil
}

func sortedAddresses(addresses []netip.Addr) []netip.Addr {
	return slices.SortedFunc(slices.Values(addresses), netip.Addr.Compare)
}

// configureHTTP makes a virtual server route HTTP requests, and adds the profile and policy that it needs.
func (r *renderer) configureHTTP(virtual *service, listener routing.Listener) {
	r.items["http"] = httpProfile{
		class:            class{"HTTP_Profile"},
		ForwardedFor:     true,
		WebSockets:       true,
		WebSocketMasking: "preserve",
	}
	virtual.Class = "Service_HTTP"
	virtual.HTTP = pointer{Use: "http"}
	virtual.Policy = r.addPolicy(listener)
	virtual.IRules = []string{statusIRuleName}
	// Without OneConnect, the device picks a pool member once for each connection and not for each request.
	virtual.Multiplex = pointer{BigIP: "/Common/oneconnect"}
}

// configureTLS makes a virtual server terminate TLS, and adds the certificates. It fails only if the default
// certificate is unusable.
func (r *renderer) configureTLS(virtual *service) error {
	virtual.Class = "Service_HTTPS"
	virtual.TLS = "tls"
	virtual.HTTP2 = "basic"
	virtual.Redirect80 = new(false)
	fallback, usable := r.addCertificate(routing.DefaultCertificate)
	if !usable {
		return fault.New(remoteapi.ReasonRefused, "the default certificate cannot be sent: %w", unusableCertificateError())
	}
	// TLS 1.3 needs a cipher group, and HTTP/2 needs renegotiation off.
	server := tlsServer{
		class: class{"TLS_Server"}, TLS12: true, TLS13: true, CipherGroup: pointer{BigIP: "/Common/f5-default"},
		Certificates: []serverName{{Certificate: fallback, Default: true}},
	}
	taken := map[string]bool{}
	for _, name := range slices.Sorted(maps.Keys(r.table.Certificates)) {
		pair, usable := r.addCertificate(name)
		if !usable {
			pair = fallback
			r.Record(objectref.Ref{}, fault.Errorf("certificate %q is left out, and its hosts get the default one: %w", name,
				unusableCertificateError()))
		}
		for _, host := range r.table.Certificates[name].Hosts {
			if !isSafeHost(host) || host == "" {
				r.Record(objectref.Ref{}, fault.Errorf("certificate %q is not served for %.80q", name, host).
					WithRemedy("give a DNS name"))
			} else if !taken[host] {
				taken[host] = true
				server.Certificates = append(server.Certificates, serverName{Certificate: pair, Match: host})
			}
		}
	}
	r.items["tls"] = server
	return nil
}

// unusableCertificateError lists what a BIG-IP requires of a certificate.
func unusableCertificateError() error {
	return fault.Errorf("a BIG-IP needs a chain of well-formed certificates, " +
		"and a key of RSA up to 4096 bits or of ECDSA P-256, P-384 or P-521").
		WithRemedy("reissue the certificate to meet these requirements")
}

// hasSupportedKey reports whether a BIG-IP accepts the type and size of a certificate's key.
func hasSupportedKey(leaf *x509.Certificate) bool {
	switch key := leaf.PublicKey.(type) {
	case *rsa.PublicKey:
		return key.N.BitLen() <= 4096
	case *ecdsa.PublicKey:
		return key.Params().BitSize >= 256
	}
	return false
}

// isWellFormedChain reports whether every certificate in a PEM chain parses. The keyring has parsed only the leaf.
func isWellFormedChain(chain []byte) bool {
	for block, rest := pem.Decode(chain); block != nil; block, rest = pem.Decode(rest) {
		if _, err := x509.ParseCertificate(block.Bytes); err != nil {
			return false
		}
	}
	return true
}

// addCertificate adds the named certificate and returns its item's name. It adds nothing if the device would refuse
// the key or the chain, since one refused item makes the whole tenant fail.
func (r *renderer) addCertificate(name string) (itemKey string, usable bool) {
	pair := r.table.Certificates[name]
	block, chain := pem.Decode(pair.Chain)
	if block == nil {
		return "", false
	}
	leaf, err := x509.ParseCertificate(block.Bytes)
	if err != nil || !hasSupportedKey(leaf) || !isWellFormedChain(chain) {
		return "", false
	}
	// The name depends on the chain, so a renewal is a new item. Updating an item would change its key and certificate
	// one at a time, which the device refuses while they are in use.
	itemKey = "cert_" + hashedName(name, 40, name+"\x00"+string(pair.Chain))
	r.items[itemKey] = certificate{
		class: class{"Certificate"},
		Leaf:  string(pem.EncodeToMemory(block)),
		Chain: strings.TrimSpace(string(chain)),
		Key:   string(pair.Key),
	}
	return itemKey, true
}

// isSafeHost reports whether a host or wildcard has only characters that a BIG-IP takes literally.
func isSafeHost(host string) bool { return routing.IsPlain(strings.TrimPrefix(host, "*."), ".-_") }

// addPool adds the pool for the named backend and returns the pool's item name. source is the Ingress or route on which
// to report faults of the backend's health check.
func (r *renderer) addPool(name string, source objectref.Ref) string {
	backend := r.table.Backends[name]
	key := itemName("pool", name)
	check := r.addMonitor(name, source)
	if _, done := r.items[key]; done {
		return key
	}
	rendered := pool{class: class{"Pool"}, Mode: "round-robin", Monitors: []pointer{check}}
	if backend.Balance == routing.LeastRequests {
		rendered.Mode = "least-connections-member"
	}
	byPort := map[uint16][]string{}
	for _, endpoint := range remoteapi.Members(backend) {
		byPort[endpoint.Port()] = append(byPort[endpoint.Port()], endpoint.Addr().String())
	}
	for _, port := range slices.Sorted(maps.Keys(byPort)) {
		// A BIG-IP keeps a node object for each member's IP address. A node that is not shared belongs to one tenant,
		// and makes every other tenant that uses the address fail.
		rendered.Members = append(rendered.Members, member{
			Discovery:  "static",
			Port:       port,
			Addresses:  byPort[port],
			ShareNodes: true,
		})
	}
	r.items[key] = rendered
	return key
}

// addMonitor adds the monitor for a backend's health check and returns a pointer to it. A backend with no health check
// uses the device's built-in TCP monitor.
func (r *renderer) addMonitor(backend string, source objectref.Ref) pointer {
	check := r.table.Backends[backend].Check
	if check == nil {
		return pointer{BigIP: "/Common/tcp"}
	}
	// F5 advises a timeout of three intervals plus one second. AS3 allows a timeout of up to 900 s, so the interval is
	// at most 299 s.
	interval := min(max(int(cmp.Or(check.Interval, 5*time.Second)/time.Second), 1), 299)
	rendered := monitor{class: class{"Monitor"}, Type: "tcp", Interval: interval, Timeout: 3*interval + 1}
	// AS3 expands backquotes in what a monitor sends, and the device expands backslashes.
	if !routing.IsPlain(check.Path, "/._~-?=&%") {
		r.Record(source, fault.Errorf(
			"the health check of backend %q only opens a connection: its path %.80q has characters that are special to a BIG-IP",
			backend, check.Path).WithRemedy("use letters, digits and /._~-?=&%%"))
	} else if check.Path != "" {
		rendered.Type = "http"
		rendered.Receive = "^HTTP/1.[01] [23]" // Any 2xx or 3xx status is healthy.
		rendered.Send = "GET " + check.Path + ` HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n`
		if check.TLS != nil {
			rendered.Type = "https"
		}
		if check.TLS != nil && len(check.TLS.CA) > 0 {
			r.Record(source, fault.Errorf(
				"the health check of backend %q does not verify its certificate: Berth gives a BIG-IP's monitor no CA", backend).
				WithRemedy("remove the CA from the health check"))
		}
	}
	// The type is part of the name, since the device cannot change the type of an existing monitor.
	key := itemName(rendered.Type, backend)
	r.items[key] = rendered
	return pointer{Use: key}
}
