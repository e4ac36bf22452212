// Package capability says what each provider can do, and closes what a table asks of one that cannot. It is pure.
package capability

import (
	"slices"

	"github.com/berth-lb/berth/internal/routing/features"
)

// Provider is an engine and what it lacks.
type Provider struct {
	Name string
	// Remote says that it runs outside the cluster, so there are no proxies.
	Remote bool
	// PicksCertificatesByName says that it serves a certificate for every name in it, whichever hosts the table gives it.
	PicksCertificatesByName bool
	// Lacks gives the cause for each feature that it does not have.
	Lacks map[features.Feature]string
}

// All lists the providers, the most capable first.
func All() []Provider { return []Provider{{Name: "builtin"}, nginx(), traefik(), f5(), gcp()} }

// Named finds a provider.
func Named(name string) (Provider, bool) {
	all := All()
	if i := slices.IndexFunc(all, func(each Provider) bool { return each.Name == name }); i >= 0 {
		return all[i], true
	}
	return Provider{}, false
}

// Has says whether the provider serves a feature.
func (p Provider) Has(feature features.Feature) bool {
	_, lacks := p.Lacks[feature]
	return !lacks && feature != features.UnknownFilter
}

func (p Provider) firstLacked(needs []features.Feature) features.Feature {
	if i := slices.IndexFunc(needs, func(f features.Feature) bool { return !p.Has(f) }); i >= 0 {
		return needs[i]
	}
	return ""
}

const unbuilt = "Berth does not program it"

// taking has a provider lack every opt-in feature but these, so that it never ignores a new one.
func (p Provider) taking(taken ...features.Feature) Provider {
	for _, feature := range append(features.OptIn(), features.IngressNginx) {
		if p.Has(feature) && !slices.Contains(taken, feature) {
			p.Lacks[feature] = unbuilt
		}
	}
	return p
}
