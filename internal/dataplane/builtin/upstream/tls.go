package upstream

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/berth-lb/berth/internal/routing"
)

// clientConfig returns the TLS configuration for connecting to a backend.
// The backend's certificate is verified only if spec has a CA or asks for the public roots.
func clientConfig(spec *routing.BackendTLS) *tls.Config {
	config := &tls.Config{
		MinVersion: max(spec.MinVersion, tls.VersionTLS12),
		MaxVersion: spec.MaxVersion,
		ServerName: spec.ServerName,
		// crypto/tls can verify only a name that it sends as SNI, so VerifyConnection does the verification instead.
		InsecureSkipVerify: true, //nolint:gosec // See above.
		ClientSessionCache: tls.NewLRUClientSessionCache(4),
	}
	if len(spec.Suites) > 0 {
		config.CipherSuites = spec.Suites
	}
	if spec.NoSNI {
		config.ServerName = ""
	}
	if len(spec.Chain) > 0 {
		pair, err := tls.X509KeyPair(spec.Chain, spec.Key)
		if err != nil { // The parser's error is replaced because it can quote the key.
			err = errors.New("the client certificate and key for this backend are not a usable pair; correct their Secret")
		}
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &pair, err }
	}
	var roots *x509.CertPool // Nil means the system's roots, which are read when they are first needed.
	if len(spec.CA) > 0 {
		roots = x509.NewCertPool()
		roots.AppendCertsFromPEM(spec.CA) // If no CA certificate parses, the pool is empty and nothing is trusted.
	}
	if roots != nil || spec.PublicRoots {
		config.VerifyConnection = func(state tls.ConnectionState) error {
			return verifyChain(spec, state.PeerCertificates, roots)
		}
	}
	return config
}

// verifyChain checks the certificates that an endpoint presented. The endpoint's own certificate, which comes first,
// must be valid for spec.ServerName. If spec lists DNS names or URIs, that certificate must instead have one of them.
func verifyChain(spec *routing.BackendTLS, presented []*x509.Certificate, roots *x509.CertPool) error {
	if spec.ServerName == "" || len(presented) == 0 {
		return errors.New("the endpoint's certificate cannot be verified, because the backend's TLS settings have no server name")
	}
	options := x509.VerifyOptions{DNSName: spec.ServerName, Roots: roots, Intermediates: x509.NewCertPool()}
	if len(spec.DNSNames)+len(spec.URIs) > 0 {
		options.DNSName = "" // Verify then checks no name, so the names are checked here.
		hasDNSName := func(name string) bool { return hasName(presented[0], name) }
		isAllowedURI := func(uri *url.URL) bool { return slices.Contains(spec.URIs, uri.String()) }
		if !slices.ContainsFunc(spec.DNSNames, hasDNSName) && !slices.ContainsFunc(presented[0].URIs, isAllowedURI) {
			return fmt.Errorf("the endpoint's certificate has none of the names %q", slices.Concat(spec.DNSNames, spec.URIs))
		}
	}
	for _, certificate := range presented[1:] {
		options.Intermediates.AddCert(certificate)
	}
	chains, err := presented[0].Verify(options)
	if err != nil {
		return &tls.CertificateVerificationError{UnverifiedCertificates: presented, Err: err}
	}
	// The depth counts neither the endpoint's own certificate nor the root.
	isShortEnough := func(chain []*x509.Certificate) bool { return len(chain)-2 <= spec.Depth }
	if spec.Depth > 0 && !slices.ContainsFunc(chains, isShortEnough) {
		return fmt.Errorf("the endpoint's chain has more than %d intermediate certificates; "+
			"raise the annotation proxy-ssl-verify-depth", spec.Depth)
	}
	return nil
}

// hasName reports whether the certificate is valid for a DNS name. Both that name and the certificate's names may be
// wildcards.
func hasName(certificate *x509.Certificate, name string) bool {
	if certificate.VerifyHostname(name) == nil {
		return true
	}
	isCovered := func(certName string) bool { return routing.HostCovers(name, strings.ToLower(certName)) }
	return name != "" && slices.ContainsFunc(certificate.DNSNames, isCovered)
}
