// Package certtest makes certificates for tests, so that no key is kept in the repository.
package certtest

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"testing"
	"time"
)

// New returns a fresh self-signed certificate for hosts, and its key, as PEM.
func New(t testing.TB, hosts ...string) (chain, key []byte) {
	t.Helper()
	return ValidBetween(t, time.Now().Add(-time.Hour), time.Now().Add(time.Hour), hosts...)
}

// Expired is like New, but the certificate expired a month ago.
func Expired(t testing.TB, hosts ...string) (chain, key []byte) {
	t.Helper()
	return ValidBetween(t, time.Now().AddDate(0, -4, 0), time.Now().AddDate(0, -1, 0), hosts...)
}

// ValidBetween is like New, with the certificate's dates.
func ValidBetween(t testing.TB, from, until time.Time, hosts ...string) (chain, key []byte) {
	t.Helper()
	public, private, err := ed25519.GenerateKey(nil)
	if err != nil {
		t.Fatal(err)
	}
	template := &x509.Certificate{DNSNames: hosts, NotBefore: from, NotAfter: until}
	chainDER, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	if err != nil {
		t.Fatal(err)
	}
	keyDER, err := x509.MarshalPKCS8PrivateKey(private)
	if err != nil {
		t.Fatal(err)
	}
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: chainDER}),
		pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER})
}
