package certtest

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"testing"
	"time"
)

// CA is a certificate authority such as an admin brings.
type CA struct {
	// Certificate and Key are PEM.
	Certificate, Key []byte
	parsed           *x509.Certificate
	signer           crypto.Signer
}

// NewCA returns a CA that parent has signed, or with no parent a root. It is good for
// a day back and five years ahead, unless edit, which may be nil, says otherwise.
func NewCA(t testing.TB, name string, parent *CA, edit func(*x509.Certificate)) *CA {
	t.Helper()
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(err)
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, NotBefore: time.Now().AddDate(0, 0, -1), NotAfter: time.Now().AddDate(5, 0, 0),
		KeyUsage: x509.KeyUsageCertSign, BasicConstraintsValid: true, IsCA: true,
	}
	if edit != nil {
		edit(template)
	}
	if parent == nil {
		parent = &CA{parsed: template, signer: key}
	}
	signed, err := x509.CreateCertificate(rand.Reader, template, parent.parsed, key.Public(), parent.signer)
	must(err)
	parsed, err := x509.ParseCertificate(signed)
	must(err)
	encodedKey, err := x509.MarshalECPrivateKey(key)
	must(err)
	return &CA{
		Certificate: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: signed}),
		Key:         pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: encodedKey}),
		parsed:      parsed, signer: key,
	}
}

// Verify checks a PEM chain for a name or an address, as a client that trusts only root would at that time.
func Verify(chain, root []byte, name string, at time.Time) error {
	options := x509.VerifyOptions{DNSName: name, CurrentTime: at, Roots: x509.NewCertPool(), Intermediates: x509.NewCertPool()}
	options.Roots.AppendCertsFromPEM(root)
	first, rest := pem.Decode(chain)
	if first == nil {
		return errors.New("there is no certificate")
	}
	options.Intermediates.AppendCertsFromPEM(rest)
	leaf, err := x509.ParseCertificate(first.Bytes)
	if err == nil {
		_, err = leaf.Verify(options)
	}
	return err
}
