package upstream

import (
	"crypto/x509"
	"testing"

	"golang.org/x/crypto/x509roots/fallback/bundle"
)

func TestEachBundledRootIsFoundByItsName(t *testing.T) {
	for root := range bundle.Roots() {
		parsed, err := x509.ParseCertificate(root.Certificate)
		if err != nil {
			t.Fatal(err)
		}
		roots := bundledRootsFor([]*x509.Certificate{{RawIssuer: parsed.RawSubject}})
		options := x509.VerifyOptions{Roots: roots, CurrentTime: parsed.NotBefore, KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageAny}}
		if _, err := parsed.Verify(options); err != nil {
			t.Errorf("%s: %v", parsed.Subject, err)
		}
	}
}
