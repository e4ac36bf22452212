// Package snapshot defines the input of every decision: the Kubernetes objects that Berth reads.
// The cluster cache, the CLI and `berth run` each fill in a Snapshot, and package resolve turns it into a plan and route tables.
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

// Snapshot has the objects of a cluster, or of a folder of manifests, at one moment.
// Its objects and slices are shared with their source, so callers must not modify them.
// If no object of a kind has changed, that kind has the same slice as in the previous snapshot.
type Snapshot struct {
	// Revision is the latest resource version that the operator's cache of the cluster had seen.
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
	// PodAddresses has the pods of every namespace that have an address and have not ended.
	// Most of these pods are trimmed to their name and addresses.
	PodAddresses []*corev1.Pod
	// Secrets may lack a Secret that is outside Berth's namespace and that nothing refers to.
	Secrets []*corev1.Secret
	// SecretsHidden is true if the user may not list Secrets. Translation then assumes that every Secret named by a route is valid.
	// The operator never sets it.
	SecretsHidden bool
	// RouteConfigMaps has the ConfigMaps of every namespace, from which routes take headers and CAs. Like Secrets, it may lack
	// objects that nothing refers to. A ConfigMap whose data cannot be a list of headers is trimmed to its key ca.crt.
	RouteConfigMaps []*corev1.ConfigMap
	// Quotas change often, so the cache signals their changes separately from other changes.
	Quotas []*corev1.ResourceQuota
	// ServiceCIDRs is empty before Kubernetes 1.33.
	ServiceCIDRs []*networkingv1.ServiceCIDR

	// GatewayAPI has an empty list for each kind whose CRD is not installed.
	GatewayAPI gateway.Objects

	// The remaining fields have only objects of Berth's own namespace.
	Pods        []*corev1.Pod
	Deployments []*appsv1.Deployment
	Budgets     []*policyv1.PodDisruptionBudget
	ConfigMaps  []*corev1.ConfigMap
	// LimitRanges is empty while Berth lacks the right to read LimitRanges, as during an upgrade.
	LimitRanges []*corev1.LimitRange
	// Roles and RoleBindings are empty while Berth lacks the right to read them, as during an upgrade.
	// Serving traffic does not depend on them.
	Roles        []*rbacv1.Role
	RoleBindings []*rbacv1.RoleBinding
}
