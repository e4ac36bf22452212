package standalone

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/control/plan"
	"github.com/berth-lb/berth/internal/standalone/manifest"
)

// CertificateNames lists the addresses and DNS names that the backends of a claim's TCP listeners must
// have in their certificate, since TLS passes through to them. The key is NAMESPACE/NAME, or empty for the only such claim.
func CertificateNames(set *manifest.Set, key string) ([]string, error) {
	if i := slices.IndexFunc(set.Findings, func(f manifest.Finding) bool { return !f.Notice }); i >= 0 {
		return nil, errors.New(set.Findings[i].String())
	}
	stored := newStore(records{})
	stored.namedOnly = true
	r := resolve(set, stored, time.Now())
	claim, err := passingThrough(r.Plan.Claims, key)
	if err != nil {
		return nil, err
	}
	if claim.Problem != nil {
		return nil, fmt.Errorf("%s: claim %s: %s", r.claimOf(claim).At, claim.Key(), claim.Problem.Message())
	}
	var names []string
	for _, address := range claim.Balancer.Addresses() {
		names = append(names, address.String())
	}
	names = append(names, servingOf(claim).Settings.CertificateNames...)
	table := r.Routes.Tables[claim.Key()]
	for _, listener := range table.Listeners {
		check := table.Backends[listener.Backend].Check
		if check != nil && check.TLS != nil && len(check.TLS.CA) > 0 && !slices.Contains(names, check.TLS.ServerName) {
			names = append(names, check.TLS.ServerName)
		}
	}
	return names, nil
}

func passingThrough(claims []*plan.Claim, key string) (*plan.Claim, error) {
	var candidates []*plan.Claim
	var keys []string
	for _, claim := range claims {
		listeners := claim.Stored.Spec.Listeners
		if serving := servingOf(claim); serving != nil {
			listeners = serving.Settings.Listeners
		}
		if claim.Gateway == nil && slices.ContainsFunc(listeners, func(l berthv1.Listener) bool { return l.Protocol == berthv1.ProtocolTCP }) {
			candidates, keys = append(candidates, claim), append(keys, claim.Key().String())
		}
	}
	switch i := slices.Index(keys, key); {
	case i >= 0:
		return candidates[i], nil
	case len(keys) == 0:
		return nil, errors.New("no claim in these files has a TCP listener; add one whose backend is the API servers")
	case key != "":
		return nil, fmt.Errorf("no claim %q has a TCP listener; give --claim one of %s", key, strings.Join(keys, ", "))
	case len(keys) > 1:
		return nil, fmt.Errorf("several claims have a TCP listener; give --claim one of %s", strings.Join(keys, ", "))
	}
	return candidates[0], nil
}
