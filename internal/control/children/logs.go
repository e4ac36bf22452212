package children

import (
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/control/plan"
)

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
