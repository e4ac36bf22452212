// Package children is the provider whose proxies are pods in Berth's namespace. It
// is pure: it says which objects a load balancer needs, and what its pods' state means.
package children

import (
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	policyv1 "k8s.io/api/policy/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/control/plan"
)

// Names that the install and the operator agree on.
const (
	LabelComponent = "app.kubernetes.io/component"
	// FeedName names the feed's Service, ConfigMap and Secret.
	FeedName       = "berth-feed"
	ServiceAccount = "berth-proxy"
)

// Options are the same for every load balancer.
type Options struct {
	Namespace        string
	Image            string
	ImagePullPolicy  corev1.PullPolicy
	ImagePullSecrets []string
	PriorityClass    string
	// Registry is the prefix of the engines' images. Empty means that of Image.
	Registry string
	// GatewayAliases gives each Gateway a Service in its namespace. ClusterDomain, by default cluster.local, ends the name that it leads to.
	GatewayAliases bool
	ClusterDomain  string
}

// Children are the objects of one load balancer. They have no owner references:
// those would let a cascading delete take them from under a claim, and break in a restore.
type Children struct {
	Deployment *appsv1.Deployment
	Budget     *policyv1.PodDisruptionBudget
	Service    *corev1.Service
	Slices     []*discoveryv1.EndpointSlice
	// IngressClass is nil if another controller has the name.
	IngressClass *networkingv1.IngressClass
}

// Render gives the children of a serving load balancer. Live is its Deployment, if it has one.
// With exposure HostNetwork only the IngressClass is set, and PlanHosts gives the rest.
func Render(options Options, balancer *plan.Balancer, proxies []Proxy, sites []Site, live *appsv1.Deployment) Children {
	meta, serving := childMeta(options, balancer), balancer.Serving
	children := Children{IngressClass: IngressClass(options, balancer)}
	if serving.Settings.Exposure == berthv1.ExposureHostNetwork {
		return children
	}
	// With nowhere better to go they run anywhere: the speakers then say what is wrong, and another family may still serve.
	if serving.Direct == nil && !slices.ContainsFunc(sites, func(site Site) bool { return !site.OffNetwork() }) {
		sites = slices.Clone(sites)
		for i := range sites {
			sites[i].Obstacle = nil
		}
	}
	replicas := Replicas(serving, proxies, sites)
	if live != nil {
		replicas = max(replicas, ReplicasToKeep(serving, proxies, live))
		if hasLargerProxies(serving, proxies, live) {
			replicas = min(replicas, max(*live.Spec.Replicas, 1))
		}
	}
	children.Deployment = deployment(options, meta, serving, replicas, excluded(sites, proxies, live))
	children.Budget = budget(meta)
	children.Service = service(meta, serving)
	for _, family := range children.Service.Spec.IPFamilies {
		children.Slices = append(children.Slices, endpointSlice(children.Service, family, proxies))
	}
	return children
}

// IngressClass is a serving load balancer's, whatever its provider, or nil if another controller has the name.
func IngressClass(options Options, balancer *plan.Balancer) *networkingv1.IngressClass {
	if balancer.Serving.IngressClassName == "" {
		return nil
	}
	return &networkingv1.IngressClass{
		ObjectMeta: metav1.ObjectMeta{Name: balancer.Serving.IngressClassName, Labels: childMeta(options, balancer).Labels},
		Spec:       networkingv1.IngressClassSpec{Controller: berthv1.IngressController},
	}
}

func childMeta(options Options, balancer *plan.Balancer) metav1.ObjectMeta {
	name := plan.ChildName(balancer.Object.Name)
	return metav1.ObjectMeta{Name: name, Namespace: options.Namespace, Labels: map[string]string{
		"app.kubernetes.io/name":    "berth",
		LabelComponent:              "proxy",
		berthv1.LabelManagedBy:      berthv1.ManagedByBerth,
		berthv1.LabelLoadBalancer:   name,
		berthv1.LabelClaimNamespace: balancer.Claim.Stored.Namespace,
		berthv1.LabelClaimName:      balancer.Claim.Stored.Name,
	}}
}

func selector(name string) *metav1.LabelSelector {
	return &metav1.LabelSelector{MatchLabels: map[string]string{berthv1.LabelLoadBalancer: name}}
}

// Wants says whether a child that carries a serving load balancer's label is still of use to it.
func Wants(serving *plan.Serving, child metav1.Object) bool {
	onHosts := serving.Settings.Exposure == berthv1.ExposureHostNetwork
	switch typed := child.(type) {
	case *discoveryv1.EndpointSlice:
		return serving.Remote == nil && !onHosts && slices.Contains(serving.Families(), corev1.IPFamily(typed.AddressType))
	case *networkingv1.IngressClass:
		return typed.Name == serving.IngressClassName
	case *rbacv1.Role, *rbacv1.RoleBinding:
		return serving.Remote == nil
	case *appsv1.Deployment, *corev1.Service, *policyv1.PodDisruptionBudget:
		return serving.Remote == nil && OnHost(child) == onHosts
	}
	return true
}

// namesOf leaves out an earlier claim's proxies, which may still be draining.
func namesOf(balancer *plan.Balancer, proxies []*corev1.Pod) (names []string) {
	claim := balancer.Claim.Stored
	for _, pod := range proxies {
		if pod.Labels[berthv1.LabelClaimNamespace] == claim.Namespace && pod.Labels[berthv1.LabelClaimName] == claim.Name {
			names = append(names, pod.Name)
		}
	}
	return names
}

// LogAccess lets a claim's namespace read the logs of that claim's proxies, and nothing else.
func LogAccess(options Options, balancer *plan.Balancer, proxies []*corev1.Pod) (*rbacv1.Role, *rbacv1.RoleBinding) {
	meta, claim := childMeta(options, balancer), balancer.Claim.Stored
	meta.Name += "-logs"
	names := namesOf(balancer, proxies)
	role := &rbacv1.Role{ObjectMeta: meta}
	// A rule with no names would cover every pod.
	if len(names) > 0 {
		role.Rules = []rbacv1.PolicyRule{{APIGroups: []string{""}, Resources: []string{"pods/log"}, Verbs: []string{"get"}, ResourceNames: names}}
	}
	return role, &rbacv1.RoleBinding{
		ObjectMeta: meta,
		RoleRef:    rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "Role", Name: meta.Name},
		Subjects:   []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: claim.Namespace, Name: berthv1.LogsAccount}},
	}
}
