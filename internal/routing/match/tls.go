package match

import (
	"bytes"
	"crypto/x509"
	"slices"
	"sync"

	"github.com/berth-lb/berth/internal/routing"
)

// TLSPolicy is how a host's handshake differs from the usual one. Its methods take nil for the usual one.
type TLSPolicy struct {
	// Asks requests a client certificate. Requires also fails the handshake without a good one, as a Gateway does.
	// An Ingress's route verifies the certificate itself, and answers in HTTP.
	Asks, Requires bool
	// Suites, if there are any, are the only cipher suites for TLS 1.2.
	Suites []uint16

	// authorities are PEM. With anyIssuer a client is not told of them, so that it shows whatever certificate it has.
	authorities [][]byte
	anyIssuer   bool
	parse       sync.Once
	roots       *x509.CertPool
}

// ingressPolicy adds up the filters of one host's routes. The first route with Ciphers decides them.
func ingressPolicy(routes []*Route) *TLSPolicy {
	policy := &TLSPolicy{}
	for _, route := range routes {
		for _, f := range route.Filters {
			if wanted := f.ClientCertificate; wanted != nil {
				policy.Asks, policy.anyIssuer = true, policy.anyIssuer || wanted.Optional || wanted.Unverified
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

// gatewayPolicies is keyed by a CA's PEM, so that the listeners which require one CA share its parsed form.
type gatewayPolicies map[string]*TLSPolicy

func (g gatewayPolicies) of(clients *routing.ClientValidation) *TLSPolicy {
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

// ClientCAs is nil if a client is told of none. If no CA parses, the pool is empty and no client is trusted.
func (p *TLSPolicy) ClientCAs() *x509.CertPool {
	if !p.AsksForCertificate() || p.anyIssuer {
		return nil
	}
	p.parse.Do(func() {
		p.roots = x509.NewCertPool()
		for _, ca := range p.authorities {
			p.roots.AppendCertsFromPEM(ca)
		}
	})
	return p.roots
}

// AsksForCertificate reports whether the handshake requests a client certificate.
func (p *TLSPolicy) AsksForCertificate() bool { return p != nil && p.Asks }

// RequiresCertificate reports whether the handshake fails without a good client certificate.
func (p *TLSPolicy) RequiresCertificate() bool { return p != nil && p.Requires }

// AllowsSuite takes the cipher suite of a TLS 1.2 connection, or zero for any other connection.
func (p *TLSPolicy) AllowsSuite(suite uint16) bool {
	return p == nil || suite == 0 || len(p.Suites) == 0 || slices.Contains(p.Suites, suite)
}

// AllowsClient holds a connection to this policy. Its handshake may have had another one: that of another host, or of an earlier table.
func (p *TLSPolicy) AllowsClient(handshake *TLSPolicy, shown []*x509.Certificate) bool {
	if !p.RequiresCertificate() || handshake.RequiresCertificate() && slices.EqualFunc(p.authorities, handshake.authorities, bytes.Equal) {
		return true
	}
	if len(shown) == 0 {
		return false
	}
	options := x509.VerifyOptions{Roots: p.ClientCAs(), Intermediates: x509.NewCertPool()}
	options.KeyUsages = []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}
	for _, certificate := range shown[1:] {
		options.Intermediates.AddCert(certificate)
	}
	_, err := shown[0].Verify(options)
	return err == nil
}
