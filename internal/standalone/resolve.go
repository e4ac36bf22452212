package standalone

import (
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/control/plan"
	resolving "github.com/berth-lb/berth/internal/control/resolve"
	"github.com/berth-lb/berth/internal/control/snapshot"
	"github.com/berth-lb/berth/internal/control/translate/cost"
	"github.com/berth-lb/berth/internal/control/translate/gateway"
	"github.com/berth-lb/berth/internal/control/translate/ingress"
	"github.com/berth-lb/berth/internal/standalone/manifest"
)

// resolution is what a set of files asks for.
type resolution struct {
	set       *manifest.Set
	positions map[manifest.Key]manifest.Position
	classes   []*berthv1.LoadBalancerClass
	input     plan.Input
	plan      plan.Plan
	routes    ingress.Result
	gateways  gateway.Result
	// gatewayAPI has the objects with their statuses.
	gatewayAPI gateway.Objects
	// names are those of the endpoints that have one in place of an address.
	names map[string]*discoveryv1.EndpointSlice
}

// Check says what a first run would make of a set of files, and touches nothing.
func Check(set *manifest.Set) Status {
	r := resolve(set, newStore(records{}), time.Now())
	status := r.firstStatus()
	for _, name := range slices.Sorted(maps.Keys(r.names)) {
		status.Findings = append(status.Findings, r.aboutName(name, "endpoint "+name+" is not shown, since only berth run looks names up", true))
	}
	return status
}

// Resolve gives the files as a cluster that held them would be read, and touches nothing.
func Resolve(set *manifest.Set) (*snapshot.World, resolving.Resolution) {
	return resolve(set, newStore(records{}), time.Now()).asCluster()
}

func (r *resolution) asCluster() (*snapshot.World, resolving.Resolution) {
	world := &snapshot.World{
		Claims: r.input.Claims, Classes: r.classes, Pools: r.input.Pools, Nodes: r.input.Nodes, IngressClasses: r.input.IngressClasses,
		Ingresses: manifest.All[*networkingv1.Ingress](r.set), Services: manifest.All[*corev1.Service](r.set),
		EndpointSlices: manifest.All[*discoveryv1.EndpointSlice](r.set), Secrets: manifest.All[*corev1.Secret](r.set),
		HeaderMaps: manifest.All[*corev1.ConfigMap](r.set), GatewayAPI: r.gatewayAPI,
	}
	for _, balancer := range r.plan.Balancers {
		world.LoadBalancers = append(world.LoadBalancers, balancer.Object)
	}
	return world, resolving.Resolution{Input: r.input, Plan: r.plan, Routes: r.routes, Gateways: r.gateways}
}

func resolve(set *manifest.Set, stored *store, now time.Time) *resolution {
	r := &resolution{set: set, positions: map[manifest.Key]manifest.Position{}, classes: classesOf(set), names: namedEndpoints(set)}
	for _, object := range set.Objects {
		r.positions[object.Key] = object.At
	}
	namespaces := namespacesOf(set)
	r.input = plan.Input{
		Claims:          manifest.All[*berthv1.LoadBalancerClaim](set),
		Classes:         r.classes,
		Pools:           manifest.All[*berthv1.AddressPool](set),
		IngressClasses:  manifest.All[*networkingv1.IngressClass](set),
		Nodes:           manifest.All[*corev1.Node](set),
		NamespaceLabels: namespaces,
		Standalone:      true,
		Now:             now.UTC(),
	}
	objects := stored.recall(gatewayObjects(set))
	var reading *gateway.Reading
	r.plan, reading = stored.settle(set, objects, r.input)
	r.input.Gateways = reading.Requests
	r.routes, r.gateways = resolving.Translate(r.plan, reading, ingress.Input{
		Ingresses:       manifest.All[*networkingv1.Ingress](set),
		Services:        manifest.All[*corev1.Service](set),
		EndpointSlices:  stored.Names.slicesOf(set),
		Secrets:         manifest.All[*corev1.Secret](set),
		ConfigMaps:      manifest.All[*corev1.ConfigMap](set),
		NamespaceLabels: namespaces,
		Limits:          cost.Limits{Namespaces: resolving.RouteLimits(manifest.All[*corev1.Namespace](set))},
	})
	r.gatewayAPI = r.reported(objects)
	stored.gateways = r.gatewayAPI.Gateways
	return r
}

// classesOf adds the implied classes, unless the files define them.
func classesOf(set *manifest.Set) []*berthv1.LoadBalancerClass {
	classes := manifest.All[*berthv1.LoadBalancerClass](set)
	for _, provider := range append(plan.StockClasses(), berthv1.ProviderBuiltin) {
		name := string(provider)
		if !slices.ContainsFunc(classes, func(class *berthv1.LoadBalancerClass) bool { return class.Name == name }) {
			classes = append(classes, &berthv1.LoadBalancerClass{
				ObjectMeta: metav1.ObjectMeta{Name: name},
				Spec:       berthv1.LoadBalancerClassSpec{Provider: provider, ReclaimPolicy: berthv1.ReclaimDelete, AllowedCertificateNames: []string{"*"}},
			})
		}
	}
	return classes
}

// namespacesOf implies every namespace that an object is in.
func namespacesOf(set *manifest.Set) map[string]labels.Set {
	namespaces := map[string]labels.Set{}
	for _, object := range set.Objects {
		if object.Kind == manifest.KindNamespace {
			namespaces[object.Name] = object.Value.GetLabels()
		} else if object.Namespace != "" && namespaces[object.Namespace] == nil {
			namespaces[object.Namespace] = labels.Set{corev1.LabelMetadataName: object.Namespace}
		}
	}
	return namespaces
}

// namesListeners reports whether the claim, its class or the Gateway that it stands in for chose the ports.
func (r *resolution) namesListeners(claim *plan.Claim) bool {
	return claim.Gateway != nil || len(claim.Stored.Spec.Listeners) > 0 || slices.ContainsFunc(r.classes, func(class *berthv1.LoadBalancerClass) bool {
		return class.Name == claim.ClassName && len(class.Spec.Defaults.Listeners) > 0
	})
}

func servingOf(claim *plan.Claim) *plan.Serving {
	if claim.Balancer == nil {
		return nil
	}
	return claim.Balancer.Serving
}
