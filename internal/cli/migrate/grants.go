package migrate

import (
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/base/objectref"
	"github.com/berth-lb/berth/internal/control/plan"
	"github.com/berth-lb/berth/internal/control/translate/hosts"
	"github.com/berth-lb/berth/internal/control/translate/ingress"
)

// grantTotals writes the annotations with which the claim's namespace has room for it, and returns the allowances that follow.
// A Namespace that exists is printed with all its labels and annotations, since kubectl apply may remove those that are left out.
func (t *takeover) grantTotals(in plan.Input, grants map[string]string) map[string]plan.Allowance {
	name := t.Manifests.Claim.Namespace
	allowance := in.Allowances[name]
	if t.Manifests.Namespace == nil {
		t.Manifests.Namespace = &corev1.Namespace{
			TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "Namespace"},
			ObjectMeta: metav1.ObjectMeta{Name: name, Labels: in.NamespaceLabels[name], Annotations: maps.Clone(allowance.Annotations)},
		}
	}
	namespace := &t.Manifests.Namespace.ObjectMeta
	delete(namespace.Annotations, corev1.LastAppliedConfigAnnotation)
	var written []string
	for _, key := range slices.Sorted(maps.Keys(grants)) {
		metav1.SetMetaDataAnnotation(namespace, key, grants[key])
		written = append(written, key+"="+grants[key])
	}
	t.tell(Same, "TotalsRaised", "namespace %s has no room for the claim's proxies, so the manifests annotate it with %s",
		name, strings.Join(written, " and "))

	allowances := map[string]plan.Allowance{}
	maps.Copy(allowances, in.Allowances)
	allowance.Annotations = namespace.Annotations
	allowances[name] = allowance
	return allowances
}

// grantSharedHosts writes a grant for each host that several namespaces route today, and translates the Ingresses with those grants.
// The controller merges such routes, and Berth would otherwise serve only the first namespace's.
func (t *takeover) grantSharedHosts(in ingress.Input) ingress.Result {
	claim := nameOf(t.Manifests.Claim)
	at := slices.IndexFunc(in.Targets, func(target ingress.Target) bool { return target.Claim == claim })
	var granted []hosts.Key
	for {
		result := ingress.Translate(in)
		// A granted wildcard can shut out a newer host under it, so one round may not be enough.
		refused := slices.DeleteFunc(result.HostOwners[claim].Refused(), func(key hosts.Key) bool { return slices.Contains(granted, key) })
		if len(refused) == 0 {
			if len(granted) > 0 {
				t.tell(Same, "SharedHosts", "several namespaces route the same hosts, so the class has %d hostGrants; "+
					"remove any that gives a team a host that it should not have", len(t.class.HostGrants))
			}
			return result
		}
		for _, key := range refused {
			granted = append(granted, key)
			// The owner is listed too, so that the grant still holds after a restore, in which another namespace may come first.
			if owner, owned := result.HostOwners[claim].Owner(key.Host); owned {
				granted = append(granted, hosts.Key{Namespace: owner, Host: key.Host})
			}
		}
		t.class.HostGrants = hosts.Grants(granted)
		in.Targets = slices.Clone(in.Targets)
		in.Targets[at].HostGrants = t.class.HostGrants
	}
}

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
