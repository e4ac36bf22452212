package migrate

import (
	"maps"
	"slices"

	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/base/objectref"
	"github.com/berth-lb/berth/internal/control/translate/ingress"
)

// reasonVerified is the finding for a certificate that the controller never checks.
const reasonVerified = "CertificateNotVerified"

// rehearseWithCallGrants finds the grants that today's calls need, and judges the routes as if they had been given.
// The grants are commands and not manifests, because they change Services that belong to other teams.
func (t *takeover) rehearseWithCallGrants() ingress.Result {
	observed, trial := ingress.Calls{}, *t
	trial.Findings, trial.in.Routes.Ingresses, trial.in.Routes.Observe = nil, t.ingresses(), observed.Add
	trial.Manifests.Class = t.Manifests.Class.DeepCopy() // A rehearsal adds grants to the class, and reports each only once.
	trial.class = &trial.Manifests.Class.Spec
	trial.rehearse()

	calls, resolver := observed.Sorted(), ingress.NewResolver(t.in.Routes)
	for i, call := range calls {
		if call.LookedUp {
			calls[i] = resolver.CheckOtherDomain(call)
		}
	}
	var commands map[ingress.Grant]string
	commands, t.in.Routes = ingress.GrantCommands(t.in.Routes, t.options.BerthNamespace, calls)
	t.Manifests.CallGrants = slices.Sorted(maps.Values(commands))
	for _, command := range t.Manifests.CallGrants {
		t.tell(Different, ingress.ReasonCallNotGranted,
			"Berth calls another namespace or a node only by a grant; before you switch, run %s", command)
	}

	// A call that was refused had no certificate to verify, so the calls are collected again.
	observed = ingress.Calls{}
	t.in.Routes.Observe = observed.Add
	routes := t.rehearse()
	for _, call := range observed.Sorted() {
		if !call.VerifiedByDefault {
			continue
		}
		caSecret, _ := call.Purpose.TLSAnnotations()
		problem := fault.New(reasonVerified, "the %s %s must have a certificate from a public CA, which the controller did not check", call.Purpose, call.Host).
			WithRemedy("name a private CA in the annotation %s, or run %s", caSecret, call.UnverifiedCommand())
		if call.Object.Kind == objectref.Ingress {
			addressed := problem.On(call.Object, objectref.Of(objectref.Claim, t.Manifests.Claim))
			routes.Faults = append(slices.Clip(routes.Faults), addressed)
		} else {
			t.tell(Different, reasonVerified, "%s: %s", call.Object, problem)
		}
	}
	return routes
}
