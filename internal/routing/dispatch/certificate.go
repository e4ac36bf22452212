package dispatch

import (
	"cmp"
	"crypto/tls"
	"slices"

	"github.com/berth-lb/berth/internal/base/cowmap"
	"github.com/berth-lb/berth/internal/routing"
)

// certificateIndex has the sorted names of the certificates for each host, and the hosts of each certificate.
type certificateIndex struct {
	names routing.Hosts[[]string]
	hosts cowmap.Map[[]string]
}

func (c *certificateIndex) with(changes map[string]*routing.Certificate) certificateIndex {
	next := certificateIndex{names: c.names.Fork(), hosts: c.hosts.Fork()}
	for name, certificate := range changes {
		for _, host := range c.hosts.Get(name) {
			next.list(host, name, false)
		}
		if certificate == nil {
			next.hosts.Delete(name)
			continue
		}
		next.hosts.Set(name, certificate.Hosts)
		for _, host := range certificate.Hosts {
			next.list(host, name, true)
		}
	}
	return next
}

// list adds a certificate to those of a host, or takes it out. It copies the list, which earlier tables share.
func (c *certificateIndex) list(host, name string, listed bool) {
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

// Certificate is the one that a handshake shows.
type Certificate struct {
	Name string
	// Pair is nil if none is usable. For a Gateway's listener the handshake then fails, and otherwise the proxy signs its own.
	Pair *tls.Certificate
	// Default means that the server name has no usable certificate of its own. It is never so for a Gateway's listener.
	Default bool
}

// Pairs gives the parsed pair of one of the table's certificates, or nil if it is not usable.
type Pairs func(name string) *tls.Certificate

// ChooseCertificate takes the server name of a client's hello. fits reports whether that client can use a pair.
// A Gateway's listener shows the first of its certificates that fits, or else its first.
func (t *Table[R]) ChooseCertificate(listener *routing.Listener, serverName string, pairs Pairs, fits func(*tls.Certificate) bool) Certificate {
	host := t.virtualHost(listener, serverName)
	if !host.IsGateway() {
		if names := cmp.Or(t.certificates.names.Find(serverName)); names != nil {
			if pair := pairs((*names)[0]); pair != nil {
				return Certificate{Name: (*names)[0], Pair: pair}
			}
		}
		return t.DefaultCertificate(pairs)
	}
	var first Certificate
	for _, name := range host.Certificates {
		switch pair := pairs(name); {
		case pair == nil:
		case len(host.Certificates) == 1 || fits(pair):
			return Certificate{Name: name, Pair: pair}
		case first.Pair == nil:
			first = Certificate{Name: name, Pair: pair}
		}
	}
	return first
}

// DefaultCertificate is the first of the table's default certificates that is usable.
func (t *Table[R]) DefaultCertificate(pairs Pairs) Certificate {
	for _, name := range t.DefaultCertificates {
		if pair := pairs(name); pair != nil {
			return Certificate{Name: name, Pair: pair, Default: true}
		}
	}
	return Certificate{Default: true}
}
