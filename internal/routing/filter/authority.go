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

// authority verifies clients' certificates.
type authority struct {
	// id is the same for those that judge alike, in any table.
	id    digest
	roots *x509.CertPool
	depth int
	// lists has the revocations by their issuer's raw name.
	lists map[string]*revocations
}

type revocations struct {
	serials map[string]bool
	until   time.Time
}

// verdict is what became of a certificate, and how backends are told.
type verdict struct {
	// stranger means that its only fault is that no CA here has signed it.
	verified, stranger               bool
	result, subject, issuer, escaped string
}

func blocks(text []byte, kind string) (found [][]byte) {
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		if block.Type == kind {
			found = append(found, block.Bytes)
		}
	}
	return found
}

func newAuthority(spec *routing.ClientCertificate) (*authority, error) {
	a := &authority{
		id:    digestOf(string(spec.CA), string(spec.CRL), strconv.Itoa(spec.Depth)),
		roots: x509.NewCertPool(), depth: spec.Depth, lists: map[string]*revocations{},
	}
	for _, der := range blocks(spec.CRL, "X509 CRL") {
		list, err := x509.ParseRevocationList(der)
		if err != nil {
			return nil, fmt.Errorf("its revocation list is unreadable: %w; replace it", err)
		}
		known := a.lists[string(list.RawIssuer)]
		if known == nil {
			known = &revocations{serials: map[string]bool{}}
			a.lists[string(list.RawIssuer)] = known
		}
		if list.NextUpdate.After(known.until) {
			known.until = list.NextUpdate
		}
		for _, entry := range list.RevokedCertificateEntries {
			known.serials[entry.SerialNumber.String()] = true
		}
	}
	if len(spec.CRL) > 0 && len(a.lists) == 0 {
		return nil, errors.New("its revocation list is not PEM; write one that begins with BEGIN X509 CRL")
	}
	authorities := blocks(spec.CA, "CERTIFICATE")
	if len(authorities) == 0 {
		return nil, errors.New("its clients' CA holds no certificate; write one as PEM")
	}
	for _, der := range authorities {
		root, err := x509.ParseCertificate(der)
		if err != nil {
			return nil, fmt.Errorf("its clients' CA is unreadable: %w; replace it", err)
		}
		a.roots.AddCert(root)
	}
	return a, nil
}

// judge words its results as OpenSSL does, since backends compare them.
func (a *authority) judge(peer []*x509.Certificate) *verdict {
	leaf, now := peer[0], time.Now()
	v := &verdict{
		subject: distinguished(leaf.RawSubject), issuer: distinguished(leaf.RawIssuer),
		escaped: escapeValue(string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: leaf.Raw}))),
	}
	options := x509.VerifyOptions{Roots: a.roots, Intermediates: x509.NewCertPool(), CurrentTime: now, KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}}
	for _, intermediate := range peer[1:] {
		options.Intermediates.AddCert(intermediate)
	}
	chains, err := leaf.Verify(options)
	_, v.stranger = errors.AsType[x509.UnknownAuthorityError](err)
	v.verified = slices.ContainsFunc(chains, func(chain []*x509.Certificate) bool { return len(chain)-2 <= a.depth && a.stands(chain, now) })
	switch {
	case v.verified:
		v.result = "SUCCESS"
	case v.subject == v.issuer:
		v.result = "FAILED:self-signed certificate"
	default:
		v.result = "FAILED:unable to verify the first certificate"
	}
	return v
}

// stands is false if a certificate is revoked, or may be: its list is out of date, or there are lists but none for the client's own.
func (a *authority) stands(chain []*x509.Certificate, now time.Time) bool {
	if len(a.lists) > 0 && a.lists[string(chain[0].RawIssuer)] == nil {
		return false
	}
	return !slices.ContainsFunc(chain, func(each *x509.Certificate) bool {
		list := a.lists[string(each.RawIssuer)]
		return list != nil && (list.serials[each.SerialNumber.String()] || !list.until.IsZero() && now.After(list.until))
	})
}

// distinguished writes a name by RFC 2253 as nginx does: in the certificate's own order, reversed, and in ASCII.
func distinguished(raw []byte) string {
	var name pkix.RDNSequence
	if _, err := asn1.Unmarshal(raw, &name); err != nil {
		return ""
	}
	short := map[string]string{"1.2.840.113549.1.9.1": "emailAddress", "0.9.2342.19200300.100.1.25": "DC", "0.9.2342.19200300.100.1.1": "UID", "2.5.4.5": "serialNumber"}
	var sets []string
	for _, set := range slices.Backward(name) {
		var pairs []string
		for _, pair := range set {
			key := short[pair.Type.String()]
			if key == "" {
				pairs = append(pairs, pkix.RDNSequence{{pair}}.String())
				continue
			}
			pair.Type = asn1.ObjectIdentifier{2, 5, 4, 3} // The library escapes a value only under a name that it knows.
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
