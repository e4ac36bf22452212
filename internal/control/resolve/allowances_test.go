package resolve_test

import (
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/control/resolve"
	"github.com/berth-lb/berth/internal/control/snapshot"
)

func listOf[T any](t *testing.T, format string, values ...any) []*T {
	t.Helper()
	object := new(T)
	err := yaml.UnmarshalStrict(fmt.Appendf(nil, format, values...), object)
	if err != nil {
		t.Fatal(err)
	}
	return []*T{object}
}

func snapshotWithOneClaim(t *testing.T) snapshot.Snapshot {
	return snapshot.Snapshot{
		Classes: listOf[berthv1.LoadBalancerClass](t, `{metadata: {name: builtin}}`),
		Pools:   listOf[berthv1.AddressPool](t, `{metadata: {name: lan}, spec: {addresses: [192.0.2.1]}}`),
		Claims:  listOf[berthv1.LoadBalancerClaim](t, `{metadata: {namespace: shop, name: web}}`),
		Nodes:   listOf[corev1.Node](t, `{metadata: {name: node1}}`),
	}
}

func TestQuotaUsageMakesANewPlanOnlyIfAnAnswerChanges(t *testing.T) {
	const quota = `{metadata: {namespace: shop, name: compute}, spec: {hard: {pods: 10}}, status: {used: {pods: %d}}}`
	base, resolver := snapshotWithOneClaim(t), resolve.NewResolver(namespace)
	last := resolver.Cluster(&base, nil, time.Time{})
	for _, step := range []struct {
		used               int
		replanned, refused bool
	}{{10, true, true}, {9, false, true}, {10, false, true}, {8, true, false}, {2, false, false}} {
		snap := base
		snap.Quotas = listOf[corev1.ResourceQuota](t, quota, step.used)
		unchanged := last.IsUnchangedByQuotas(snap.Quotas)
		next := resolver.Cluster(&snap, nil, time.Time{})
		claim := next.Plan.Claims[0]
		replanned := claim != last.Plan.Claims[0]
		if replanned != step.replanned || unchanged == replanned || (claim.Problem != nil) != step.refused {
			t.Errorf("%+v: unchanged is %t, replanned is %t, and the problem is %v", step, unchanged, replanned, claim.Problem)
		}
		last = next
	}
}

func TestADeletedClaimsProxyCountsWhileItsNodeIsReachable(t *testing.T) {
	snap := snapshotWithOneClaim(t)
	snap.Pods = listOf[corev1.Pod](t, `{metadata: {labels: {berth.dev/claim-namespace: shop, berth.dev/claim-name: old}},
  spec: {nodeName: node1, containers: [{resources: {requests: {cpu: 2}}}]}}`)
	problem := resolve.Cluster(&snap, namespace, nil, time.Time{}).Plan.Claims[0].Problem
	if problem == nil || !problem.Waiting {
		t.Errorf("beside the old proxy, the problem is %v", problem)
	}
	snap.Nodes = listOf[corev1.Node](t, `{metadata: {name: node1}, status: {conditions: [{type: Ready, status: Unknown}]}}`)
	problem = resolve.Cluster(&snap, namespace, nil, time.Time{}).Plan.Claims[0].Problem
	if problem != nil {
		t.Errorf("with its node lost, the problem is %v", problem)
	}
}
