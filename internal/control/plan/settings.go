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

// resolveSettings fills in what a claim leaves out, and holds the result to the class's rules.
func resolveSettings(asked berthv1.Settings, class *berthv1.LoadBalancerClass, around surroundings) (berthv1.Settings, *fault.Fault) {
	allowed := orSlice(class.Spec.AllowedExposures, []berthv1.Exposure{cmp.Or(onlyExposure(providerOf(class)), berthv1.ExposureVirtualIP)})
	defaults, limits := class.Spec.Defaults, class.Spec.Limits
	replicas := min(defaultReplicas, ptr.Deref(limits.Replicas, defaultReplicas))
	s := berthv1.Settings{
		Exposure:          cmp.Or(asked.Exposure, defaults.Exposure, allowed[0]),
		PoolName:          cmp.Or(asked.PoolName, defaults.PoolName),
		IPFamilies:        orSlice(asked.IPFamilies, defaults.IPFamilies),
		Replicas:          cmp.Or(asked.Replicas, defaults.Replicas, &replicas),
		NodeSelector:      asked.NodeSelector,
		NodeAffinity:      cmp.Or(asked.NodeAffinity, defaults.NodeAffinity),
		Tolerations:       orSlice(asked.Tolerations, defaults.Tolerations),
		CertificateNames:  orSlice(asked.CertificateNames, defaults.CertificateNames),
		DefaultBackend:    cmp.Or(asked.DefaultBackend, defaults.DefaultBackend),
		IngressNamespaces: cmp.Or(asked.IngressNamespaces, defaults.IngressNamespaces),
		Compatibility:     cmp.Or(asked.Compatibility, defaults.Compatibility),
		TrustedProxies:    orSlice(asked.TrustedProxies, defaults.TrustedProxies),
		AccessLog:         cmp.Or(asked.AccessLog, defaults.AccessLog),
		DrainTimeout:      cmp.Or(asked.DrainTimeout, defaultDrain(class)),
		Listeners: orSlice(asked.Listeners, defaults.Listeners, []berthv1.Listener{
			{Name: "http", Protocol: berthv1.ProtocolHTTP, Port: 80},
			{Name: "https", Protocol: berthv1.ProtocolHTTPS, Port: 443},
		}),
	}
	s.DefaultCertificate = cmp.Or(asked.DefaultCertificate, defaults.DefaultCertificate)
	if len(s.NodeSelector) == 0 {
		s.NodeSelector = defaults.NodeSelector
	}
	if s.AnnotationDefaults = asked.AnnotationDefaults; len(s.AnnotationDefaults) == 0 {
		s.AnnotationDefaults = defaults.AnnotationDefaults
	}
	var resourceProblem *fault.Fault
	s.Resources, resourceProblem = resolveResources(asked.Resources, class, around)

	if problem := checkProviderExposure(s.Exposure, providerOf(class)); problem != nil {
		return s, problem
	}
	switch {
	case !slices.Contains(allowed, s.Exposure):
		return s, fault.New(ReasonNotAllowed, "exposure %s is not allowed by class %s", s.Exposure, class.Name).
			WithRemedy("use one of %v, or ask an admin to add it to allowedExposures", allowed)
	case *s.Replicas < 1:
		return s, fault.New(ReasonInvalidValue, "replicas is %d", *s.Replicas).WithRemedy("ask for 1 or more")
	case limits.Replicas != nil && *s.Replicas > *limits.Replicas:
		return s, fault.New(ReasonLimitExceeded, "replicas %d is above the limit of %d in class %s", *s.Replicas, *limits.Replicas, class.Name).
			WithRemedy("ask for fewer, or ask an admin to raise limits.replicas")
	case s.IngressNamespaces != nil && !class.Spec.AllowSharing:
		return s, fault.New(ReasonNotAllowed, "class %s does not allow ingressNamespaces", class.Name).WithRemedy("remove it, or ask an admin to set allowSharing")
	}
	return s, cmp.Or(
		resourceProblem,
		checkFamilies(s.IPFamilies),
		checkListeners(s),
		checkExposedPorts(s),
		checkEngine(s, class),
		checkIssuable(s.CertificateNames),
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
		if faults := slices.Concat(validation.IsQualifiedName(key), validation.IsValidLabelValue(selector[key])); len(faults) > 0 {
			return fault.New(ReasonInvalidValue, "nodeSelector %q: %q is not a label", key, selector[key]).WithRemedy("mend it: %s", strings.Join(faults, "; "))
		}
	}
	return nil
}

func checkNodeAffinity(affinity *corev1.NodeAffinity) *fault.Fault {
	if affinity == nil {
		return nil
	}
	_, err := nodeaffinity.NewPreferredSchedulingTerms(affinity.PreferredDuringSchedulingIgnoredDuringExecution)
	if required := affinity.RequiredDuringSchedulingIgnoredDuringExecution; required != nil && err == nil {
		// matchFields is how Berth itself keeps proxies off a node.
		if len(required.NodeSelectorTerms) == 0 || slices.ContainsFunc(required.NodeSelectorTerms, func(term corev1.NodeSelectorTerm) bool {
			return len(term.MatchExpressions) == 0 || len(term.MatchFields) > 0
		}) {
			return fault.New(ReasonInvalidValue, "nodeAffinity has no nodeSelectorTerms, an empty one, or one with matchFields").
				WithRemedy("give each term matchExpressions alone, and pick nodes by name with the label %s", corev1.LabelHostname)
		}
		_, err = nodeaffinity.NewNodeSelector(required)
	}
	if err != nil {
		return fault.New(ReasonInvalidValue, "nodeAffinity is malformed").WithRemedy("mend it: %v", err)
	}
	return nil
}

// orSlice is the first list that is not empty.
func orSlice[T any](lists ...[]T) []T {
	for _, list := range lists {
		if len(list) > 0 {
			return list
		}
	}
	return nil
}
