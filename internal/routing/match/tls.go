package match

import (
	"bytes"
	"crypto/x509"
	"slices"
	"sync"

	"github.com/berth-lb/berth/internal/routing"
)

// TLSPolicy says how a host's TLS handshake differs from the default.
// A nil *TLSPolicy is the default handshake, and all methods accept it.
type TLSPolicy struct {
	// If Asks is true, the handshake requests a client certificate. If Requires is true too, the handshake fails
	// without a valid certificate. Only a Gateway requires one. An Ingress route verifies the certificate in a filter,
	// so that it can answer with an HTTP error.
	Asks, Requires bool
	// Suites, if not empty, are the only cipher suites allowed with TLS 1.2.
	Suites []uint16

	// authorities are the CAs for client certificates, as PEM.
	authorities [][]byte
	// anyIssuer leaves the CAs' names out of the handshake, so that a client sends whatever certificate it has.
	anyIssuer bool
	// roots has the parsed authorities. parseOnce fills it in on first use.
	parseOnce sync.Once
	roots     *x509.CertPool
}

// ingressPolicy combines the ClientCertificate and Ciphers filters of one Ingress host's routes.
// The first route with a Ciphers filter decides the suites. The result is nil if no route has either filter.
func ingressPolicy(routes []*Route) *TLSPolicy {
	policy := &TLSPolicy{}
	for _, route := range routes {
		for _, f := range route.Filters {
			if wanted := f.ClientCertificate; wanted != nil {
				policy.Asks = true
				policy.anyIssuer = policy.anyIssuer || wanted.Optional || wanted.Unverified
				if !slices.ContainsFunc(policy.authorities, func(ca []byte) bool { return bytes.Equal(ca, wanted.CA) }) {
					policy.authorities = append(policy.authorities, wanted.CA)
				}
			}
			if f.Ciphers != nil && len(policy.Suites) == 0 {
				policy.Suites = f.Ciphers.Suites
			}
		}
	}
	if !policy.Asks && len(policy.Suites) == 0 {
		return nil
	}
	return policy
}

// gatewayPolicies caches policies by the PEM of their CA, so that listeners with the same CA parse it only once.
type gatewayPolicies map[string]*TLSPolicy

// policyFor returns the policy for a Gateway's listener. It returns nil if the listener does not validate clients.
func (g gatewayPolicies) policyFor(clients *routing.ClientValidation) *TLSPolicy {
	switch {
	case clients == nil:
		return nil
	case clients.Optional:
		return &TLSPolicy{Asks: true, anyIssuer: true}
	case g[string(clients.CA)] == nil:
		g[string(clients.CA)] = &TLSPolicy{Asks: true, Requires: true, authorities: [][]byte{clients.CA}}
	}
	return g[string(clients.CA)]
}

// ClientCAs returns the CAs to name in the handshake, or nil if none should be named.
// If no CA can be parsed, the pool is empty and no client is trusted.
func (p *TLSPolicy) ClientCAs() *x509.CertPool {
	if !p.AsksForCertificate() || p.anyIssuer {
		return nil
	}
	p.parseOnce.Do(func() {
		p.roots = x509.NewCertPool()
		for _, ca := range p.authorities {
			p.roots.AppendCertsFromPEM(ca)
		}
	})
	return p.roots
}

// AsksForCertificate reports whether the handshake requests a client certificate.
func (p *TLSPolicy) AsksForCertificate() bool { return p != nil && p.Asks }

// RequiresCertificate reports whether the handshake fails without a valid client certificate.
func (p *TLSPolicy) RequiresCertificate() bool { return p != nil && p.Requires }

// AllowsSuite reports whether the policy allows a connection's cipher suite.
// Pass zero for a connection that does not use TLS 1.2.
func (p *TLSPolicy) AllowsSuite(suite uint16) bool {
	return p == nil || suite == 0 || len(p.Suites) == 0 || slices.Contains(p.Suites, suite)
}

// AllowsClient reports whether an open connection meets the policy's requirement for a client certificate. The
// connection was made under handshakePolicy, which may be the policy of another host or of an earlier table. The client
// sent clientChain in that handshake.
func (p *TLSPolicy) AllowsClient(handshakePolicy *TLSPolicy, clientChain []*x509.Certificate) bool {
	if !p.RequiresCertificate() {
		return true
	}
	if handshakePolicy.RequiresCertificate() && slices.EqualFunc(p.authorities, handshakePolicy.authorities, bytes.Equal) {
		return true // The handshake has verified the certificate against the same CAs.
	}
	if len(clientChain) == 0 {
		return false
	}
	options := x509.VerifyOptions{Roots: p.ClientCAs(), Intermediates: x509.NewCertPool()}
	options.KeyUsages = []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}
	for _, certificate := range clientChain[1:] {
		options.Intermediates.AddCert(certificate)
	}
	_, err := clientChain[0].Verify(options)
	return err == nil
}
