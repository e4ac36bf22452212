// Package v1 holds the kinds of berth.dev/v1. Its comments are the
// `kubectl explain` manual.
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

// AddToScheme registers the four kinds.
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
