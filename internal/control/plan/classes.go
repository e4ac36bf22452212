package plan

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/feed/speakerapi"
)

func (b *builder) readClasses() {
	b.classes = map[string]*Class{}
	for _, stored := range b.Classes {
		b.classes[stored.Name] = &Class{Stored: stored, Problem: checkClass(stored)}
	}
}

func checkClass(class *berthv1.LoadBalancerClass) *Problem {
	if problem := checkProvider(class); problem != nil {
		return problem
	}
	if policy := class.Spec.ReclaimPolicy; policy != "" && policy != berthv1.ReclaimDelete && policy != berthv1.ReclaimRetain {
		return stalled(ReasonInvalidValue, "spec.reclaimPolicy is %q; write Delete or Retain", policy)
	}
	if problem := cmp.Or(checkSelector("spec.namespaceSelector", class.Spec.NamespaceSelector), checkNetwork(class.Spec.Network), checkServiceTemplate(class.Spec.Service)); problem != nil {
		return problem
	}
	settings, problem := resolveSettings(berthv1.Settings{}, class, surroundings{})
	problem = cmp.Or(problem, checkDrainLimit(settings.DrainTimeout, class))
	if problem != nil {
		return stalled(problem.Reason, "the class's own defaults are refused: %s", problem.Message)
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
func (b *builder) classFor(name, namespace string) (*berthv1.LoadBalancerClass, *Problem) {
	class := b.classes[name]
	switch {
	case class == nil:
		open := slices.DeleteFunc(slices.Sorted(maps.Keys(b.classes)), func(name string) bool {
			return !b.selects(b.classes[name].Stored.Spec.NamespaceSelector, namespace)
		})
		if len(open) == 0 {
			return nil, stalled(ReasonClassNotFound, "class %q does not exist; ask an admin to create that LoadBalancerClass", name)
		}
		return nil, stalled(ReasonClassNotFound, "class %q does not exist; ask an admin to create it, or set spec.className to one of: %s", name, sample(open))
	case class.Problem != nil:
		return nil, stalled(class.Problem.Reason, "class %s cannot be used; choose another, or ask an admin to mend it: %s", name, class.Problem.Message)
	case !b.selects(class.Stored.Spec.NamespaceSelector, namespace):
		return nil, stalled(ReasonNotAllowed, "class %s is not open to namespace %s; choose another, or ask an admin to widen its namespaceSelector", name, namespace)
	}
	return class.Stored, nil
}

func checkNetwork(network *berthv1.Network) *Problem {
	_, problem := parseNetwork(network)
	return problem
}

func parseNetwork(network *berthv1.Network) (speakerapi.Network, *Problem) {
	if network == nil {
		return speakerapi.Network{}, nil
	}
	parsed := speakerapi.Network{Interface: network.Interface}
	for _, cidr := range network.CIDRs {
		prefix, err := netip.ParsePrefix(cidr)
		if err != nil {
			return speakerapi.Network{}, stalled(ReasonInvalidValue, "spec.network.cidrs: %q is not a CIDR; write one such as 10.20.0.0/24", cidr)
		}
		parsed.CIDRs = append(parsed.CIDRs, prefix.Masked())
	}
	return parsed, nil
}
