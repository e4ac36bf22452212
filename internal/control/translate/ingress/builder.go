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

const classAnnotation = "kubernetes.io/ingress.class"

// ClassOf is the IngressClass that an Ingress asks for, or "" if it names none.
func ClassOf(ingress *networkingv1.Ingress) string {
	if name := ingress.Spec.IngressClassName; name != nil && *name != "" {
		return *name
	}
	return ingress.Annotations[classAnnotation]
}

// notAllowed repeats only what the Ingress's author wrote: the claim and its selector are another team's.
func notAllowed(class, namespace string) *fault.Fault {
	subject := "the load balancer for Ingresses with no class"
	if class != "" {
		subject = fmt.Sprintf("the load balancer of IngressClass %q", class)
	}
	return fault.New(ReasonNamespaceNotAllowed, "%s does not accept Ingresses from namespace %s", subject, namespace).
		WithRemedy("set spec.ingressClassName to that of a claim in this namespace, " +
			"or ask its owner to select this namespace in the claim's spec.ingressNamespaces").Closing()
}

// builder makes the table of one group of a target's Ingresses.
type builder struct {
	target Target
	*Resolver
	// owners is nil unless the claim is shared.
	owners *hosts.Owners
	table  *routing.Table
	faults []fault.Fault
	// firstOnHost is the oldest Ingress with a route on each host.
	firstOnHost map[string]*networkingv1.Ingress
	// listedForTLS has the oldest Ingress whose spec.tls covers each host.
	listedForTLS map[string]*networkingv1.Ingress
	// certified says whose Secret each host is served with.
	certified map[string]certification
	// wildcards has each namespace's own wildcard certificates.
	wildcards map[hosts.Key]certification
	// checkedSecrets has the answers of checkCertificate.
	checkedSecrets map[types.NamespacedName]*fault.Fault
	// wantDefault holds the hosts of TLS entries that name no Secret.
	wantDefault map[string]bool
	// sites has what each namespace has on each host.
	sites map[string]map[string]*site
	// closing are the members that have an access rule and are past a limit, and closedHosts the hosts that they have closed.
	closing     []*member
	closedHosts map[string]bool
}

func newBuilder(target Target, resolver *Resolver) *builder {
	return &builder{
		target: target, Resolver: resolver,
		table: &routing.Table{
			Frontend:     target.Frontend,
			Routes:       map[string]routing.Route{},
			Backends:     map[string]routing.Backend{},
			Certificates: map[string]routing.Certificate{},
		},
		firstOnHost:    map[string]*networkingv1.Ingress{},
		listedForTLS:   map[string]*networkingv1.Ingress{},
		wildcards:      map[hosts.Key]certification{},
		certified:      map[string]certification{},
		checkedSecrets: map[types.NamespacedName]*fault.Fault{},
		wantDefault:    map[string]bool{},
		sites:          map[string]map[string]*site{},
		closedHosts:    map[string]bool{},
	}
}

// build takes in the claim's own settings if the group has them.
func (b *builder) build(ingresses []*networkingv1.Ingress, withClaim bool) {
	// Whatever is added first wins a clash.
	slices.SortFunc(ingresses, compareAge)
	slices.SortFunc(b.closing, func(x, y *member) int { return compareAge(x.ingress, y.ingress) })
	if withClaim {
		b.addListenerBackends()
		b.addClaimDefault()
		b.checkAnnotationDefaults()
	}
	b.addIngresses(ingresses)
	b.applyClaimAccess(ingresses, withClaim)
	b.finishCertificates()
	if withClaim {
		b.addClaimCertificate()
	}
}

// report tells an Ingress's author of problems; a nil Ingress stands for the claim.
func (b *builder) report(ingress *networkingv1.Ingress, problems ...*fault.Fault) {
	for _, p := range problems {
		b.faults = append(b.faults, b.target.address(ingress, p))
	}
}

// address gives a fault its object and its parent. A nil Ingress stands for the claim.
func (t Target) address(ingress *networkingv1.Ingress, problem *fault.Fault) fault.Fault {
	if ingress == nil {
		return problem.On(t.source(), t.source())
	}
	return problem.On(sourceOf(ingress), t.source())
}

func (t Target) source() objectref.Ref { return objectref.To(objectref.Claim, t.Claim) }

func sourceOf(ingress *networkingv1.Ingress) objectref.Ref {
	return objectref.Of(objectref.Ingress, ingress)
}

func nameOf(object metav1.Object) types.NamespacedName {
	return types.NamespacedName{Namespace: object.GetNamespace(), Name: object.GetName()}
}

func compareNames(a, b types.NamespacedName) int {
	return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
}

func compareAge(a, b *networkingv1.Ingress) int {
	return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), compareNames(nameOf(a), nameOf(b)))
}
