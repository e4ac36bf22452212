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

// This file checks each class, finds the class of a claim, and works out the class's limits. The shipped classes are
// builtin, nginx and traefik, which the operator creates. They share their limits unless an admin separates them.

func (b *builder) readClasses() {
	b.classes = map[string]*Class{}
	for _, stored := range b.Classes {
		b.classes[stored.Name] = &Class{Stored: stored, Problem: checkClass(stored)}
	}
}

// checkClass returns the first fault in a class's own spec. No claim can be admitted to a class that has one.
func checkClass(class *berthv1.LoadBalancerClass) *fault.Fault {
	if problem := checkProvider(class); problem != nil {
		return problem
	}
	policy := class.Spec.ReclaimPolicy
	if policy != "" && policy != berthv1.ReclaimDelete && policy != berthv1.ReclaimRetain {
		return fault.New(ReasonInvalidValue, "spec.reclaimPolicy is %q", policy).WithRemedy("write Delete or Retain")
	}
	problem := cmp.Or(
		checkSelector("spec.namespaceSelector", class.Spec.NamespaceSelector),
		checkNetwork(class.Spec.Network),
		checkServiceTemplate(class.Spec.Service),
	)
	if problem != nil {
		return problem
	}
	// An empty claim gets all of the class's defaults, so those defaults must pass the class's own checks.
	settings, problem := resolveSettings(berthv1.Settings{}, class, resourceConstraints{})
	problem = cmp.Or(problem, checkDrainLimit(settings.DrainTimeout, class))
	if problem != nil {
		return fault.New(problem.Reason, "the class's own defaults are refused: %w", problem)
	}
	return nil
}

func providerOf(class *berthv1.LoadBalancerClass) berthv1.Provider {
	return cmp.Or(class.Spec.Provider, berthv1.ProviderBuiltin)
}

// DefaultClass returns the name of the class for claims that name no class.
// That is the oldest class that is annotated as the default, or else builtin.
func DefaultClass(classes []*berthv1.LoadBalancerClass) string {
	for _, class := range oldestFirst(classes) {
		if class.Annotations[berthv1.AnnotationDefaultClass] == "true" {
			return class.Name
		}
	}
	return berthv1.DefaultClassName
}

// classOf returns the claim's class, or nil if the class does not exist.
func (b *builder) classOf(claim *Claim) *berthv1.LoadBalancerClass {
	if class := b.classes[claim.ClassName]; class != nil {
		return class.Stored
	}
	return nil
}

// findUsableClass returns the named class if it exists, is valid, and is open to the claim's namespace.
func (b *builder) findUsableClass(name string, claim *Claim) (*berthv1.LoadBalancerClass, *fault.Fault) {
	namespace := claim.Stored.Namespace
	class := b.classes[name]
	switch {
	case class == nil:
		missing := fault.New(ReasonClassNotFound, "class %q does not exist", name)
		open := filter(slices.Sorted(maps.Keys(b.classes)), func(other string) bool {
			return b.selects(b.classes[other].Stored.Spec.NamespaceSelector, namespace)
		})
		if len(open) == 0 || claim.Gateway != nil { // A Gateway has no spec.className.
			return nil, missing.WithRemedy("ask an admin to create that LoadBalancerClass")
		}
		return nil, missing.WithRemedy("ask an admin to create it, or set spec.className to one of: %s", formatList(open))
	case class.Problem != nil:
		return nil, fault.New(class.Problem.Reason, "class %s cannot be used", name).
			WithRemedy("choose another class, or ask an admin to fix this one: %s", class.Problem.Message())
	case !b.selects(class.Stored.Spec.NamespaceSelector, namespace):
		return nil, fault.New(ReasonNotAllowed, "class %s is not open to namespace %s", name, namespace).
			WithRemedy("choose another class, or ask an admin to widen this class's namespaceSelector")
	}
	return class.Stored, nil
}

func checkNetwork(network *berthv1.Network) *fault.Fault {
	_, problem := parseNetwork(network)
	return problem
}

// parseNetwork parses the spec.network of a class or a pool. A nil network gives the zero Network.
func parseNetwork(network *berthv1.Network) (speakerapi.Network, *fault.Fault) {
	if network == nil {
		return speakerapi.Network{}, nil
	}
	parsed := speakerapi.Network{Interface: network.Interface}
	for _, cidr := range network.CIDRs {
		prefix, err := netip.ParsePrefix(cidr)
		if err != nil {
			return speakerapi.Network{}, fault.New(ReasonInvalidValue, "spec.network.cidrs: %q is not a CIDR", cidr).
				WithRemedy("write one such as 10.20.0.0/24")
		}
		parsed.CIDRs = append(parsed.CIDRs, prefix.Masked())
	}
	return parsed, nil
}

// ShippedLimits returns the limits with which the operator creates the shipped classes: builtin, nginx and traefik.
func ShippedLimits() berthv1.Limits {
	return berthv1.Limits{
		ClaimsPerNamespace: new(int32(100)),
		Replicas:           new(int32(5)),
		Resources: berthv1.ComputeResources{
			corev1.ResourceCPU:    resource.MustParse("4"),
			corev1.ResourceMemory: resource.MustParse("2Gi"),
		},
	}
}

// sharesLimits reports whether a class is one of the shipped classes, and lacks the annotation berth.dev/own-limits.
func sharesLimits(class *berthv1.LoadBalancerClass) bool {
	name := berthv1.Provider(class.Name)
	shipped := name == berthv1.ProviderBuiltin || slices.Contains(EngineProviders(), name)
	return shipped && class.Annotations[berthv1.AnnotationOwnLimits] != "true"
}

// WithSharedLimits returns a class with the limits that are in force for it, and reports whether any was lowered.
//
// If an admin lowers a limit in the class builtin, the classes nginx and traefik get the lower limit too. Otherwise a
// tenant could escape the limit by naming another class. A limit that an admin has edited in nginx or traefik stays.
func WithSharedLimits(
	class *berthv1.LoadBalancerClass, all []*berthv1.LoadBalancerClass,
) (_ *berthv1.LoadBalancerClass, lowered bool) {
	isBuiltin := func(each *berthv1.LoadBalancerClass) bool { return each.Name == berthv1.DefaultClassName }
	i := slices.IndexFunc(all, isBuiltin)
	if i < 0 || isBuiltin(class) || !sharesLimits(class) || !sharesLimits(all[i]) {
		return class, false
	}
	builtin := all[i].Spec.Limits
	shipped := ShippedLimits()
	result := *class
	result.Spec.Limits = *class.Spec.Limits.DeepCopy()
	limits := &result.Spec.Limits

	// inForce returns builtin's limit if that is lower and the class still has the limit that it was shipped with.
	inForce := func(own, asShipped, inBuiltin *int32) *int32 {
		unedited := own != nil && *own == *asShipped
		if unedited && inBuiltin != nil && *inBuiltin < *own {
			lowered = true
			return inBuiltin
		}
		return own
	}
	limits.ClaimsPerNamespace = inForce(limits.ClaimsPerNamespace, shipped.ClaimsPerNamespace, builtin.ClaimsPerNamespace)
	limits.Replicas = inForce(limits.Replicas, shipped.Replicas, builtin.Replicas)
	for name, inBuiltin := range builtin.Resources {
		asShipped, isShipped := shipped.Resources[name]
		unedited := isShipped && asShipped.Cmp(limits.Resources[name]) == 0
		if unedited && inBuiltin.Cmp(asShipped) < 0 {
			limits.Resources[name] = inBuiltin
			lowered = true
		}
	}
	if limits.DrainTimeout == "" && isShorter(builtin.DrainTimeout, defaultDrainLimit) {
		limits.DrainTimeout = builtin.DrainTimeout
		lowered = true
	}
	return &result, lowered
}

// claimCountKey identifies the claims that count together against claimsPerNamespace.
// The class is empty for the shipped classes, which have one count between them.
type claimCountKey struct{ class, namespace string }

func (b *builder) countKey(className, namespace string) claimCountKey {
	class := b.classes[className]
	if class != nil && !b.Standalone && sharesLimits(class.Stored) {
		return claimCountKey{namespace: namespace}
	}
	return claimCountKey{class: className, namespace: namespace}
}
