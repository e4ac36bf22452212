package supervisor

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"

	"github.com/berth-lb/berth/internal/routing"
)

// CheckBackendTLS checks a tenant's PEM, and returns the CA's valid certificates, each freshly encoded. Unchecked text
// is unsafe: nginx would reject its whole configuration, and Traefik would read the text as a file name.
func CheckBackendTLS(settings *routing.BackendTLS) (authorities []string, err error) {
	for block, rest := pem.Decode(settings.CA); block != nil; block, rest = pem.Decode(rest) {
		if _, err := x509.ParseCertificate(block.Bytes); err == nil {
			authorities = append(authorities, string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: block.Bytes})))
		}
	}
	if len(settings.CA) > 0 && len(authorities) == 0 {
		return nil, errors.New("the backend's CA has no certificate; put a PEM certificate in ca.crt")
	}
	if len(settings.Chain)+len(settings.Key) > 0 {
		if _, err := tls.X509KeyPair(settings.Chain, settings.Key); err != nil {
			return nil, errors.New("the backend's client certificate is invalid or does not match its key; correct tls.crt and tls.key")
		}
	}
	return authorities, nil
}
