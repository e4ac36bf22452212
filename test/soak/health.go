//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/test/onlab"
	"github.com/berth-lb/berth/test/soak/judge"
	"github.com/berth-lb/berth/test/soak/schedule"
)

const (
	// recoveryTimeout is longer than the kubelet's longest wait before it restarts a container.
	recoveryTimeout = 6 * time.Minute
	// minHealthyTime is how long the cluster must stay healthy to count as recovered. It is longer than a speaker's
	// hold-down.
	minHealthyTime = 1500 * time.Millisecond
)

// restartTimes maps the name of a pod, node or group to the time after which its containers must have started. A pod's
// status stays ready for a while after a fault, so only the start time shows that the pod is running again.
type restartTimes map[string]time.Time

func (r restartTimes) of(pod corev1.Pod) time.Time {
	return slices.MaxFunc([]time.Time{r[pod.Name], r[pod.Spec.NodeName], r[groupOf(pod)]}, time.Time.Compare)
}

// proxiesOf returns the name of the group that a frontend's proxy pods belong to.
func proxiesOf(frontend schedule.Frontend) string { return "proxy of " + frontend.String() }

func roleOf(pod corev1.Pod) string { return pod.Labels["app.kubernetes.io/component"] }

// groupOf returns a pod's group: "operator", "speaker", "backend", or a result of proxiesOf.
func groupOf(pod corev1.Pod) string {
	switch {
	case pod.Namespace != onlab.SystemNamespace:
		return "backend"
	case roleOf(pod) == "proxy":
		return proxiesOf(schedule.Frontend{
			Tenant: pod.Labels[berthv1.LabelClaimNamespace],
			Name:   strings.TrimPrefix(pod.Labels[berthv1.LabelClaimName], "gateway."),
		})
	default:
		return roleOf(pod)
	}
}

// groups returns how many pods each group should have.
func (s *soak) groups() map[string]int {
	groups := map[string]int{"operator": 2, "speaker": 3}
	if len(s.written) > 0 {
		groups["backend"] = 2 * len(tenants())
	}
	for frontend := range s.frontends {
		groups[proxiesOf(frontend)] = 2
	}
	return groups
}

// pods lists the operators, the speakers, the backends, and the proxies of the frontends that exist.
func (s *soak) pods(ctx context.Context) ([]corev1.Pod, error) {
	var all corev1.PodList
	err := s.api.List(ctx, &all)
	groups := s.groups()
	return slices.DeleteFunc(all.Items, func(pod corev1.Pod) bool {
		return groups[groupOf(pod)] == 0 || pod.Namespace != onlab.SystemNamespace && !slices.Contains(tenants(), pod.Namespace)
	}), err
}

func (s *soak) lease(ctx context.Context) (coordinationv1.LeaseSpec, error) {
	var lease coordinationv1.Lease
	err := s.api.Get(ctx, client.ObjectKey{Namespace: onlab.SystemNamespace, Name: "berth-operator"}, &lease)
	return lease.Spec, err
}

func (s *soak) leader(ctx context.Context, pods []corev1.Pod) (corev1.Pod, error) {
	lease, err := s.lease(ctx)
	if err != nil {
		return corev1.Pod{}, err
	}
	holder := ptr.Deref(lease.HolderIdentity, "")
	for _, pod := range pods {
		if strings.HasPrefix(holder, pod.Name) {
			return pod, nil
		}
	}
	return corev1.Pod{}, fmt.Errorf("the lease is held by %q", holder)
}

// awaitHealthy waits until the cluster has fully recovered from a fault or a change. If it never does, later checks
// would be meaningless, so awaitHealthy returns an error that ends the run.
func (s *soak) awaitHealthy(ctx context.Context, restarted restartTimes) error {
	began := time.Now()
	err := s.startTraffic(ctx)
	if err == nil {
		var healthy time.Time
		err = await(ctx, recoveryTimeout, 500*time.Millisecond, func() error {
			if err := errors.Join(s.checkPods(ctx, restarted), s.checkFrontends(ctx)); err != nil {
				healthy = time.Time{}
				return err
			}
			if healthy.IsZero() {
				healthy = time.Now()
			}
			if time.Since(healthy) < minHealthyTime {
				return errors.New("health comes and goes")
			}
			return s.checkLeaseRenewed(ctx, began)
		})
	}
	if err != nil && ctx.Err() == nil {
		s.judge.RecordBreach(judge.Recovers, time.Now(), "the cluster", "%v", err)
	}
	return err
}

// checkLeaseRenewed returns an error unless an operator has renewed the lease since the given time. Without a leader, a
// healthy status may simply be stale.
func (s *soak) checkLeaseRenewed(ctx context.Context, since time.Time) error {
	lease, err := s.lease(ctx)
	if err == nil && (lease.RenewTime == nil || lease.RenewTime.Time.Before(since)) {
		return errors.New("no operator renews the lease")
	}
	return err
}

func (s *soak) checkPods(ctx context.Context, restarted restartTimes) error {
	var nodes corev1.NodeList
	if err := s.api.List(ctx, &nodes); err != nil {
		return err
	}
	if len(nodes.Items) != 3 || slices.ContainsFunc(nodes.Items, func(node corev1.Node) bool { return !onlab.NodeIsReady(node) }) {
		return errors.New("there are not three ready nodes")
	}
	pods, err := s.pods(ctx)
	if err != nil {
		return err
	}
	found := map[string]int{}
	for _, pod := range pods {
		if err := onlab.CheckRunning(pod, restarted.of(pod)); err != nil {
			return err
		}
		found[groupOf(pod)]++
	}
	for group, want := range s.groups() {
		if found[group] != want {
			return fmt.Errorf("%d pods are a %s, want %d", found[group], group, want)
		}
	}
	return nil
}

// checkFrontends returns an error unless every frontend is highly available and its holders are the nodes that answer
// on the LAN.
func (s *soak) checkFrontends(ctx context.Context) error {
	var balancers berthv1.LoadBalancerList
	if err := s.api.List(ctx, &balancers); err != nil {
		return err
	}
	holders := map[string]string{}
	for _, lb := range balancers.Items {
		for _, holder := range lb.Status.Holders {
			holders[holder.Address] = holder.Node
		}
	}
	for _, frontend := range s.frontends {
		o, err := s.readStatus(ctx, frontend.Frontend)
		if err != nil {
			return err
		}
		if !o.ready || !o.highlyAvailable {
			return fmt.Errorf("%s has %+v", o.Name, o.conditions)
		}
		for _, address := range frontend.addresses {
			if hosts, reported := s.observed.responders(address), holders[address.String()]; !slices.Equal(hosts, []string{reported}) {
				return fmt.Errorf("the status says that %q holds %s, and %v answer", reported, address, hosts)
			}
		}
	}
	return nil
}
