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
	lifetime = 90 * day
	// warningTime is how long before its CA expires a claim is told.
	warningTime = 30 * day
	// Recheck is the longest that a decision stands. Everything that time alone
	// brings about has days to spare, and a timer set for weeks would miss a step of the clock.
	Recheck = 10 * time.Minute
)

// Decision is what to do about one load balancer's certificate.
type Decision struct {
	// Replacement is the certificate to store, or nil to keep what is there.
	Replacement *Bundle
	// Problem is why there is no certificate as asked for. The stored one, if any, goes on serving.
	Problem *fault.Fault
	// Reason and Message describe the certificate, unless there is a problem.
	Reason, Message string
	// Warning is set while the CA is about to expire. Reason and Message are then its own.
	Warning *fault.Fault
}

// Decide keeps the stored certificate if it is this CA's, has exactly these
// addresses and DNS names, and is not due for renewal. Otherwise it issues one.
func (ca *CA) Decide(stored Bundle, names []string, now time.Time) Decision {
	var decision Decision
	names = canonical(names)
	leaf := ca.stillGood(stored, names, now)
	if leaf == nil {
		var err error
		if decision.Replacement, leaf, err = ca.issue(names, now); err != nil {
			return Decision{Problem: fault.New(ReasonCannotIssue, "the CA in %s cannot sign for this load balancer (%v)", ca.place, err).
				WithRemedy("use names and addresses within that CA's constraints, or ask an admin for another CA")}
		}
	}
	decision.Reason = ReasonIssued
	decision.Message = fmt.Sprintf("issued by %.200q until %s, for %s", ca.name(), timestamp(leaf.NotAfter), strings.Join(names, ", "))
	if ca.notAfter.Sub(now) < warningTime {
		decision.Warning = fault.New(ReasonCAExpiring, "the CA in %s expires at %s, and the certificate with it", ca.place, timestamp(ca.notAfter)).
			WithRemedy("ask an admin to renew the CA")
		decision.Reason, decision.Message = decision.Warning.Reason, decision.Warning.Message()
	}
	return decision
}

// stillGood returns the stored certificate, or nil if it must be replaced.
func (ca *CA) stillGood(stored Bundle, names []string, now time.Time) *x509.Certificate {
	pair, usable := parsePair(stored)
	if !usable {
		return nil
	}
	leaf := pair.Leaf
	sameCA := bytes.Equal(leaf.RawIssuer, ca.certificate.RawSubject) && leaf.CheckSignatureFrom(ca.certificate) == nil &&
		bytes.Equal(stored.Chain, ca.chainOf(leaf)) && bytes.Equal(stored.Root, ca.Root())
	// One that ends with its CA would gain nothing, and be renewed over and over.
	due := now.Before(leaf.NotBefore) || !now.Before(renewalTime(leaf)) && leaf.NotAfter.Before(ca.notAfter)
	if !sameCA || due || !slices.Equal(namesOf(leaf), names) {
		return nil
	}
	return leaf
}

func (ca *CA) issue(names []string, now time.Time) (*Bundle, *x509.Certificate, error) {
	template := &x509.Certificate{
		Subject:   pkix.Name{CommonName: "Berth default certificate"},
		NotBefore: now.Add(-backdating), NotAfter: now.Add(min(lifetime, ca.notAfter.Sub(now))),
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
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
	// A CA signs anything. Its name constraints show only when a client checks.
	if _, err := verify(leaf, ca.intermediates, []*x509.Certificate{ca.root}, now); err != nil {
		return nil, nil, err
	}
	return &Bundle{Chain: ca.chainOf(leaf), Key: encodedKey, Root: ca.Root()}, leaf, nil
}

func (ca *CA) chainOf(leaf *x509.Certificate) []byte {
	return append(encode(leaf), encode(ca.intermediates...)...)
}

func namesOf(leaf *x509.Certificate) []string {
	names := slices.Clone(leaf.DNSNames)
	for _, address := range leaf.IPAddresses {
		names = append(names, address.String())
	}
	return canonical(names)
}

// canonical keeps a change of order or spelling from causing a reissue.
func canonical(names []string) []string {
	written := make([]string, len(names))
	for i, name := range names {
		written[i] = strings.TrimSuffix(strings.ToLower(name), ".")
		if address, err := netip.ParseAddr(name); err == nil {
			written[i] = address.Unmap().WithZone("").String()
		}
	}
	slices.Sort(written)
	return slices.Compact(written)
}
