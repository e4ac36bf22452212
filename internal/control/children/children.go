// Package children builds the Kubernetes objects that run a load balancer's proxies in Berth's namespace: a Deployment,
// a Service and so on. These objects are the load balancer's children. The package also explains why a proxy pod cannot run.
// It does no I/O. The operator writes the objects, and package status puts the explanations in conditions.
//
// The package uses these terms:
//
//   - A live object is the one that is stored in the cluster now, and a desired object is the one to store.
//   - A candidate is a node that a load balancer selects for its proxies. An obstacle is why a candidate cannot serve.
//   - A node is off the network if it is not connected to the load balancer's network.
//   - A proxy is active if it takes requests and has not been told to stop.
//   - A revision is one version of a Deployment's pod template.
//   - An alias is a Service in a Gateway's namespace that points to the proxies.
//   - A serving load balancer is one whose plan has a [plan.Serving], which describes what to run.
//
// Start with Render in children.go. The other files cover:
//
//   - deployment.go, service.go and budget.go: the objects that Render returns
//   - candidates.go and placement.go: which nodes can run a proxy, and how many replicas fit
//   - rollout.go: when a rollout must keep an old proxy
//   - proxy.go and scheduling.go: whether a proxy pod serves, and why it cannot run
//   - hosts.go, hostpod.go and ports.go: exposure HostNetwork, which has one Deployment for each node
//   - alias.go: the Service in a Gateway's namespace that points to the proxies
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

// Options has the operator's settings that apply to the children of every load balancer.
type Options struct {
	Namespace        string
	Image            string
	ImagePullPolicy  corev1.PullPolicy
	ImagePullSecrets []string
	PriorityClass    string
	// Registry is the prefix of the engines' images. If it is empty, the prefix of Image is used.
	Registry string
	// GatewayAliases gives each Gateway a Service in its own namespace. See Alias.
	GatewayAliases bool
	// ClusterDomain is the cluster's DNS domain, which those Services need. The default is cluster.local.
	ClusterDomain string
}

// Children has the objects of one load balancer. The objects have no owner references. With owner references, a cascading
// delete would remove them while a claim still uses them, and so would a restore, which changes the owner's UID.
type Children struct {
	Deployment *appsv1.Deployment
	Budget     *policyv1.PodDisruptionBudget
	Service    *corev1.Service
	Slices     []*discoveryv1.EndpointSlice
	// IngressClass is nil for a Gateway's own load balancer, and if another controller's IngressClass already has the
	// name.
	IngressClass *networkingv1.IngressClass
}

// Render returns the children of a serving load balancer. The argument live is its current Deployment, or nil.
// With exposure HostNetwork, Render sets only the IngressClass, and PlanHosts returns the Deployments.
func Render(options Options, balancer *plan.Balancer, proxies []Proxy, candidates []Candidate, live *appsv1.Deployment) Children {
	meta := childMeta(options, balancer)
	serving := balancer.Serving
	children := Children{IngressClass: IngressClass(options, balancer)}
	if serving.Settings.Exposure == berthv1.ExposureHostNetwork {
		return children
	}
	// If no node is on the network of a virtual IP, the proxies may run on any node. The speakers then report what is wrong,
	// and an address of the other IP family may still be served.
	if serving.Direct == nil && AllOffNetwork(candidates) {
		candidates = slices.Clone(candidates)
		for i := range candidates {
			candidates[i].Obstacle = nil
		}
	}
	replicas := Replicas(serving, proxies, candidates)
	if live != nil {
		replicas = max(replicas, ReplicasToKeep(serving, proxies, live))
		// Do not scale up before the larger proxies are replaced, or the namespace could exceed its limits.
		if hasLargerProxies(serving, proxies, live) {
			replicas = min(replicas, max(*live.Spec.Replicas, 1))
		}
	}
	children.Deployment = deployment(options, meta, serving, replicas, excludedNodes(candidates, proxies, live))
	children.Budget = budget(meta)
	children.Service = service(meta, serving)
	for _, family := range children.Service.Spec.IPFamilies {
		children.Slices = append(children.Slices, endpointSlice(children.Service, family, proxies))
	}
	return children
}

// IngressClass returns the IngressClass of a serving load balancer of any provider.
// It returns nil for a Gateway's own load balancer, and if another controller's IngressClass already has the name.
func IngressClass(options Options, balancer *plan.Balancer) *networkingv1.IngressClass {
	if balancer.Serving.IngressClassName == "" {
		return nil
	}
	return &networkingv1.IngressClass{
		ObjectMeta: metav1.ObjectMeta{Name: balancer.Serving.IngressClassName, Labels: childMeta(options, balancer).Labels},
		Spec:       networkingv1.IngressClassSpec{Controller: berthv1.IngressController},
	}
}

// childMeta returns the name, namespace and labels that a load balancer's children share.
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

// selector selects the proxy pods of the load balancer whose children have this name.
func selector(name string) *metav1.LabelSelector {
	return &metav1.LabelSelector{MatchLabels: map[string]string{berthv1.LabelLoadBalancer: name}}
}

// IsNeeded reports whether a serving load balancer still needs an object that has its label.
// A change of provider, exposure or IP families can leave a child that is no longer needed.
func IsNeeded(serving *plan.Serving, child metav1.Object) bool {
	onHosts := serving.Settings.Exposure == berthv1.ExposureHostNetwork
	switch typed := child.(type) {
	case *discoveryv1.EndpointSlice:
		return serving.Remote == nil && !onHosts && slices.Contains(serving.Families(), corev1.IPFamily(typed.AddressType))
	case *networkingv1.IngressClass:
		return typed.Name == serving.IngressClassName
	case *rbacv1.Role, *rbacv1.RoleBinding:
		return serving.Remote == nil
	case *appsv1.Deployment, *corev1.Service, *policyv1.PodDisruptionBudget:
		return serving.Remote == nil && IsOnHost(child) == onHosts
	}
	return true
}

// ownProxyNames returns the names of the pods that belong to the load balancer's current claim.
// It omits the proxies of an earlier claim, which may still be draining.
func ownProxyNames(balancer *plan.Balancer, proxies []*corev1.Pod) (names []string) {
	claim := balancer.Claim.Stored
	for _, pod := range proxies {
		if pod.Labels[berthv1.LabelClaimNamespace] == claim.Namespace && pod.Labels[berthv1.LabelClaimName] == claim.Name {
			names = append(names, pod.Name)
		}
	}
	return names
}

// LogAccess returns a Role and a RoleBinding that let a claim's namespace read the logs of that claim's proxies, and nothing else.
func LogAccess(options Options, balancer *plan.Balancer, proxies []*corev1.Pod) (*rbacv1.Role, *rbacv1.RoleBinding) {
	claim := balancer.Claim.Stored
	meta := childMeta(options, balancer)
	meta.Name += "-logs"
	names := ownProxyNames(balancer, proxies)
	role := &rbacv1.Role{ObjectMeta: meta}
	// A rule with no names would cover every pod.
	if len(names) > 0 {
		role.Rules = []rbacv1.PolicyRule{{
			APIGroups:     []string{""},
			Resources:     []string{"pods/log"},
			Verbs:         []string{"get"},
			ResourceNames: names,
		}}
	}
	return role, &rbacv1.RoleBinding{
		ObjectMeta: meta,
		RoleRef:    rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "Role", Name: meta.Name},
		Subjects:   []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: claim.Namespace, Name: berthv1.LogsAccount}},
	}
}
