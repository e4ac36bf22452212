package supervisor

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"

	"github.com/berth-lb/berth/internal/routing"
)

// CheckBackendTLS checks a tenant's PEM, and encodes anew each certificate of the CA that parses.
// nginx fails as a whole on text that it cannot read, and Traefik takes such text for the name of a file.
func CheckBackendTLS(settings *routing.BackendTLS) (authorities []string, err error) {
	for block, rest := pem.Decode(settings.CA); block != nil; block, rest = pem.Decode(rest) {
		if _, err := x509.ParseCertificate(block.Bytes); err == nil {
			authorities = append(authorities, string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: block.Bytes})))
		}
	}
	if len(settings.CA) > 0 && len(authorities) == 0 {
		return nil, errors.New("its CA holds no certificate; put PEM in ca.crt")
	}
	if len(settings.Chain)+len(settings.Key) > 0 {
		if _, err := tls.X509KeyPair(settings.Chain, settings.Key); err != nil {
			return nil, errors.New("the certificate to show it does not go with its key; put a PEM pair in tls.crt and tls.key")
		}
	}
	return authorities, nil
}
