package certificate

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/berth-lb/berth/internal/base/fault"
)

const (
	// lifetime is how long an issued certificate is valid, unless its CA expires sooner.
	lifetime = 90 * day
	// warningTime is how long before a CA expires that its claims get a warning.
	warningTime = 30 * day
	// RecheckInterval is how often callers must call Decide again. A renewal has days to spare, so it needs no exact timer.
	// A timer set weeks ahead would also be wrong after a jump of the clock.
	RecheckInterval = 10 * time.Minute
)

// Decision is what to do about one load balancer's certificate.
type Decision struct {
	// Replacement is the certificate to store, or nil to keep what is there.
	Replacement *Bundle
	// Problem tells why the wanted certificate cannot be issued. Proxies go on serving the stored certificate, if there is one.
	Problem *fault.Fault
	// Reason and Message are for the condition CertificateIssued. They are empty if Problem is set.
	Reason, Message string
	// Warning is set while the CA is about to expire. Reason and Message then repeat the warning.
	Warning *fault.Fault
}

// Decide keeps the stored certificate if this CA issued it, it has exactly the given addresses and DNS names,
// and it is not due for renewal. Otherwise Decide issues a new certificate.
func (ca *CA) Decide(stored Bundle, names []string, now time.Time) Decision {
	var decision Decision
	names = canonicalNames(names)
	leaf := ca.reusableLeaf(stored, names, now)
	if leaf == nil {
		var err error
		decision.Replacement, leaf, err = ca.issue(names, now)
		if err != nil {
			return Decision{Problem: fault.New(ReasonCannotIssue, "the CA in %s cannot sign for this load balancer (%v)", ca.location, err).
				WithRemedy("use names and addresses within that CA's constraints, or ask an admin for another CA")}
		}
	}
	decision.Reason = ReasonIssued
	decision.Message = fmt.Sprintf("issued by %.200q until %s, for %s", ca.name(), timestamp(leaf.NotAfter), describeNames(names))
	if ca.notAfter.Sub(now) < warningTime {
		decision.Warning = fault.New(ReasonCAExpiring, "the CA in %s expires at %s, and so does the default certificate",
			ca.location, timestamp(ca.notAfter)).
			WithRemedy("ask an admin to renew the CA")
		decision.Reason, decision.Message = decision.Warning.Reason, decision.Warning.Message()
	}
	return decision
}

// describeNames lists a certificate's first few names for a message. A load balancer can have a name for every node.
func describeNames(names []string) string {
	const maxNamed = 10
	if len(names) > maxNamed {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:maxNamed], ", "), len(names)-maxNamed)
	}
	return strings.Join(names, ", ")
}

// reusableLeaf returns the stored certificate, or nil if it must be replaced.
func (ca *CA) reusableLeaf(stored Bundle, names []string, now time.Time) *x509.Certificate {
	pair, usable := parsePair(stored)
	if !usable {
		return nil
	}
	leaf := pair.Leaf
	signedByCA := bytes.Equal(leaf.RawIssuer, ca.certificate.RawSubject) && leaf.CheckSignatureFrom(ca.certificate) == nil
	sameChain := bytes.Equal(stored.Chain, ca.chainOf(leaf)) && bytes.Equal(stored.Root, ca.Root())
	notYetValid := now.Before(leaf.NotBefore)
	// A certificate that expires together with its CA is never due. Its replacement would last no longer, and be due at once.
	due := !now.Before(renewalTime(leaf)) && leaf.NotAfter.Before(ca.notAfter)
	if !signedByCA || !sameChain || notYetValid || due || !slices.Equal(namesOf(leaf), names) {
		return nil
	}
	return leaf
}

// issue makes a new key and a certificate for the given addresses and DNS names.
func (ca *CA) issue(names []string, now time.Time) (*Bundle, *x509.Certificate, error) {
	template := &x509.Certificate{
		Subject:               pkix.Name{CommonName: "Berth default certificate"},
		NotBefore:             now.Add(-backdating),
		NotAfter:              now.Add(min(lifetime, ca.notAfter.Sub(now))),
		KeyUsage:              x509.KeyUsageDigitalSignature,
		ExtKeyUsage:           []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
		BasicConstraintsValid: true,
	}
	for _, name := range names {
		if address, err := netip.ParseAddr(name); err == nil {
			template.IPAddresses = append(template.IPAddresses, address.AsSlice())
		} else {
			template.DNSNames = append(template.DNSNames, name)
		}
	}
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, nil, err
	}
	leaf, encodedKey, err := sign(template, key, ca.certificate, ca.key)
	if err != nil {
		return nil, nil, err
	}
	// Signing does not check the CA's name constraints, but clients do. So verify the certificate as a client would.
	if _, err := verify(leaf, ca.intermediates, []*x509.Certificate{ca.root}, now); err != nil {
		return nil, nil, err
	}
	return &Bundle{Chain: ca.chainOf(leaf), Key: encodedKey, Root: ca.Root()}, leaf, nil
}

// chainOf returns an issued certificate followed by the CA's intermediates, as PEM.
func (ca *CA) chainOf(leaf *x509.Certificate) []byte {
	return append(encodeCertificates(leaf), encodeCertificates(ca.intermediates...)...)
}

func namesOf(leaf *x509.Certificate) []string {
	names := slices.Clone(leaf.DNSNames)
	for _, address := range leaf.IPAddresses {
		names = append(names, address.String())
	}
	return canonicalNames(names)
}

// canonicalNames normalizes, sorts and deduplicates names, so that a change of order or spelling causes no reissue.
func canonicalNames(names []string) []string {
	canonical := make([]string, len(names))
	for i, name := range names {
		canonical[i] = strings.TrimSuffix(strings.ToLower(name), ".")
		if address, err := netip.ParseAddr(name); err == nil {
			canonical[i] = address.Unmap().WithZone("").String()
		}
	}
	slices.Sort(canonical)
	return slices.Compact(canonical)
}
