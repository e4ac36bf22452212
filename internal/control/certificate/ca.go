// Package certificate issues load balancers' default certificates. It is pure:
// the time is an input, and the operator and `berth run` store what it returns.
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
	// backdating allows for clients whose clocks lag.
	backdating = time.Hour
	// ownCAPrefix starts the name of a CA that Berth made, and so may renew.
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

// Bundle is a certificate as it is stored, in PEM. It is a CA's or a load balancer's.
type Bundle struct {
	// Chain has the certificate first.
	Chain []byte
	Key   secret.Bytes
	// Root is what clients trust. A CA may leave it out, and is then trusted by the last of its chain.
	Root []byte
}

// CA signs certificates.
type CA struct {
	// place says where it is stored, for messages.
	place       string
	certificate *x509.Certificate
	key         crypto.Signer
	// intermediates are sent after each certificate.
	intermediates []*x509.Certificate
	root          *x509.Certificate
	// notAfter is the first expiry on the way to the root.
	notAfter time.Time
}

// KeepOwnCA returns Berth's own CA as it should be stored, and whether that is a change.
// It makes one if stored is nil. It leaves alone what is damaged, or is not of Berth's making.
//
// A renewal keeps the name and the key, so that clients verify with the old CA certificate until that expires.
func KeepOwnCA(stored *Bundle, now time.Time) (Bundle, bool, error) {
	if stored == nil {
		key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
		if err != nil {
			return Bundle{}, false, err
		}
		// A client may trust several installs, and some tell CAs apart by name alone.
		made, err := selfSign(ownCAPrefix+rand.Text()[:8], key, now)
		return made, err == nil, err
	}
	pair, usable := parsePair(*stored)
	if !usable || !pair.Leaf.IsCA || !isSelfSigned(pair.Leaf) || !strings.HasPrefix(pair.Leaf.Subject.CommonName, ownCAPrefix) || now.Before(renewalTime(pair.Leaf)) {
		return *stored, false, nil
	}
	renewed, err := selfSign(pair.Leaf.Subject.CommonName, pair.PrivateKey.(crypto.Signer), now)
	if err != nil {
		return *stored, false, err
	}
	return renewed, true, nil
}

func selfSign(name string, key crypto.Signer, now time.Time) (Bundle, error) {
	template := &x509.Certificate{
		Subject:   pkix.Name{CommonName: name},
		NotBefore: now.Add(-backdating), NotAfter: now.Add(caLifetime),
		KeyUsage:              x509.KeyUsageCertSign,
		BasicConstraintsValid: true, IsCA: true, MaxPathLenZero: true,
	}
	certificate, encodedKey, err := sign(template, key, template, key)
	if err != nil {
		return Bundle{}, err
	}
	return Bundle{Chain: encode(certificate), Key: encodedKey}, nil
}

// ReadCA checks that a bundle can sign now. Place says where it is stored, and remedy what
// else would mend it. The parsers' own messages are left out, since they can quote their input.
func ReadCA(stored Bundle, place, remedy string, now time.Time) (*CA, *fault.Fault) {
	refuse := func(reason, ownRemedy, format string, values ...any) (*CA, *fault.Fault) {
		return nil, fault.New(reason, "%s %s", place, fmt.Sprintf(format, values...)).WithRemedy("%s, or %s", ownRemedy, remedy)
	}
	chain := decode(stored.Chain)
	if len(chain) == 0 {
		return refuse(ReasonInvalidCA, "put the CA's there as PEM", "has no readable certificate")
	}
	certificate := chain[0]
	name := certificate.Subject.String()
	if !certificate.IsCA || certificate.KeyUsage != 0 && certificate.KeyUsage&x509.KeyUsageCertSign == 0 {
		return refuse(ReasonInvalidCA, "put one first that has CA:TRUE and the key usage keyCertSign", "starts with certificate %.200q, which is not a CA", name)
	}
	pair, usable := parsePair(stored)
	if !usable {
		return refuse(ReasonInvalidCA, "put that CA's own key there, as unencrypted PEM", "has no key that matches CA %.200q", name)
	}
	for _, each := range chain {
		if now.After(each.NotAfter) {
			return refuse(ReasonCAExpired, "renew it", "has CA %.200q, which expired at %s", each.Subject, timestamp(each.NotAfter))
		}
		if now.Before(each.NotBefore) {
			return refuse(ReasonInvalidCA, "check the clock", "has CA %.200q, which is not valid until %s", each.Subject, timestamp(each.NotBefore))
		}
	}
	roots := chain[len(chain)-1:]
	if len(bytes.TrimSpace(stored.Root)) > 0 {
		roots = decode(stored.Root)
	}
	path, err := verify(certificate, chain[1:], roots, now)
	if err != nil {
		return refuse(ReasonInvalidCA, "list its issuers after it in tls.crt, with the root last or in ca.crt", "has CA %.200q, which does not lead to its root (%v)", name, err)
	}
	return &CA{
		place: place, certificate: certificate, key: pair.PrivateKey.(crypto.Signer), root: path[len(path)-1],
		// A CA that was stored without its root is still sent, for the clients that trust only that root.
		intermediates: slices.DeleteFunc(slices.Clone(path), isSelfSigned),
		notAfter:      slices.MinFunc(path, func(x, y *x509.Certificate) int { return x.NotAfter.Compare(y.NotAfter) }).NotAfter,
	}, nil
}

// Root is the certificate that clients trust, as PEM.
func (ca *CA) Root() []byte { return encode(ca.root) }

func (ca *CA) name() string {
	return cmp.Or(ca.certificate.Subject.CommonName, ca.certificate.Subject.String())
}

func timestamp(at time.Time) string { return at.UTC().Format(time.RFC3339) }
