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

const kindNode, kindNamespace = "Node", "Namespace"

// An older name of the claim, which is read as a LoadBalancerClaim.
const (
	legacyAPIVersion = "k8s.io/v1"
	legacyKind       = "Loadbalancerclaim"
)

// kind is a kind that Berth reads.
type kind struct {
	apiVersion, name string
	namespaced       bool
	goType           reflect.Type
}

const namespaced, clusterWide = true, false

func kindOf[T any](apiVersion string, namespaced bool) kind {
	return kind{apiVersion, reflect.TypeFor[T]().Name(), namespaced, reflect.TypeFor[T]()}
}

func kinds() []kind {
	const gatewayAPI, networking = gatewayv1.GroupName + "/v1", networkingv1.GroupName + "/v1"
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

// isOlderVersion is true of the earlier versions of a Gateway API kind that have the fields of v1.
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

// findKind returns nil, and no fault, for a kind that is someone else's. One
// that looks like a slip for one of ours is a fault, since ignoring it would be a silent misread.
func findKind(apiVersion, name string) (*kind, *fault.Fault) {
	if apiVersion == legacyAPIVersion && strings.EqualFold(name, legacyKind) {
		apiVersion, name = berthv1.APIVersion, berthv1.KindLoadBalancerClaim
	}
	group := groupOf(apiVersion)
	var names, namesInGroup []string
	for _, k := range kinds() {
		if k.name == name && (k.apiVersion == apiVersion || isOlderVersion(apiVersion, name)) {
			k.apiVersion = apiVersion
			return &k, nil
		}
		names = append(names, k.name)
		if k.hasCRD() && groupOf(k.apiVersion) == group {
			namesInGroup = append(namesInGroup, k.name)
		}
	}
	meant, _ := nearest(name, slices.DeleteFunc(names, isIncidental))
	for _, k := range kinds() {
		switch {
		case k.name != meant:
		case k.apiVersion == apiVersion:
			return nil, fault.Errorf("%s has no kind %s", apiVersion, quote(name)).WithRemedy("did you mean %s?", k.name)
		case k.name == objectref.Ingress && strings.HasSuffix(apiVersion, "/v1beta1") && couldMean(group, k):
			return nil, fault.Errorf("an Ingress of %s has not been served since Kubernetes 1.22", apiVersion).WithRemedy(
				"write apiVersion: %s, give each path a pathType, and write serviceName and servicePort as service.name and service.port", k.apiVersion)
		case couldMean(group, k):
			return nil, fault.Errorf("kind %s is not in apiVersion %s", quote(name), quote(apiVersion)).
				WithRemedy("write apiVersion: %s and kind: %s", k.apiVersion, k.name)
		}
	}
	if strings.ContainsFunc(apiVersion+name, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return nil, fault.Errorf("apiVersion %s or kind %s has a space or a character that is not ASCII", quote(apiVersion), quote(name)).
			WithRemedy("type it again")
	}
	if namesInGroup != nil {
		return nil, fault.Errorf("%s has no kind %s", group, quote(name)).WithRemedy("write one of %s", strings.Join(namesInGroup, ", "))
	}
	return nil, nil
}

// isIncidental is true of the kinds that most folders hold for other reasons. A faulty one must not stop its file from being served.
func isIncidental(kind string) bool { return kind == kindNode || kind == objectref.ConfigMap }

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
