package ingress

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"unicode"

	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/labels"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/control/translate/annotations"
)

// This file finds the Ingresses whose class is a near miss of one of Berth's. An Ingress whose class no claim serves is
// normally another controller's, so Berth says nothing about it unless the name was clearly meant for Berth.

// KnownClasses has the cluster's class names, besides those that the targets serve.
type KnownClasses struct {
	// Ingress has the names that are not mistakes: those of existing IngressClasses, and those that a claim will serve
	// once it has a load balancer.
	Ingress map[string]bool
	// Balancer has the names of the LoadBalancerClasses.
	Balancer map[string]bool
}

// classIndex finds the targets that an Ingress may have meant, without comparing its class with that of every claim.
type classIndex struct {
	byNamespace map[string][]*Target
	shared      []*Target
	// folded has the result of foldClass for each class that a target serves.
	folded map[string]bool
}

func indexClasses(targets []Target) *classIndex {
	x := &classIndex{byNamespace: map[string][]*Target{}, folded: map[string]bool{}}
	for i := range targets {
		target := &targets[i]
		x.byNamespace[target.Claim.Namespace] = append(x.byNamespace[target.Claim.Namespace], target)
		if target.Namespaces != nil {
			x.shared = append(x.shared, target)
		}
		for _, class := range target.ClassNames {
			x.folded[foldClass(class)] = true
		}
	}
	return x
}

// foldClass returns a class name in lower case, with a dot for each separator. So Shop/web and shop-web become shop.web.
func foldClass(name string) string {
	isSeparator := func(c rune) bool { return !unicode.IsLetter(c) && !unicode.IsDigit(c) }
	return strings.Join(strings.FieldsFunc(strings.ToLower(name), isSeparator), ".")
}

// isTypoOf reports whether one folded name is probably a misspelling of another. Two edits can turn a short name into
// an unrelated one, such as kong and corp, so a short name must keep all but one of its letters.
func isTypoOf(written, class string) bool {
	const shortName = 5
	if !annotations.IsSimilar(written, class) {
		return false
	}
	lost := 0
	for _, letter := range class {
		if !strings.ContainsRune(written, letter) {
			lost++
		}
	}
	return len(class) > shortName || lost <= 1 && len(class) > 2 && len(written) >= len(class)-1
}

// wrongClass returns a fault if the class of an Ingress that no target serves is a near miss of one of Berth's.
func (t *Translator) wrongClass(ingress *networkingv1.Ingress) *fault.Fault {
	const maxClassLength = 253
	known := t.input.KnownClasses
	class := ClassOf(ingress)
	// Some controllers need no IngressClass, but they do write an address.
	hasAddress := len(ingress.Status.LoadBalancer.Ingress) > 0
	if known == nil || class == "" || len(class) > maxClassLength || known.Ingress[class] || hasAddress {
		return nil
	}
	if t.classes == nil {
		t.classes = indexClasses(t.input.Targets)
	}
	written := foldClass(class)
	namedNamespace, _, _ := strings.Cut(written, ".")
	// The products nginx and Traefik have Ingress controllers of their own, whose classes have the same names.
	isProductName := written == string(berthv1.ProviderNginx) || written == string(berthv1.ProviderTraefik)
	isBalancerClass := known.Balancer[strings.ToLower(class)]
	isNearMiss := t.classes.folded[written] || isBalancerClass && !isProductName || slices.Contains(strings.Split(written, "."), "berth")

	var usable, meant []string
	for _, target := range slices.Concat(t.classes.byNamespace[ingress.Namespace], t.classes.byNamespace[namedNamespace], t.classes.shared) {
		mayUse := t.acceptsNamespace(target, ingress.Namespace)
		for _, name := range target.ClassNames {
			isTypo := isTypoOf(written, foldClass(name))
			isNearMiss = isNearMiss || isTypo
			if !mayUse {
				continue
			}
			usable = append(usable, name)
			if isTypo || target.isMistakenFor(written) {
				meant = append(meant, name)
			}
		}
	}
	if !isNearMiss && len(meant) == 0 {
		return nil
	}
	if i := slices.IndexFunc(meant, func(name string) bool { return foldClass(name) == written }); i >= 0 {
		meant = meant[i : i+1]
	}
	if len(meant) > 0 {
		usable = meant
	}
	problem := UnservedClass(ingress, usable)
	if isBalancerClass {
		problem.Cause += ", which is the name of a LoadBalancerClass and not of an IngressClass"
	}
	return problem
}

// isMistakenFor reports whether a folded name is something that a person could take for the target's IngressClass.
func (t *Target) isMistakenFor(written string) bool {
	namespace, name := t.Claim.Namespace, t.Claim.Name
	return slices.ContainsFunc([]string{name, namespace, name + "." + namespace, t.BalancerClass}, func(mistake string) bool {
		return mistake != "" && foldClass(mistake) == written
	})
}

// UnservedClass returns the fault of an Ingress whose class no claim serves. The remedy suggests the given classes,
// so the Ingress's namespace must be allowed to use them.
func UnservedClass(ingress *networkingv1.Ingress, suggestions []string) *fault.Fault {
	const maxSuggestions = 5
	problem := fault.New(ReasonWrongClass, "the Ingress names no class, and no claim serves such Ingresses")
	field := "spec.ingressClassName"
	if class := ClassOf(ingress); class != "" {
		problem.Cause = fmt.Sprintf("no claim serves class %.253q", class)
		if ingress.Spec.IngressClassName == nil {
			field = "annotation " + classAnnotation
		}
	}
	suggestions = slices.Compact(slices.Sorted(slices.Values(suggestions)))
	wanted := cmp.Or(strings.Join(suggestions[:min(len(suggestions), maxSuggestions)], " or "),
		fmt.Sprintf("%s.NAME after you create a claim with `berth claim NAME`, or ask an admin for a shared claim's class", ingress.Namespace))
	return problem.WithRemedy("set %s to %s", field, wanted).Closing()
}

// Accepts reports whether a target serves the Ingresses of a namespace that has the given labels.
func (t *Target) Accepts(namespace string, namespaceLabels labels.Set) bool {
	return namespace == t.Claim.Namespace || t.Namespaces != nil && t.Namespaces.Matches(namespaceLabels)
}
