package ingress

import (
	"crypto/x509"
	"slices"
	"strings"

	"github.com/berth-lb/berth/internal/base/fault"
)

// mostCertificateNames bounds the work of checking one certificate against the owners of hosts.
const mostCertificateNames = 1000

// servedNames are the hosts for which a provider that picks a certificate by its names would serve it.
type servedNames struct {
	// hosts are sorted. They are nil if there is an error.
	hosts []string
	// err says why the names cannot be checked against other namespaces' hosts.
	err error
}

// namesIn reads a certificate's names as loosely as Traefik does. It splits a name at commas and ignores final dots.
func namesIn(leaf *x509.Certificate) servedNames {
	written := strings.Join(append([]string{leaf.Subject.CommonName}, leaf.DNSNames...), ",")
	var names []string
	for name := range strings.SplitSeq(written, ",") {
		if strings.HasPrefix(name, "*.*") {
			// Some versions of Traefik match one label for each star.
			return servedNames{err: fault.Errorf("its name %.100q has several wildcards", name).WithRemedy("issue it without that name")}
		}
		host, problem := parseHost(strings.TrimRight(name, "."))
		if problem == nil {
			names = append(names, host)
		}
	}
	slices.Sort(names)
	names = slices.Compact(names)
	if len(names) > mostCertificateNames {
		return servedNames{err: fault.Errorf("it has more than %d names", mostCertificateNames).WithRemedy("split it into several certificates")}
	}
	return servedNames{hosts: names}
}
