// Package capability says which features each provider has, and reduces a route table to what a provider can serve.
// A route that needs a missing feature is closed, or is served without the feature if that is optional.
// Each such change gives a fault for the route's author. The translators call this package before a table is published,
// and a proxy pod calls it again on the table that it receives. The package does no I/O.
//
// Terms:
//
//   - A feature is something that a table can ask for and that some provider lacks. Package features lists them. A
//     route's needs are the features that a provider must have to serve the route.
//   - A feature is optional if a route is still served without it. A feature is opt-in if a provider lacks it unless
//     providers.go says otherwise.
//   - A refusal is a fault about something that the provider does not support. It need not stop traffic.
//   - A pattern is an Ingress path that is a string prefix or a regular expression; see [IsPattern].
//   - A path is plain if it has no character with a special meaning in some provider's configuration.
//   - A virtual host is one listener of a Gateway, with its own routes.
//   - A stream is traffic that is forwarded without being read as HTTP.
//
// Read restrict.go first. The other files are:
//
//   - providers.go: what each provider lacks.
//   - needs.go: which features a route, listener or backend needs.
//   - close.go: how a route is closed, or served without a filter.
//   - merge.go, certificates.go: how Gateways' routes and certificates are added to a restricted table.
//   - faults.go: the wording of the faults.
package capability

import (
	"slices"

	"github.com/berth-lb/berth/internal/routing/features"
)

// Provider describes what one provider can do.
type Provider struct {
	Name string
	// Remote is true if the provider runs outside the cluster, so that its load balancers have no proxy pods.
	Remote bool
	// PicksCertificatesByName is true if the provider serves a certificate for every name that the certificate
	// contains. Such a provider ignores routing.Certificate.Hosts.
	PicksCertificatesByName bool
	// Lacks maps each feature that the provider does not have to the reason, which the docs show.
	Lacks map[features.Feature]string
}

// All returns the providers, the most capable first.
func All() []Provider { return []Provider{{Name: "builtin"}, nginx(), traefik(), f5(), gcp()} }

// Named returns the provider with a name, and reports whether there is one.
func Named(name string) (Provider, bool) {
	all := All()
	if i := slices.IndexFunc(all, func(each Provider) bool { return each.Name == name }); i >= 0 {
		return all[i], true
	}
	return Provider{}, false
}

// Has reports whether the provider supports a feature.
func (p Provider) Has(feature features.Feature) bool {
	_, lacks := p.Lacks[feature]
	return !lacks && feature != features.UnknownFilter
}

// firstMissing returns the first of the features that the provider lacks, or "" if it has them all.
func (p Provider) firstMissing(needs []features.Feature) features.Feature {
	if i := slices.IndexFunc(needs, func(f features.Feature) bool { return !p.Has(f) }); i >= 0 {
		return needs[i]
	}
	return ""
}

// notImplemented is the reason for a missing feature that Berth simply does not configure for the provider.
const notImplemented = "Berth does not implement it for this provider"

// withOptIns marks every opt-in feature as missing, except the supported ones. An opt-in feature is one that a provider
// has only if it says so. So a feature that is added later is refused by this provider, and not silently ignored.
func (p Provider) withOptIns(supported ...features.Feature) Provider {
	for _, feature := range append(features.OptIn(), features.IngressNginx) {
		if p.Has(feature) && !slices.Contains(supported, feature) {
			p.Lacks[feature] = notImplemented
		}
	}
	return p
}
