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

func clientConfig(spec *routing.BackendTLS) *tls.Config {
	config := &tls.Config{
		MinVersion: max(spec.MinVersion, tls.VersionTLS12), MaxVersion: spec.MaxVersion, ServerName: spec.ServerName,
		InsecureSkipVerify: true, //nolint:gosec // VerifyConnection does it, also for a name that is not sent.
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
		if err != nil { // The parser's error can quote its input.
			err = errors.New("the certificate and key to show it are not a usable pair; mend their Secret")
		}
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &pair, err }
	}
	var roots *x509.CertPool // Nil stands for the system's roots, which are read when they are first needed.
	if len(spec.CA) > 0 {
		roots = x509.NewCertPool()
		roots.AppendCertsFromPEM(spec.CA) // If none parses, no certificate is trusted.
	}
	if roots != nil || spec.PublicRoots {
		config.VerifyConnection = func(state tls.ConnectionState) error { return verifyChain(spec, state.PeerCertificates, roots) }
	}
	return config
}

func verifyChain(spec *routing.BackendTLS, shown []*x509.Certificate, roots *x509.CertPool) error {
	if spec.ServerName == "" || len(shown) == 0 {
		return errors.New("there is no name to verify its certificate for")
	}
	options := x509.VerifyOptions{DNSName: spec.ServerName, Roots: roots, Intermediates: x509.NewCertPool()}
	if len(spec.DNSNames)+len(spec.URIs) > 0 {
		options.DNSName = ""
		if !slices.ContainsFunc(spec.DNSNames, func(name string) bool { return hasName(shown[0], name) }) &&
			!slices.ContainsFunc(shown[0].URIs, func(uri *url.URL) bool { return slices.Contains(spec.URIs, uri.String()) }) {
			return fmt.Errorf("its certificate has none of the names %q", slices.Concat(spec.DNSNames, spec.URIs))
		}
	}
	for _, certificate := range shown[1:] {
		options.Intermediates.AddCert(certificate)
	}
	chains, err := shown[0].Verify(options)
	if err != nil {
		return &tls.CertificateVerificationError{UnverifiedCertificates: shown, Err: err}
	}
	if spec.Depth > 0 && !slices.ContainsFunc(chains, func(chain []*x509.Certificate) bool { return len(chain)-2 <= spec.Depth }) {
		return fmt.Errorf("its chain has more than %d intermediate certificates; raise the depth", spec.Depth)
	}
	return nil
}

// hasName takes a wildcard on either side.
func hasName(certificate *x509.Certificate, name string) bool {
	return certificate.VerifyHostname(name) == nil ||
		name != "" && slices.ContainsFunc(certificate.DNSNames, func(shown string) bool { return routing.HostCovers(name, strings.ToLower(shown)) })
}
