package children

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/control/plan"
)

// This file builds a Gateway's alias: an ExternalName Service in the Gateway's namespace, which points to the proxies'
// Service in Berth's namespace. The alias also carries the Gateway's spec.infrastructure metadata, and the names of its
// proxy pods.

// annotationCopied lists the keys that an alias has from its Gateway, in the form "LABEL,LABEL;ANNOTATION,ANNOTATION".
// CopyAlias uses the list to tell those keys from the keys that other controllers have added.
const annotationCopied = berthv1.AnnotationPrefix + "gateway-metadata"

// annotationProxies lists the proxy pods of a Gateway's own load balancer, because a Gateway's status has no field for them.
// The list grants nothing: LogAccess decides whose logs may be read.
const annotationProxies = berthv1.AnnotationPrefix + "proxies"

// AliasName returns the name of a Gateway's alias. That is NAME-berth, or a derived name if NAME-berth is not valid for a Service.
func AliasName(gateway types.NamespacedName) string {
	if name := gateway.Name + "-berth"; len(validation.IsDNS1035Label(name)) == 0 {
		return name
	}
	return plan.ChildName(plan.SyntheticClaimKey(gateway).Name) + "-berth"
}

// AliasProxies returns the names of the proxy pods that an alias lists. It returns false if the Service is not an alias or has no list.
func AliasProxies(service *corev1.Service) (names []string, listed bool) {
	text, listed := service.Annotations[annotationProxies]
	return strings.Fields(text), listed && IsAlias(service)
}

// Alias returns a Gateway's alias: an ExternalName Service in the Gateway's namespace, by which pods can reach its proxies.
// It returns nil if aliases are turned off, or if no Service is in front of the proxies.
//
// The alias gets the labels and annotations in the Gateway's spec.infrastructure. They do not go on the proxies,
// because that would let a tenant set metadata in Berth's namespace.
//
// The map proxiesByChild has the proxy pods of every load balancer, by plan.ChildName.
func Alias(options Options, g *plan.Gateway, proxiesByChild map[string][]*corev1.Pod) *corev1.Service {
	if g.ServedBy == nil || g.ServedBy.Balancer == nil || !options.GatewayAliases {
		return nil
	}
	balancer := g.ServedBy.Balancer
	serving := balancer.Serving
	if serving == nil || serving.Remote != nil || serving.Settings.Exposure == berthv1.ExposureHostNetwork {
		return nil
	}
	stored := g.Gateway
	child := plan.ChildName(balancer.Object.Name)
	alias := &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{
			Namespace:   stored.Namespace,
			Name:        AliasName(g.Key()),
			Labels:      map[string]string{},
			Annotations: map[string]string{},
			OwnerReferences: []metav1.OwnerReference{{
				APIVersion: gatewayv1.GroupVersion.String(),
				Kind:       berthv1.KindGateway,
				Name:       stored.Name,
				UID:        stored.UID,
				Controller: new(true),
			}},
		},
		Spec: corev1.ServiceSpec{
			Type:         corev1.ServiceTypeExternalName,
			ExternalName: child + "." + options.Namespace + ".svc." + cmp.Or(options.ClusterDomain, "cluster.local"),
		},
	}
	if infrastructure := stored.Spec.Infrastructure; infrastructure != nil {
		for key, value := range infrastructure.Labels {
			alias.Labels[string(key)] = string(value)
		}
		for key, value := range infrastructure.Annotations {
			alias.Annotations[string(key)] = string(value)
		}
	}
	// Only Berth may set these two keys.
	delete(alias.Labels, berthv1.LabelLoadBalancer)
	delete(alias.Annotations, annotationProxies)
	hasOwnBalancer := g.ServedBy.Gateway != nil
	if hasOwnBalancer {
		names := ownProxyNames(balancer, proxiesByChild[child])
		slices.Sort(names)
		alias.Annotations[annotationProxies] = strings.Join(names, " ")
	}
	labelKeys := slices.Sorted(maps.Keys(alias.Labels))
	annotationKeys := slices.Sorted(maps.Keys(alias.Annotations))
	alias.Annotations[annotationCopied] = strings.Join(labelKeys, ",") + ";" + strings.Join(annotationKeys, ",")
	alias.Labels[berthv1.LabelManagedBy] = berthv1.ManagedByBerth
	if len(validation.IsValidLabelValue(stored.Name)) == 0 {
		alias.Labels[gatewayv1.GatewayNameLabelKey] = stored.Name
	}
	return alias
}

// IsAlias reports whether a Service is an alias that Berth made for a Gateway.
func IsAlias(service *corev1.Service) bool {
	_, annotated := service.Annotations[annotationCopied]
	managed := service.Labels[berthv1.LabelManagedBy] == berthv1.ManagedByBerth
	// A user's copy of an alias has the same labels and annotations, so the name must match too.
	if !annotated || !managed || !strings.HasSuffix(service.Name, "-berth") {
		return false
	}
	// The label is missing if the Gateway's name is not a valid label value. The suffix is then the only check of the
	// name.
	gateway, labelled := service.Labels[gatewayv1.GatewayNameLabelKey]
	return !labelled || service.Name == AliasName(types.NamespacedName{Name: gateway})
}

// CopyAlias copies the spec, the owner and Berth's annotations from a desired alias to the stored one. It removes the labels
// and annotations that came from the Gateway earlier, and leaves those of other controllers.
// The caller then copies the desired labels.
func CopyAlias(from, to *corev1.Service) {
	copied := func(service *corev1.Service) (labels, annotations []string) {
		labelKeys, annotationKeys, _ := strings.Cut(service.Annotations[annotationCopied], ";")
		return strings.Split(labelKeys, ","), append(strings.Split(annotationKeys, ","), annotationCopied)
	}
	to.Spec = corev1.ServiceSpec{Type: from.Spec.Type, ExternalName: from.Spec.ExternalName}
	to.OwnerReferences = from.OwnerReferences
	labels, annotations := copied(to)
	maps.DeleteFunc(to.Labels, func(key, _ string) bool { return slices.Contains(labels, key) })
	maps.DeleteFunc(to.Annotations, func(key, _ string) bool { return slices.Contains(annotations, key) })
	_, annotations = copied(from)
	for _, key := range annotations {
		if value, present := from.Annotations[key]; present {
			metav1.SetMetaDataAnnotation(&to.ObjectMeta, key, value)
		}
	}
}
