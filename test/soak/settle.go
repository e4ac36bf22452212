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
	// recovery outlasts the kubelet's longest wait before it restarts a container.
	recovery = 6 * time.Minute
	// steady is how long health must last. It outlasts a speaker's hold-down.
	steady = 1500 * time.Millisecond
)

// restarts says since when containers must have started, by the name of their pod, node or group.
// After a fault their status stays as it was for a while, so nothing else shows that they are back.
type restarts map[string]time.Time

func (r restarts) of(pod corev1.Pod) time.Time {
	return slices.MaxFunc([]time.Time{r[pod.Name], r[pod.Spec.NodeName], r[groupOf(pod)]}, time.Time.Compare)
}

func proxiesOf(site schedule.Site) string { return "proxy of " + site.String() }

func roleOf(pod corev1.Pod) string { return pod.Labels["app.kubernetes.io/component"] }

// groupOf is "operator", "speaker", "backend", or what proxiesOf gives.
func groupOf(pod corev1.Pod) string {
	switch {
	case pod.Namespace != onlab.SystemNamespace:
		return "backend"
	case roleOf(pod) == "proxy":
		return proxiesOf(schedule.Site{Tenant: pod.Labels[berthv1.LabelClaimNamespace], Name: strings.TrimPrefix(pod.Labels[berthv1.LabelClaimName], "gateway.")})
	default:
		return roleOf(pod)
	}
}

// groups says how many pods each group should have.
func (s *soak) groups() map[string]int {
	groups := map[string]int{"operator": 2, "speaker": 3}
	if len(s.written) > 0 {
		groups["backend"] = 2 * len(tenants())
	}
	for site := range s.sites {
		groups[proxiesOf(site)] = 2
	}
	return groups
}

// pods lists the operators, the speakers, the backends, and the proxies of the sites that exist.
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

// settle waits until nothing is left of a fault or a change. If that never comes, later verdicts would mean nothing, so the run ends.
func (s *soak) settle(ctx context.Context, restarted restarts) error {
	began := time.Now()
	err := s.startTraffic(ctx)
	if err == nil {
		var healthy time.Time
		err = await(ctx, recovery, 500*time.Millisecond, func() error {
			if err := errors.Join(s.checkPods(ctx, restarted), s.checkSites(ctx)); err != nil {
				healthy = time.Time{}
				return err
			}
			if healthy.IsZero() {
				healthy = time.Now()
			}
			if time.Since(healthy) < steady {
				return errors.New("health comes and goes")
			}
			return s.checkLed(ctx, began)
		})
	}
	if err != nil && ctx.Err() == nil {
		s.judge.Broke(judge.Recovers, time.Now(), "the cluster", "%v", err)
	}
	return err
}

// checkLed tells a status that is true from one that nobody has been there to change.
func (s *soak) checkLed(ctx context.Context, since time.Time) error {
	lease, err := s.lease(ctx)
	if err == nil && (lease.RenewTime == nil || lease.RenewTime.Time.Before(since)) {
		return errors.New("no operator renews the lease")
	}
	return err
}

func (s *soak) checkPods(ctx context.Context, restarted restarts) error {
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

// checkSites passes if every site is highly available, and its status agrees with the LAN.
func (s *soak) checkSites(ctx context.Context) error {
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
	for _, site := range s.sites {
		o, err := s.owner(ctx, site.Site)
		if err != nil {
			return err
		}
		if !o.ready || !o.highlyAvailable {
			return fmt.Errorf("%s has %+v", o.Name, o.conditions)
		}
		for _, address := range site.addresses {
			if hosts, said := s.sights.answerers(address), holders[address.String()]; !slices.Equal(hosts, []string{said}) {
				return fmt.Errorf("the status says that %q holds %s, and %v answer", said, address, hosts)
			}
		}
	}
	return nil
}
