package plan

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"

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
