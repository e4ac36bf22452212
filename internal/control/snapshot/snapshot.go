// Package snapshot is the input of every decision: the Kubernetes objects that Berth reads.
package snapshot

import (
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	policyv1 "k8s.io/api/policy/v1"
	rbacv1 "k8s.io/api/rbac/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/control/translate/gateway"
)

// World holds the objects of a cluster, or of a folder of manifests, at one moment. Its objects and slices are shared
// with their source, so they are only read. A kind that has not changed has the same slice as in the last snapshot.
type World struct {
	// Revision is the latest resource version that the cache had seen.
	Revision uint64

	Claims         []*berthv1.LoadBalancerClaim
	Classes        []*berthv1.LoadBalancerClass
	Pools          []*berthv1.AddressPool
	LoadBalancers  []*berthv1.LoadBalancer
	Namespaces     []*corev1.Namespace
	Nodes          []*corev1.Node
	Ingresses      []*networkingv1.Ingress
	IngressClasses []*networkingv1.IngressClass
	Services       []*corev1.Service
	EndpointSlices []*discoveryv1.EndpointSlice
	// PodAddresses has the pods of every namespace that have an address and have not ended. Of most, only the name and addresses are kept.
	PodAddresses []*corev1.Pod
	// Secrets and HeaderMaps may lack those of other namespaces that nothing refers to.
	Secrets []*corev1.Secret
	// SecretsHidden says that the reader may not list Secrets, so routes take those that they name to be in order. The operator never sets it.
	SecretsHidden bool
	// HeaderMaps are every namespace's ConfigMaps. One that cannot be a list of headers has no data but its ca.crt.
	HeaderMaps []*corev1.ConfigMap
	// Quotas change often, so the cache signals their changes apart from the rest.
	Quotas []*corev1.ResourceQuota
	// ServiceCIDRs is empty before Kubernetes 1.33.
	ServiceCIDRs []*networkingv1.ServiceCIDR

	// GatewayAPI has nothing of a kind whose CRD is not installed.
	GatewayAPI gateway.Objects

	// These are of Berth's own namespace.
	Pods        []*corev1.Pod
	Deployments []*appsv1.Deployment
	Budgets     []*policyv1.PodDisruptionBudget
	ConfigMaps  []*corev1.ConfigMap
	// LimitRanges is empty while they may not be read, as during an upgrade.
	LimitRanges []*corev1.LimitRange
	// Roles and RoleBindings are empty while they may not be read, as during an upgrade. Nothing that serves depends on them.
	Roles        []*rbacv1.Role
	RoleBindings []*rbacv1.RoleBinding
}
