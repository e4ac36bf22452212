package plan

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/utils/ptr"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/fault"
)

const defaultReplicas = 2

// resolveSettings fills in the settings that a claim leaves out, from the class's defaults and then from Berth's.
// It returns the result with its first fault: a setting that is invalid, or that the class does not allow.
func resolveSettings(
	requested berthv1.Settings, class *berthv1.LoadBalancerClass, constraints resourceConstraints,
) (berthv1.Settings, *fault.Fault) {
	defaults, limits := class.Spec.Defaults, class.Spec.Limits
	providerExposure := cmp.Or(requiredExposure(providerOf(class)), berthv1.ExposureVirtualIP)
	allowedExposures := firstNonEmpty(class.Spec.AllowedExposures, []berthv1.Exposure{providerExposure})
	replicas := min(defaultReplicas, ptr.Deref(limits.Replicas, defaultReplicas))
	resources, resourceProblem := resolveResources(requested.Resources, class, constraints)
	s := berthv1.Settings{
		Exposure:           cmp.Or(requested.Exposure, defaults.Exposure, allowedExposures[0]),
		PoolName:           cmp.Or(requested.PoolName, defaults.PoolName),
		IPFamilies:         firstNonEmpty(requested.IPFamilies, defaults.IPFamilies),
		Replicas:           cmp.Or(requested.Replicas, defaults.Replicas, &replicas),
		Resources:          resources,
		NodeSelector:       requested.NodeSelector,
		NodeAffinity:       cmp.Or(requested.NodeAffinity, defaults.NodeAffinity),
		Tolerations:        firstNonEmpty(requested.Tolerations, defaults.Tolerations),
		CertificateNames:   firstNonEmpty(requested.CertificateNames, defaults.CertificateNames),
		DefaultCertificate: cmp.Or(requested.DefaultCertificate, defaults.DefaultCertificate),
		DefaultBackend:     cmp.Or(requested.DefaultBackend, defaults.DefaultBackend),
		IngressNamespaces:  cmp.Or(requested.IngressNamespaces, defaults.IngressNamespaces),
		Compatibility:      cmp.Or(requested.Compatibility, defaults.Compatibility),
		AnnotationDefaults: requested.AnnotationDefaults,
		TrustedProxies:     firstNonEmpty(requested.TrustedProxies, defaults.TrustedProxies),
		AccessLog:          cmp.Or(requested.AccessLog, defaults.AccessLog),
		DrainTimeout:       cmp.Or(requested.DrainTimeout, defaultDrainTimeoutOf(class)),
		Listeners: firstNonEmpty(requested.Listeners, defaults.Listeners, []berthv1.Listener{
			{Name: "http", Protocol: berthv1.ProtocolHTTP, Port: 80},
			{Name: "https", Protocol: berthv1.ProtocolHTTPS, Port: 443},
		}),
	}
	if len(s.NodeSelector) == 0 {
		s.NodeSelector = defaults.NodeSelector
	}
	if len(s.AnnotationDefaults) == 0 {
		s.AnnotationDefaults = defaults.AnnotationDefaults
	}

	if problem := checkProviderExposure(s.Exposure, providerOf(class)); problem != nil {
		return s, problem
	}
	switch {
	case !slices.Contains(allowedExposures, s.Exposure):
		return s, fault.New(ReasonNotAllowed, "exposure %s is not allowed by class %s", s.Exposure, class.Name).
			WithRemedy("use one of %v, or ask an admin to add it to allowedExposures", allowedExposures)
	case *s.Replicas < 1:
		return s, fault.New(ReasonInvalidValue, "replicas is %d", *s.Replicas).WithRemedy("ask for 1 or more")
	case limits.Replicas != nil && *s.Replicas > *limits.Replicas:
		return s, fault.New(ReasonLimitExceeded, "replicas %d is above the limit of %d in class %s",
			*s.Replicas, *limits.Replicas, class.Name).
			WithRemedy("ask for fewer, or ask an admin to raise limits.replicas")
	case s.IngressNamespaces != nil && !class.Spec.AllowSharing:
		return s, fault.New(ReasonNotAllowed, "class %s does not allow ingressNamespaces", class.Name).
			WithRemedy("remove ingressNamespaces, or ask an admin to set allowSharing in the class")
	}
	return s, cmp.Or(
		resourceProblem,
		checkFamilies(s.IPFamilies),
		checkListeners(s),
		checkExposedPorts(s),
		checkProviderSupports(s, class),
		checkIssuable(s.CertificateNames...),
		checkTrustedProxies(s.TrustedProxies),
		checkDrainTimeout(s.DrainTimeout),
		checkNodeSelector(s.NodeSelector),
		checkNodeAffinity(s.NodeAffinity),
		checkSelector("ingressNamespaces", s.IngressNamespaces),
	)
}

func checkFamilies(families []corev1.IPFamily) *fault.Fault {
	for _, family := range families {
		if family != corev1.IPv4Protocol && family != corev1.IPv6Protocol {
			return fault.New(ReasonInvalidValue, "ipFamilies has %q", family).WithRemedy("write IPv4 or IPv6")
		}
	}
	return nil
}

func checkNodeSelector(selector map[string]string) *fault.Fault {
	for _, key := range slices.Sorted(maps.Keys(selector)) {
		messages := slices.Concat(validation.IsQualifiedName(key), validation.IsValidLabelValue(selector[key]))
		if len(messages) > 0 {
			return fault.New(ReasonInvalidValue, "nodeSelector %q: %q is not a label", key, selector[key]).
				WithRemedy("fix it: %s", strings.Join(messages, "; "))
		}
	}
	return nil
}

// checkNodeAffinity refuses an affinity that the scheduler could not parse, or that has a term which is empty or
// uses matchFields.
func checkNodeAffinity(affinity *corev1.NodeAffinity) *fault.Fault {
	if affinity == nil {
		return nil
	}
	malformed := func(err error) *fault.Fault {
		return fault.New(ReasonInvalidValue, "nodeAffinity is malformed").WithRemedy("fix it: %v", err)
	}
	if _, err := nodeaffinity.NewPreferredSchedulingTerms(affinity.PreferredDuringSchedulingIgnoredDuringExecution); err != nil {
		return malformed(err)
	}
	required := affinity.RequiredDuringSchedulingIgnoredDuringExecution
	if required == nil {
		return nil
	}
	// A claim may not use matchFields, because Berth uses them to keep proxies off a node.
	isUnsupported := func(term corev1.NodeSelectorTerm) bool {
		return len(term.MatchExpressions) == 0 || len(term.MatchFields) > 0
	}
	if len(required.NodeSelectorTerms) == 0 || slices.ContainsFunc(required.NodeSelectorTerms, isUnsupported) {
		return fault.New(ReasonInvalidValue, "nodeAffinity has no nodeSelectorTerms, an empty one, or one with matchFields").
			WithRemedy("use only matchExpressions in each term. To pick nodes by name, match the label %s", corev1.LabelHostname)
	}
	if _, err := nodeaffinity.NewNodeSelector(required); err != nil {
		return malformed(err)
	}
	return nil
}

// firstNonEmpty returns the first list that has items, or nil.
func firstNonEmpty[T any](lists ...[]T) []T {
	for _, list := range lists {
		if len(list) > 0 {
			return list
		}
	}
	return nil
}
