package plan

import (
	"slices"
	"strings"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/routing"
)

// namespaceLabel stands for the claim's namespace in a class's allowedCertificateNames.
const namespaceLabel = "{namespace}"

// nameHolders says which namespace has each certificate name.
type nameHolders struct {
	of map[string]string
	// under has, for a wildcard, the namespaces with a name that it would cover.
	under map[string][]string
}

// holdAcceptedNames lets bound claims keep their names, whatever an older claim asks for later.
func (b *builder) holdAcceptedNames(claims []*Claim) {
	b.names = nameHolders{of: map[string]string{}, under: map[string][]string{}}
	for _, claim := range claims {
		if claim.Balancer != nil && claim.Balancer.Object.Status.Settings != nil {
			b.holdNames(claim, claim.Balancer.Object.Status.Settings)
		}
	}
}

// holdNames takes and returns those of a claim's accepted names that it may still have.
func (b *builder) holdNames(claim *Claim, settings *berthv1.Settings) []string {
	namespace, class := claim.Stored.Namespace, b.classOf(claim)
	var held []string
	for _, name := range settings.CertificateNames {
		// With no class nothing is issued, and the last certificate keeps its names.
		if class != nil && (b.checkName(name, namespace, class) != nil || !b.selects(class.Spec.NamespaceSelector, namespace)) {
			continue
		}
		held = append(held, name)
		if class != nil && isClassDefault(name, class) || b.names.taken(name, namespace) {
			continue
		}
		b.names.of[name] = namespace
		if over := routing.WildcardOver(name); !slices.Contains(b.names.under[over], namespace) {
			b.names.under[over] = append(b.names.under[over], namespace)
		}
	}
	return held
}

func (b *builder) classOf(claim *Claim) *berthv1.LoadBalancerClass {
	if class := b.classes[claim.ClassName]; class != nil {
		return class.Stored
	}
	return nil
}

// checkNames holds a claim's certificateNames to its class, and to what other namespaces have.
func (b *builder) checkNames(names []string, namespace string, class *berthv1.LoadBalancerClass) *fault.Fault {
	for _, name := range names {
		if problem := b.checkName(name, namespace, class); problem != nil {
			return problem
		}
	}
	return nil
}

func (b *builder) checkName(name, namespace string, class *berthv1.LoadBalancerClass) *fault.Fault {
	if problem := checkIssuable([]string{name}); problem != nil || isClassDefault(name, class) {
		return problem
	}
	var allowed []string
	for _, pattern := range class.Spec.AllowedCertificateNames {
		allowed = append(allowed, strings.ReplaceAll(pattern, namespaceLabel, namespace))
	}
	fits := func(pattern string) bool {
		suffix, isWildcard := strings.CutPrefix(pattern, "*")
		return name == pattern || isWildcard && strings.HasSuffix(name, suffix)
	}
	switch {
	case len(allowed) == 0:
		return fault.New(ReasonNotAllowed, "certificateNames has %s, but class %s allows no names", name, class.Name).
			WithRemedy("remove it, or ask an admin to add it to allowedCertificateNames")
	case !slices.ContainsFunc(allowed, fits):
		return fault.New(ReasonNotAllowed, "certificateNames has %s, but class %s allows only %s", name, class.Name, sample(allowed)).
			WithRemedy("use such a name, or ask an admin to add it to allowedCertificateNames")
	case b.names.taken(name, namespace):
		return fault.New(ReasonCertificateNameTaken, "certificateNames has %s, but a claim in another namespace has that name, or one that overlaps it", name).
			WithRemedy("choose another, or ask an admin whose it is")
	}
	return nil
}

// isClassDefault says that the admin gives this name to every claim of the class.
func isClassDefault(name string, class *berthv1.LoadBalancerClass) bool {
	return slices.Contains(class.Spec.Defaults.CertificateNames, name)
}

func (h nameHolders) taken(name, namespace string) bool {
	isOther := func(holder string) bool { return holder != "" && holder != namespace }
	return isOther(h.of[name]) || isOther(h.of[routing.WildcardOver(name)]) || slices.ContainsFunc(h.under[name], isOther)
}

// checkIssuable refuses the names that no class can allow.
func checkIssuable(names []string) *fault.Fault {
	for _, name := range names {
		last := name[strings.LastIndex(name, ".")+1:]
		if strings.Contains(name, ":") || strings.Trim(last, "0123456789") == "" {
			return fault.New(ReasonInvalidValue, "certificateNames has %s, which reads as an address", name).
				WithRemedy("remove it, since the certificate names the load balancer's own addresses and no others")
		}
		// The API server is kubernetes.default.svc under any cluster domain.
		apiServer := name == "kubernetes" || slices.ContainsFunc([]string{"kubernetes.default", "*.default"}, func(short string) bool {
			return name == short || strings.HasPrefix(name, short+".svc.")
		})
		if apiServer || last == "svc" || strings.HasSuffix(name, ".cluster.local") {
			return fault.New(ReasonNotAllowed, "certificateNames has %s, which belongs to the cluster's own DNS", name).WithRemedy("use a name in a domain of yours")
		}
	}
	return nil
}
