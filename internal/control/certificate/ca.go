// Package certificate issues the default certificate of each load balancer, and creates and renews Berth's own CA.
// The operator and `berth run` call it, and store what it returns. The package does no I/O and does not read the clock.
//
// The default certificate is what a proxy serves to a client for whose host no route has a certificate.
// A leaf is a certificate that a CA has issued to a load balancer.
//
// Start with CA.Decide in issue.go. The file ca.go creates and checks CAs, and classes.go finds the CA of a class.
package certificate

import (
	"bytes"
	"cmp"
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/base/secret"
)

const (
	day        = 24 * time.Hour
	caLifetime = 3650 * day
	// backdating is how long before its creation a certificate becomes valid. It allows for clients whose clocks lag.
	backdating = time.Hour
	// ownCAPrefix starts the common name of a CA that Berth made. Berth renews no other CA.
	ownCAPrefix = "Berth CA "
)

// The reasons of the condition CertificateIssued. Programs match on them, so they never change.
const (
	ReasonIssued      = "Issued"
	ReasonIssuing     = "Issuing"
	ReasonCAExpiring  = "CAExpiring"
	ReasonCANotFound  = "CANotFound"
	ReasonInvalidCA   = "InvalidCA"
	ReasonCAExpired   = "CAExpired"
	ReasonCannotIssue = "CannotIssue"
)

// Bundle is the certificate of a CA or of a load balancer as it is stored, in PEM.
type Bundle struct {
	// Chain has the certificate, followed by its issuers.
	Chain []byte
	Key   secret.Bytes
	// Root is the certificate that clients trust. If a CA's Root is empty, the last certificate of its Chain is the root.
	Root []byte
}

// CA signs certificates.
type CA struct {
	// location tells where the CA is stored, for messages.
	location    string
	certificate *x509.Certificate
	key         crypto.Signer
	// intermediates follow each issued certificate in its chain.
	intermediates []*x509.Certificate
	root          *x509.Certificate
	// notAfter is the earliest expiry among the CA, its issuers and its root.
	notAfter time.Time
}

// EnsureOwnCA creates or renews Berth's own CA. It returns the CA to store, and whether the CA has changed.
// It creates a CA if the argument stored is nil. It never replaces a CA that is damaged or that Berth did not make.
//
// A renewal keeps the name and the key, so clients can go on using the old CA certificate until it expires.
func EnsureOwnCA(stored *Bundle, now time.Time) (Bundle, bool, error) {
	if stored == nil {
		key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
		if err != nil {
			return Bundle{}, false, err
		}
		// The name is random because a client may trust several installs, and some clients tell CAs apart by name alone.
		made, err := selfSign(ownCAPrefix+rand.Text()[:8], key, now)
		return made, err == nil, err
	}
	pair, usable := parsePair(*stored)
	if !usable || !isOwnCA(pair.Leaf) || now.Before(renewalTime(pair.Leaf)) {
		return *stored, false, nil
	}
	renewed, err := selfSign(pair.Leaf.Subject.CommonName, pair.PrivateKey.(crypto.Signer), now)
	if err != nil {
		return *stored, false, err
	}
	return renewed, true, nil
}

// isOwnCA reports whether a certificate looks like a CA that Berth made.
func isOwnCA(certificate *x509.Certificate) bool {
	return certificate.IsCA && isSelfSigned(certificate) && strings.HasPrefix(certificate.Subject.CommonName, ownCAPrefix)
}

// selfSign makes a root CA with this name and key.
func selfSign(name string, key crypto.Signer, now time.Time) (Bundle, error) {
	template := &x509.Certificate{
		Subject:               pkix.Name{CommonName: name},
		NotBefore:             now.Add(-backdating),
		NotAfter:              now.Add(caLifetime),
		KeyUsage:              x509.KeyUsageCertSign,
		BasicConstraintsValid: true,
		IsCA:                  true,
		MaxPathLenZero:        true,
	}
	certificate, encodedKey, err := sign(template, key, template, key)
	if err != nil {
		return Bundle{}, err
	}
	return Bundle{Chain: encodeCertificates(certificate), Key: encodedKey}, nil
}

// ReadCA parses a stored CA, and checks that it can sign certificates now.
// A fault begins with the argument location, such as "Secret a/b". Its remedy is to fix the CA, or else otherRemedy.
// Faults omit the parsers' own messages, because those can quote a key.
func ReadCA(stored Bundle, location, otherRemedy string, now time.Time) (*CA, *fault.Fault) {
	refuse := func(reason, cause, remedy string) (*CA, *fault.Fault) {
		return nil, fault.New(reason, "%s %s", location, cause).WithRemedy("%s, or %s", remedy, otherRemedy)
	}
	chain := decodeCertificates(stored.Chain)
	if len(chain) == 0 {
		return refuse(ReasonInvalidCA, "has no readable certificate", "put the CA's certificate there as PEM")
	}
	certificate := chain[0]
	name := certificate.Subject.String()
	// A certificate that lists no key usage may be used for anything.
	maySign := certificate.KeyUsage == 0 || certificate.KeyUsage&x509.KeyUsageCertSign != 0
	if !certificate.IsCA || !maySign {
		return refuse(ReasonInvalidCA, fmt.Sprintf("starts with certificate %.200q, which is not a CA", name),
			"start it with a certificate that has CA:TRUE and the key usage keyCertSign")
	}
	pair, usable := parsePair(stored)
	if !usable {
		return refuse(ReasonInvalidCA, fmt.Sprintf("has no key that matches CA %.200q", name),
			"put that CA's own key there, as unencrypted PEM")
	}
	for _, each := range chain {
		if now.After(each.NotAfter) {
			cause := fmt.Sprintf("has CA %.200q, which expired at %s", each.Subject, timestamp(each.NotAfter))
			return refuse(ReasonCAExpired, cause, "renew the CA")
		}
		if now.Before(each.NotBefore) {
			cause := fmt.Sprintf("has CA %.200q, which is not valid until %s", each.Subject, timestamp(each.NotBefore))
			return refuse(ReasonInvalidCA, cause, "check the clock")
		}
	}
	roots := chain[len(chain)-1:]
	if len(bytes.TrimSpace(stored.Root)) > 0 {
		roots = decodeCertificates(stored.Root)
	}
	path, err := verify(certificate, chain[1:], roots, now)
	if err != nil {
		return refuse(ReasonInvalidCA, fmt.Sprintf("has CA %.200q, whose chain does not lead to a root (%v)", name, err),
			"list the CA's issuers after the CA in tls.crt, with the root last or in ca.crt")
	}
	return &CA{
		location:    location,
		certificate: certificate,
		key:         pair.PrivateKey.(crypto.Signer),
		root:        path[len(path)-1],
		// If an intermediate CA was stored without its root, the path ends at that CA. That CA is not self-signed, so it
		// stays in issued chains, because clients that trust only the real root need it.
		intermediates: slices.DeleteFunc(slices.Clone(path), isSelfSigned),
		notAfter:      slices.MinFunc(path, func(x, y *x509.Certificate) int { return x.NotAfter.Compare(y.NotAfter) }).NotAfter,
	}, nil
}

// Root returns the certificate that clients must trust, as PEM.
func (ca *CA) Root() []byte { return encodeCertificates(ca.root) }

func (ca *CA) name() string {
	return cmp.Or(ca.certificate.Subject.CommonName, ca.certificate.Subject.String())
}

func timestamp(at time.Time) string { return at.UTC().Format(time.RFC3339) }
