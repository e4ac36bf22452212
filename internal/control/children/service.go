package children

import (
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/control/plan"
)

// annotationOwned lists the keys of the annotations that a Service has from its class.
// CopyService uses the list to tell those keys from the keys that other controllers have added.
const annotationOwned = berthv1.AnnotationPrefix + "class-annotations"

// service returns the Service in front of a load balancer's proxies. The Service has no selector, and the operator writes
// its EndpointSlices. With a selector, Kubernetes would drop the proxies of an unreachable node even while they still serve.
func service(meta metav1.ObjectMeta, serving *plan.Serving) *corev1.Service {
	result := &corev1.Service{ObjectMeta: meta, Spec: corev1.ServiceSpec{
		Type:                  corev1.ServiceTypeLoadBalancer,
		ExternalTrafficPolicy: corev1.ServiceExternalTrafficPolicyLocal,
		IPFamilies:            slices.Clone(serving.Families()),
		IPFamilyPolicy:        new(corev1.IPFamilyPolicySingleStack),
	}}
	if len(result.Spec.IPFamilies) > 1 {
		result.Spec.IPFamilyPolicy = new(corev1.IPFamilyPolicyRequireDualStack)
	}
	for _, listener := range serving.Settings.Listeners {
		result.Spec.Ports = append(result.Spec.Ports, corev1.ServicePort{
			Name:       listener.Name,
			Protocol:   plan.Transport(listener),
			Port:       listener.Port,
			TargetPort: intstr.FromInt32(listener.Port),
			NodePort:   listener.NodePort,
		})
	}
	switch serving.Settings.Exposure {
	case berthv1.ExposureNodePort:
		result.Spec.Type = corev1.ServiceTypeNodePort
	case berthv1.ExposureClusterLoadBalancer:
		template := serving.Direct.Service
		if template.LoadBalancerClass != "" {
			result.Spec.LoadBalancerClass = &template.LoadBalancerClass
		}
		result.Annotations = map[string]string{annotationOwned: strings.Join(slices.Sorted(maps.Keys(template.Annotations)), ",")}
		maps.Copy(result.Annotations, template.Annotations)
	// With exposure VirtualIP, Berth writes the addresses to the Service's status, so that kube-proxy forwards them.
	default:
		result.Spec.LoadBalancerClass = new(berthv1.ServiceClass)
		result.Spec.AllocateLoadBalancerNodePorts = new(false)
		for _, address := range serving.Addresses {
			result.Status.LoadBalancer.Ingress = append(result.Status.LoadBalancer.Ingress,
				corev1.LoadBalancerIngress{IP: address.IP.String(), IPMode: new(corev1.LoadBalancerIPModeVIP)})
		}
	}
	return result
}

// UsesClusterLoadBalancer reports whether a Service in front of proxies is for exposure ClusterLoadBalancer.
// Such a Service gets its address in the same way as a user's Service.
func UsesClusterLoadBalancer(service *corev1.Service) bool {
	_, marked := service.Annotations[annotationOwned]
	return marked
}

// CopyService copies the spec and the class's annotations from a desired Service to the stored one.
// It leaves the annotations of other controllers.
func CopyService(from, to *corev1.Service) {
	owned := func(service *corev1.Service) []string {
		return append(strings.Split(service.Annotations[annotationOwned], ","), annotationOwned)
	}
	to.Spec = from.Spec
	for _, key := range owned(to) {
		delete(to.Annotations, key)
	}
	for _, key := range owned(from) {
		if value, present := from.Annotations[key]; present {
			metav1.SetMetaDataAnnotation(&to.ObjectMeta, key, value)
		}
	}
}

// endpointSlice returns the Service's EndpointSlice for one IP family. The slice lists the proxies that serve.
func endpointSlice(service *corev1.Service, family corev1.IPFamily, proxies []Proxy) *discoveryv1.EndpointSlice {
	labels := maps.Clone(service.Labels)
	labels[discoveryv1.LabelServiceName] = service.Name
	labels[discoveryv1.LabelManagedBy] = berthv1.Group
	slice := &discoveryv1.EndpointSlice{
		ObjectMeta: metav1.ObjectMeta{
			Name:      service.Name + "-" + strings.ToLower(string(family)),
			Namespace: service.Namespace,
			Labels:    labels,
		},
		AddressType: discoveryv1.AddressType(family),
	}
	for _, port := range service.Spec.Ports {
		slice.Ports = append(slice.Ports, discoveryv1.EndpointPort{Name: &port.Name, Protocol: &port.Protocol, Port: &port.Port})
	}
	for _, proxy := range proxies {
		for _, ip := range IPs(proxy.Pod) {
			if !proxy.Serving || ip.Is4() != (family == corev1.IPv4Protocol) {
				continue
			}
			terminating := proxy.DeletionTimestamp != nil
			slice.Endpoints = append(slice.Endpoints, discoveryv1.Endpoint{
				Addresses:  []string{ip.String()},
				NodeName:   &proxy.Spec.NodeName,
				Conditions: discoveryv1.EndpointConditions{Ready: new(!terminating), Serving: new(true), Terminating: &terminating},
				TargetRef:  &corev1.ObjectReference{Kind: "Pod", Namespace: proxy.Namespace, Name: proxy.Name, UID: proxy.UID},
			})
		}
	}
	return slice
}
