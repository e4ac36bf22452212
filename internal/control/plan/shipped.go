package plan

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	berthv1 "github.com/berth-lb/berth/api/v1"
)

// ShippedLimits are the limits with which the operator creates the classes builtin, nginx and traefik.
func ShippedLimits() berthv1.Limits {
	return berthv1.Limits{
		ClaimsPerNamespace: new(int32(100)),
		Replicas:           new(int32(5)),
		Resources: berthv1.ComputeResources{
			corev1.ResourceCPU: resource.MustParse("4"), corev1.ResourceMemory: resource.MustParse("2Gi"),
		},
	}
}

// sharesLimits says that a class is one of the shipped ones, and that no admin has set it apart.
func sharesLimits(class *berthv1.LoadBalancerClass) bool {
	name := berthv1.Provider(class.Name)
	shipped := name == berthv1.ProviderBuiltin || slices.Contains(StockClasses(), name)
	return shipped && class.Annotations[berthv1.AnnotationOwnLimits] != "true"
}

// WithSharedLimits is a class with the limits that are in force for it. The shipped classes nginx and traefik take each limit that
// an admin has lowered in the class builtin, unless theirs was edited too. So a tenant cannot escape builtin by naming another class.
func WithSharedLimits(class *berthv1.LoadBalancerClass, all []*berthv1.LoadBalancerClass) (_ *berthv1.LoadBalancerClass, lowered bool) {
	i := slices.IndexFunc(all, func(each *berthv1.LoadBalancerClass) bool { return each.Name == berthv1.DefaultClassName })
	if i < 0 || class.Name == berthv1.DefaultClassName || !sharesLimits(class) || !sharesLimits(all[i]) {
		return class, false
	}
	shared := *class
	shared.Spec.Limits = *class.Spec.Limits.DeepCopy()
	limits, shipped, builtin := &shared.Spec.Limits, ShippedLimits(), all[i].Spec.Limits
	lower := func(own **int32, asShipped, theirs *int32) {
		if *own != nil && **own == *asShipped && theirs != nil && *theirs < **own {
			*own, lowered = theirs, true
		}
	}
	lower(&limits.ClaimsPerNamespace, shipped.ClaimsPerNamespace, builtin.ClaimsPerNamespace)
	lower(&limits.Replicas, shipped.Replicas, builtin.Replicas)
	for name, ceiling := range builtin.Resources {
		asShipped, isShipped := shipped.Resources[name]
		if isShipped && asShipped.Cmp(limits.Resources[name]) == 0 && ceiling.Cmp(asShipped) < 0 {
			limits.Resources[name], lowered = ceiling, true
		}
	}
	if limits.DrainTimeout == "" && isShorter(builtin.DrainTimeout, defaultDrainLimit) {
		limits.DrainTimeout, lowered = builtin.DrainTimeout, true
	}
	return &shared, lowered
}

// countedIn says under which class a namespace's claims of some class count. Those of the shipped classes count together.
func (b *builder) countedIn(className, namespace string) classInNamespace {
	class := b.classes[className]
	if class != nil && !b.Standalone && sharesLimits(class.Stored) {
		return classInNamespace{namespace: namespace}
	}
	return classInNamespace{class: className, namespace: namespace}
}
