package gcp

import (
	"cmp"
	"crypto/ecdsa"
	"crypto/rsa"
	"crypto/tls"
	"maps"
	"path"
	"slices"

	"google.golang.org/api/compute/v1"

	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/base/objectref"
	"github.com/berth-lb/berth/internal/routing"
)

// Google limits the certificates of a load balancer, and the certificates in one chain.
const maxCertificates, maxChain = 15, 5

// addCertificates adds the certificates that Google accepts, up to its limit, and returns their URLs. The default
// certificate is first, since Google serves the first one when no certificate matches the server name.
func (r *renderer) addCertificates() (links []string) {
	for _, name := range append([]string{routing.DefaultCertificate}, interleaveByNamespace(r.Table.Certificates)...) {
		pair, found := r.Table.Certificates[name]
		// Google cannot update a certificate, so the name is derived from the chain. The chain also determines the
		// key.
		at := r.globalRef(certificates, "cert-"+digest(string(pair.Chain)))
		if !found || r.objects[at] != nil {
			continue
		}
		if problem := checkCertificate(pair); problem != nil {
			r.Record(objectref.Ref{}, fault.Errorf("certificate %s is left out: %w", name, problem))
		} else if len(links) == maxCertificates {
			r.Record(objectref.Ref{}, fault.Errorf(
				"certificate %s is left out: Google Cloud allows %d certificates on a load balancer, including the default one",
				name, maxCertificates).
				WithRemedy("put several hosts in one certificate, or use another claim"))
		} else {
			links = append(links, r.add(at, &compute.SslCertificate{
				Name:        at.name(),
				Description: r.mark,
				Certificate: string(pair.Chain),
				PrivateKey:  string(pair.Key),
			}))
		}
	}
	return links
}

// interleaveByNamespace lists the name of each namespace's first certificate, then of each namespace's second, and so
// on. In this order, one team cannot use up the limit on certificates.
func interleaveByNamespace(certificates map[string]routing.Certificate) []string {
	names := slices.Sorted(maps.Keys(certificates))
	position, counts := map[string]int{}, map[string]int{}
	for _, name := range names {
		namespace := path.Base(path.Dir(name))
		position[name] = counts[namespace]
		counts[namespace]++
	}
	slices.SortStableFunc(names, func(x, y string) int { return cmp.Compare(position[x], position[y]) })
	return names
}

// checkCertificate returns an error if Google would refuse the certificate.
func checkCertificate(pair routing.Certificate) error {
	parsed, err := tls.X509KeyPair(pair.Chain, pair.Key)
	if err != nil {
		return fault.Errorf("the certificate does not match its key").WithRemedy("reissue the certificate")
	}
	if len(parsed.Certificate) > maxChain {
		return fault.Errorf("Google Cloud takes a chain of at most 5 certificates").WithRemedy("shorten the chain")
	}
	switch key := parsed.PrivateKey.(type) {
	case *rsa.PrivateKey:
		if key.N.BitLen() == 2048 {
			return nil
		}
	case *ecdsa.PrivateKey:
		if key.Params().Name == "P-256" {
			return nil
		}
	}
	return fault.Errorf("Google Cloud takes only RSA-2048 and ECDSA P-256 keys").
		WithRemedy("reissue the certificate with such a key")
}
