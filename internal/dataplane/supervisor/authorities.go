package supervisor

import (
	"crypto/x509"
	"encoding/pem"
)

// Authorities encodes anew each certificate in a tenant's PEM that parses, so that no other text reaches a program.
func Authorities(text []byte) []string {
	var found []string
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		if _, err := x509.ParseCertificate(block.Bytes); err == nil {
			found = append(found, string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: block.Bytes})))
		}
	}
	return found
}
