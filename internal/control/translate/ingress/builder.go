package ingress

import (
	"cmp"
	"fmt"
	"slices"

	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/base/objectref"
	"github.com/berth-lb/berth/internal/control/translate/hosts"
	"github.com/berth-lb/berth/internal/routing"
)

// A builder translates one group, which is a set of Ingresses that share hosts. The target is the claim that the
// Ingresses are bound to. rebuild.go merges the tables of all groups into the claim's route table.

const classAnnotation = "kubernetes.io/ingress.class"

// ClassOf returns the name of the IngressClass that an Ingress asks for, or "" if it names none.
// spec.ingressClassName wins over the older annotation.
func ClassOf(ingress *networkingv1.Ingress) string {
	if name := ingress.Spec.IngressClassName; name != nil && *name != "" {
		return *name
	}
	return ingress.Annotations[classAnnotation]
}

// namespaceNotAllowed returns the fault of an Ingress whose claim does not accept its namespace.
// The message does not name the claim or its selector, because they belong to another team.
func namespaceNotAllowed(class, namespace string) *fault.Fault {
	subject := "the load balancer for Ingresses with no class"
	if class != "" {
		subject = fmt.Sprintf("the load balancer of IngressClass %q", class)
	}
	return fault.New(ReasonNamespaceNotAllowed, "%s does not accept Ingresses from namespace %s", subject, namespace).
		WithRemedy("set spec.ingressClassName to the IngressClass of a claim in this namespace, " +
			"or ask the load balancer's owner to select this namespace in the claim's spec.ingressNamespaces").Closing()
}

// builder translates one group of a target's Ingresses into a route table and a list of faults.
type builder struct {
	target Target
	*Resolver
	// owners tells which namespace owns each host. It is nil unless the claim is shared.
	owners *hosts.Owners
	table  *routing.Table
	faults []fault.Fault

	// scopes has each namespace's routes and settings on each host. It is indexed by host, and then by namespace.
	scopes map[string]map[string]*hostScope
	// firstOnHost has the oldest Ingress with a route on each host.
	firstOnHost map[string]*networkingv1.Ingress
	// firstWithTLS has the oldest Ingress whose spec.tls covers each host.
	firstWithTLS map[string]*networkingv1.Ingress

	// hostCertificates has the Secret that each host is served with.
	hostCertificates map[string]certificateChoice
	// wildcardCertificates has the Secret that each namespace lists for each wildcard host.
	wildcardCertificates map[hosts.Key]certificateChoice
	// wantsDefaultCertificate has the hosts that get the default certificate, unless hostCertificates has a Secret for them.
	wantsDefaultCertificate map[string]bool
	// checkedSecrets caches the results of checkCertificate.
	checkedSecrets map[types.NamespacedName]*fault.Fault

	// protectedOverLimit has the Ingresses that have an access rule but exceed a memory limit, and so are not translated.
	// closedHosts has the hosts that are closed so that no request bypasses those rules.
	protectedOverLimit []*member
	closedHosts        map[string]bool
}

func newBuilder(target Target, resolver *Resolver) *builder {
	return &builder{
		target:   target,
		Resolver: resolver,
		table: &routing.Table{
			Frontend:     target.Frontend,
			Routes:       map[string]routing.Route{},
			Backends:     map[string]routing.Backend{},
			Certificates: map[string]routing.Certificate{},
		},
		scopes:                  map[string]map[string]*hostScope{},
		firstOnHost:             map[string]*networkingv1.Ingress{},
		firstWithTLS:            map[string]*networkingv1.Ingress{},
		hostCertificates:        map[string]certificateChoice{},
		wildcardCertificates:    map[hosts.Key]certificateChoice{},
		wantsDefaultCertificate: map[string]bool{},
		checkedSecrets:          map[types.NamespacedName]*fault.Fault{},
		closedHosts:             map[string]bool{},
	}
}

// build fills b.table and b.faults from the Ingresses.
// withClaim is true for the group that includes the claim itself. build then adds the claim's own listeners, default
// backend and certificate too.
func (b *builder) build(ingresses []*networkingv1.Ingress, withClaim bool) {
	// In a conflict, whatever was added first wins. So the claim comes first, and then the Ingresses from the oldest on.
	slices.SortFunc(ingresses, compareAge)
	slices.SortFunc(b.protectedOverLimit, func(x, y *member) int { return compareAge(x.ingress, y.ingress) })
	if withClaim {
		b.addListenerBackends()
		b.addClaimDefaultBackend()
		b.checkAnnotationDefaults()
	}
	b.addIngresses(ingresses)
	b.applyClaimAccess(ingresses, withClaim)
	b.writeCertificates()
	if withClaim {
		b.addClaimCertificate()
	}
}

// report records faults on an Ingress. If the Ingress is nil, it records them on the claim.
func (b *builder) report(ingress *networkingv1.Ingress, problems ...*fault.Fault) {
	for _, problem := range problems {
		b.faults = append(b.faults, b.target.faultOn(ingress, problem))
	}
}

// faultOn returns a copy of a fault whose object is the Ingress, and whose parent is the claim.
// If the Ingress is nil, the claim is the object too.
func (t Target) faultOn(ingress *networkingv1.Ingress, problem *fault.Fault) fault.Fault {
	if ingress == nil {
		return problem.OnObject(t.claimRef(), t.claimRef())
	}
	return problem.OnObject(sourceOf(ingress), t.claimRef())
}

func (t Target) claimRef() objectref.Ref { return objectref.To(objectref.Claim, t.Claim) }

// sourceOf returns the reference to an Ingress that its routes have as their Source.
func sourceOf(ingress *networkingv1.Ingress) objectref.Ref {
	return objectref.Of(objectref.Ingress, ingress)
}

func nameOf(object metav1.Object) types.NamespacedName {
	return types.NamespacedName{Namespace: object.GetNamespace(), Name: object.GetName()}
}

func compareNames(a, b types.NamespacedName) int {
	return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
}

// compareAge puts the older Ingress first. Ingresses of the same age are ordered by name.
func compareAge(a, b *networkingv1.Ingress) int {
	return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), compareNames(nameOf(a), nameOf(b)))
}
