package ingress

import (
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/control/translate/annotations"
	"github.com/berth-lb/berth/internal/routing"
)

// This file reads the access rules of claims and Gateway API objects, and applies a claim's rule to its routes. It also
// catches misspelt access annotations. An access rule that cannot be applied closes its routes, because ignoring the rule
// would admit every client.

// ReasonMisspeltAccessRule is the reason of the fault for an annotation that looks like a misspelling of berth.dev/source-ranges.
const ReasonMisspeltAccessRule = "MisspeltAccessRule"

func misspeltAccessRuleError() error {
	return fault.Errorf("the key looks like an access rule, but Berth has no annotation of that name").
		WithRemedy("use %s instead, or remove the annotation", berthv1.AnnotationSourceRanges)
}

// accessRuleFault returns the fault for an access annotation that cannot be applied. The fault closes the routes.
func accessRuleFault(reason, key string, why error) *fault.Fault {
	return fault.New(reason, "annotation %.100q cannot be applied, so no traffic is let through: %w", key, why).Closing()
}

// Access is the access rule of an object that is not an Ingress, such as a claim, a Gateway or an HTTPRoute.
// The zero value admits every client.
type Access struct {
	// Keys are the keys of the object's access annotations, sorted.
	Keys []string
	// Ranges are the clients to admit. It is nil if the object does not limit them by address.
	Ranges *routing.SourceRanges
	// Fault is not nil if one of the annotations cannot be applied. No traffic may then pass.
	Fault *fault.Fault
}

// Restricts reports whether the object has an access annotation.
func (a Access) Restricts() bool { return len(a.Keys) > 0 }

// ReadAccess reads the access rule from the annotations of an object that is not an Ingress.
// Such an object supports only berth.dev/source-ranges. Any other access annotation is a fault, so that it is not silently ignored.
func ReadAccess(values map[string]string) Access {
	var access Access
	for _, key := range slices.Sorted(maps.Keys(values)) {
		name, isNginx := annotations.NameOf(key)
		var why error
		switch {
		case key == berthv1.AnnotationSourceRanges:
			access.Ranges, why = parseSourceRanges(values[key])
		case isMisspeltAccessRule(key):
			why = misspeltAccessRuleError()
		case isNginx && annotations.KeepsClientsOut(name, values[key]):
			why = fault.Errorf("Berth applies ingress-nginx's annotations only to Ingresses").
				WithRemedy("use %s for an allowlist, use an Ingress, or remove the annotation", berthv1.AnnotationSourceRanges)
		case key == corev1.AnnotationLoadBalancerSourceRangesKey:
			why = fault.Errorf("Berth does not enforce it").WithRemedy("use %s instead, or remove the annotation", berthv1.AnnotationSourceRanges)
		default:
			continue
		}
		access.Keys = append(access.Keys, key)
		if why != nil && access.Fault == nil {
			access.Fault = accessRuleFault(ReasonInvalidAccessRule, key, why)
		}
	}
	return access
}

// RouteAnnotations returns the annotations of a Gateway API route that Berth applies or reports, or nil if there are none.
func RouteAnnotations(values map[string]string) map[string]string {
	return selectAnnotations(values, func(key string) bool {
		_, isNginx := annotations.NameOf(key)
		isBerth := strings.HasPrefix(key, berthv1.AnnotationPrefix)
		return isNginx || isBerth || isMisspeltAccessRule(key) || key == corev1.AnnotationLoadBalancerSourceRangesKey
	})
}

// selectAnnotations returns the annotations whose keys are wanted, or nil if there are none.
func selectAnnotations(values map[string]string, wanted func(key string) bool) (selected map[string]string) {
	for key, value := range values {
		if wanted(key) {
			if selected == nil {
				selected = map[string]string{}
			}
			selected[key] = value
		}
	}
	return selected
}

// isMisspeltAccessRule reports whether a key is probably meant as an access rule for Berth, but is not berth.dev/source-ranges.
// A key with another program's prefix does not count.
func isMisspeltAccessRule(key string) bool {
	if key == berthv1.AnnotationSourceRanges {
		return false
	}
	rightName := strings.TrimPrefix(berthv1.AnnotationSourceRanges, berthv1.AnnotationPrefix)
	key = strings.ReplaceAll(strings.ToLower(key), "_", "-")
	prefix, name, hasSlash := strings.Cut(key, "/")
	if !hasSlash {
		// The author may have typed a dot or a dash in place of the slash.
		prefix = berthv1.Group
		name = strings.TrimLeft(strings.TrimPrefix(key, berthv1.Group), ".-")
		if name == key {
			// The key does not start with berth.dev, so only a close likeness counts.
			return annotations.IsSimilar(key, rightName) || annotations.IsSimilar(key, berthv1.AnnotationSourceRanges)
		}
	}
	nameHasAny := func(words ...string) bool {
		joined := strings.ReplaceAll(name, "-", "")
		return slices.ContainsFunc(words, func(word string) bool { return strings.Contains(joined, word) })
	}
	isAboutAddresses := annotations.IsSimilar(name, rightName) ||
		nameHasAny("range", "cidr", "sourceip", "allowedip", "allowip", "allowlist", "whitelist", "denylist", "blacklist", "blocklist")
	if prefix == berthv1.Group {
		return isAboutAddresses || nameHasAny("basicauth") || annotations.IsAccessRule(name)
	}
	prefixWords := strings.FieldsFunc(prefix, func(c rune) bool { return c == '.' || c == '-' })
	return isAboutAddresses && (annotations.IsSimilar(prefix, berthv1.Group) || slices.Contains(prefixWords, "berth"))
}

// reportMisspeltAccessRules closes the routes, and reports a fault, for each annotation that isMisspeltAccessRule matches.
// It removes those annotations from the reader's values, so that reportUnknown does not report them again.
func (a *annotationReader) reportMisspeltAccessRules() {
	misspelt := selectAnnotations(a.values, isMisspeltAccessRule)
	if len(misspelt) == 0 {
		return
	}
	a.closed = true
	a.values = maps.Clone(a.values) // The original map belongs to the Ingress.
	for key := range misspelt {
		delete(a.values, key)
		a.report(accessRuleFault(ReasonMisspeltAccessRule, key, misspeltAccessRuleError()))
	}
}

// applyClaimAccess applies the claim's own access rule to every route of the table. If the rule has a fault, every route
// is closed.
// withClaim is true for the group that includes the claim itself. The claim's TCP and UDP listeners are then closed too,
// because they cannot enforce the rule.
func (b *builder) applyClaimAccess(ingresses []*networkingv1.Ingress, withClaim bool) {
	access := b.target.Access
	if !access.Restricts() {
		return
	}
	for key, route := range b.table.Routes {
		if access.Fault != nil {
			route.Backends, route.Filters = nil, nil
		} else if !isClosed(route) {
			route.Filters = slices.Concat([]routing.Filter{{SourceRanges: access.Ranges}}, route.Filters)
		}
		b.table.Routes[key] = route
	}
	if access.Fault != nil {
		for _, ingress := range ingresses {
			b.report(ingress, fault.New(ReasonInvalidAccessRule,
				"no traffic is let through, since the claim has an access annotation that cannot be applied").
				WithRemedy("ask the claim's owner to correct the annotation").Closing())
		}
	}
	if !withClaim {
		return
	}
	if access.Fault != nil {
		b.report(nil, access.Fault)
	}
	for i, listener := range b.table.Listeners {
		if listener.Backend != "" {
			b.table.Listeners[i].Backend = ""
			b.report(nil, fault.New(ReasonInvalidAccessRule,
				"listener %s is closed, since annotation %.100q cannot be applied to a claim's %s listener",
				listener.Name, access.Keys[0], listener.Protocol).
				WithRemedy("serve the port with a %sRoute, or move the annotation to the Ingresses", listener.Protocol).Closing())
		}
	}
}
