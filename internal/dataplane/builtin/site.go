package builtin

import (
	"bytes"
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"slices"

	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/routing/filter"
)

// site is what the routes of one host ask of its clients.
type site struct {
	// authorities are PEM. With anyIssuer a client is not told of them, so that it shows whatever it has.
	authorities     [][]byte
	asks, anyIssuer bool
	suites          []uint16
	// tls is nil if the handshake is the usual one.
	tls *tls.Config
}

// setSite gives a host, and each of its routes, the site that they add up to.
func (p *Proxy) setSite(s *snapshot, host string, routes []routing.Named) {
	earlier := s.hostless
	if host != "" {
		earlier = s.sites.Get(host)
	}
	if earlier != nil && earlier.tls != nil {
		s.handshakes--
	}
	var at *site
	if len(routes) > 0 {
		at = &site{}
		for _, each := range routes {
			at.add(each.Route)
		}
		if at.settle(p.tls) {
			s.handshakes++
		} else {
			at = &p.plain.site
		}
	}
	for _, each := range routes {
		if r := s.routes.Get(each.Name); r.site != at {
			r = new(*r)
			r.site = at
			s.routes.Set(each.Name, r)
		}
	}
	if host == "" {
		s.hostless = at
	} else {
		s.sites.Set(host, at)
	}
}

// add takes routes in the order of their names. The first with Ciphers decides them.
func (s *site) add(spec *routing.Route) {
	for _, f := range spec.Filters {
		if wanted := f.ClientCertificate; wanted != nil {
			s.asks, s.anyIssuer = true, s.anyIssuer || wanted.Optional || wanted.Unverified
			if !slices.ContainsFunc(s.authorities, func(ca []byte) bool { return bytes.Equal(ca, wanted.CA) }) {
				s.authorities = append(s.authorities, wanted.CA)
			}
		}
		if f.Ciphers != nil && len(s.suites) == 0 {
			s.suites = f.Ciphers.Suites
		}
	}
}

// settle reports whether the site has a handshake of its own.
func (s *site) settle(usual *tls.Config) bool {
	if !s.asks && len(s.suites) == 0 {
		return false
	}
	s.tls = usual.Clone()
	s.tls.SessionTicketsDisabled = true // A session from another host, or an earlier table, was made on other terms.
	if len(s.suites) > 0 {
		s.tls.CipherSuites = s.suites
	}
	if s.asks {
		s.tls.ClientAuth = tls.RequestClientCert // Each route verifies it, and answers in HTTP.
	}
	if s.asks && !s.anyIssuer {
		s.tls.ClientCAs = x509.NewCertPool()
		for _, ca := range s.authorities {
			s.tls.ClientCAs.AppendCertsFromPEM(ca)
		}
	}
	return true
}

func (s *site) takes(suite uint16) bool {
	return len(s.suites) == 0 || slices.Contains(s.suites, suite)
}

// handshakeFor is nil for the usual one.
func (s *snapshot) handshakeFor(serverName string) *tls.Config {
	exact, wildcard := s.sites.Find(serverName)
	if at := cmp.Or(exact, wildcard, s.hostless); at != nil {
		return at.tls
	}
	return nil
}

// noteHandshake keeps what filters need to know. It is false if there is no memory for the client's certificates.
func (c *client) noteHandshake(config *tls.Config) bool {
	state := c.conn.Handshake()
	c.secure = true
	c.connection = &filter.Connection{ServerName: state.ServerName, Asked: config.ClientAuth != tls.NoClientCert, Peer: state.PeerCertificates}
	if state.Version < tls.VersionTLS13 {
		c.suite = state.CipherSuite
	}
	var cost int64
	for _, certificate := range state.PeerCertificates {
		cost += certificateCost + 4*int64(len(certificate.Raw))
	}
	return cost == 0 || c.take(cost)
}
