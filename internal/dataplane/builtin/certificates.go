package builtin

import (
	"crypto/tls"
	"errors"
	"slices"

	"github.com/berth-lb/berth/internal/base/cowmap"
	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/routing/keyring"
)

var errNoCertificate = errors.New("the listener has no usable certificate")

// certificates has the certificates of one route table, ready for handshakes.
type certificates struct {
	byName cowmap.Map[*loadedPair]
	// selfSigned is served when the table has no usable default certificate.
	selfSigned *tls.Certificate
	// defaultPair is never read. A parsed certificate is otherwise dropped at each garbage collection (see goodPair),
	// and this reference spares the default certificate from being parsed again.
	defaultPair *tls.Certificate
	// bytes is the memory that the certificates use.
	bytes int64
}

// pair returns the named certificate with its key, or nil if the table has no usable certificate of that name.
func (c *certificates) pair(name string) *tls.Certificate { return c.byName.Get(name).certificate() }

// chooseCertificate picks the certificate for a handshake from the current table. It is the listener's tls.Config.GetCertificate.
func (l *listener) chooseCertificate(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
	table := l.shared.table.Load()
	fits := func(pair *tls.Certificate) bool { return hello.SupportsCertificate(pair) == nil }
	chosen := table.ChooseCertificate(&l.settings.Load().Listener, hello.ServerName, table.certificates.pair, fits)
	switch {
	case chosen.Pair != nil:
		return chosen.Pair, nil
	case chosen.Default && table.certificates.selfSigned != nil:
		return table.certificates.selfSigned, nil
	}
	return nil, errNoCertificate
}

// loadCertificates returns the previous table's certificates with the delta's changes applied. It empties delta.Certificates.
func (p *Proxy) loadCertificates(delta routing.Delta, previous *compiledTable) certificates {
	before := &previous.certificates
	next := certificates{byName: before.byName.Fork(), selfSigned: before.selfSigned, bytes: before.bytes}
	if next.selfSigned == nil || !slices.Equal(delta.DefaultCertificateNames, previous.DefaultCertificateNames) {
		var err error
		next.selfSigned, err = keyring.SelfSign(delta.DefaultCertificateNames)
		if err != nil {
			p.log.Error("cannot create the self-signed default certificate with its names; creating it without them", "error", err)
			next.selfSigned, _ = keyring.SelfSign(nil) // If this fails too, handshakes fail with errNoCertificate.
		}
	}
	for name, source := range delta.Certificates {
		delete(delta.Certificates, name) // This frees each decoded certificate early. The first table can have thousands.
		// Start from the earlier entry, so that its last good pair stays in use if the new one is broken.
		var pair loadedPair
		if earlier := before.byName.Get(name); earlier != nil {
			pair = *earlier
			next.bytes -= earlier.cost()
		}
		if source == nil { // The certificate was removed.
			next.byName.Delete(name)
			continue
		}
		if !pair.load(source, delta.EncodedCertificates[name]) {
			p.log.Warn("certificate and key are not a usable pair; serving the last good pair, or else the default certificate", "certificate", name)
		}
		next.bytes += pair.cost()
		next.byName.Set(name, &pair)
	}
	return next
}
