package ingress

import (
	"cmp"
	"fmt"
	"slices"

	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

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
func notAllowed(class, namespace string) string {
	subject := "the load balancer for Ingresses with no class"
	if class != "" {
		subject = fmt.Sprintf("the load balancer of IngressClass %q", class)
	}
	return fmt.Sprintf("%s does not accept Ingresses from namespace %s; set spec.ingressClassName to that of a claim "+
		"in this namespace, or ask its owner to select this namespace in the claim's spec.ingressNamespaces", subject, namespace)
}

// builder makes the table of one group of a target's Ingresses.
type builder struct {
	target Target
	*Resolver
	table  *routing.Table
	faults []Fault
	// firstOnHost is the oldest Ingress with a route on each host.
	firstOnHost map[string]*networkingv1.Ingress
	// holds has who uses each host, and holdsUnder who has a certificate but no route for a name under each wildcard.
	holds, holdsUnder map[string][]hold
	// certified says whose Secret each host is served with.
	certified map[string]certification
	// wantDefault holds the hosts of TLS entries that name no Secret.
	wantDefault map[string]bool
	// sites has what each namespace has on each host.
	sites map[string]map[string]*site
	// shut and sealing are the Ingresses of those standings.
	shut    map[*networkingv1.Ingress]bool
	sealing []*networkingv1.Ingress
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
		firstOnHost: map[string]*networkingv1.Ingress{},
		holds:       map[string][]hold{},
		holdsUnder:  map[string][]hold{},
		certified:   map[string]certification{},
		wantDefault: map[string]bool{},
		sites:       map[string]map[string]*site{},
		shut:        map[*networkingv1.Ingress]bool{},
	}
}

// build takes in the claim's own settings if the group has them.
func (b *builder) build(ingresses []*networkingv1.Ingress, withClaim bool) {
	// Whatever is added first wins a clash.
	slices.SortFunc(ingresses, compareAge)
	slices.SortFunc(b.sealing, compareAge)
	if withClaim {
		b.addListenerBackends()
		b.addClaimDefault()
		b.checkAnnotationDefaults()
	}
	b.addIngresses(ingresses)
	b.finishCertificates()
	if withClaim {
		b.addClaimCertificate()
	}
}

// report tells an Ingress's author of problems; a nil Ingress stands for the claim.
func (b *builder) report(ingress *networkingv1.Ingress, problems ...*problem) {
	for _, p := range problems {
		fault := Fault{Claim: b.target.Claim, Reason: p.reason, Message: p.message, Closes: p.closes}
		if ingress != nil {
			fault.Ingress = nameOf(ingress)
		}
		b.faults = append(b.faults, fault)
	}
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
