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
	resolving "github.com/berth-lb/berth/internal/control/resolve"
	"github.com/berth-lb/berth/internal/control/snapshot"
	"github.com/berth-lb/berth/internal/standalone/manifest"
)

// resolution is what a set of files asks for.
type resolution struct {
	set       *manifest.Set
	positions map[objectref.Ref]manifest.Position
	// world has Gateway API's objects with their statuses.
	world *snapshot.World
	resolving.Resolution
	// serving are the claims whose load balancer serves.
	serving []*plan.Claim
	// names are those of the endpoints that have one in place of an address.
	names map[string]*discoveryv1.EndpointSlice
}

// Check says what a first run would make of a set of files, and touches nothing.
func Check(set *manifest.Set) Status {
	r := resolve(set, newStore(records{}), time.Now())
	status, inMemory := r.status(), certifier{}
	inMemory.decide(r, time.Now()) // It finds what a first run would find wrong with the CAs.
	status.Findings = append(status.Findings, inMemory.findings...)
	for _, name := range slices.Sorted(maps.Keys(r.names)) {
		status.Findings = append(status.Findings, r.aboutName(name, fault.Errorf("endpoint %s is not shown, since only berth run looks names up", name), true))
	}
	return status
}

// Resolve gives the files as a cluster that held them would be read, and touches nothing.
func Resolve(set *manifest.Set) (*snapshot.World, resolving.Resolution) {
	r := resolve(set, newStore(records{}), time.Now())
	return r.world, r.Resolution
}

func resolve(set *manifest.Set, stored *store, now time.Time) *resolution {
	r := &resolution{set: set, positions: map[objectref.Ref]manifest.Position{}, names: namedEndpoints(set)}
	for _, object := range set.Objects {
		r.positions[object.Key] = object.At
	}
	if !hasUnread(set) { // An unread file may use any name.
		maps.DeleteFunc(stored.Names, func(name string, _ []netip.Addr) bool { return r.names[name] == nil })
	}
	r.world = &snapshot.World{
		Claims:         manifest.All[*berthv1.LoadBalancerClaim](set),
		Classes:        classesOf(set),
		Pools:          manifest.All[*berthv1.AddressPool](set),
		Namespaces:     namespacesOf(set),
		Nodes:          manifest.All[*corev1.Node](set),
		Ingresses:      manifest.All[*networkingv1.Ingress](set),
		IngressClasses: manifest.All[*networkingv1.IngressClass](set),
		Services:       manifest.All[*corev1.Service](set),
		EndpointSlices: stored.Names.slicesOf(set),
		Secrets:        manifest.All[*corev1.Secret](set),
		HeaderMaps:     manifest.All[*corev1.ConfigMap](set),
		GatewayAPI:     stored.recall(gatewayObjects(set)),
	}
	settle := func(in *plan.Input) plan.Plan { return stored.settle(r, in) }
	r.Resolution = resolving.Files(r.world, settle, now.UTC())
	r.serving = slices.DeleteFunc(slices.Clone(r.Plan.Claims), func(claim *plan.Claim) bool { return servingOf(claim) == nil })
	for _, balancer := range r.Plan.Balancers {
		r.world.LoadBalancers = append(r.world.LoadBalancers, balancer.Object)
	}
	r.world.EndpointSlices = manifest.All[*discoveryv1.EndpointSlice](set) // Readers are shown the names as they were written.
	r.world.GatewayAPI = r.reported(r.world.GatewayAPI)
	stored.gateways = r.world.GatewayAPI.Gateways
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
func namespacesOf(set *manifest.Set) []*corev1.Namespace {
	namespaces := manifest.All[*corev1.Namespace](set)
	listed := map[string]bool{"": true}
	for _, each := range namespaces {
		listed[each.Name] = true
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

// namesListeners reports whether the claim, its class or the Gateway that it stands in for chose the ports.
func (r *resolution) namesListeners(claim *plan.Claim) bool {
	return claim.Gateway != nil || len(claim.Stored.Spec.Listeners) > 0 || slices.ContainsFunc(r.world.Classes, func(class *berthv1.LoadBalancerClass) bool {
		return class.Name == claim.ClassName && len(class.Spec.Defaults.Listeners) > 0
	})
}

func servingOf(claim *plan.Claim) *plan.Serving {
	if claim.Balancer == nil {
		return nil
	}
	return claim.Balancer.Serving
}
