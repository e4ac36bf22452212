package filter

import (
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"encoding/pem"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/berth-lb/berth/internal/routing"
)

// certificateVerifier verifies client certificates against a route's CAs and revocation lists.
type certificateVerifier struct {
	// id is a digest of the settings. Verifiers with the same id give the same results, even if they are from different tables.
	id       digest
	roots    *x509.CertPool
	maxDepth int
	// revoked has the revocation lists, keyed by the raw name of their issuer.
	revoked map[string]*revocations
}

// revocations is the revoked certificates of one issuer.
type revocations struct {
	serials map[string]bool
	// nextUpdate is when the issuer's newest list expires, or zero if no list says so.
	nextUpdate time.Time
}

// verification is the result of verifying a client's certificate.
type verification struct {
	verified bool
	// unknownIssuer is true if verification failed only because none of the route's CAs signed the certificate.
	unknownIssuer bool
	// These are the values of the ssl-client-* headers that the backend gets.
	result, subject, issuer, escapedPEM string
}

// pemBlocks returns the decoded contents of the PEM blocks of one type.
func pemBlocks(text []byte, kind string) (found [][]byte) {
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		if block.Type == kind {
			found = append(found, block.Bytes)
		}
	}
	return found
}

func newCertificateVerifier(spec *routing.ClientCertificate) (*certificateVerifier, error) {
	v := &certificateVerifier{
		id:       digestOf(string(spec.CA), string(spec.CRL), strconv.Itoa(spec.Depth)),
		roots:    x509.NewCertPool(),
		maxDepth: spec.Depth,
		revoked:  map[string]*revocations{},
	}
	for _, der := range pemBlocks(spec.CRL, "X509 CRL") {
		list, err := x509.ParseRevocationList(der)
		if err != nil {
			return nil, fmt.Errorf("its certificate revocation list cannot be parsed: %w; replace the list", err)
		}
		issuerRevocations := v.revoked[string(list.RawIssuer)]
		if issuerRevocations == nil {
			issuerRevocations = &revocations{serials: map[string]bool{}}
			v.revoked[string(list.RawIssuer)] = issuerRevocations
		}
		if list.NextUpdate.After(issuerRevocations.nextUpdate) {
			issuerRevocations.nextUpdate = list.NextUpdate
		}
		for _, entry := range list.RevokedCertificateEntries {
			issuerRevocations.serials[entry.SerialNumber.String()] = true
		}
	}
	if len(spec.CRL) > 0 && len(v.revoked) == 0 {
		return nil, errors.New("its certificate revocation list is not PEM; use a list that begins with BEGIN X509 CRL")
	}
	authorities := pemBlocks(spec.CA, "CERTIFICATE")
	if len(authorities) == 0 {
		return nil, errors.New("its CA bundle for client certificates has no certificate; add the CA's certificate as PEM")
	}
	for _, der := range authorities {
		root, err := x509.ParseCertificate(der)
		if err != nil {
			return nil, fmt.Errorf("its CA bundle for client certificates cannot be parsed: %w; replace the bundle", err)
		}
		v.roots.AddCert(root)
	}
	return v, nil
}

// verify checks the chain that a client sent, which must not be empty.
// The value of ssl-client-verify is worded as OpenSSL words it, because backends written for nginx compare that text.
func (v *certificateVerifier) verify(peer []*x509.Certificate) *verification {
	leaf := peer[0]
	now := time.Now()
	outcome := &verification{
		subject:    distinguishedName(leaf.RawSubject),
		issuer:     distinguishedName(leaf.RawIssuer),
		escapedPEM: escapeQueryValue(string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: leaf.Raw}))),
	}
	options := x509.VerifyOptions{
		Roots:         v.roots,
		Intermediates: x509.NewCertPool(),
		CurrentTime:   now,
		KeyUsages:     []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	}
	for _, intermediate := range peer[1:] {
		options.Intermediates.AddCert(intermediate)
	}
	chains, err := leaf.Verify(options)
	_, outcome.unknownIssuer = errors.AsType[x509.UnknownAuthorityError](err)
	outcome.verified = slices.ContainsFunc(chains, func(chain []*x509.Certificate) bool {
		intermediates := len(chain) - 2 // The chain includes the leaf and the root.
		return intermediates <= v.maxDepth && v.passesRevocationCheck(chain, now)
	})
	switch {
	case outcome.verified:
		outcome.result = "SUCCESS"
	case outcome.subject == outcome.issuer:
		outcome.result = "FAILED:self-signed certificate"
	default:
		outcome.result = "FAILED:unable to verify the first certificate"
	}
	return outcome
}

// passesRevocationCheck reports whether no certificate in a chain is revoked. It fails closed when it cannot tell.
// That is so if a list has expired, or if the route has lists but none from the issuer of the client's certificate.
func (v *certificateVerifier) passesRevocationCheck(chain []*x509.Certificate, now time.Time) bool {
	if len(v.revoked) > 0 && v.revoked[string(chain[0].RawIssuer)] == nil {
		return false
	}
	for _, certificate := range chain {
		list := v.revoked[string(certificate.RawIssuer)]
		if list == nil {
			continue
		}
		expired := !list.nextUpdate.IsZero() && now.After(list.nextUpdate)
		if expired || list.serials[certificate.SerialNumber.String()] {
			return false
		}
	}
	return true
}

// distinguishedName formats a certificate's subject or issuer in the RFC 2253 form that nginx uses.
// The attributes are in the reverse of their order in the certificate, and bytes outside printable ASCII are escaped.
func distinguishedName(raw []byte) string {
	var name pkix.RDNSequence
	if _, err := asn1.Unmarshal(raw, &name); err != nil {
		return ""
	}
	// OpenSSL has these names for attributes that package pkix prints differently.
	openSSLNames := map[string]string{
		"1.2.840.113549.1.9.1":       "emailAddress",
		"0.9.2342.19200300.100.1.25": "DC",
		"0.9.2342.19200300.100.1.1":  "UID",
		"2.5.4.5":                    "serialNumber",
	}
	var sets []string
	for _, set := range slices.Backward(name) {
		var pairs []string
		for _, pair := range set {
			key := openSSLNames[pair.Type.String()]
			if key == "" {
				pairs = append(pairs, pkix.RDNSequence{{pair}}.String())
				continue
			}
			// Package pkix escapes a value only for an attribute that it knows. So format the value as a CN, and swap the name.
			pair.Type = asn1.ObjectIdentifier{2, 5, 4, 3}
			pairs = append(pairs, key+strings.TrimPrefix(pkix.RDNSequence{{pair}}.String(), "CN"))
		}
		sets = append(sets, strings.Join(pairs, "+"))
	}
	var text []byte
	for _, c := range []byte(strings.Join(sets, ",")) {
		if c < ' ' || c > '~' {
			text = fmt.Appendf(text, `\%02X`, c)
		} else {
			text = append(text, c)
		}
	}
	return string(text)
}
