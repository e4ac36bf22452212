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

// This file adds the grants that Berth needs to serve what the ingress-nginx controller serves today. There are three
// kinds:
//   - Totals are annotations on a Namespace that limit its load balancers and proxies.
//   - A host grant lets a namespace route a host that another namespace routed first.
//   - A call grant lets a route connect to another namespace or to a node, as it may for an auth URL.

// grantTotals adds annotations to the Namespace manifest that raise the namespace's limits enough for the claim's
// proxies. It returns the limits of every namespace, as plan.Input needs them, with this one's raised. An existing
// Namespace is printed with all its labels and annotations, because kubectl apply may remove any that are left out.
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
	t.addFinding(Same, "TotalsRaised",
		"the limits of namespace %s are too low for the claim's proxies, so the manifests annotate it with %s",
		name, strings.Join(written, " and "))

	allowances := map[string]plan.Allowance{}
	maps.Copy(allowances, in.Allowances)
	allowance.Annotations = namespace.Annotations
	allowances[name] = allowance
	return allowances
}

// grantSharedHosts adds a host grant to the class for each host that several namespaces route, and translates the
// Ingresses with those grants. The controller merges such routes. Without a grant, Berth would serve only the
// first namespace's routes.
func (t *takeover) grantSharedHosts(in ingress.Input) ingress.Result {
	claim := nameOf(t.Manifests.Claim)
	targetIndex := slices.IndexFunc(in.Targets, func(target ingress.Target) bool { return target.Claim == claim })
	var granted []hosts.Key
	for {
		result := ingress.Translate(in)
		// A granted wildcard can cause a newer host under it to be refused, so one round may not be enough.
		refused := slices.DeleteFunc(result.HostOwners[claim].Refused(), func(key hosts.Key) bool { return slices.Contains(granted, key) })
		if len(refused) == 0 {
			if len(granted) > 0 {
				t.addFinding(Same, "SharedHosts", "several namespaces route the same hosts, so the class has %d hostGrants; "+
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
		in.Targets[targetIndex].HostGrants = t.class.HostGrants
	}
}

// reasonNotVerified is the reason of a finding about a server certificate that Berth verifies and the controller
// does not.
const reasonNotVerified = "CertificateNotVerified"

// simulateWithCallGrants finds the grants that the routes need to call other namespaces or nodes. It then
// simulates the takeover as if those grants had been given. The grants are printed as commands and not as
// manifests, because they change Services that belong to other teams.
func (t *takeover) simulateWithCallGrants() ingress.Result {
	// A first simulation collects the calls. It runs on a copy, so that its findings and host grants are discarded.
	observed := ingress.Calls{}
	trial := *t
	trial.Findings = nil
	trial.in.Routes.Ingresses = t.coveredIngresses()
	trial.in.Routes.Observe = observed.Add
	trial.Manifests.Class = t.Manifests.Class.DeepCopy()
	trial.class = &trial.Manifests.Class.Spec
	trial.simulate()

	calls := observed.Sorted()
	resolver := ingress.NewResolver(t.in.Routes)
	for i, call := range calls {
		// The proxy would resolve this host in DNS. This package does no I/O, so the call is judged by the name alone.
		if call.LookedUp {
			calls[i] = resolver.CheckUnresolved(call)
		}
	}
	var commands map[ingress.Grant]string
	commands, t.in.Routes = ingress.GrantCommands(t.in.Routes, t.options.BerthNamespace, calls)
	t.Manifests.CallGrants = slices.Sorted(maps.Values(commands))
	for _, command := range t.Manifests.CallGrants {
		t.addFinding(Different, ingress.ReasonCallNotGranted,
			"Berth needs a grant to call another namespace or a node; before you switch, run %s", command)
	}

	// The first simulation did not get as far as the certificates of refused calls, so the calls are collected again.
	observed = ingress.Calls{}
	t.in.Routes.Observe = observed.Add
	routes := t.simulate()
	for _, call := range observed.Sorted() {
		if !call.VerifiedByDefault {
			continue
		}
		caSecret, _ := call.Purpose.TLSAnnotations()
		problem := fault.New(reasonNotVerified,
			"the %s %s must have a certificate from a public CA, which the controller did not check",
			call.Purpose, call.Host).
			WithRemedy("name a private CA in the annotation %s, or run %s", caSecret, call.UnverifiedCommand())
		if call.Object.Kind == objectref.Ingress {
			addressed := problem.OnObject(call.Object, objectref.Of(objectref.Claim, t.Manifests.Claim))
			routes.Faults = append(slices.Clip(routes.Faults), addressed)
		} else {
			t.addFinding(Different, reasonNotVerified, "%s: %s", call.Object, problem)
		}
	}
	return routes
}
