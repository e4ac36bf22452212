package preview

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/base/objectref"
	"github.com/berth-lb/berth/internal/control/resolve"
	"github.com/berth-lb/berth/internal/control/translate/cost"
	"github.com/berth-lb/berth/internal/control/translate/gateway"
	"github.com/berth-lb/berth/internal/control/translate/ingress"
	"github.com/berth-lb/berth/internal/routing"
)

// This file checks files with no cluster. It makes up a shared claim for each class that the Ingresses name, and a
// Gateway for each parent that the routes name. Those stand-ins accept every namespace, and have the builtin provider.

// standInNamespace is the namespace of the made-up claims. No real namespace can have this name.
const standInNamespace = "(shared)"

// standIns has the files' objects together with the made-up ones.
type standIns struct {
	Report
	trial   resolve.Trial
	objects objectSet
}

// Offline checks the files' routes as a shared claim would serve them. It assumes that every Service, Secret, ConfigMap
// and Gateway that the files lack is valid, and lists them as not checked.
func Offline(files Files) Report {
	s := &standIns{objects: maps.Clone(files.Objects)}
	assumed := map[objectref.Ref]bool{}
	s.trial.Ingress = ingress.Input{
		OneNamespace: true, Limits: cost.Limits{Unknown: true},
		Assume: func(object objectref.Ref) bool {
			assumed[object] = true
			return true
		},
	}
	s.addClaims()
	s.addGateways()
	result := translate(s.trial, s.objects)
	for _, each := range result.faults {
		switch {
		case each.Reason == ingress.ReasonOrphanCanary:
			s.addNotChecked("%s: the main Ingress of this canary, which is not in these files", each.Object)
		case files.has(each.Object):
			s.addProblem(each.Object, &each)
		}
	}
	s.addRoutes(files, result, objectref.Ref.String)
	s.addClosedHosts(result)
	missing := map[string][]string{}
	for object := range assumed {
		missing[object.Kind] = append(missing[object.Kind], object.Namespace+"/"+object.Name)
	}
	for kind, names := range missing {
		s.addNotChecked("%ss that are not in these files: %s", kind, listOf(names))
	}
	s.addNotChecked("what only a cluster knows: its classes and their settings, the owners of hosts, live routes, grants and limits")
	s.tidy()
	return s.Report
}

// ContentFindings returns the findings of Offline that come from the content of the files' Secrets and ConfigMaps.
// They complete the operator's answer to a Query, which has only the names of those objects.
func ContentFindings(files Files) []Finding {
	without := maps.Clone(files.Objects)
	maps.DeleteFunc(without, func(ref objectref.Ref, _ metav1.Object) bool { return hasPrivateContent(ref.Kind) })
	others := Offline(Files{Objects: without}).Findings
	return slices.DeleteFunc(Offline(files).Findings, func(each Finding) bool { return slices.Contains(others, each) })
}

// addClaims makes up a claim for each class of the Ingresses, unless the files show that the class is another controller's.
func (s *standIns) addClaims() {
	classes := map[string]bool{}
	for ref, object := range s.objects {
		each, isIngress := object.(*networkingv1.Ingress)
		if !isIngress {
			continue
		}
		name := ingress.ClassOf(each)
		class, _ := s.objects[objectref.Ref{Kind: "IngressClass", Name: name}].(*networkingv1.IngressClass)
		if class != nil && class.Spec.Controller != berthv1.IngressController {
			s.addNotice(ref, otherControllersClass(class))
		} else {
			classes[name] = true
		}
	}
	for class := range classes {
		target := ingress.Target{
			Claim:      types.NamespacedName{Namespace: standInNamespace, Name: "class " + class},
			ClassNames: []string{class}, Classless: class == "", Namespaces: labels.Everything(), AllowExternalName: true,
		}
		target.Frontend.Listeners = []routing.Listener{
			{Name: "http", Protocol: routing.HTTP, Port: 80}, {Name: "https", Protocol: routing.HTTPS, Port: 443},
		}
		// A class of the form NAMESPACE.CLAIM names its claim. Any other class was granted to a claim, as `berth migrate` does.
		if namespace, name, namesClaim := strings.Cut(class, "."); namesClaim {
			target.Claim = types.NamespacedName{Namespace: namespace, Name: name}
		} else {
			target.Frontend.IngressNginx = true
		}
		s.trial.Ingress.Targets = append(s.trial.Ingress.Targets, target)
	}
}

func otherControllersClass(class *networkingv1.IngressClass) *fault.Fault {
	return fault.New(findingOtherController, "IngressClass %s belongs to another controller, so Berth ignores this Ingress", class.Name)
}

// addGateways makes up the parents that the files lack, each with a load balancer. A route's copy gets a listener for each
// section and port that it names, so that routes for different listeners do not conflict.
func (s *standIns) addGateways() {
	const className = "berth"
	class := &gatewayv1.GatewayClass{ObjectMeta: metav1.ObjectMeta{Name: className}}
	class.Spec.ControllerName = berthv1.GatewayController
	s.trial.Gateway.Classes = []*gatewayv1.GatewayClass{class}

	gateways := map[objectref.Ref]*gatewayv1.Gateway{}
	var missing []string
	for _, child := range slices.SortedFunc(maps.Keys(s.objects), objectref.Compare) {
		if !child.IsGatewayRoute() && child.Kind != objectref.ListenerSet {
			continue
		}
		object := deepCopy(s.objects[child])
		s.objects[child] = object
		s.addGrants(child, object)
		refs := parentRefsOf(object)
		if len(refs) == 0 {
			s.addProblem(child, noParentNamed())
		}
		for i, ref := range refs {
			parent, isGatewayAPI := parentOf(object, ref)
			if !isGatewayAPI || parent.Kind == objectref.ListenerSet && s.objects[parent] != nil {
				continue
			}
			missing = append(missing, parent.String())
			parent.Kind = objectref.Gateway
			if gateways[parent] == nil {
				gateways[parent] = newGateway(parent, className)
			}
			section := addListener(gateways[parent], child.Kind, ref)
			refs[i] = gatewayv1.ParentReference{Namespace: ref.Namespace, Name: ref.Name, SectionName: &section}
		}
	}
	if len(missing) > 0 {
		s.addNotChecked("whether these parents exist and accept the routes: %s", listOf(missing))
	}

	s.trial.Placements = map[types.NamespacedName]gateway.Placement{}
	for ref, each := range gateways {
		s.objects[ref] = each
		claim := types.NamespacedName{Namespace: standInNamespace, Name: ref.String()}
		s.trial.Placements[ref.Key()] = gateway.Placement{Target: claim}
		s.trial.Ingress.Targets = append(s.trial.Ingress.Targets, ingress.Target{Claim: claim, AllowExternalName: true})
	}
}

func noParentNamed() *fault.Fault {
	return fault.New(findingNoParent, "no parent is named, so no Gateway serves this route").WithRemedy("name a Gateway in spec.parentRefs")
}

func newGateway(name objectref.Ref, class gatewayv1.ObjectName) *gatewayv1.Gateway {
	return &gatewayv1.Gateway{
		ObjectMeta: metav1.ObjectMeta{Namespace: name.Namespace, Name: name.Name},
		Spec: gatewayv1.GatewaySpec{
			GatewayClassName: class,
			AllowedListeners: &gatewayv1.AllowedListeners{Namespaces: &gatewayv1.ListenerNamespaces{From: new(gatewayv1.NamespacesFromAll)}},
		},
	}
}

// addListener gives a made-up Gateway the listener that a reference needs, and returns the listener's name.
func addListener(to *gatewayv1.Gateway, routeKind string, ref gatewayv1.ParentReference) gatewayv1.SectionName {
	// firstPort is far from the ports that a ListenerSet in the files is likely to have.
	const firstPort = 47000
	listener := gatewayv1.Listener{
		Protocol: gatewayv1.HTTPProtocolType, Port: firstPort + int32(len(to.Spec.Listeners)), //nolint:gosec // The list is short.
		AllowedRoutes: &gatewayv1.AllowedRoutes{Namespaces: &gatewayv1.RouteNamespaces{From: new(gatewayv1.NamespacesFromAll)}},
	}
	switch routeKind {
	case objectref.TLSRoute:
		listener.Protocol = gatewayv1.TLSProtocolType
		listener.TLS = &gatewayv1.ListenerTLSConfig{Mode: new(gatewayv1.TLSModePassthrough)}
	case objectref.TCPRoute:
		listener.Protocol = gatewayv1.TCPProtocolType
	case objectref.UDPRoute:
		listener.Protocol = gatewayv1.UDPProtocolType
	}
	name := string(ptr.Deref(ref.SectionName, "any"))
	if ref.Port != nil {
		name += fmt.Sprintf(":%d", *ref.Port)
	}
	listener.Name = gatewayv1.SectionName(fmt.Sprintf("%s (%s)", name, listener.Protocol))
	if !slices.ContainsFunc(to.Spec.Listeners, func(other gatewayv1.Listener) bool { return other.Name == listener.Name }) {
		to.Spec.Listeners = append(to.Spec.Listeners, listener)
	}
	return listener.Name
}

// addGrants makes up a ReferenceGrant in each other namespace that an object refers to, because such a grant is normally
// in another team's files.
func (s *standIns) addGrants(from objectref.Ref, object metav1.Object) {
	spec, _ := specOf(object).(map[string]any)
	walkJSON("", []any{spec["rules"], spec["listeners"]}, func(key string, value any) {
		namespace, isText := value.(string)
		if key != "namespace" || !isText || namespace == from.Namespace {
			return
		}
		grant := &gatewayv1.ReferenceGrant{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: from.String()}}
		grant.Spec.From = []gatewayv1.ReferenceGrantFrom{
			{Group: gatewayv1.GroupName, Kind: gatewayv1.Kind(from.Kind), Namespace: gatewayv1.Namespace(from.Namespace)},
		}
		grant.Spec.To = []gatewayv1.ReferenceGrantTo{{Kind: objectref.Service}, {Kind: objectref.Secret}}
		s.objects[objectref.Of(kindGrant, grant)] = grant
		s.addNotChecked("whether a ReferenceGrant in namespace %s allows references from namespace %s", namespace, from.Namespace)
	})
}

// addClosedHosts reports each host on which the files would also close the paths of Ingresses in other files.
// To find out, it adds a harmless Ingress to each host that has a closed route, and translates again.
func (s *standIns) addClosedHosts(result outcome) {
	objects := maps.Clone(s.objects)
	type hostOfNamespace struct {
		claim           types.NamespacedName
		host, namespace string
	}
	// closed has the Ingresses that have a closed route on each host.
	closed := map[hostOfNamespace][]objectref.Ref{}
	for key, route := range result.winners {
		if route.IsClosed() && route.Source.Kind == objectref.Ingress {
			host := hostOfNamespace{key.claim, route.Host, route.Source.Namespace}
			closed[host] = append(closed[host], route.Source)
		}
	}
	if len(closed) == 0 {
		return
	}
	probes := map[objectref.Ref]hostOfNamespace{}
	for host, sources := range closed {
		probe := newProbe(s.objects[sources[0]].(*networkingv1.Ingress), fmt.Sprint("(probe ", len(probes), ")"), host.host)
		probes[objectref.Of(objectref.Ingress, probe)] = host
		objects[objectref.Of(objectref.Ingress, probe)] = probe
	}
	trial := s.trial
	trial.Ingress.Assume = func(objectref.Ref) bool { return true }
	hostsByObject := map[objectref.Ref][]string{}
	for _, route := range translate(trial, objects).winners {
		if host, isProbe := probes[route.Source]; isProbe && route.IsClosed() {
			first := slices.MinFunc(closed[host], objectref.Compare)
			hostsByObject[first] = append(hostsByObject[first], cmp.Or(host.host, "*"))
		}
	}
	for object, names := range hostsByObject {
		s.addProblem(object, fault.New(findingClosesHost,
			"every path of namespace %s on %s would close and answer 503, including the paths of Ingresses that are not in these files",
			object.Namespace, listOf(names)))
	}
}

// newProbe returns an Ingress with no annotations and one path on a host. It has the namespace, age and class of another Ingress.
func newProbe(beside *networkingv1.Ingress, name, host string) *networkingv1.Ingress {
	path := networkingv1.HTTPIngressPath{Path: "/berth-validate-probe", PathType: new(networkingv1.PathTypeExact)}
	path.Backend.Service = &networkingv1.IngressServiceBackend{Name: name, Port: networkingv1.ServiceBackendPort{Number: 80}}
	rule := networkingv1.IngressRule{Host: host}
	rule.HTTP = &networkingv1.HTTPIngressRuleValue{Paths: []networkingv1.HTTPIngressPath{path}}
	return &networkingv1.Ingress{
		ObjectMeta: metav1.ObjectMeta{Namespace: beside.Namespace, Name: name, CreationTimestamp: beside.CreationTimestamp},
		Spec:       networkingv1.IngressSpec{IngressClassName: new(ingress.ClassOf(beside)), Rules: []networkingv1.IngressRule{rule}},
	}
}
