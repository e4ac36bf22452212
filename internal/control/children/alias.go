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

// annotationCopied lists the labels and annotations that an alias has from its Gateway, to tell them from another controller's.
const annotationCopied = berthv1.AnnotationPrefix + "gateway-metadata"

// annotationProxies lists the pods of a Gateway's own load balancer, for which its status has no field.
// It grants nothing: LogAccess decides whose logs may be read.
const annotationProxies = berthv1.AnnotationPrefix + "proxies"

// AliasName is the name of a Gateway's alias.
func AliasName(gateway types.NamespacedName) string {
	if name := gateway.Name + "-berth"; len(validation.IsDNS1035Label(name)) == 0 {
		return name
	}
	return plan.ChildName(plan.StandInKey(gateway).Name) + "-berth"
}

// AliasProxies are the names of the pods that an alias lists. A Service that is no alias has no list.
func AliasProxies(service *corev1.Service) (names []string, listed bool) {
	text, listed := service.Annotations[annotationProxies]
	return strings.Fields(text), listed && IsAlias(service)
}

// Alias is the name by which pods reach a Gateway, in its own namespace, or nil if it has no Service of proxies.
// The Gateway's infrastructure labels and annotations go here: on the proxies they would let a tenant act in Berth's namespace.
func Alias(options Options, g *plan.Gateway, proxiesByChild map[string][]*corev1.Pod) *corev1.Service {
	if g.On == nil || g.On.Balancer == nil || !options.GatewayAliases {
		return nil
	}
	balancer, stored := g.On.Balancer, g.Gateway
	if serving := balancer.Serving; serving == nil || serving.Remote != nil || serving.Settings.Exposure == berthv1.ExposureHostNetwork {
		return nil
	}
	alias := &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: stored.Namespace, Name: AliasName(g.Key()), Labels: map[string]string{}, Annotations: map[string]string{},
			OwnerReferences: []metav1.OwnerReference{{
				APIVersion: gatewayv1.GroupVersion.String(), Kind: berthv1.KindGateway, Name: stored.Name, UID: stored.UID, Controller: new(true),
			}},
		},
		Spec: corev1.ServiceSpec{
			Type:         corev1.ServiceTypeExternalName,
			ExternalName: plan.ChildName(balancer.Object.Name) + "." + options.Namespace + ".svc." + cmp.Or(options.ClusterDomain, "cluster.local"),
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
	delete(alias.Labels, berthv1.LabelLoadBalancer)
	delete(alias.Annotations, annotationProxies)
	if g.On.Gateway != nil {
		names := namesOf(balancer, proxiesByChild[plan.ChildName(balancer.Object.Name)])
		slices.Sort(names)
		alias.Annotations[annotationProxies] = strings.Join(names, " ")
	}
	alias.Annotations[annotationCopied] = strings.Join(slices.Sorted(maps.Keys(alias.Labels)), ",") + ";" + strings.Join(slices.Sorted(maps.Keys(alias.Annotations)), ",")
	alias.Labels[berthv1.LabelManagedBy] = berthv1.ManagedByBerth
	if len(validation.IsValidLabelValue(stored.Name)) == 0 {
		alias.Labels[gatewayv1.GatewayNameLabelKey] = stored.Name
	}
	return alias
}

// IsAlias says that Berth made a Service for a Gateway.
func IsAlias(service *corev1.Service) bool {
	_, marked := service.Annotations[annotationCopied]
	// A user's copy under another name has the same marks.
	gateway, labelled := service.Labels[gatewayv1.GatewayNameLabelKey]
	return marked && service.Labels[berthv1.LabelManagedBy] == berthv1.ManagedByBerth && strings.HasSuffix(service.Name, "-berth") &&
		(!labelled || service.Name == AliasName(types.NamespacedName{Name: gateway}))
}

// CopyAlias copies what Berth owns of an alias, and drops the labels and annotations that its Gateway no longer has.
func CopyAlias(from, to *corev1.Service) {
	copied := func(service *corev1.Service) (labels, annotations []string) {
		labelKeys, annotationKeys, _ := strings.Cut(service.Annotations[annotationCopied], ";")
		return strings.Split(labelKeys, ","), append(strings.Split(annotationKeys, ","), annotationCopied)
	}
	to.Spec, to.OwnerReferences = corev1.ServiceSpec{Type: from.Spec.Type, ExternalName: from.Spec.ExternalName}, from.OwnerReferences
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
