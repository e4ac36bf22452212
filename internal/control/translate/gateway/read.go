package gateway

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/base/objectref"
	"github.com/berth-lb/berth/internal/control/translate/ingress"
)

// Reading is Berth's classes and Gateways with their listeners. It never changes once made.
type Reading struct {
	// Requests are oldest first.
	Requests []Request

	source Source
	// classes has each of Berth's, with why it is refused, if it is.
	classes map[string]*fault.Fault
	// gateways are in the order of Requests, and parents has them and their ListenerSets.
	gateways []*parent
	parents  map[objectref.Ref]*parent
}

// parent is what routes attach to: a Gateway or a ListenerSet.
type parent struct {
	key       objectref.Ref
	object    metav1.Object
	gateway   *gatewayv1.Gateway
	listeners []*listener
	access    []ingress.Access
	// sets are a Gateway's, oldest first. set and refusal are a ListenerSet's.
	sets    []*parent
	set     *gatewayv1.ListenerSet
	refusal *fault.Fault
}

// allListeners are a Gateway's own, and then its ListenerSets'.
func (p *parent) allListeners() []*listener {
	all := slices.Clone(p.listeners)
	for _, set := range p.sets {
		all = append(all, set.listeners...)
	}
	return all
}

// Read finds the Gateways that are Berth's, and what each asks for.
func Read(source Source) *Reading {
	r := &Reading{source: source, classes: map[string]*fault.Fault{}, parents: map[objectref.Ref]*parent{}}
	classes := map[string]*gatewayv1.GatewayClass{}
	for _, class := range source.Classes {
		if classes[class.Name] = class; class.Spec.ControllerName == berthv1.GatewayController {
			r.classes[class.Name] = r.checkClass(class)
		}
	}
	for _, stored := range oldestFirst(source.Gateways) {
		_, ours := r.classes[string(stored.Spec.GatewayClassName)]
		orphaned := classes[string(stored.Spec.GatewayClassName)] == nil && (source.Provisioned[nameOf(stored)] || wasOurs(stored))
		if (ours || orphaned) && stored.DeletionTimestamp == nil {
			p := &parent{key: objectref.Of(objectref.Gateway, stored), object: stored, gateway: stored, access: gatewayAccess(stored)}
			for _, spec := range stored.Spec.Listeners {
				p.listeners = append(p.listeners, readListener(p, spec))
			}
			r.gateways, r.parents[p.key] = append(r.gateways, p), p
		}
	}
	for _, set := range oldestFirst(source.ListenerSets) {
		r.readSet(set)
	}
	for _, p := range r.gateways {
		markConflicts(p)
		r.Requests = append(r.Requests, r.request(p, classes[string(p.gateway.Spec.GatewayClassName)]))
	}
	return r
}

func wasOurs(stored *gatewayv1.Gateway) bool {
	return meta.FindStatusCondition(stored.Status.Conditions, berthv1.ConditionServiceReady) != nil
}

func (r *Reading) checkClass(class *gatewayv1.GatewayClass) *fault.Fault {
	switch ref := class.Spec.ParametersRef; {
	case ref == nil:
	case ref.Group != berthv1.Group || ref.Kind != berthv1.KindLoadBalancerClass || ref.Namespace != nil:
		return fault.New(gatewayv1.GatewayClassReasonInvalidParameters, "spec.parametersRef is of group %q and kind %q", ref.Group, ref.Kind).
			WithRemedy("write group %s, kind %s and no namespace", berthv1.Group, berthv1.KindLoadBalancerClass)
	case !slices.ContainsFunc(r.source.BalancerClasses, func(each *berthv1.LoadBalancerClass) bool { return each.Name == ref.Name }):
		return fault.New(gatewayv1.GatewayClassReasonInvalidParameters, "spec.parametersRef names LoadBalancerClass %q, which does not exist", ref.Name).
			WithRemedy("create it, or name another")
	}
	return nil
}

func (r *Reading) readSet(set *gatewayv1.ListenerSet) {
	ref := set.Spec.ParentRef
	owner := r.parents[objectref.To(objectref.Gateway, referredTo(set.Namespace, ref.Namespace, ref.Name))]
	group, kind := ptr.Deref(ref.Group, gatewayv1.GroupName), ptr.Deref(ref.Kind, objectref.Gateway)
	if owner == nil || group != gatewayv1.GroupName || kind != objectref.Gateway || set.DeletionTimestamp != nil {
		return
	}
	p := &parent{key: objectref.Of(objectref.ListenerSet, set), object: set, gateway: owner.gateway, set: set}
	p.access = []ingress.Access{ingress.ReadAccess(set.Annotations)}
	owner.sets, r.parents[p.key] = append(owner.sets, p), p
	allowed := ptr.Deref(ptr.Deref(owner.gateway.Spec.AllowedListeners, gatewayv1.AllowedListeners{}).Namespaces, gatewayv1.ListenerNamespaces{})
	if !r.admits(ptr.Deref(allowed.From, gatewayv1.NamespacesFromNone), allowed.Selector, owner.key.Namespace, set.Namespace) {
		p.refusal = fault.New(gatewayv1.ListenerSetReasonNotAllowed, "%s takes no ListenerSets from namespace %s", owner.key, set.Namespace).
			WithRemedy("ask its owner to allow it in spec.allowedListeners")
		return
	}
	for _, entry := range set.Spec.Listeners {
		p.listeners = append(p.listeners, readListener(p, gatewayv1.Listener(entry)))
	}
}

// admits applies an owner's rule for namespaces. A malformed selector admits none.
func (r *Reading) admits(from gatewayv1.FromNamespaces, selector *metav1.LabelSelector, owner, namespace string) bool {
	switch from {
	case gatewayv1.NamespacesFromAll:
		return true
	case gatewayv1.NamespacesFromSame:
		return namespace == owner
	case gatewayv1.NamespacesFromSelector:
		parsed, err := metav1.LabelSelectorAsSelector(selector)
		// With no labels yet, a NotIn rule would let the namespace through.
		namespaceLabels, known := r.source.NamespaceLabels[namespace]
		return err == nil && known && parsed.Matches(labels.Labels(namespaceLabels))
	default:
		return false
	}
}

func (r *Reading) request(p *parent, class *gatewayv1.GatewayClass) Request {
	request, spec := Request{Gateway: p.gateway}, p.gateway.Spec
	note := func(refusal *fault.Fault) { request.Refusal = cmp.Or(request.Refusal, refusal) }
	switch {
	case class == nil:
		note(fault.New(gatewayv1.GatewayReasonInvalidParameters, "GatewayClass %q does not exist", spec.GatewayClassName).
			WithRemedy("ask an admin to create it, or correct spec.gatewayClassName"))
	case r.classes[class.Name] != nil:
		note(fault.New(gatewayv1.GatewayReasonInvalidParameters, "GatewayClass %s is not accepted", class.Name).
			WithRemedy("ask an admin to mend it: %s", r.classes[class.Name].Message()))
	case class.Spec.ParametersRef != nil:
		request.ClassName = class.Spec.ParametersRef.Name
	}
	switch ref := ptr.Deref(spec.Infrastructure, gatewayv1.GatewayInfrastructure{}).ParametersRef; {
	case ref == nil:
	case ref.Group == berthv1.Group && ref.Kind == berthv1.KindLoadBalancerClaim && ref.Name != "":
		request.Claim = ref.Name
	default:
		note(fault.New(gatewayv1.GatewayReasonInvalidParameters, "spec.infrastructure.parametersRef is of group %q and kind %q", ref.Group, ref.Kind).
			WithRemedy("remove it, or write group %s and kind %s to share a claim's address", berthv1.Group, berthv1.KindLoadBalancerClaim))
	}
	for _, address := range spec.Addresses {
		switch kind := ptr.Deref(address.Type, gatewayv1.IPAddressType); {
		case kind != gatewayv1.IPAddressType:
			note(fault.New(gatewayv1.GatewayReasonUnsupportedAddress, "spec.addresses has one of type %q", kind).WithRemedy("use type IPAddress"))
		case address.Value == "":
		case request.Claim != "":
			note(fault.New(gatewayv1.GatewayReasonUnsupportedAddress, "spec.addresses has %q, but the address is that of claim %s", address.Value, request.Claim).
				WithRemedy("ask for it there"))
		default:
			request.Addresses = append(request.Addresses, address.Value)
		}
	}
	var cause *fault.Fault
	for _, l := range p.allListeners() {
		if cause = cmp.Or(cause, l.refusal); l.refusal == nil && !slices.Contains(request.Ports, l.socket) {
			request.Ports = append(request.Ports, l.socket)
		}
	}
	if len(request.Ports) == 0 {
		note(fault.New(gatewayv1.GatewayReasonListenersNotValid, "no listener is usable: %w",
			cmp.Or(cause, fault.Errorf("spec.listeners is empty").WithRemedy("add one"))))
	}
	return request
}

func nameOf(object metav1.Object) types.NamespacedName {
	return types.NamespacedName{Namespace: object.GetNamespace(), Name: object.GetName()}
}

// referredTo names the object of a reference. One with no namespace is in the referrer's own.
func referredTo(own string, namespace *gatewayv1.Namespace, name gatewayv1.ObjectName) types.NamespacedName {
	return types.NamespacedName{Namespace: cmp.Or(string(ptr.Deref(namespace, "")), own), Name: string(name)}
}

func oldestFirst[T metav1.Object](objects []T) []T {
	return slices.SortedFunc(slices.Values(objects), func(x, y T) int { return byAge(x, y) })
}

// byAge settles a tie by NAMESPACE/NAME as one text, as Gateway API has it.
func byAge(x, y metav1.Object) int {
	if order := x.GetCreationTimestamp().Compare(y.GetCreationTimestamp().Time); order != 0 {
		return order
	}
	return cmp.Compare(nameOf(x).String(), nameOf(y).String())
}
