package preview

import (
	"maps"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/utils/ptr"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/objectref"
	"github.com/berth-lb/berth/internal/control/endpoints"
	"github.com/berth-lb/berth/internal/control/plan"
	"github.com/berth-lb/berth/internal/control/resolve"
	"github.com/berth-lb/berth/internal/control/translate/cost"
	"github.com/berth-lb/berth/internal/control/translate/gateway"
	"github.com/berth-lb/berth/internal/control/translate/hosts"
	"github.com/berth-lb/berth/internal/control/translate/ingress"
)

// This file picks the live objects that decide how some namespaces' routes are served. It looks at each object of the
// cluster a few times, but translates only those namespaces and their neighbours. A neighbour is another namespace's
// Ingress or route on one of the same hosts. Of all other routes, only two summaries matter: who owns each host, and how
// much memory each namespace takes.

// excerpt is the part of a cluster that some files can affect.
type excerpt struct {
	Cluster
	files Files
	// own has the namespaces that the files change.
	own map[string]bool
	// before has the live objects. In after, the files' objects are added to them, or take their place.
	before, after objectSet
	// trial has everything else that the translators need.
	trial resolve.Trial
}

func (c Cluster) excerptFor(files Files) *excerpt {
	x := &excerpt{Cluster: c, files: files, own: map[string]bool{}, before: objectSet{}}
	for _, ref := range slices.AppendSeq(slices.Collect(maps.Keys(files.Objects)), maps.Keys(files.Withheld)) {
		if ref.Kind == kindNamespace {
			x.own[ref.Name] = true
		} else if ref.Namespace != "" {
			x.own[ref.Namespace] = true
		}
	}
	x.before.addFrom(c.Objects, func(ref objectref.Ref, _ metav1.Object) bool { return x.own[ref.Namespace] })
	x.after = maps.Clone(x.before)
	for ref, object := range files.Objects {
		if files.replaces(ref) {
			x.after[ref] = c.asApplied(object, x.before[ref])
		}
	}
	for ref := range files.Withheld {
		if hasPrivateContent(ref.Kind) {
			delete(x.after, ref)
		}
	}

	live := c.Resolved.RoutesInput
	x.trial = resolve.Trial{
		Ingress: ingress.Input{
			NamespaceLabels: c.labelsAfter(files), KnownClasses: live.KnownClasses, UnreachableNodes: live.UnreachableNodes,
			SecretsHidden: live.SecretsHidden, Limits: live.Limits,
		},
		Placements: c.Resolved.Plan.Placements(),
	}
	x.trial.Gateway = gateway.Source{
		Objects: gateway.Objects{Classes: c.Objects.GatewayAPI.Classes}, BalancerClasses: c.Objects.Classes,
		DefaultClass: plan.DefaultClass(c.Objects.Classes), NamespaceLabels: x.trial.Ingress.NamespaceLabels,
		Provisioned: plan.ProvisionedGateways(c.Objects.LoadBalancers),
	}
	x.addParents()
	x.addTargets()
	touched := x.touchedHosts()
	x.addNeighbours(touched)
	x.addParents()
	x.addReferenced()
	x.addSummaries(touched)
	return x
}

// addLive adds the wanted live objects of other namespaces.
func (x *excerpt) addLive(wanted func(objectref.Ref, metav1.Object) bool) {
	added := objectSet{}
	added.addFrom(x.Objects, func(ref objectref.Ref, object metav1.Object) bool {
		return !x.own[ref.Namespace] && wanted(ref, object)
	})
	maps.Copy(x.before, added)
	maps.Copy(x.after, added)
}

// all returns the excerpt's objects. An object that the files change is there twice.
func (x *excerpt) all() []metav1.Object {
	return slices.AppendSeq(slices.Collect(maps.Values(x.before)), maps.Values(x.after))
}

// addParents adds the ListenerSets and Gateways that the excerpt's objects name.
func (x *excerpt) addParents() {
	for _, kind := range []string{objectref.ListenerSet, objectref.Gateway} {
		named := map[objectref.Ref]bool{}
		for _, child := range x.all() {
			for _, ref := range parentRefsOf(child) {
				parent, _ := parentOf(child, ref)
				named[parent] = true
			}
		}
		x.addLive(func(ref objectref.Ref, _ metav1.Object) bool { return ref.Kind == kind && named[ref] })
	}
}

// addTargets adds the load balancers that the namespaces may use or ask for, with the Gateways on them.
func (x *excerpt) addTargets() {
	classes := map[string]bool{}
	claims := map[types.NamespacedName]bool{}
	for _, object := range x.all() {
		switch typed := object.(type) {
		case *networkingv1.Ingress:
			classes[ingress.ClassOf(typed)] = true
		case *gatewayv1.Gateway:
			claims[x.trial.Placements[types.NamespacedName{Namespace: typed.Namespace, Name: typed.Name}].Target] = true
		}
	}
	for _, target := range x.Resolved.RoutesInput.Targets {
		isWanted := claims[target.Claim] || target.Classless && classes[""] ||
			slices.ContainsFunc(target.ClassNames, func(class string) bool { return classes[class] })
		for namespace := range x.own {
			isWanted = isWanted || target.Accepts(namespace, x.trial.Ingress.NamespaceLabels[namespace])
		}
		if isWanted {
			claims[target.Claim] = true
			x.trial.Ingress.Targets = append(x.trial.Ingress.Targets, target)
		}
	}
	delete(claims, types.NamespacedName{})
	x.addLive(func(ref objectref.Ref, _ metav1.Object) bool {
		return ref.Kind == objectref.Gateway && claims[x.trial.Placements[ref.Key()].Target]
	})
}

// hostSet has some hosts. The empty string means any host.
type hostSet map[string]bool

// touchedHosts returns the hosts that the namespaces route before or after the change.
// It translates the objects as if they were alone, because annotations and listeners add hosts too.
func (x *excerpt) touchedHosts() hostSet {
	touched := hostSet{}
	for _, objects := range []objectSet{x.before, x.after} {
		for key := range translate(x.trial, objects).winners {
			touched[key.host] = true
		}
	}
	for _, object := range x.all() {
		if x.own[object.GetNamespace()] {
			forEachWrittenHost(object, func(host string) { touched[host] = true })
		}
	}
	// A longer name is not a host, and the wildcards over it would take memory in the square of its length.
	maps.DeleteFunc(touched, func(host string, _ bool) bool { return len(host) > validation.DNS1123SubdomainMaxLength })
	return touched
}

// withWildcards returns the hosts together with the wildcards over them.
func (s hostSet) withWildcards() hostSet {
	all := maps.Clone(s)
	for host := range s {
		for _, wildcard := range hosts.WildcardsOver(host) {
			all[wildcard] = true
		}
	}
	return all
}

// covers reports whether the set has a wildcard over a host.
func (s hostSet) covers(host string) bool {
	for i := range len(host) {
		if host[i] == '.' && s["*"+host[i:]] {
			return true
		}
	}
	return false
}

// forEachWrittenHost visits the hosts in the spec of an Ingress or a ListenerSet.
func forEachWrittenHost(object metav1.Object, visit func(string)) {
	switch typed := object.(type) {
	case *networkingv1.Ingress:
		for _, rule := range typed.Spec.Rules {
			visit(rule.Host)
		}
		for _, entry := range typed.Spec.TLS {
			for _, host := range entry.Hosts {
				visit(host)
			}
		}
	case *gatewayv1.ListenerSet:
		for _, listener := range typed.Spec.Listeners {
			visit(string(ptr.Deref(listener.Hostname, "")))
		}
	}
}

// addNeighbours adds the other namespaces' objects that are on the touched hosts, or on the wildcards over them.
// It leaves out those that exceed a limit, because they could fit in an excerpt.
func (x *excerpt) addNeighbours(touched hostSet) {
	related := touched.withWildcards()
	claims := map[types.NamespacedName]bool{}
	neighbours := map[objectref.Ref]bool{}
	for _, target := range x.trial.Ingress.Targets {
		claims[target.Claim] = true
		for _, route := range x.Resolved.Routes.Tables[target.Claim].Routes {
			if related[route.Host] {
				neighbours[route.Source] = true
			}
		}
		// An object that is refused its host has no route there, but still takes part in deciding the host's owner.
		owners := x.Resolved.Routes.HostOwners[target.Claim]
		for _, refused := range owners.Refused() {
			for _, use := range owners.RefusedUses(refused) {
				neighbours[use.Object] = neighbours[use.Object] || related[use.Host]
			}
		}
	}
	x.addLive(func(ref objectref.Ref, object metav1.Object) bool {
		isNeighbour := neighbours[ref]
		claim := x.Resolved.Routes.Bindings[ref.Key()]
		if ref.Kind == objectref.ListenerSet || ref.Kind == objectref.Ingress && claims[claim] {
			forEachWrittenHost(object, func(host string) { isNeighbour = isNeighbour || related[host] })
		}
		return isNeighbour && !x.Resolved.Routes.Refused[cost.Key{Claim: claim, Object: ref}].IsRefused()
	})
}

// addReferenced adds the Services, Secrets, ConfigMaps and pods that the excerpt's objects may refer to.
func (x *excerpt) addReferenced() {
	// A reference can be in an annotation, a URL or a spec, so this errs on the side of too many: an object is added if
	// both its name and its namespace are mentioned.
	said := mentions{words: map[string]bool{}, addresses: map[netip.Addr]bool{}}
	for _, target := range x.trial.Ingress.Targets {
		said.add(target.Claim.Namespace)
		said.addJSON([]any{target.DefaultBackend, target.ListenerBackends, target.AnnotationDefaults, target.ClaimAnnotations})
		said.add(target.DefaultCertificateSecret)
	}
	for _, object := range x.all() {
		said.addObject(object)
	}
	x.addLive(func(ref objectref.Ref, object metav1.Object) bool {
		service, isService := object.(*corev1.Service)
		isMentioned := said.words[ref.Namespace] && said.words[ref.Name]
		if isService && (isMentioned || said.hasAddress(service.Spec.ClusterIPs...) || x.mayBeGranted(service)) {
			said.addObject(service)
			return true
		}
		return said.words[ref.Namespace] && (ref.Kind == kindGrant || ref.Kind == objectref.BackendTLSPolicy)
	})
	for _, policy := range x.after.snapshot().GatewayAPI.Policies {
		said.addObject(policy)
	}
	x.addLive(func(ref objectref.Ref, object metav1.Object) bool {
		if slice, isSlice := object.(*discoveryv1.EndpointSlice); isSlice {
			return x.after[objectref.To(objectref.Service, endpoints.ServiceOf(slice))] != nil
		}
		return hasPrivateContent(ref.Kind) && said.words[ref.Namespace] && said.words[ref.Name]
	})

	for _, object := range x.all() {
		if slice, isSlice := object.(*discoveryv1.EndpointSlice); isSlice {
			for _, endpoint := range slice.Endpoints {
				said.add(endpoint.Addresses...)
			}
		}
	}
	network := x.Resolved.Network
	network.Pods = nil
	isMentioned := func(ip corev1.PodIP) bool { return said.hasAddress(ip.IP) }
	for _, pod := range x.Resolved.Network.Pods {
		if said.hasAddress(pod.Status.PodIP) || slices.ContainsFunc(pod.Status.PodIPs, isMentioned) {
			network.Pods = append(network.Pods, pod)
		}
	}
	x.trial.Ingress.Network = network
}

// mayBeGranted reports whether a Service may let one of the namespaces call its pods by their addresses.
func (x *excerpt) mayBeGranted(service *corev1.Service) bool {
	return service.Annotations[berthv1.AnnotationAllowCallsFrom] != "" || x.own[service.Labels[berthv1.LabelClaimNamespace]]
}

// addSummaries stands in for the objects that are left out. It adds the owners of the hosts that could keep the
// namespaces from a touched host, and the memory that the other namespaces ask of each load balancer.
func (x *excerpt) addSummaries(touched hostSet) {
	related := touched.withWildcards()
	in := &x.trial.Ingress
	in.HostRecord = hosts.Record{}
	in.Limits.Others = cost.Requests{}
	for _, target := range in.Targets {
		others := maps.Clone(x.Resolved.Routes.Requests[target.Claim])
		maps.DeleteFunc(others, func(namespace string, _ cost.Request) bool { return x.own[namespace] })
		in.Limits.Others[target.Claim] = others

		owners := x.Resolved.Routes.HostOwners[target.Claim]
		if owners == nil {
			continue
		}
		// Whether a wildcard is allowed depends on the names under it. A neighbour's refused wildcard must stay refused.
		wildcards := maps.Clone(touched)
		for _, refused := range owners.Refused() {
			wildcards[refused.Host] = related[refused.Host]
		}
		// With some providers, any name in a certificate counts as a host.
		wantsAll := target.Provider.PicksCertificatesByName
		in.HostRecord[target.Claim.String()] = owners.Entries(func(host string) bool {
			return wantsAll || host == hosts.Any || related[host] || wildcards.covers(host)
		})
	}
}
