package plan

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/feed/speakerapi"
)

func (b *builder) readClasses() {
	b.classes = map[string]*Class{}
	for _, stored := range b.Classes {
		b.classes[stored.Name] = &Class{Stored: stored, Problem: checkClass(stored)}
	}
}

func checkClass(class *berthv1.LoadBalancerClass) *fault.Fault {
	if problem := checkProvider(class); problem != nil {
		return problem
	}
	if policy := class.Spec.ReclaimPolicy; policy != "" && policy != berthv1.ReclaimDelete && policy != berthv1.ReclaimRetain {
		return fault.New(ReasonInvalidValue, "spec.reclaimPolicy is %q", policy).WithRemedy("write Delete or Retain")
	}
	if problem := cmp.Or(checkSelector("spec.namespaceSelector", class.Spec.NamespaceSelector), checkNetwork(class.Spec.Network), checkServiceTemplate(class.Spec.Service)); problem != nil {
		return problem
	}
	settings, problem := resolveSettings(berthv1.Settings{}, class, surroundings{})
	problem = cmp.Or(problem, checkDrainLimit(settings.DrainTimeout, class))
	if problem != nil {
		return fault.New(problem.Reason, "the class's own defaults are refused: %w", problem)
	}
	return nil
}

func providerOf(class *berthv1.LoadBalancerClass) berthv1.Provider {
	return cmp.Or(class.Spec.Provider, berthv1.ProviderBuiltin)
}

// DefaultClass is the name of the class for claims that name none. Of several marked default it is the oldest.
func DefaultClass(classes []*berthv1.LoadBalancerClass) string {
	for _, class := range oldestFirst(classes) {
		if class.Annotations[berthv1.AnnotationDefaultClass] == "true" {
			return class.Name
		}
	}
	return berthv1.DefaultClassName
}

// classFor finds a class that a namespace may use.
func (b *builder) classFor(name, namespace string) (*berthv1.LoadBalancerClass, *fault.Fault) {
	class := b.classes[name]
	switch {
	case class == nil:
		open := slices.DeleteFunc(slices.Sorted(maps.Keys(b.classes)), func(name string) bool {
			return !b.selects(b.classes[name].Stored.Spec.NamespaceSelector, namespace)
		})
		if len(open) == 0 {
			return nil, fault.New(ReasonClassNotFound, "class %q does not exist", name).WithRemedy("ask an admin to create that LoadBalancerClass")
		}
		return nil, fault.New(ReasonClassNotFound, "class %q does not exist", name).
			WithRemedy("ask an admin to create it, or set spec.className to one of: %s", sample(open))
	case class.Problem != nil:
		return nil, fault.New(class.Problem.Reason, "class %s cannot be used", name).
			WithRemedy("choose another, or ask an admin to mend it: %s", class.Problem.Message())
	case !b.selects(class.Stored.Spec.NamespaceSelector, namespace):
		return nil, fault.New(ReasonNotAllowed, "class %s is not open to namespace %s", name, namespace).
			WithRemedy("choose another, or ask an admin to widen its namespaceSelector")
	}
	return class.Stored, nil
}

func checkNetwork(network *berthv1.Network) *fault.Fault {
	_, problem := parseNetwork(network)
	return problem
}

func parseNetwork(network *berthv1.Network) (speakerapi.Network, *fault.Fault) {
	if network == nil {
		return speakerapi.Network{}, nil
	}
	parsed := speakerapi.Network{Interface: network.Interface}
	for _, cidr := range network.CIDRs {
		prefix, err := netip.ParsePrefix(cidr)
		if err != nil {
			return speakerapi.Network{}, fault.New(ReasonInvalidValue, "spec.network.cidrs: %q is not a CIDR", cidr).WithRemedy("write one such as 10.20.0.0/24")
		}
		parsed.CIDRs = append(parsed.CIDRs, prefix.Masked())
	}
	return parsed, nil
}

// ShippedLimits are the limits with which the operator creates the classes builtin, nginx and traefik.
func ShippedLimits() berthv1.Limits {
	return berthv1.Limits{
		ClaimsPerNamespace: new(int32(100)),
		Replicas:           new(int32(5)),
		Resources: berthv1.ComputeResources{
			corev1.ResourceCPU: resource.MustParse("4"), corev1.ResourceMemory: resource.MustParse("2Gi"),
		},
	}
}

// sharesLimits says that a class is one of the shipped ones, and that no admin has set it apart.
func sharesLimits(class *berthv1.LoadBalancerClass) bool {
	name := berthv1.Provider(class.Name)
	shipped := name == berthv1.ProviderBuiltin || slices.Contains(StockClasses(), name)
	return shipped && class.Annotations[berthv1.AnnotationOwnLimits] != "true"
}

// WithSharedLimits is a class with the limits that are in force for it. The shipped classes nginx and traefik take each limit that
// an admin has lowered in the class builtin, unless theirs was edited too. So a tenant cannot escape builtin by naming another class.
func WithSharedLimits(class *berthv1.LoadBalancerClass, all []*berthv1.LoadBalancerClass) (_ *berthv1.LoadBalancerClass, lowered bool) {
	i := slices.IndexFunc(all, func(each *berthv1.LoadBalancerClass) bool { return each.Name == berthv1.DefaultClassName })
	if i < 0 || class.Name == berthv1.DefaultClassName || !sharesLimits(class) || !sharesLimits(all[i]) {
		return class, false
	}
	shared := *class
	shared.Spec.Limits = *class.Spec.Limits.DeepCopy()
	limits, shipped, builtin := &shared.Spec.Limits, ShippedLimits(), all[i].Spec.Limits
	lower := func(own **int32, asShipped, theirs *int32) {
		if *own != nil && **own == *asShipped && theirs != nil && *theirs < **own {
			*own, lowered = theirs, true
		}
	}
	lower(&limits.ClaimsPerNamespace, shipped.ClaimsPerNamespace, builtin.ClaimsPerNamespace)
	lower(&limits.Replicas, shipped.Replicas, builtin.Replicas)
	for name, ceiling := range builtin.Resources {
		asShipped, isShipped := shipped.Resources[name]
		if isShipped && asShipped.Cmp(limits.Resources[name]) == 0 && ceiling.Cmp(asShipped) < 0 {
			limits.Resources[name], lowered = ceiling, true
		}
	}
	if limits.DrainTimeout == "" && isShorter(builtin.DrainTimeout, defaultDrainLimit) {
		limits.DrainTimeout, lowered = builtin.DrainTimeout, true
	}
	return &shared, lowered
}

// countedIn says under which class a namespace's claims of some class count. Those of the shipped classes count together.
func (b *builder) countedIn(className, namespace string) classInNamespace {
	class := b.classes[className]
	if class != nil && !b.Standalone && sharesLimits(class.Stored) {
		return classInNamespace{namespace: namespace}
	}
	return classInNamespace{class: className, namespace: namespace}
}
