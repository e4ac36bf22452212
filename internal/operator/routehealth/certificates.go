package routehealth

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"slices"
	"strings"
	"time"

	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/routing/dispatch"
)

// ExpiryNotice is how long before its expiry a certificate is worth a warning. Certificates are usually renewed 30 days
// before they expire, so with 14 days left the renewal is overdue.
const ExpiryNotice = 14 * 24 * time.Hour

// Certificate is a certificate that a route's clients get.
type Certificate struct {
	// Name is the certificate's key in the route table, which is NAMESPACE/NAME for a Secret.
	Name      string    `json:"name"`
	NotBefore time.Time `json:"notBefore"`
	NotAfter  time.Time `json:"notAfter"`

	dnsNames []string
}

// IsValidAt reports whether clients accept the certificate's dates.
func (c Certificate) IsValidAt(now time.Time) bool {
	return !now.Before(c.NotBefore) && !now.After(c.NotAfter)
}

// describe says why clients reject the certificate's dates.
func (c Certificate) describe(now time.Time) *fault.Fault {
	const format = time.DateOnly + " 15:04 MST"
	if now.Before(c.NotBefore) {
		return fault.New(ReasonCertificateExpired, "certificate %s is not valid until %s", c.Name, c.NotBefore.UTC().Format(format)).
			WithRemedy("check the clock of the machine that issued it")
	}
	return fault.New(ReasonCertificateExpired, "certificate %s expired on %s", c.Name, c.NotAfter.UTC().Format(format)).
		WithRemedy("renew it, and store the new pair in its Secret")
}

// Certificate returns the certificate that a route's clients get, but only if it is invalid or expires within ExpiryNotice.
// It returns nil for a route that is not meant for TLS.
func (j *Judge) Certificate(name string) *Certificate {
	return j.certificates.find(j.table.Routes[name])
}

// CertificateFault says why clients reject the dates of one of the table's certificates. It returns nil if they do not.
func (j *Judge) CertificateFault(name string) *fault.Fault {
	if certificate, isUsable := j.certificates.dates[name]; isUsable && !certificate.IsValidAt(j.now) {
		return certificate.describe(j.now)
	}
	return nil
}

// CertificateCache keeps the dates of certificates between judges of one load balancer. The zero value is ready for use.
type CertificateCache struct {
	// dates has the dates of each chain of the last table, by the chain's first byte. A table's chains are never modified.
	dates map[*byte]Certificate
}

// certificateFinder finds the certificates that need attention.
type certificateFinder struct {
	table *routing.Table
	// dates has every usable certificate, and atRisk has the names of those that need attention.
	dates  map[string]Certificate
	atRisk map[string]bool
	// chooser makes the proxy's own choice of a certificate. It is nil if no certificate needs attention.
	chooser *dispatch.Table[*dispatch.Route]
}

func newCertificateFinder(table *routing.Table, now time.Time, cache *CertificateCache) certificateFinder {
	f := certificateFinder{table: table, dates: map[string]Certificate{}, atRisk: map[string]bool{}}
	earlier := cache.dates
	cache.dates = make(map[*byte]Certificate, len(earlier))
	for name, certificate := range table.Certificates {
		if len(certificate.Chain) == 0 {
			continue
		}
		dates, known := earlier[&certificate.Chain[0]]
		if !known {
			dates = readDates(certificate.Chain)
		}
		cache.dates[&certificate.Chain[0]] = dates
		if dates.NotAfter.IsZero() {
			continue
		}
		dates.Name = name
		f.dates[name] = dates
		// The operator renews the certificate that it issued, which may have a short life.
		expiresSoon := name != routing.IssuedCertificate && dates.NotAfter.Sub(now) < ExpiryNotice
		if expiresSoon || !dates.IsValidAt(now) {
			f.atRisk[name] = true
		}
	}
	if len(f.atRisk) > 0 {
		// A Gateway's routes decide which hosts it takes from the Ingresses. The rest of a route does not matter here.
		hostsOnly := *table
		hostsOnly.Routes = map[string]routing.Route{}
		for _, route := range table.Routes {
			if route.VirtualHost != "" {
				hostsOnly.Routes[route.VirtualHost+" "+route.Host] = routing.Route{
					Host: route.Host, VirtualHost: route.VirtualHost, Owner: route.Owner, Path: routing.PathMatch{Type: routing.PathPrefix},
				}
			}
		}
		f.chooser = dispatch.Compile(&hostsOnly)
	}
	return f
}

// readDates reads the dates of a PEM chain's first certificate. They are zero if there is none.
func readDates(chain []byte) Certificate {
	for block, rest := pem.Decode(chain); block != nil; block, rest = pem.Decode(rest) {
		if leaf, err := x509.ParseCertificate(block.Bytes); err == nil {
			return Certificate{NotBefore: leaf.NotBefore, NotAfter: leaf.NotAfter, dnsNames: leaf.DNSNames}
		}
	}
	return Certificate{}
}

func (f certificateFinder) find(route routing.Route) *Certificate {
	if f.chooser == nil {
		return nil
	}
	name := f.nameFor(route)
	if !f.atRisk[name] {
		return nil
	}
	return new(f.dates[name])
}

// nameFor returns the name of the certificate that a route's clients get, or "" if the route is not meant for TLS.
func (f certificateFinder) nameFor(route routing.Route) string {
	host, isOfGateway := f.table.VirtualHosts[route.VirtualHost]
	listener := slices.IndexFunc(f.table.Listeners, func(l routing.Listener) bool {
		return l.Protocol == routing.HTTPS && (isOfGateway && l.Port == host.Port || !isOfGateway && !l.OnlyVirtualHosts)
	})
	if listener < 0 || !isOfGateway && (route.Host == "" || route.Path.Type == routing.PathPassthrough) {
		return ""
	}
	// Each name that the chooser asks about is one that the host could get.
	var asked []string
	lookUp := func(name string) *tls.Certificate {
		asked = append(asked, name)
		if f.dates[name].NotAfter.IsZero() {
			return nil
		}
		return &tls.Certificate{Leaf: &x509.Certificate{DNSNames: f.dates[name].dnsNames}}
	}
	// No route can name the label "_", so that label stands for the names under a wildcard.
	serverName := strings.Replace(cmp.Or(route.Host, host.Host), "*", "_", 1)
	coversHost := func(pair *tls.Certificate) bool { return pair.Leaf.VerifyHostname(serverName) == nil }
	chosen := f.chooser.ChooseCertificate(&f.table.Listeners[listener], serverName, lookUp, coversHost)
	// A host that no spec.tls lists gets the default certificate without having asked for TLS, so its clients use plain HTTP.
	hasOwnEntry := len(asked) > 0 && len(f.table.Certificates[asked[0]].Hosts) > 0
	if chosen.Default && !hasOwnEntry {
		return ""
	}
	return chosen.Name
}
