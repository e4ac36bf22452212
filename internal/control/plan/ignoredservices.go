package plan

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/control/translate/annotations"
)

// This file explains why a Service of type LoadBalancer is not Berth's, when no other controller seems to serve it either.

// IgnoredService is a Service of type LoadBalancer that has no address, and whose author may expect one from Berth.
type IgnoredService struct {
	Stored *corev1.Service
	// Problem says what would make Berth serve the Service.
	Problem *fault.Fault
	// HasOtherController is true if another controller serves other Services of the same loadBalancerClass.
	// That controller may only be slow.
	HasOtherController bool
}

// IsUnserved reports whether nothing else will serve the Service or report on it.
// A claim's status reports on the Service that exposes its proxies.
func (s IgnoredService) IsUnserved() bool {
	return !s.HasOtherController && !IsChildName(s.Stored.Name)
}

// cloudFinalizer is the finalizer that a cloud's controller adds to a Service before it creates the load balancer.
const cloudFinalizer = "service.kubernetes.io/load-balancer-cleanup"

// findIgnoredServices returns the ignored Services, sorted by name. The argument has the Services that Berth serves.
func (b *builder) findIgnoredServices(planned []*Service) (ignored []IgnoredService) {
	isServed := map[*corev1.Service]bool{}
	for _, service := range planned {
		isServed[service.Stored] = true
	}
	classesOfOthers := map[string]bool{}
	for _, stored := range b.Services {
		if stored.Spec.Type != corev1.ServiceTypeLoadBalancer || isServed[stored] || stored.DeletionTimestamp != nil {
			continue
		}
		if len(stored.Status.LoadBalancer.Ingress) > 0 || slices.Contains(stored.Finalizers, cloudFinalizer) {
			classesOfOthers[ptr.Deref(stored.Spec.LoadBalancerClass, "")] = true
		} else if problem := b.explainIgnored(stored); problem != nil {
			ignored = append(ignored, IgnoredService{Stored: stored, Problem: problem})
		}
	}
	for i, each := range ignored {
		ignored[i].HasOtherController = classesOfOthers[ptr.Deref(each.Stored.Spec.LoadBalancerClass, "")]
	}
	slices.SortFunc(ignored, func(x, y IgnoredService) int { return byName(x.Stored, y.Stored) })
	return ignored
}

// explainIgnored says why Berth does not serve a Service. It returns nil if the Service names another controller's class.
func (b *builder) explainIgnored(service *corev1.Service) *fault.Fault {
	// The API server refuses any change of loadBalancerClass while the Service has type LoadBalancer.
	const recreate = "delete the Service and create it with spec.loadBalancerClass: " + berthv1.ServiceClass
	if class := service.Spec.LoadBalancerClass; class != nil {
		if !b.isMistakenServiceClass(*class) {
			return nil
		}
		return fault.New(ReasonWrongClass, "Berth ignores the Service, since its loadBalancerClass is %q", *class).WithRemedy(recreate)
	}
	if open := b.describeOpenPools(service.Namespace); open != "" {
		return fault.New(ReasonNoDefaultPool, "the Service has no loadBalancerClass, and no pool of namespace %s serves such Services",
			service.Namespace).WithRemedy("%s, or ask an admin to set defaultForServices: true on one of: %s", recreate, open)
	}
	remedy := "ask an admin to create one with defaultForServices: true"
	if slices.ContainsFunc(b.pools, func(p *pool) bool { return p.Spec.DefaultForServices }) {
		remedy = "ask an admin to add the namespace to the namespaceSelector of a pool that has defaultForServices: true"
	}
	return fault.New(ReasonNoDefaultPool, "no AddressPool serves namespace %s", service.Namespace).WithRemedy("%s", remedy)
}

// isMistakenServiceClass reports whether a loadBalancerClass that is not Berth's was probably meant to be.
func (b *builder) isMistakenServiceClass(class string) bool {
	class = strings.ToLower(class)
	return strings.Contains(class, "berth") || annotations.IsSimilar(class, berthv1.ServiceClass) ||
		b.classes[class] != nil || b.poolNamed(class) != nil
}
