package manifest

import (
	"reflect"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/base/objectref"
)

// This file lists the kinds that Berth reads. An object of any other kind is skipped, unless its apiVersion or kind
// looks like a typo for one of these. A typo is reported, because the object would otherwise be silently left out.

const (
	kindNode      = "Node"
	kindNamespace = "Namespace"
)

// An object with this older apiVersion and kind is read as a LoadBalancerClaim.
const (
	legacyAPIVersion = "k8s.io/v1"
	legacyKind       = "Loadbalancerclaim"
)

// kind describes one Kubernetes kind that Berth reads.
type kind struct {
	apiVersion, name string
	namespaced       bool
	goType           reflect.Type
}

// These name the values of kindOf's second argument.
const (
	namespaced  = true
	clusterWide = false
)

func kindOf[T any](apiVersion string, namespaced bool) kind {
	goType := reflect.TypeFor[T]()
	return kind{apiVersion: apiVersion, name: goType.Name(), namespaced: namespaced, goType: goType}
}

// kinds lists every kind that Berth reads.
func kinds() []kind {
	const gatewayAPI = gatewayv1.GroupName + "/v1"
	const networking = networkingv1.GroupName + "/v1"
	return []kind{
		kindOf[berthv1.LoadBalancerClaim](berthv1.APIVersion, namespaced),
		kindOf[berthv1.LoadBalancerClass](berthv1.APIVersion, clusterWide),
		kindOf[berthv1.AddressPool](berthv1.APIVersion, clusterWide),
		kindOf[berthv1.LoadBalancer](berthv1.APIVersion, clusterWide),
		kindOf[networkingv1.Ingress](networking, namespaced),
		kindOf[networkingv1.IngressClass](networking, clusterWide),
		kindOf[discoveryv1.EndpointSlice](discoveryv1.GroupName+"/v1", namespaced),
		kindOf[corev1.Service]("v1", namespaced),
		kindOf[corev1.Secret]("v1", namespaced),
		kindOf[corev1.Namespace]("v1", clusterWide),
		kindOf[corev1.ConfigMap]("v1", namespaced),
		kindOf[corev1.Node]("v1", clusterWide),
		kindOf[gatewayv1.GatewayClass](gatewayAPI, clusterWide),
		kindOf[gatewayv1.Gateway](gatewayAPI, namespaced),
		kindOf[gatewayv1.ListenerSet](gatewayAPI, namespaced),
		kindOf[gatewayv1.HTTPRoute](gatewayAPI, namespaced),
		kindOf[gatewayv1.GRPCRoute](gatewayAPI, namespaced),
		kindOf[gatewayv1.TLSRoute](gatewayAPI, namespaced),
		kindOf[gatewayv1.TCPRoute](gatewayAPI, namespaced),
		kindOf[gatewayv1.UDPRoute](gatewayAPI, namespaced),
		kindOf[gatewayv1.ReferenceGrant](gatewayAPI, namespaced),
		kindOf[gatewayv1.BackendTLSPolicy](gatewayAPI, namespaced),
	}
}

func (k kind) hasCRD() bool {
	return groupOf(k.apiVersion) == berthv1.Group || groupOf(k.apiVersion) == gatewayv1.GroupName
}

// isOlderVersion reports whether apiVersion is an earlier version of a Gateway API kind that has the same fields as v1.
func isOlderVersion(apiVersion, kind string) bool {
	switch apiVersion {
	case gatewayv1.GroupName + "/v1beta1":
		return slices.Contains([]string{"GatewayClass", berthv1.KindGateway, "HTTPRoute", "ReferenceGrant"}, kind)
	case gatewayv1.GroupName + "/v1alpha2":
		return slices.Contains([]string{"GRPCRoute", "TLSRoute", "TCPRoute", "UDPRoute", "ReferenceGrant"}, kind)
	case gatewayv1.GroupName + "/v1alpha3":
		return kind == "TLSRoute" || kind == "BackendTLSPolicy"
	}
	return false
}

// findKind returns the kind with this apiVersion and name. If they look like a mistake for a kind that Berth reads,
// it returns a fault, so that the object is not silently ignored. For any other kind, both results are nil.
func findKind(apiVersion, name string) (*kind, *fault.Fault) {
	if apiVersion == legacyAPIVersion && strings.EqualFold(name, legacyKind) {
		apiVersion = berthv1.APIVersion
		name = berthv1.KindLoadBalancerClaim
	}
	for _, k := range kinds() {
		if k.name == name && (k.apiVersion == apiVersion || isOlderVersion(apiVersion, name)) {
			k.apiVersion = apiVersion
			return &k, nil
		}
	}
	return nil, explainUnknownKind(apiVersion, name)
}

// explainUnknownKind returns the likely mistake in an apiVersion and a kind that Berth does not read.
// It returns nil if they are probably right, and belong to Kubernetes or to another project.
func explainUnknownKind(apiVersion, name string) *fault.Fault {
	group := groupOf(apiVersion)
	var names, namesInGroup []string
	for _, k := range kinds() {
		names = append(names, k.name)
		if k.hasCRD() && groupOf(k.apiVersion) == group {
			namesInGroup = append(namesInGroup, k.name)
		}
	}
	// A name that resembles Node or ConfigMap is not reported as a typo; see isIncidental.
	intendedKind, _ := nearest(name, slices.DeleteFunc(names, isIncidental))
	for _, k := range kinds() {
		if k.name != intendedKind {
			continue
		}
		switch {
		case k.apiVersion == apiVersion:
			return fault.Errorf("%s has no kind %s", apiVersion, quote(name)).WithRemedy("did you mean %s?", k.name)
		case k.name == objectref.Ingress && strings.HasSuffix(apiVersion, "/v1beta1") && couldBeTypoFor(group, k):
			return fault.Errorf("apiVersion %s of Ingress was removed in Kubernetes 1.22", apiVersion).
				WithRemedy("write apiVersion: %s, give each path a pathType, "+
					"and write serviceName and servicePort as service.name and service.port", k.apiVersion)
		case couldBeTypoFor(group, k):
			return fault.Errorf("kind %s is not in apiVersion %s", quote(name), quote(apiVersion)).
				WithRemedy("write apiVersion: %s and kind: %s", k.apiVersion, k.name)
		}
	}
	if strings.ContainsFunc(apiVersion+name, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return fault.Errorf("apiVersion %s or kind %s has a space or a character that is not ASCII", quote(apiVersion), quote(name)).
			WithRemedy("retype both values by hand")
	}
	if namesInGroup != nil {
		return fault.Errorf("%s has no kind %s", group, quote(name)).WithRemedy("write one of %s", strings.Join(namesInGroup, ", "))
	}
	return nil
}

// isIncidental reports whether objects of a kind are usually in the files for some other purpose than Berth.
// A mistake in such an object must not stop its file from being served.
func isIncidental(kind string) bool { return kind == kindNode || kind == objectref.ConfigMap }

// couldBeTypoFor reports whether an API group is probably a mistake for the group of k. Any other group is assumed to
// be another project's, which may have a kind of the same name, as Istio has a Gateway.
func couldBeTypoFor(group string, k kind) bool {
	_, isNear := nearest(group, []string{groupOf(k.apiVersion), berthv1.Group, "k8s.io"})
	// Other projects' groups have a dot, and do not usually end in .k8s.io.
	isKubernetesGroup := !strings.Contains(group, ".") || strings.HasSuffix(group, ".k8s.io")
	return isNear || isKubernetesGroup || strings.HasPrefix(group, "berth.")
}

// groupOf returns the API group of an apiVersion, which is empty for Kubernetes' core group. A text with a dot and no
// slash, such as berth.dev, is taken as a group whose version was forgotten.
func groupOf(apiVersion string) string {
	group, _, found := strings.Cut(apiVersion, "/")
	if !found && !strings.Contains(group, ".") {
		return ""
	}
	return group
}
