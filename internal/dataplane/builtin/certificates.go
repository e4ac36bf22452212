package builtin

import (
	"cmp"
	"crypto/tls"
	"errors"
	"slices"

	"github.com/berth-lb/berth/internal/base/cowmap"
	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/routing/keyring"
)

// certificates are those of one table, ready for handshakes.
type certificates struct {
	byName       cowmap.Map[*loadedPair]
	byHost       routing.Hosts[loadedPair]
	defaultNames []string
	selfSigned   *tls.Certificate
	// fallback is the default certificate.
	fallback *tls.Certificate
	// bytes is their cost in memory.
	bytes int64
}

func (p *Proxy) certificate(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
	current := &p.current.Load().certificates
	if chosen := cmp.Or(cmp.Or(current.byHost.Find(hello.ServerName)).usable(), current.fallback); chosen != nil {
		return chosen, nil
	}
	return nil, errors.New("there is no default certificate")
}

func (p *Proxy) loadCertificates(delta routing.Delta, previous *certificates) certificates {
	next := certificates{
		byName: previous.byName.Fork(), byHost: previous.byHost.Fork(), bytes: previous.bytes,
		defaultNames: delta.DefaultCertificateNames, selfSigned: previous.selfSigned,
	}
	if next.selfSigned == nil || !slices.Equal(next.defaultNames, previous.defaultNames) {
		var err error
		if next.selfSigned, err = keyring.SelfSign(next.defaultNames); err != nil {
			p.log.Error("the default certificate cannot hold its names, and is made without them", "error", err)
			next.selfSigned, _ = keyring.SelfSign(nil) // If even this fails, each handshake says so.
		}
	}
	var hosts []string
	for name, source := range delta.Certificates {
		delete(delta.Certificates, name) // A first snapshot needs the room.
		var pair loadedPair
		if earlier := previous.byName.Get(name); earlier != nil {
			pair, hosts = *earlier, append(hosts, earlier.hosts...)
			next.bytes -= earlier.cost()
			for _, host := range earlier.hosts {
				p.index.pairsFor.remove(host, name)
			}
		}
		if source == nil {
			next.byName.Delete(name)
			continue
		}
		if !pair.load(source, delta.EncodedCertificates[name]) {
			p.log.Warn("certificate and key are not a usable pair; serving the last good one, or the default", "certificate", name)
		}
		for _, host := range pair.hosts {
			p.index.pairsFor.add(host, name)
		}
		hosts = append(hosts, pair.hosts...)
		next.bytes += pair.cost()
		next.byName.Set(name, &pair)
	}
	for _, host := range hosts {
		var first *loadedPair
		if names := p.index.pairsFor[host]; len(names) > 0 {
			first = next.byName.Get(names[0])
		}
		next.byHost.Set(host, first)
	}
	for _, name := range delta.DefaultCertificates {
		if next.fallback == nil {
			next.fallback = next.byName.Get(name).usable()
		}
	}
	next.fallback = cmp.Or(next.fallback, next.selfSigned)
	return next
}
