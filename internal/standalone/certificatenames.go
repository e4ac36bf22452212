package standalone

import (
	"errors"
	"fmt"
	"slices"
	"time"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/control/plan"
	"github.com/berth-lb/berth/internal/standalone/manifest"
)

// CertificateNames lists the addresses and DNS names that the backends of a claim's TCP listeners must have in their
// certificates. A TCP listener passes TLS through, so clients check a backend's certificate against the claim's names.
//
// key is the claim's NAMESPACE/NAME. It may be empty if only one claim has a TCP listener.
func CertificateNames(set *manifest.Set, key string) ([]string, error) {
	if i := slices.IndexFunc(set.Findings, func(f manifest.Finding) bool { return !f.Notice }); i >= 0 {
		return nil, errors.New(set.Findings[i].String())
	}
	stored := newStore(records{})
	stored.onlyNamedAddresses = true // An address from a pool could differ from the one that `berth run` chooses.
	r := resolveFiles(set, stored, time.Now())
	claim, err := findTCPClaim(r.Plan.Claims, key)
	if err != nil {
		return nil, err
	}
	if claim.Problem != nil {
		return nil, fmt.Errorf("%s: claim %s: %s", r.newClaim(claim).At, claim.Key(), claim.Problem.Message())
	}
	var names []string
	for _, address := range claim.Balancer.Addresses() {
		names = append(names, address.String())
	}
	names = append(names, servingOf(claim).Settings.CertificateNames...)
	table := r.Routes.Tables[claim.Key()]
	for _, listener := range table.Listeners {
		// A health check that verifies the backend's certificate needs its server name there too.
		check := table.Backends[listener.Backend].Check
		verifiesCertificate := check != nil && check.TLS != nil && len(check.TLS.CA) > 0
		if verifiesCertificate && !slices.Contains(names, check.TLS.ServerName) {
			names = append(names, check.TLS.ServerName)
		}
	}
	return names, nil
}

// findTCPClaim finds a claim by NAMESPACE/NAME, among the claims that have a TCP listener.
// If no name is given, exactly one claim must have a TCP listener.
func findTCPClaim(claims []*plan.Claim, key string) (*plan.Claim, error) {
	isTCP := func(listener berthv1.Listener) bool { return listener.Protocol == berthv1.ProtocolTCP }
	var candidates []*plan.Claim
	var keys []string
	for _, claim := range claims {
		listeners := claim.Stored.Spec.Listeners
		if serving := servingOf(claim); serving != nil {
			listeners = serving.Settings.Listeners
		}
		if claim.Gateway == nil && slices.ContainsFunc(listeners, isTCP) {
			candidates = append(candidates, claim)
			keys = append(keys, claim.Key().String())
		}
	}
	if i := slices.Index(keys, key); i >= 0 {
		return candidates[i], nil
	}
	switch {
	case len(keys) == 0:
		return nil, errors.New("no claim in these files has a TCP listener; add one whose backend is the API servers")
	case key != "":
		return nil, fmt.Errorf("no claim %q has a TCP listener; give --claim one of %s", key, joinFirst(keys, ", "))
	case len(keys) > 1:
		return nil, fmt.Errorf("several claims have a TCP listener; give --claim one of %s", joinFirst(keys, ", "))
	}
	return candidates[0], nil
}
