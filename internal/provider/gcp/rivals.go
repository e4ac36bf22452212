package gcp

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
)

// rivals gives, for a certificate, each other team's certificate that Google might pass over for it, and for which host.
// Google picks by a certificate's own names, not by the hosts that the table gives it.
type rivals map[string]map[string]string

// rivals counts only exact names: a wildcard loses to an exact name, and teams often hold the same wildcard.
func (r *rendering) rivals() rivals {
	leaves, holders := map[string]*x509.Certificate{}, map[string]string{}
	for _, name := range slices.Sorted(maps.Keys(r.Table.Certificates)) {
		pair := r.Table.Certificates[name]
		if parsed, err := tls.X509KeyPair(pair.Chain, pair.Key); err == nil && parsed.Leaf != nil && unfit(pair) == "" {
			leaves[name] = parsed.Leaf
		}
		for _, host := range pair.Hosts {
			holders[host] = name
		}
	}
	routed := map[string][]string{}
	for _, route := range r.Table.Routes {
		routed[route.Host] = append(routed[route.Host], route.Owner)
	}
	all := rivals{}
	for name, leaf := range leaves {
		all[name] = map[string]string{}
		team := teamOf(name)
		for _, host := range append([]string{leaf.Subject.CommonName}, leaf.DNSNames...) {
			host = strings.ToLower(host)
			holder := holders[host]
			// Under a wildcard, a name matters only once another team serves it.
			if _, parent, _ := strings.Cut(host, "."); holder == "" && len(routed[host]) > 0 && !slices.Contains(routed[host], team) {
				holder = holders["*."+parent]
			}
			if other := leaves[holder]; other != nil && !strings.Contains(host, "*") && teamOf(holder) != team && !other.Equal(leaf) && other.VerifyHostname(host) == nil {
				all[name][holder] = host
			}
		}
	}
	return all
}

// teamOf is the namespace of a certificate's Secret, be it an Ingress's or a Gateway's.
func teamOf(certificate string) string { return path.Base(path.Dir(certificate)) }

// problem spares two certificates that name each other's hosts, since both would go. It also spares the default one.
func (all rivals) problem(name string) string {
	for _, other := range slices.Sorted(maps.Keys(all[name])) {
		if all[other][name] == "" && strings.Contains(name, "/") {
			return fmt.Sprintf("it names host %s, so Google Cloud could serve it in place of certificate %s; issue it without that name", all[name][other], other)
		}
	}
	return ""
}
