package dispatch

import (
	"cmp"
	"crypto/tls"
	"slices"

	"github.com/berth-lb/berth/internal/base/cowmap"
	"github.com/berth-lb/berth/internal/routing"
)

// This file chooses the certificate for a TLS handshake. A certificate's name is its key in the route table, and a
// server name is the DNS name that the client asks for. A virtual host is the routes of one Gateway listener, or the
// routes of all Ingresses.

// certificateIndex finds the certificates for a server name.
type certificateIndex struct {
	// certificatesByHost maps a host to the sorted names of its certificates. The first certificate is served.
	certificatesByHost routing.Hosts[[]string]
	// hostsByCertificate maps a certificate's name to its hosts.
	hostsByCertificate cowmap.Map[[]string]
}

// with returns a copy of the index with the changes applied. A nil certificate is removed.
func (c *certificateIndex) with(changes map[string]*routing.Certificate) certificateIndex {
	next := certificateIndex{certificatesByHost: c.certificatesByHost.Fork(), hostsByCertificate: c.hostsByCertificate.Fork()}
	for name, certificate := range changes {
		for _, host := range c.hostsByCertificate.Get(name) {
			next.setListed(host, name, false)
		}
		if certificate == nil {
			next.hostsByCertificate.Delete(name)
			continue
		}
		next.hostsByCertificate.Set(name, certificate.Hosts)
		for _, host := range certificate.Hosts {
			next.setListed(host, name, true)
		}
	}
	return next
}

// setListed adds a certificate's name to a host's list if listed is true, and otherwise removes the name.
// It copies the list, because earlier tables share it.
func (c *certificateIndex) setListed(host, name string, listed bool) {
	var names []string
	if earlier := c.certificatesByHost.Get(host); earlier != nil {
		names = slices.DeleteFunc(slices.Clone(*earlier), func(other string) bool { return other == name })
	}
	if listed {
		i, _ := slices.BinarySearch(names, name)
		names = slices.Insert(names, i, name)
	}
	if len(names) == 0 {
		c.certificatesByHost.Set(host, nil)
	} else {
		c.certificatesByHost.Set(host, &names)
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

// KeyPairLookup returns the parsed key pair of one of the table's certificates, or nil if it has no usable pair.
type KeyPairLookup func(name string) *tls.Certificate

// ChooseCertificate returns the certificate for the server name in a ClientHello.
// clientSupports reports whether that client can use a key pair.
//
// An Ingress host gets the certificate that lists exactly that host. If none does, it gets a matching wildcard
// certificate. It gets the default certificate if neither exists, or if the one that was found has no usable key pair.
// So an unusable certificate never falls back to the wildcard; routing.DefaultCertificate relies on that.
//
// A Gateway's listener uses the first of its certificates that the client supports, or else its first usable one.
func (t *Table[R]) ChooseCertificate(
	listener *routing.Listener, serverName string, lookUpPair KeyPairLookup, clientSupports func(*tls.Certificate) bool,
) Certificate {
	virtualHost := t.virtualHost(listener, serverName)
	if !virtualHost.IsGateway() {
		exact, wildcard := t.certificates.certificatesByHost.Find(serverName)
		if names := cmp.Or(exact, wildcard); names != nil {
			name := (*names)[0]
			if pair := lookUpPair(name); pair != nil {
				return Certificate{Name: name, Pair: pair}
			}
		}
		return t.DefaultCertificate(lookUpPair)
	}
	var firstUsable Certificate
	for _, name := range virtualHost.Certificates {
		pair := lookUpPair(name)
		if pair == nil {
			continue
		}
		if len(virtualHost.Certificates) == 1 || clientSupports(pair) {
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
func (t *Table[R]) DefaultCertificate(lookUpPair KeyPairLookup) Certificate {
	for _, name := range t.DefaultCertificates {
		if pair := lookUpPair(name); pair != nil {
			return Certificate{Name: name, Pair: pair, Default: true}
		}
	}
	return Certificate{Default: true}
}
