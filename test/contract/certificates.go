package contract

import (
	"crypto/tls"
	"crypto/x509"
	"slices"
	"testing"

	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/test/certtest"
)

// issueCertificate makes a certificate and key for hosts, with name as the common name.
// If ca is nil, the certificate is self-signed.
func issueCertificate(t *testing.T, ca *certtest.CA, name string, hosts ...string) routing.Certificate {
	leaf := certtest.NewCA(t, name, ca, func(template *x509.Certificate) {
		template.DNSNames = hosts
		template.IsCA = false
		template.KeyUsage = x509.KeyUsageDigitalSignature
	})
	return routing.Certificate{Hosts: hosts, Chain: leaf.Certificate, Key: leaf.Key}
}

func (s *fixture) handshake(t *testing.T, config *tls.Config) (tls.ConnectionState, error) {
	t.Helper()
	conn := tls.Client(s.connect(t, anyone, s.secure), config)
	defer conn.Close()
	err := conn.Handshake()
	return conn.ConnectionState(), err
}

func (s *fixture) servedCertificate(t *testing.T, serverName string) *x509.Certificate {
	t.Helper()
	state, err := s.handshake(t, insecureTLSConfig(serverName))
	if err != nil {
		t.Fatalf("handshake for %q: %v", serverName, err)
	}
	return state.PeerCertificates[0]
}

func (s *fixture) expectCertificates(t *testing.T, want map[string]string) {
	t.Helper()
	for serverName, name := range want {
		equal(t, "the certificate for "+serverName, s.servedCertificate(t, serverName).Subject.CommonName, name)
	}
}

func certificates(t *testing.T, s *fixture) {
	root := certtest.NewCA(t, "root", nil, nil)
	middle := certtest.NewCA(t, "middle", root, nil)
	exact, pairs := issueCertificate(t, middle, "exact", "shop.example.test"), s.draft.Certificates
	exact.Chain = slices.Concat(exact.Chain, middle.Certificate)
	pairs["shop/exact"], pairs["shop/wildcard"] = exact, issueCertificate(t, nil, "wildcard", "*.example.test")
	pairs["shop/never-good"] = routing.Certificate{Hosts: []string{"broken.test"}}
	s.route("shop.example.test", "/")
	s.apply(t)

	t.Run("SelfSigned", func(t *testing.T) { must(t, s.servedCertificate(t, "other.test").VerifyHostname("default.test")) })
	t.Run("WholeChain", func(t *testing.T) {
		roots := x509.NewCertPool()
		roots.AppendCertsFromPEM(root.Certificate)
		for version, works := range map[uint16]bool{tls.VersionTLS11: false, tls.VersionTLS12: true, tls.VersionTLS13: true} {
			_, err := s.handshake(t, &tls.Config{ServerName: "shop.example.test", RootCAs: roots, MinVersion: version, MaxVersion: version})
			if (err == nil) != works {
				t.Errorf("%s: got error %v, want a handshake: %t", tls.VersionName(version), err, works)
			}
		}
	})

	fallback := issueCertificate(t, nil, "default", "default.test")
	fallback.Hosts = nil
	pairs["shop/default"], s.draft.DefaultCertificates = fallback, []string{"shop/never-good", "shop/default"}
	s.apply(t)
	t.Run("ByServerName", func(t *testing.T) {
		s.expectCertificates(t, map[string]string{
			"shop.example.test": "exact", "SHOP.example.test": "exact", "blog.example.test": "wildcard",
			"a.b.example.test": "default", "example.test": "default", "broken.test": "default", "": "default",
		})
	})

	// Break both certificates: the first has no content, and the second has the wrong key.
	mismatched := issueCertificate(t, nil, "mismatched", "*.example.test")
	mismatched.Key = exact.Key
	pairs["shop/exact"], pairs["shop/wildcard"] = routing.Certificate{Hosts: exact.Hosts}, mismatched
	s.apply(t)
	t.Run("LastGoodPair", func(t *testing.T) {
		s.expectCertificates(t, map[string]string{"shop.example.test": "exact", "blog.example.test": "wildcard"})
	})

	delete(pairs, "shop/exact")
	pairs["shop/wildcard"] = issueCertificate(t, nil, "renewed", "*.example.test")
	s.apply(t)
	t.Run("RenewedAndRemoved", func(t *testing.T) {
		s.expectCertificates(t, map[string]string{"shop.example.test": "renewed", "blog.example.test": "renewed"})
	})
}
