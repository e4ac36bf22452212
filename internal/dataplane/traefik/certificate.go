package traefik

import (
	"bytes"
	"crypto/x509"
	"encoding/pem"
	"maps"
	"slices"
	"strings"

	"github.com/berth-lb/berth/internal/routing"
)

// addCertificates adds the table's key pairs. Traefik chooses a certificate by the names inside it, and takes no list
// of hosts.
func (r *renderer) addCertificates() {
	var fallback routing.Certificate
	if len(r.table.DefaultCertificates) > 0 {
		fallback = r.table.Certificates[r.table.DefaultCertificates[0]]
		r.out.TLS.Stores = map[string]store{"default": {Default: keyPair{string(fallback.Chain), string(fallback.Key)}}}
	}
	for _, name := range slices.Sorted(maps.Keys(r.table.Certificates)) {
		switch certificate := r.table.Certificates[name]; {
		case len(certificate.Hosts) == 0: // It is meant for no host, so it can serve only as the default.
		case namesAHost(certificate):
			r.out.TLS.Certificates = append(r.out.TLS.Certificates, keyPair{string(certificate.Chain), string(certificate.Key)})
		case !bytes.Equal(certificate.Chain, fallback.Chain):
			// Traefik would never choose this certificate for its own hosts, and might choose it for other routes'
			// hosts.
			const cause = "not served, because it covers none of its hosts; reissue it for them"
			r.faults = append(r.faults, fault{subject: "certificate " + name, cause: cause})
		}
	}
}

// namesAHost reports whether a certificate names at least one of the hosts that it is meant for.
func namesAHost(certificate routing.Certificate) bool {
	block, _ := pem.Decode(certificate.Chain)
	if block == nil {
		return false
	}
	leaf, err := x509.ParseCertificate(block.Bytes)
	if err != nil {
		return false
	}
	return slices.ContainsFunc(append(leaf.DNSNames, leaf.Subject.CommonName), func(name string) bool {
		name = strings.ToLower(name)
		return name != "" && slices.ContainsFunc(certificate.Hosts, func(host string) bool {
			// Either side may be the wildcard that covers the other.
			return name == host || name == fallbackHost(host) || fallbackHost(name) == host
		})
	})
}
