// Package v1 defines the kinds of berth.dev/v1, and the names of Berth's labels, annotations and conditions.
// The operator, the CLI and `berth run` all use it.
//
// Read claim.go first, and then settings.go, class.go, pool.go and loadbalancer.go. Most of the names are in names.go.
//
// Users read the comments on the types and fields, in `kubectl explain` and in the API reference.
// After changing one, run `make generate`.
//
// +kubebuilder:object:generate=true
// +groupName=berth.dev
package v1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// The API group and its kinds.
const (
	Group      = "berth.dev"
	Version    = "v1"
	APIVersion = Group + "/" + Version

	KindAddressPool       = "AddressPool"
	KindLoadBalancer      = "LoadBalancer"
	KindLoadBalancerClaim = "LoadBalancerClaim"
	KindLoadBalancerClass = "LoadBalancerClass"

	// KindService and KindGateway are the other kinds that can own a LoadBalancer.
	KindService = "Service"
	KindGateway = "Gateway"
)

// AddToScheme registers Berth's four kinds and their lists.
func AddToScheme(scheme *runtime.Scheme) error {
	version := schema.GroupVersion{Group: Group, Version: Version}
	scheme.AddKnownTypes(version,
		&AddressPool{}, &AddressPoolList{},
		&LoadBalancer{}, &LoadBalancerList{},
		&LoadBalancerClaim{}, &LoadBalancerClaimList{},
		&LoadBalancerClass{}, &LoadBalancerClassList{},
	)
	metav1.AddToGroupVersion(scheme, version)
	return nil
}
