package plan

import (
	"slices"
	"strings"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/routing"
)

// This file checks a claim's certificateNames, which are the DNS names that Berth puts in the load balancer's default
// certificate. The class must allow each name. The first namespace to use a name reserves it, and no other namespace
// may use it.

// namespacePlaceholder is replaced by the claim's namespace in a class's allowedCertificateNames.
const namespacePlaceholder = "{namespace}"

// certificateNameOwners records which namespace owns each name in claims' certificateNames.
// It keeps Berth from issuing one team a certificate that is valid for another team's name.
type certificateNameOwners struct {
	// byName maps a name, which may be a wildcard, to its namespace.
	byName map[string]string
	// underWildcard maps a wildcard to the namespaces that own a name that the wildcard would cover.
	underWildcard map[string][]string
}

func (o certificateNameOwners) add(name, namespace string) {
	o.byName[name] = namespace
	wildcard := routing.WildcardOver(name)
	if !slices.Contains(o.underWildcard[wildcard], namespace) {
		o.underWildcard[wildcard] = append(o.underWildcard[wildcard], namespace)
	}
}

// isTaken reports whether another namespace owns the name, a wildcard that covers it, or a name that it covers.
func (o certificateNameOwners) isTaken(name, namespace string) bool {
	isOther := func(owner string) bool { return owner != "" && owner != namespace }
	return isOther(o.byName[name]) ||
		isOther(o.byName[routing.WildcardOver(name)]) ||
		slices.ContainsFunc(o.underWildcard[name], isOther)
}

// reserveAcceptedCertificateNames reserves the names of the claims that are already bound, before any claim is
// admitted. Older claims are admitted first, so an edit of an older claim could otherwise take a name that another
// namespace uses.
func (b *builder) reserveAcceptedCertificateNames(claims []*Claim) {
	b.certificateNames = certificateNameOwners{byName: map[string]string{}, underWildcard: map[string][]string{}}
	for _, claim := range claims {
		if claim.Balancer != nil && claim.Balancer.Object.Status.Settings != nil {
			b.reserveCertificateNames(claim, claim.Balancer.Object.Status.Settings)
		}
	}
}

// reserveCertificateNames returns the names in a claim's accepted settings that its class still allows,
// and reserves them for the claim's namespace. A name from the class's defaults is for all claims, and is not reserved.
func (b *builder) reserveCertificateNames(claim *Claim, settings *berthv1.Settings) []string {
	namespace := claim.Stored.Namespace
	class := b.classOf(claim)
	isAllowed := func(name string) bool {
		// If the class has been deleted, no new certificate is issued. The last certificate keeps its names.
		if class == nil {
			return true
		}
		return b.checkCertificateName(name, namespace, class) == nil && b.selects(class.Spec.NamespaceSelector, namespace)
	}
	var allowed []string
	for _, name := range settings.CertificateNames {
		if !isAllowed(name) {
			continue
		}
		allowed = append(allowed, name)
		isForAllClaims := class != nil && isDefaultCertificateName(name, class)
		if !isForAllClaims && !b.certificateNames.isTaken(name, namespace) {
			b.certificateNames.add(name, namespace)
		}
	}
	return allowed
}

// checkCertificateNames returns the fault of the first name that checkCertificateName refuses.
func (b *builder) checkCertificateNames(names []string, namespace string, class *berthv1.LoadBalancerClass) *fault.Fault {
	for _, name := range names {
		if problem := b.checkCertificateName(name, namespace, class); problem != nil {
			return problem
		}
	}
	return nil
}

// checkCertificateName checks that the class allows a name for this namespace, and that no other namespace owns the name.
func (b *builder) checkCertificateName(name, namespace string, class *berthv1.LoadBalancerClass) *fault.Fault {
	if problem := checkIssuable(name); problem != nil {
		return problem
	}
	if isDefaultCertificateName(name, class) {
		return nil
	}
	var patterns []string
	for _, pattern := range class.Spec.AllowedCertificateNames {
		patterns = append(patterns, strings.ReplaceAll(pattern, namespacePlaceholder, namespace))
	}
	matchesName := func(pattern string) bool {
		suffix, isWildcard := strings.CutPrefix(pattern, "*")
		return name == pattern || isWildcard && strings.HasSuffix(name, suffix)
	}
	switch {
	case len(patterns) == 0:
		return fault.New(ReasonNotAllowed, "certificateNames has %s, but class %s allows no names", name, class.Name).
			WithRemedy("remove it, or ask an admin to add it to allowedCertificateNames")
	case !slices.ContainsFunc(patterns, matchesName):
		return fault.New(ReasonNotAllowed, "certificateNames has %s, but class %s allows only %s", name, class.Name, formatList(patterns)).
			WithRemedy("use a name that matches, or ask an admin to add yours to allowedCertificateNames")
	case b.certificateNames.isTaken(name, namespace):
		return fault.New(ReasonCertificateNameTaken,
			"certificateNames has %s, but a claim in another namespace has that name, or one that overlaps it", name).
			WithRemedy("choose another name, or ask an admin which claim has this one")
	}
	return nil
}

// isDefaultCertificateName reports whether the name is in the class's defaults, so that every claim may have it.
func isDefaultCertificateName(name string, class *berthv1.LoadBalancerClass) bool {
	return slices.Contains(class.Spec.Defaults.CertificateNames, name)
}

// checkIssuable refuses the names that no class can allow: IP addresses, and names in the cluster's own DNS.
func checkIssuable(names ...string) *fault.Fault {
	for _, name := range names {
		lastLabel := name[strings.LastIndex(name, ".")+1:]
		isNumeric := strings.Trim(lastLabel, "0123456789") == ""
		if isNumeric || strings.Contains(name, ":") {
			return fault.New(ReasonInvalidValue, "certificateNames has %s, which looks like an IP address", name).
				WithRemedy("remove it, since the certificate names the load balancer's own addresses and no others")
		}
		if coversAPIServer(name) || lastLabel == "svc" || strings.HasSuffix(name, ".cluster.local") {
			return fault.New(ReasonNotAllowed, "certificateNames has %s, which belongs to the cluster's own DNS", name).
				WithRemedy("use a name in a domain of yours")
		}
	}
	return nil
}

// coversAPIServer reports whether a certificate for the name would be valid for the Kubernetes API server.
// The API server's names are kubernetes, kubernetes.default, and kubernetes.default.svc under any cluster domain.
func coversAPIServer(name string) bool {
	for _, short := range []string{"kubernetes.default", "*.default"} {
		if name == short || strings.HasPrefix(name, short+".svc.") {
			return true
		}
	}
	return name == "kubernetes"
}
