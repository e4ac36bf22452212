//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/test/bench/rig"
	"github.com/berth-lb/berth/test/onlab"
)

const (
	poolSize = 150
	// shippedReplicas is the default number of operators, and of a claim's proxies.
	shippedReplicas = 2
	// longWaitLimit is for thousands of objects, or hundreds of pods.
	longWaitLimit = 6 * time.Minute
)

// poolAddress is the nth of the pool.
func poolAddress(n int) netip.Addr { return netip.AddrFrom4([4]byte{198, 18, 0, byte(100 + n)}) }

// nodePort is a port of node1.
func nodePort(port int32) netip.AddrPort {
	return netip.AddrPortFrom(netip.AddrFrom4([4]byte{198, 18, 0, 11}), uint16(port))
}

func (b *bench) install(ctx context.Context) error {
	if err := rig.Kubectl(ctx, "apply -f deploy/install.yaml",
		"--namespace berth-system rollout status deployment/berth-operator",
		"--namespace berth-system rollout status daemonset/berth-speaker"); err != nil {
		return err
	}
	if err := rig.Await(ctx, "the default class", func() error {
		return b.Get(ctx, client.ObjectKey{Name: string(berthv1.ProviderBuiltin)}, &berthv1.LoadBalancerClass{})
	}); err != nil {
		return err
	}
	pool := &berthv1.AddressPool{ObjectMeta: metav1.ObjectMeta{Name: "lan"}}
	pool.Spec.Addresses = append(pool.Spec.Addresses, fmt.Sprintf("%s-%s", poolAddress(0), poolAddress(poolSize-1)))
	return createAll(ctx, b, pool)
}

// podSet is the pods of one program.
type podSet struct {
	namespace string
	labels    client.MatchingLabels
}

func component(name string) podSet {
	return podSet{onlab.SystemNamespace, client.MatchingLabels{"app.kubernetes.io/component": name}}
}

func proxiesIn(namespace string) podSet {
	return podSet{onlab.SystemNamespace, client.MatchingLabels{berthv1.LabelClaimNamespace: namespace}}
}

func (b *bench) pods(ctx context.Context, set podSet) ([]corev1.Pod, error) {
	var list corev1.PodList
	err := b.List(ctx, &list, client.InNamespace(set.namespace), set.labels)
	return list.Items, err
}

func isReady(pod corev1.Pod) bool {
	return pod.DeletionTimestamp == nil && len(pod.Status.ContainerStatuses) == 1 && pod.Status.ContainerStatuses[0].Ready
}

// awaitPods waits until the set has exactly count pods, and all are ready.
func (b *bench) awaitPods(ctx context.Context, set podSet, count int) error {
	return rig.Await(ctx, fmt.Sprintf("%d pods with %v", count, set.labels), func() error {
		pods, err := b.pods(ctx, set)
		if err != nil {
			return err
		}
		if err := checkNoRestarts(pods); err != nil {
			return err
		}
		all := len(pods)
		if ready := len(slices.DeleteFunc(pods, func(pod corev1.Pod) bool { return !isReady(pod) })); ready != count || all != count {
			return fmt.Errorf("%d of %d are ready", ready, all)
		}
		return nil
	})
}

func checkNoRestarts(pods []corev1.Pod) error {
	for _, pod := range pods {
		for _, status := range pod.Status.ContainerStatuses {
			for _, ended := range []*corev1.ContainerStateTerminated{status.LastTerminationState.Terminated, status.State.Terminated} {
				if ended != nil && pod.DeletionTimestamp == nil {
					return fmt.Errorf("the container of pod %s ended: %s, exit code %d", pod.Name, ended.Reason, ended.ExitCode)
				}
			}
		}
	}
	return nil
}

// size is in bytes.
type size int64

const mebibyte size = 1 << 20

func (s size) String() string { return fmt.Sprintf("%.1f MiB", float64(s)/float64(mebibyte)) }

// peak is the highest peak RSS among the pods. A restart is an error, since it would have erased a peak.
func (b *bench) peak(ctx context.Context, set podSet) (size, error) {
	pods, err := b.pods(ctx, set)
	err = errors.Join(err, checkNoRestarts(pods))
	if err != nil {
		return 0, err
	}
	if len(pods) == 0 {
		return 0, fmt.Errorf("no pod has the labels %v", set.labels)
	}
	var highest size
	for _, pod := range pods {
		if !isReady(pod) {
			return 0, fmt.Errorf("pod %s is not ready", pod.Name)
		}
		bytes, err := rig.PeakRSS(pod)
		if err != nil {
			return 0, err
		}
		highest = max(highest, size(bytes))
	}
	return highest, nil
}

func (b *bench) scaleOperators(ctx context.Context, replicas int) error {
	if err := rig.Kubectl(ctx, fmt.Sprint("--namespace berth-system scale deployment/berth-operator --replicas=", replicas)); err != nil {
		return err
	}
	return b.awaitPods(ctx, component("operator"), replicas)
}

// restartOperators stops the operators, runs the kubectl commands, and starts new operators.
// If s is not nil, it then waits until a new route is served and has its status.
func (b *bench) restartOperators(ctx context.Context, s *routeSet, commands ...string) error {
	if err := b.scaleOperators(ctx, 0); err != nil {
		return err
	}
	if err := errors.Join(rig.Kubectl(ctx, commands...), b.scaleOperators(ctx, shippedReplicas)); err != nil || s == nil {
		return err
	}
	witness := *s
	witness.routes = nil
	if err := b.factory.grow(ctx, &witness, 1); err != nil {
		return err
	}
	if err := b.awaitServed(ctx, &witness); err != nil {
		return err
	}
	return b.factory.remove(ctx, witness.routes)
}

func (s *routeSet) newClaim() *berthv1.LoadBalancerClaim {
	return &berthv1.LoadBalancerClaim{ObjectMeta: metav1.ObjectMeta{Namespace: s.claim.Namespace, Name: s.claim.Name}}
}

// awaitClaims waits until the claims and all their proxies are ready, and records each claim's address.
func (b *bench) awaitClaims(ctx context.Context, replicas int, routeSets ...*routeSet) error {
	for _, s := range routeSets {
		err := rig.AwaitWithin(ctx, "claim "+s.claim.String(), longWaitLimit, time.Second, func() error {
			var claim berthv1.LoadBalancerClaim
			if err := b.Get(ctx, s.claim, &claim); err != nil {
				return err
			}
			if !meta.IsStatusConditionTrue(claim.Status.Conditions, berthv1.ConditionReady) || len(claim.Status.Addresses) == 0 {
				return fmt.Errorf("it is not Ready: %v", meta.FindStatusCondition(claim.Status.Conditions, berthv1.ConditionReady))
			}
			address, err := netip.ParseAddr(claim.Status.Addresses[0])
			s.front = netip.AddrPortFrom(address, 80)
			return err
		})
		if err != nil {
			return err
		}
		if err := b.awaitPods(ctx, proxiesIn(s.claim.Namespace), replicas); err != nil {
			return err
		}
	}
	return nil
}

// awaitServed waits until every Ingress has an address in its status, and answers.
func (b *bench) awaitServed(ctx context.Context, routeSets ...*routeSet) error {
	for _, s := range routeSets {
		// One at a time, since a list of thousands would slow the writes that it waits for.
		for _, r := range s.routes {
			err := rig.AwaitWithin(ctx, "the status of Ingress "+r.name, longWaitLimit, 500*time.Millisecond, func() error {
				var ingress networkingv1.Ingress
				err := b.Get(ctx, client.ObjectKey{Namespace: r.namespace, Name: r.name}, &ingress)
				if err == nil && len(ingress.Status.LoadBalancer.Ingress) == 0 {
					err = errors.New("it has no address")
				}
				return err
			})
			if err != nil {
				return err
			}
		}
		if err := s.awaitRoutes(ctx); err != nil {
			return err
		}
	}
	return nil
}

// settle waits until the machine's cores are mostly idle. If they stay busy, it prints a warning and returns no error.
func (b *bench) settle(ctx context.Context) error {
	const quiet, tries = 0.3, 20
	var busy float64
	for range tries {
		before, beforeErr := rig.BusyTicks()
		slept := rig.Sleep(ctx, time.Second)
		after, afterErr := rig.BusyTicks()
		if err := errors.Join(beforeErr, slept, afterErr); err != nil {
			return err
		}
		busy = after.ShareSince(before)
		if busy < quiet {
			return nil
		}
	}
	b.Progress("WARNING: the cores are still %.0f%% busy, so the next figure is not that of a quiet machine", 100*busy)
	return nil
}
