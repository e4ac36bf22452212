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

// Translate binds each Ingress to the target that it names and builds every target's table.
func Translate(in Input) Result {
	result := Result{
		Tables:   make(map[types.NamespacedName]*routing.Table, len(in.Targets)),
		Bindings: map[types.NamespacedName]types.NamespacedName{},
	}
	bound := bind(in, &result)
	resolver := NewResolver(in)
	for _, target := range in.Targets {
		b := newBuilder(target, resolver.services, resolver.secrets)
		b.configMaps = resolver.configMaps
		ingresses := bound[target.Claim]
		// Whatever is added first wins a clash.
		slices.SortFunc(ingresses, compareAge)
		b.addListenerBackends()
		b.addClaimDefault()
		b.addIngresses(ingresses)
		b.finishCertificates()
		b.addClaimCertificate()
		b.restrictToProvider()
		result.Tables[target.Claim] = b.table
		result.Faults = append(result.Faults, b.faults...)
	}
	slices.SortFunc(result.Faults, compareFaults)
	result.Faults = slices.Compact(result.Faults)
	return result
}

// bind records bindings and refusals in result, and returns each claim's Ingresses.
func bind(in Input, result *Result) map[types.NamespacedName][]*networkingv1.Ingress {
	byClass := map[string]*Target{}
	for i := range in.Targets {
		target := &in.Targets[i]
		for _, class := range target.ClassNames {
			if class != "" {
				byClass[class] = target
			}
		}
		if target.Classless {
			byClass[""] = target
		}
	}
	bound := map[types.NamespacedName][]*networkingv1.Ingress{}
	for _, ingress := range in.Ingresses {
		class := ClassOf(ingress)
		target := byClass[class]
		if target == nil || ingress.DeletionTimestamp != nil {
			continue
		}
		if ingress.Namespace != target.Claim.Namespace &&
			(target.Namespaces == nil || !target.Namespaces.Matches(in.NamespaceLabels[ingress.Namespace])) {
			result.Faults = append(result.Faults, Fault{
				Claim: target.Claim, Ingress: nameOf(ingress),
				Reason: ReasonNamespaceNotAllowed, Message: notAllowed(class, ingress.Namespace), Closes: true,
			})
			continue
		}
		result.Bindings[nameOf(ingress)] = target.Claim
		bound[target.Claim] = append(bound[target.Claim], ingress)
	}
	return bound
}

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

// builder makes one target's table.
type builder struct {
	target   Target
	services *serviceIndex
	secrets  *secretIndex
	table    *routing.Table
	faults   []Fault
	// firstOnHost is the oldest Ingress with a route on each host.
	firstOnHost map[string]*networkingv1.Ingress
	// holds has who uses each host, and holdsUnder who has a certificate but no route for a name under each wildcard.
	holds, holdsUnder map[string][]hold
	// certified says whose Secret each host is served with.
	certified map[string]certification
	// wantDefault holds the hosts of TLS entries that name no Secret.
	wantDefault map[string]bool
	configMaps  map[types.NamespacedName]map[string]string
	// sites has what each namespace has on each host.
	sites map[string]map[string]*site
}

func newBuilder(target Target, services *serviceIndex, secrets *secretIndex) *builder {
	return &builder{
		target: target, services: services, secrets: secrets,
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
