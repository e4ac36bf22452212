package standalone

import (
	"maps"
	"net/netip"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/base/objectref"
	"github.com/berth-lb/berth/internal/control/plan"
	"github.com/berth-lb/berth/internal/control/resolve"
	"github.com/berth-lb/berth/internal/control/snapshot"
	"github.com/berth-lb/berth/internal/standalone/manifest"
)

// This file is the first step after each change. It runs the operator's planner and translators on a set, which is the
// objects of all the files. The store stands in for the API server, and keeps the load balancers from one plan to the
// next.

// resolution is the plan and the route tables of a set of files, together with the objects that they were made from.
type resolution struct {
	resolve.Resolution
	set *manifest.Set
	// positions has the file and the line of each object.
	positions map[objectref.Ref]manifest.Position
	// objects has the files' objects as a cluster would show them. It includes the LoadBalancers that the plan
	// created, and the statuses of Gateway API's objects.
	objects *snapshot.Snapshot
	// servingClaims are the claims that have a load balancer to serve.
	servingClaims []*plan.Claim
	// endpointNames maps each endpoint that is a DNS name to the first EndpointSlice that lists it.
	endpointNames map[string]*discoveryv1.EndpointSlice
}

// Check returns the status that a first `berth run` would have for a set of files.
// It opens no port, looks up no name and writes no file.
func Check(set *manifest.Set) Status {
	r := resolveFiles(set, newStore(records{}), time.Now())
	status := r.status()

	// Issuing certificates in memory finds the problems of the CAs.
	var inMemory issuer
	inMemory.issue(r, time.Now())
	status.Findings = append(status.Findings, inMemory.findings...)

	for _, name := range slices.Sorted(maps.Keys(r.endpointNames)) {
		why := fault.Errorf("endpoint %s is not shown, because only `berth run` resolves DNS names", name)
		status.Findings = append(status.Findings, r.endpointFinding(name, why, asNotice))
	}
	return status
}

// Resolve returns the objects of a set of files as a cluster would show them, and their plan and route tables.
// Like Check, it has no side effects.
func Resolve(set *manifest.Set) (*snapshot.Snapshot, resolve.Resolution) {
	r := resolveFiles(set, newStore(records{}), time.Now())
	return r.objects, r.Resolution
}

// resolveFiles makes the plan and the route tables of a set of files, and records the load balancers in the store.
func resolveFiles(set *manifest.Set, stored *store, now time.Time) *resolution {
	r := &resolution{
		set:           set,
		positions:     map[objectref.Ref]manifest.Position{},
		endpointNames: findEndpointNames(set),
	}
	for _, object := range set.Objects {
		r.positions[object.Key] = object.At
	}
	// Forget the DNS names that are no longer used. A file that has never been read could use any of them.
	if !hasNeverParsedFile(set) {
		maps.DeleteFunc(stored.Names, func(name string, _ []netip.Addr) bool { return r.endpointNames[name] == nil })
	}
	r.objects = &snapshot.Snapshot{
		Claims:          manifest.All[*berthv1.LoadBalancerClaim](set),
		Classes:         classesOf(set),
		Pools:           manifest.All[*berthv1.AddressPool](set),
		Namespaces:      namespacesOf(set),
		Nodes:           manifest.All[*corev1.Node](set),
		Ingresses:       manifest.All[*networkingv1.Ingress](set),
		IngressClasses:  manifest.All[*networkingv1.IngressClass](set),
		Services:        manifest.All[*corev1.Service](set),
		EndpointSlices:  stored.Names.resolveEndpointSlices(set),
		Secrets:         manifest.All[*corev1.Secret](set),
		RouteConfigMaps: manifest.All[*corev1.ConfigMap](set),
		GatewayAPI:      stored.withLastGatewayStatuses(gatewayObjects(set)),
	}
	buildPlan := func(in *plan.Input) plan.Plan { return stored.planUntilStable(r, in) }
	r.Resolution = resolve.Files(r.objects, buildPlan, now.UTC())
	for _, claim := range r.Plan.Claims {
		if servingOf(claim) != nil {
			r.servingClaims = append(r.servingClaims, claim)
		}
	}

	// The rest prepares the objects for display. The EndpointSlices are shown as written, with their DNS names.
	for _, balancer := range r.Plan.Balancers {
		r.objects.LoadBalancers = append(r.objects.LoadBalancers, balancer.Object)
	}
	r.objects.EndpointSlices = manifest.All[*discoveryv1.EndpointSlice](set)
	r.objects.GatewayAPI = r.withNewStatuses(r.objects.GatewayAPI)
	stored.lastGateways = r.objects.GatewayAPI.Gateways
	return r
}

// classesOf returns the classes in the files. It adds the classes builtin, nginx and traefik if no file defines them.
func classesOf(set *manifest.Set) []*berthv1.LoadBalancerClass {
	classes := manifest.All[*berthv1.LoadBalancerClass](set)
	for _, provider := range append(plan.EngineProviders(), berthv1.ProviderBuiltin) {
		name := string(provider)
		if slices.ContainsFunc(classes, func(class *berthv1.LoadBalancerClass) bool { return class.Name == name }) {
			continue
		}
		classes = append(classes, &berthv1.LoadBalancerClass{
			ObjectMeta: metav1.ObjectMeta{Name: name},
			Spec: berthv1.LoadBalancerClassSpec{
				Provider:                provider,
				ReclaimPolicy:           berthv1.ReclaimDelete,
				AllowedCertificateNames: []string{"*"},
			},
		})
	}
	return classes
}

// namespacesOf returns the Namespaces in the files. It adds a Namespace for every other namespace that has an object.
func namespacesOf(set *manifest.Set) []*corev1.Namespace {
	namespaces := manifest.All[*corev1.Namespace](set)
	listed := map[string]bool{"": true} // Cluster-wide objects need no Namespace.
	for _, namespace := range namespaces {
		listed[namespace.Name] = true
	}
	for _, object := range set.Objects {
		if name := object.Key.Namespace; !listed[name] {
			listed[name] = true
			implied := metav1.ObjectMeta{Name: name, Labels: map[string]string{corev1.LabelMetadataName: name}}
			namespaces = append(namespaces, &corev1.Namespace{ObjectMeta: implied})
		}
	}
	return namespaces
}

// hasExplicitListeners reports whether the user chose a claim's ports: in the claim, in its class or in a Gateway.
func (r *resolution) hasExplicitListeners(claim *plan.Claim) bool {
	if claim.Gateway != nil || len(claim.Stored.Spec.Listeners) > 0 {
		return true
	}
	return slices.ContainsFunc(r.objects.Classes, func(class *berthv1.LoadBalancerClass) bool {
		return class.Name == claim.ClassName && len(class.Spec.Defaults.Listeners) > 0
	})
}

// servingOf returns what a claim's load balancer should serve. It returns nil if the claim has nothing to serve.
func servingOf(claim *plan.Claim) *plan.Serving {
	if claim.Balancer == nil {
		return nil
	}
	return claim.Balancer.Serving
}
