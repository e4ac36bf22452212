package dispatch

import (
	"cmp"
	"crypto/tls"
	"slices"

	"github.com/berth-lb/berth/internal/base/cowmap"
	"github.com/berth-lb/berth/internal/routing"
)

// certificateIndex finds the certificates for a server name.
type certificateIndex struct {
	// names maps a host to the sorted names of its certificates. The first one is served.
	names routing.Hosts[[]string]
	// hosts maps a certificate's name to its hosts.
	hosts cowmap.Map[[]string]
}

// with returns a copy of the index with the changes applied. A nil certificate is removed.
func (c *certificateIndex) with(changes map[string]*routing.Certificate) certificateIndex {
	next := certificateIndex{names: c.names.Fork(), hosts: c.hosts.Fork()}
	for name, certificate := range changes {
		for _, host := range c.hosts.Get(name) {
			next.setListed(host, name, false)
		}
		if certificate == nil {
			next.hosts.Delete(name)
			continue
		}
		next.hosts.Set(name, certificate.Hosts)
		for _, host := range certificate.Hosts {
			next.setListed(host, name, true)
		}
	}
	return next
}

// setListed adds a certificate's name to a host's list, or removes it.
// It copies the list, because earlier tables share it.
func (c *certificateIndex) setListed(host, name string, listed bool) {
	var names []string
	if earlier := c.names.Get(host); earlier != nil {
		names = slices.DeleteFunc(slices.Clone(*earlier), func(other string) bool { return other == name })
	}
	if listed {
		i, _ := slices.BinarySearch(names, name)
		names = slices.Insert(names, i, name)
	}
	if len(names) == 0 {
		c.names.Set(host, nil)
	} else {
		c.names.Set(host, &names)
	}
}

// Certificate is the certificate that the proxy presents in a handshake.
type Certificate struct {
	Name string
	// Pair is nil if there is no usable key pair. On a Gateway's listener the handshake then fails.
	// Elsewhere the proxy uses a self-signed certificate.
	Pair *tls.Certificate
	// Default is true if the server name has no usable certificate of its own.
	// It is never true on a Gateway's listener.
	Default bool
}

// KeyPairLookup returns the parsed key pair of one of the table's certificates, or nil if that is not usable.
type KeyPairLookup func(name string) *tls.Certificate

// ChooseCertificate returns the certificate for the server name in a ClientHello.
// clientSupports reports whether that client can use a key pair.
//
// An Ingress host gets its own certificate, or else a wildcard certificate, or else the default.
// A Gateway's listener uses the first of its certificates that the client supports, or else its first usable one.
func (t *Table[R]) ChooseCertificate(
	listener *routing.Listener, serverName string, pairs KeyPairLookup, clientSupports func(*tls.Certificate) bool,
) Certificate {
	host := t.virtualHost(listener, serverName)
	if !host.IsGateway() {
		exact, wildcard := t.certificates.names.Find(serverName)
		if names := cmp.Or(exact, wildcard); names != nil {
			name := (*names)[0]
			if pair := pairs(name); pair != nil {
				return Certificate{Name: name, Pair: pair}
			}
		}
		return t.DefaultCertificate(pairs)
	}
	var firstUsable Certificate
	for _, name := range host.Certificates {
		pair := pairs(name)
		if pair == nil {
			continue
		}
		if len(host.Certificates) == 1 || clientSupports(pair) {
			return Certificate{Name: name, Pair: pair}
		}
		if firstUsable.Pair == nil {
			firstUsable = Certificate{Name: name, Pair: pair}
		}
	}
	return firstUsable
}

// DefaultCertificate returns the first of the table's default certificates that is usable.
// If none is, the result has no Pair.
func (t *Table[R]) DefaultCertificate(pairs KeyPairLookup) Certificate {
	for _, name := range t.DefaultCertificates {
		if pair := pairs(name); pair != nil {
			return Certificate{Name: name, Pair: pair, Default: true}
		}
	}
	return Certificate{Default: true}
}
