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

// ReasonMisspeltAccessRule is the fault of an annotation that looks like a misspelling of berth.dev/source-ranges.
const ReasonMisspeltAccessRule = "MisspeltAccessRule"

func misspeltAccessRule() error {
	return fault.Errorf("it looks like an access rule, and Berth has none of that name").WithRemedy("write %s, or remove it", berthv1.AnnotationSourceRanges)
}

// cannotApply is the fault of an annotation without which no traffic may pass.
func cannotApply(reason, key string, why error) *fault.Fault {
	return fault.New(reason, "annotation %.100q cannot be applied, so no traffic is let through: %w", key, why).Closing()
}

// Access is what the access annotations of an object other than an Ingress ask. The zero value admits every client.
type Access struct {
	// Keys are those annotations, sorted.
	Keys []string
	// Ranges are the clients to admit, or nil for all.
	Ranges *routing.SourceRanges
	// Fault names an annotation that cannot be applied. No traffic may then pass.
	Fault *fault.Fault
}

// Restricts reports whether the object has an access annotation.
func (a Access) Restricts() bool { return len(a.Keys) > 0 }

// ReadAccess applies berth.dev/source-ranges. Every other access annotation is a fault.
func ReadAccess(values map[string]string) Access {
	var access Access
	for _, key := range slices.Sorted(maps.Keys(values)) {
		name, ofNginx := annotations.NameOf(key)
		var why error
		switch {
		case key == berthv1.AnnotationSourceRanges:
			access.Ranges, why = parseSourceRanges(values[key])
		case isMisspeltAccessRule(key):
			why = misspeltAccessRule()
		case ofNginx && annotations.KeepsClientsOut(name, values[key]):
			why = fault.Errorf("Berth applies ingress-nginx's annotations only to Ingresses").
				WithRemedy("write %s for an allowlist, use an Ingress, or remove it", berthv1.AnnotationSourceRanges)
		case key == corev1.AnnotationLoadBalancerSourceRangesKey:
			why = fault.Errorf("Berth does not enforce it").WithRemedy("write %s, or remove it", berthv1.AnnotationSourceRanges)
		default:
			continue
		}
		access.Keys = append(access.Keys, key)
		if why != nil && access.Fault == nil {
			access.Fault = cannotApply(ReasonInvalidAccessRule, key, why)
		}
	}
	return access
}

// RouteAnnotations returns those of a Gateway API route's annotations that Berth applies or reports, or nil if there are none.
func RouteAnnotations(values map[string]string) map[string]string {
	return keepAnnotations(values, func(key string) bool {
		_, ofNginx := annotations.NameOf(key)
		return ofNginx || strings.HasPrefix(key, berthv1.AnnotationPrefix) || isMisspeltAccessRule(key) ||
			key == corev1.AnnotationLoadBalancerSourceRangesKey
	})
}

// keepAnnotations returns nil if none is wanted.
func keepAnnotations(values map[string]string, wanted func(key string) bool) (kept map[string]string) {
	for key, value := range values {
		if wanted(key) {
			if kept == nil {
				kept = map[string]string{}
			}
			kept[key] = value
		}
	}
	return kept
}

// isMisspeltAccessRule reports whether a key is not berth.dev/source-ranges, but is likely meant to be an access rule of Berth's.
// It leaves other programs' prefixes alone.
func isMisspeltAccessRule(key string) bool {
	if key == berthv1.AnnotationSourceRanges {
		return false
	}
	rightName := strings.TrimPrefix(berthv1.AnnotationSourceRanges, berthv1.AnnotationPrefix)
	key = strings.ReplaceAll(strings.ToLower(key), "_", "-")
	prefix, name, slashed := strings.Cut(key, "/")
	if !slashed {
		// The slash or the whole prefix is missing.
		prefix, name = berthv1.Group, strings.TrimLeft(strings.TrimPrefix(key, berthv1.Group), ".-")
		if name == key {
			return annotations.Near(key, rightName) || annotations.Near(key, berthv1.AnnotationSourceRanges)
		}
	}
	has := func(words ...string) bool {
		return slices.ContainsFunc(words, func(word string) bool { return strings.Contains(strings.ReplaceAll(name, "-", ""), word) })
	}
	ofAddresses := annotations.Near(name, rightName) ||
		has("range", "cidr", "sourceip", "allowedip", "allowip", "allowlist", "whitelist", "denylist", "blacklist", "blocklist")
	if prefix == berthv1.Group {
		return ofAddresses || has("basicauth") || annotations.IsAccessRule(name)
	}
	labels := strings.FieldsFunc(prefix, func(c rune) bool { return c == '.' || c == '-' })
	return ofAddresses && (annotations.Near(prefix, berthv1.Group) || slices.Contains(labels, "berth"))
}

// takeMisspeltAccessRules closes the routes for each such annotation, and leaves it out of the values.
func (a *annotationReader) takeMisspeltAccessRules() {
	misspelt := slices.DeleteFunc(slices.Collect(maps.Keys(a.values)), func(key string) bool { return !isMisspeltAccessRule(key) })
	if len(misspelt) == 0 {
		return
	}
	a.closed, a.values = true, maps.Clone(a.values)
	for _, key := range misspelt {
		delete(a.values, key)
		a.problems = append(a.problems, cannotApply(ReasonMisspeltAccessRule, key, misspeltAccessRule()))
	}
}

// applyClaimAccess holds every route and listener of the table to the claim's own access annotations.
func (b *builder) applyClaimAccess(ingresses []*networkingv1.Ingress, withClaim bool) {
	access := b.target.Access
	if !access.Restricts() {
		return
	}
	for key, route := range b.table.Routes {
		if access.Fault != nil {
			route.Backends, route.Filters = nil, nil
		} else if len(route.Backends)+len(route.Filters) > 0 {
			route.Filters = slices.Concat([]routing.Filter{{SourceRanges: access.Ranges}}, route.Filters)
		}
		b.table.Routes[key] = route
	}
	if access.Fault != nil {
		for _, ingress := range ingresses {
			b.report(ingress, fault.New(ReasonInvalidAccessRule, "no traffic is let through, since the claim has an access annotation that cannot be applied").
				WithRemedy("ask its owner to correct it").Closing())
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
			b.report(nil, fault.New(ReasonInvalidAccessRule, "listener %s is closed, since annotation %.100q cannot be applied to a claim's %s listener",
				listener.Name, access.Keys[0], listener.Protocol).
				WithRemedy("serve the port with a %sRoute, or move the annotation to the Ingresses", listener.Protocol).Closing())
		}
	}
}
