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

// certificates are those of one table, ready for handshakes.
type certificates struct {
	byName     cowmap.Map[*loadedPair]
	selfSigned *tls.Certificate
	// defaultPair is the default certificate. Holding it keeps it parsed between collections.
	defaultPair *tls.Certificate
	// bytes is their cost in memory.
	bytes int64
}

func (c *certificates) pair(name string) *tls.Certificate { return c.byName.Get(name).certificate() }

func (l *listener) chooseCertificate(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
	table := l.shared.table.Load()
	fits := func(pair *tls.Certificate) bool { return hello.SupportsCertificate(pair) == nil }
	switch chosen := table.ChooseCertificate(&l.settings.Load().Listener, hello.ServerName, table.certificates.pair, fits); {
	case chosen.Pair != nil:
		return chosen.Pair, nil
	case chosen.Default && table.certificates.selfSigned != nil:
		return table.certificates.selfSigned, nil
	}
	return nil, errNoCertificate
}

func (p *Proxy) loadCertificates(delta routing.Delta, previous *compiledTable) certificates {
	before := &previous.certificates
	next := certificates{byName: before.byName.Fork(), selfSigned: before.selfSigned, bytes: before.bytes}
	if next.selfSigned == nil || !slices.Equal(delta.DefaultCertificateNames, previous.DefaultCertificateNames) {
		var err error
		if next.selfSigned, err = keyring.SelfSign(delta.DefaultCertificateNames); err != nil {
			p.log.Error("the default certificate cannot hold its names, and is made without them", "error", err)
			next.selfSigned, _ = keyring.SelfSign(nil) // If even this fails, each handshake says so.
		}
	}
	for name, source := range delta.Certificates {
		delete(delta.Certificates, name) // A first snapshot needs the room.
		var pair loadedPair
		if earlier := before.byName.Get(name); earlier != nil {
			pair = *earlier
			next.bytes -= earlier.cost()
		}
		if source == nil {
			next.byName.Delete(name)
			continue
		}
		if !pair.load(source, delta.EncodedCertificates[name]) {
			p.log.Warn("certificate and key are not a usable pair; serving the last good one, or the default", "certificate", name)
		}
		next.bytes += pair.cost()
		next.byName.Set(name, &pair)
	}
	return next
}
