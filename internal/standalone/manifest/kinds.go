package manifest

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
)

// The kinds of Kubernetes' own that other packages name.
const (
	KindIngress   = "Ingress"
	KindNamespace = "Namespace"
)

const kindNode, kindConfigMap = "Node", "ConfigMap"

// An older name of the claim, which is read as a LoadBalancerClaim.
const (
	legacyAPIVersion = "k8s.io/v1"
	legacyKind       = "Loadbalancerclaim"
)

// kind is a kind that Berth reads.
type kind struct {
	apiVersion, name string
	namespaced       bool
	// read decodes an object, applies its defaults and checks it.
	read func(*decoder, []entry) metav1.Object
}

func kinds() []kind {
	return append([]kind{
		{berthv1.APIVersion, berthv1.KindLoadBalancerClaim, true, reads(admitClaim)},
		{berthv1.APIVersion, berthv1.KindLoadBalancerClass, false, reads(admitClass)},
		{berthv1.APIVersion, berthv1.KindAddressPool, false, reads(admitPool)},
		{berthv1.APIVersion, berthv1.KindLoadBalancer, false, reads(admitLoadBalancer)},
		{"networking.k8s.io/v1", KindIngress, true, reads(admitIngress)},
		{"networking.k8s.io/v1", "IngressClass", false, reads(func(*decoder, *networkingv1.IngressClass) {})},
		{discoveryv1.SchemeGroupVersion.String(), "EndpointSlice", true, reads(admitEndpointSlice)},
		{corev1.SchemeGroupVersion.String(), "Service", true, reads(admitService)},
		{corev1.SchemeGroupVersion.String(), "Secret", true, reads(admitSecret)},
		{corev1.SchemeGroupVersion.String(), KindNamespace, false, reads(admitNamespace)},
		{corev1.SchemeGroupVersion.String(), kindConfigMap, true, reads(func(*decoder, *corev1.ConfigMap) {})},
		{corev1.SchemeGroupVersion.String(), kindNode, false, reads(func(*decoder, *corev1.Node) {})},
	}, gatewayKinds()...)
}

// findKind returns nil, and no error, for a kind that is someone else's. One
// that looks like a slip for one of ours is an error, since ignoring it would be a silent misread.
func findKind(apiVersion, name string) (*kind, error) {
	if apiVersion == legacyAPIVersion && strings.EqualFold(name, legacyKind) {
		apiVersion, name = berthv1.APIVersion, berthv1.KindLoadBalancerClaim
	}
	known := kinds()
	var names []string
	for _, k := range known {
		if k.name == name && (k.apiVersion == apiVersion || isOlderVersion(apiVersion, name)) {
			k.apiVersion = apiVersion
			return &k, nil
		}
		names = append(names, k.name)
	}
	group := groupOf(apiVersion)
	meant, _ := nearest(name, slices.DeleteFunc(slices.Clone(names), isIncidental))
	for _, k := range known {
		switch {
		case k.name != meant:
		case k.apiVersion == apiVersion:
			return nil, fmt.Errorf("%s has no kind %s; did you mean %s?", apiVersion, quote(name), k.name)
		case k.name == KindIngress && strings.HasSuffix(apiVersion, "/v1beta1") && couldMean(group, k):
			return nil, fmt.Errorf("an Ingress of %s has not been served since Kubernetes 1.22; write apiVersion: %s, give each path a pathType, "+
				"and write serviceName and servicePort as service.name and service.port", apiVersion, k.apiVersion)
		case couldMean(group, k):
			return nil, fmt.Errorf("kind %s is not in apiVersion %s; write apiVersion: %s and kind: %s", quote(name), quote(apiVersion), k.apiVersion, k.name)
		}
	}
	if strings.ContainsFunc(apiVersion+name, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return nil, fmt.Errorf("apiVersion %s or kind %s has a space or a character that is not ASCII; type it again", quote(apiVersion), quote(name))
	}
	if group == berthv1.Group {
		return nil, fmt.Errorf("%s has no kind %s; write one of %s", berthv1.Group, quote(name), strings.Join(names[:4], ", "))
	}
	if group == gatewayv1.GroupName {
		return nil, fmt.Errorf("%s has no kind %s; write one of %s", group, quote(name), strings.Join(names[len(names)-len(gatewayKinds()):], ", "))
	}
	return nil, nil
}

// isIncidental is true of the kinds that most folders hold for other reasons. A faulty one must not stop its file from being served.
func isIncidental(kind string) bool { return kind == kindNode || kind == kindConfigMap }

// couldMean tells a wrong group from another project's, which may have a kind of the same name.
func couldMean(group string, k kind) bool {
	_, near := nearest(group, []string{groupOf(k.apiVersion), berthv1.Group, "k8s.io"})
	builtIn := !strings.Contains(group, ".") || strings.HasSuffix(group, ".k8s.io")
	return near || builtIn || strings.HasPrefix(group, "berth.")
}

func groupOf(apiVersion string) string {
	group, _, found := strings.Cut(apiVersion, "/")
	if !found && !strings.Contains(group, ".") {
		return ""
	}
	return group
}
