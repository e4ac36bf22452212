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

// This file is the first step of a translation, and runs before the plan. It finds the Gateways that are Berth's, which
// means that their GatewayClass names Berth's controller. It returns a Request for each, from which the plan chooses a
// load balancer.

// Reading has Berth's GatewayClasses, Gateways and ListenerSets, with their listeners checked. It is immutable.
type Reading struct {
	// Requests has one request for each of Berth's Gateways, oldest first.
	Requests []Request

	source Source
	// classes has an entry for each of Berth's GatewayClasses. The value is the class's refusal, or nil if it is accepted.
	classes map[string]*fault.Fault
	// gateways has Berth's Gateways, in the order of Requests.
	gateways []*parent
	// parents has those Gateways and their ListenerSets.
	parents map[objectref.Ref]*parent
}

// parent is an object that routes attach to: a Gateway or a ListenerSet.
type parent struct {
	key    objectref.Ref
	object metav1.Object
	// gateway is the object itself, or the Gateway that a ListenerSet belongs to.
	gateway   *gatewayv1.Gateway
	listeners []*listener
	// access has the object's access annotations.
	access []ingress.Access

	// listenerSets has a Gateway's ListenerSets, oldest first.
	listenerSets []*parent

	// listenerSet is the object itself if it is a ListenerSet, and otherwise nil.
	listenerSet *gatewayv1.ListenerSet
	// refusal is set if a ListenerSet's Gateway does not allow it.
	refusal *fault.Fault
}

// allListeners returns a Gateway's own listeners, followed by those of its ListenerSets.
func (p *parent) allListeners() []*listener {
	all := slices.Clone(p.listeners)
	for _, set := range p.listenerSets {
		all = append(all, set.listeners...)
	}
	return all
}

// Read finds the Gateways that are Berth's, checks their listeners, and works out what each Gateway needs from the plan.
func Read(source Source) *Reading {
	r := &Reading{source: source, classes: map[string]*fault.Fault{}, parents: map[objectref.Ref]*parent{}}
	allClasses := map[string]*gatewayv1.GatewayClass{}
	for _, class := range source.Classes {
		allClasses[class.Name] = class
		if class.Spec.ControllerName == berthv1.GatewayController {
			r.classes[class.Name] = r.checkClass(class)
		}
	}
	for _, stored := range oldestFirst(source.Gateways) {
		className := string(stored.Spec.GatewayClassName)
		_, hasBerthClass := r.classes[className]
		// A Gateway that was Berth's stays so while its class is missing. Deleting a class therefore takes nothing down.
		lostItsClass := allClasses[className] == nil && (source.Provisioned[nameOf(stored)] || hasBerthStatus(stored))
		if (hasBerthClass || lostItsClass) && stored.DeletionTimestamp == nil {
			p := &parent{key: objectref.Of(objectref.Gateway, stored), object: stored, gateway: stored, access: gatewayAccess(stored)}
			for _, spec := range stored.Spec.Listeners {
				p.listeners = append(p.listeners, readListener(p, spec))
			}
			r.gateways = append(r.gateways, p)
			r.parents[p.key] = p
		}
	}
	for _, set := range oldestFirst(source.ListenerSets) {
		r.readListenerSet(set)
	}
	for _, p := range r.gateways {
		markConflicts(p)
		r.Requests = append(r.Requests, r.request(p, allClasses[string(p.gateway.Spec.GatewayClassName)]))
	}
	return r
}

// hasBerthStatus reports whether Berth has written a Gateway's status before.
func hasBerthStatus(stored *gatewayv1.Gateway) bool {
	return meta.FindStatusCondition(stored.Status.Conditions, berthv1.ConditionServiceReady) != nil
}

// checkClass returns a fault if a GatewayClass has a parametersRef that does not name an existing LoadBalancerClass.
func (r *Reading) checkClass(class *gatewayv1.GatewayClass) *fault.Fault {
	const reason = gatewayv1.GatewayClassReasonInvalidParameters
	ref := class.Spec.ParametersRef
	switch {
	case ref == nil:
		return nil
	case ref.Group != berthv1.Group || ref.Kind != berthv1.KindLoadBalancerClass:
		return fault.New(reason, "spec.parametersRef is of group %q and kind %q", ref.Group, ref.Kind).
			WithRemedy("write group %s, kind %s and no namespace", berthv1.Group, berthv1.KindLoadBalancerClass)
	case ref.Namespace != nil:
		return fault.New(reason, "spec.parametersRef has namespace %q, but a LoadBalancerClass is cluster-scoped", *ref.Namespace).
			WithRemedy("remove the namespace")
	case !slices.ContainsFunc(r.source.BalancerClasses, func(each *berthv1.LoadBalancerClass) bool { return each.Name == ref.Name }):
		return fault.New(reason, "spec.parametersRef names LoadBalancerClass %q, which does not exist", ref.Name).
			WithRemedy("create it, or name another")
	}
	return nil
}

// readListenerSet adds a ListenerSet to its Gateway, if that Gateway is Berth's.
// A ListenerSet that the Gateway does not allow is added with a refusal and no listeners.
func (r *Reading) readListenerSet(set *gatewayv1.ListenerSet) {
	ref := set.Spec.ParentRef
	namesGateway := ptr.Deref(ref.Group, gatewayv1.GroupName) == gatewayv1.GroupName &&
		ptr.Deref(ref.Kind, objectref.Gateway) == objectref.Gateway
	owner := r.parents[objectref.To(objectref.Gateway, referencedName(set.Namespace, ref.Namespace, ref.Name))]
	if !namesGateway || owner == nil || set.DeletionTimestamp != nil {
		return
	}
	p := &parent{
		key:         objectref.Of(objectref.ListenerSet, set),
		object:      set,
		gateway:     owner.gateway,
		access:      []ingress.Access{ingress.ReadAccess(set.Annotations)},
		listenerSet: set,
	}
	owner.listenerSets = append(owner.listenerSets, p)
	r.parents[p.key] = p

	allowedListeners := ptr.Deref(owner.gateway.Spec.AllowedListeners, gatewayv1.AllowedListeners{})
	allowed := ptr.Deref(allowedListeners.Namespaces, gatewayv1.ListenerNamespaces{})
	if !r.allowsNamespace(ptr.Deref(allowed.From, gatewayv1.NamespacesFromNone), allowed.Selector, owner.key.Namespace, set.Namespace) {
		p.refusal = fault.New(gatewayv1.ListenerSetReasonNotAllowed,
			"%s does not allow ListenerSets from namespace %s", owner.key, set.Namespace).
			WithRemedy("ask the Gateway's owner to allow this namespace in spec.allowedListeners")
		return
	}
	for _, entry := range set.Spec.Listeners {
		p.listeners = append(p.listeners, readListener(p, gatewayv1.Listener(entry)))
	}
}

// allowsNamespace reports whether a parent's allowedRoutes or allowedListeners allow an object from a namespace.
// parentNamespace is the namespace of the Gateway or ListenerSet. A malformed selector allows no namespace.
func (r *Reading) allowsNamespace(from gatewayv1.FromNamespaces, selector *metav1.LabelSelector, parentNamespace, namespace string) bool {
	switch from {
	case gatewayv1.NamespacesFromAll:
		return true
	case gatewayv1.NamespacesFromSame:
		return namespace == parentNamespace
	case gatewayv1.NamespacesFromSelector:
		parsed, err := metav1.LabelSelectorAsSelector(selector)
		// A namespace whose labels are not known yet is refused. Otherwise it would match every NotIn rule.
		namespaceLabels, known := r.source.NamespaceLabels[namespace]
		return err == nil && known && parsed.Matches(labels.Labels(namespaceLabels))
	default:
		return false
	}
}

// request returns what a Gateway needs from the plan, with the first reason to refuse it. The class is nil if it does not exist.
func (r *Reading) request(p *parent, class *gatewayv1.GatewayClass) Request {
	request := Request{Gateway: p.gateway}
	spec := p.gateway.Spec
	refuse := func(refusal *fault.Fault) { request.Refusal = cmp.Or(request.Refusal, refusal) }
	switch {
	case class == nil:
		refuse(fault.New(gatewayv1.GatewayReasonInvalidParameters, "GatewayClass %q does not exist", spec.GatewayClassName).
			WithRemedy("ask an admin to create it, or correct spec.gatewayClassName"))
	case r.classes[class.Name] != nil:
		refuse(fault.New(gatewayv1.GatewayReasonInvalidParameters, "GatewayClass %s is not accepted", class.Name).
			WithRemedy("ask an admin to fix it: %s", r.classes[class.Name].Message()))
	case class.Spec.ParametersRef != nil:
		request.ClassName = class.Spec.ParametersRef.Name
	}
	if ref := ptr.Deref(spec.Infrastructure, gatewayv1.GatewayInfrastructure{}).ParametersRef; ref != nil {
		if ref.Group == berthv1.Group && ref.Kind == berthv1.KindLoadBalancerClaim && ref.Name != "" {
			request.Claim = ref.Name
		} else {
			refuse(fault.New(gatewayv1.GatewayReasonInvalidParameters, "spec.infrastructure.parametersRef is of group %q and kind %q",
				ref.Group, ref.Kind).
				WithRemedy("remove it, or write group %s and kind %s to share a claim's address", berthv1.Group, berthv1.KindLoadBalancerClaim))
		}
	}
	for _, address := range spec.Addresses {
		kind := ptr.Deref(address.Type, gatewayv1.IPAddressType)
		switch {
		case kind != gatewayv1.IPAddressType:
			refuse(fault.New(gatewayv1.GatewayReasonUnsupportedAddress, "spec.addresses has an entry of type %q", kind).
				WithRemedy("use type IPAddress"))
		case address.Value == "":
			// An empty value asks for any address.
		case request.Claim != "":
			refuse(fault.New(gatewayv1.GatewayReasonUnsupportedAddress, "spec.addresses has %q, but the Gateway shares the address of claim %s",
				address.Value, request.Claim).
				WithRemedy("remove spec.addresses, and ask for the address in the claim"))
		default:
			request.Addresses = append(request.Addresses, address.Value)
		}
	}
	var firstRefusal *fault.Fault
	for _, l := range p.allListeners() {
		firstRefusal = cmp.Or(firstRefusal, l.refusal)
		if l.refusal == nil && !slices.Contains(request.Ports, l.balancerPort) {
			request.Ports = append(request.Ports, l.balancerPort)
		}
	}
	if len(request.Ports) == 0 {
		cause := cmp.Or(firstRefusal, fault.Errorf("spec.listeners is empty").WithRemedy("add a listener"))
		refuse(fault.New(gatewayv1.GatewayReasonListenersNotValid, "no listener is usable: %w", cause))
	}
	return request
}

func nameOf(object metav1.Object) types.NamespacedName {
	return types.NamespacedName{Namespace: object.GetNamespace(), Name: object.GetName()}
}

// referencedName returns the name of the object that a reference points to.
// A reference with no namespace points into ownNamespace, which is the namespace of the object that has the reference.
func referencedName(ownNamespace string, namespace *gatewayv1.Namespace, name gatewayv1.ObjectName) types.NamespacedName {
	return types.NamespacedName{Namespace: cmp.Or(string(ptr.Deref(namespace, "")), ownNamespace), Name: string(name)}
}

// oldestFirst returns a copy of a list, sorted with byAge.
func oldestFirst[T metav1.Object](objects []T) []T {
	return slices.SortedFunc(slices.Values(objects), func(x, y T) int { return byAge(x, y) })
}

// byAge compares objects by creation time. It breaks a tie by the string NAMESPACE/NAME, as Gateway API requires.
func byAge(x, y metav1.Object) int {
	if order := x.GetCreationTimestamp().Compare(y.GetCreationTimestamp().Time); order != 0 {
		return order
	}
	return cmp.Compare(nameOf(x).String(), nameOf(y).String())
}
