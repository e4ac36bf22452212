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

const maxCertificates, maxChain = 15, 5

// certificates puts the default first, since Google serves that one when no other's names fit.
func (r *rendering) certificates() (links []string) {
	for _, name := range append([]string{routing.DefaultCertificate}, inTurns(r.Table.Certificates)...) {
		pair, found := r.Table.Certificates[name]
		// A certificate cannot be changed, so new content needs a new name. The chain fixes the key.
		at := r.global(certificates, "cert-"+digest(string(pair.Chain)))
		if !found || r.objects[at] != nil {
			continue
		}
		if problem := unfit(pair); problem != nil {
			r.Record(objectref.Ref{}, fault.Errorf("certificate %s is left out: %w", name, problem))
		} else if len(links) == maxCertificates {
			r.Record(objectref.Ref{}, fault.Errorf("certificate %s is left out: Google Cloud takes %d for a load balancer, with the default one", name, maxCertificates).
				WithRemedy("put several hosts in one, or use another claim"))
		} else {
			links = append(links, r.add(at, &compute.SslCertificate{Name: at.name(), Description: r.mark, Certificate: string(pair.Chain), PrivateKey: string(pair.Key)}))
		}
	}
	return links
}

// inTurns lists each namespace's first certificate, then each one's second, and so on, so that one team cannot take all the room.
func inTurns(certificates map[string]routing.Certificate) []string {
	names := slices.Sorted(maps.Keys(certificates))
	turn, counts := map[string]int{}, map[string]int{}
	for _, name := range names {
		namespace := path.Base(path.Dir(name))
		turn[name] = counts[namespace]
		counts[namespace]++
	}
	slices.SortStableFunc(names, func(x, y string) int { return cmp.Compare(turn[x], turn[y]) })
	return names
}

func unfit(pair routing.Certificate) error {
	parsed, err := tls.X509KeyPair(pair.Chain, pair.Key)
	if err != nil {
		return fault.Errorf("it and its key are not a pair").WithRemedy("issue it again")
	}
	if len(parsed.Certificate) > maxChain {
		return fault.Errorf("Google Cloud takes a chain of at most 5 certificates").WithRemedy("shorten it")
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
	return fault.Errorf("Google Cloud takes only RSA-2048 and ECDSA P-256 keys").WithRemedy("issue it with one of those")
}
