package proxy

import (
	"cmp"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"net/netip"
	"slices"
	"time"

	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/shard"
)

// certificates are those of one table, ready for handshakes.
type certificates struct {
	byName       shard.Map[*loadedPair]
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
		if next.selfSigned, err = SelfSign(next.defaultNames); err != nil {
			p.log.Error("the default certificate cannot hold its names, and is made without them", "error", err)
			next.selfSigned, _ = SelfSign(nil) // If even this fails, each handshake says so.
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

// SelfSign makes a certificate for DNS names and addresses, for when none was issued.
func SelfSign(names []string) (*tls.Certificate, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	now := time.Now()
	template := &x509.Certificate{
		Subject:               pkix.Name{CommonName: "Berth default certificate"},
		NotBefore:             now.Add(-time.Hour), // Clients' clocks may lag.
		NotAfter:              now.AddDate(10, 0, 0),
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
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return nil, err
	}
	return &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key}, nil
}
