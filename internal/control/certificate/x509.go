package certificate

import (
	"bytes"
	"crypto"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"time"

	"github.com/berth-lb/berth/internal/base/secret"
)

// verify checks a certificate as a client would, and returns the path from the certificate to a root.
func verify(certificate *x509.Certificate, intermediates, roots []*x509.Certificate, now time.Time) ([]*x509.Certificate, error) {
	pool := func(certificates []*x509.Certificate) *x509.CertPool {
		pool := x509.NewCertPool()
		for _, each := range certificates {
			pool.AddCert(each)
		}
		return pool
	}
	paths, err := certificate.Verify(x509.VerifyOptions{Roots: pool(roots), Intermediates: pool(intermediates), CurrentTime: now})
	if err != nil {
		// Go's own message has the current time in it, which would make the operator rewrite the condition on every reconcile.
		if invalid, is := errors.AsType[x509.CertificateInvalidError](err); is && invalid.Reason == x509.Expired {
			return nil, errors.New("a certificate in the chain has expired, or is not yet valid")
		}
		return nil, err
	}
	return paths[0], nil
}

// sign makes a certificate for the argument key, and signs it with parentKey. It also returns the argument key as PEM.
func sign(
	template *x509.Certificate, key crypto.Signer, parent *x509.Certificate, parentKey crypto.Signer,
) (*x509.Certificate, secret.Bytes, error) {
	signed, err := x509.CreateCertificate(rand.Reader, template, parent, key.Public(), parentKey)
	if err != nil {
		return nil, nil, err
	}
	encodedKey, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return nil, nil, err
	}
	certificate, err := x509.ParseCertificate(signed)
	return certificate, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: encodedKey}), err
}

// parsePair parses a bundle's chain and key. It returns false if either is damaged, or if they do not match.
func parsePair(stored Bundle) (tls.Certificate, bool) {
	pair, err := tls.X509KeyPair(stored.Chain, stored.Key)
	return pair, err == nil
}

func isSelfSigned(certificate *x509.Certificate) bool {
	return bytes.Equal(certificate.RawIssuer, certificate.RawSubject) && certificate.CheckSignatureFrom(certificate) == nil
}

// renewalTime returns the time at which a third of a certificate's lifetime is left.
func renewalTime(certificate *x509.Certificate) time.Time {
	return certificate.NotAfter.Add(-certificate.NotAfter.Sub(certificate.NotBefore) / 3)
}

// decodeCertificates parses the certificates in PEM text. It returns nil if any certificate is damaged.
// It skips other PEM blocks, because the same file may also contain a key.
func decodeCertificates(text []byte) []*x509.Certificate {
	var certificates []*x509.Certificate
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		if block.Type != "CERTIFICATE" {
			continue
		}
		certificate, err := x509.ParseCertificate(block.Bytes)
		if err != nil {
			return nil
		}
		certificates = append(certificates, certificate)
	}
	return certificates
}

func encodeCertificates(certificates ...*x509.Certificate) []byte {
	var text []byte
	for _, certificate := range certificates {
		text = append(text, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate.Raw})...)
	}
	return text
}
