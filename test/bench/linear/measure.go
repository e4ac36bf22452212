package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/procfs"
	networkingv1 "k8s.io/api/networking/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/cluster/cache"
	"github.com/berth-lb/berth/internal/control/snapshot"
	"github.com/berth-lb/berth/test/bench/controlplane"
)

const (
	waitLimit = time.Hour
	changes   = 9
	// hurriedFor is how long the operator reconciles more often for a new load balancer that is not ready.
	// With no kubelet, none gets ready.
	hurriedFor = time.Minute
	// The operator is idle when it uses under a twentieth of a core for quietFor.
	// That is longer than its pause between reconciles.
	quietFor = 2500 * time.Millisecond
)

func measure(ctx context.Context, o options, claims int) (_ result, err error) {
	ctx, cancel := context.WithTimeout(ctx, waitLimit)
	defer cancel()
	environment := controlplane.New()
	config, err := environment.Start()
	if err != nil {
		return result{}, err
	}
	defer func() { err = errors.Join(err, environment.Stop()) }()
	api, err := client.NewWithWatch(config, client.Options{Scheme: cache.NewScheme()})
	if err != nil {
		return result{}, err
	}
	if err := controlplane.Install(ctx, api); err != nil {
		return result{}, err
	}
	if err := fill(ctx, api, o, claims); err != nil {
		return result{}, err
	}

	ctx, stop := context.WithCancelCause(ctx)
	var parts sync.WaitGroup
	defer parts.Wait()
	defer stop(nil)
	t := &trial{api: api, seen: cache.New(api, controlplane.Namespace, func() {}), result: result{claims: claims, routes: claims * o.routes}}
	parts.Go(func() { t.seen.Run(ctx) })
	if !t.seen.WaitForSync(ctx) {
		return result{}, context.Cause(ctx)
	}
	folder, err := os.MkdirTemp("", "berth-linear")
	if err != nil {
		return result{}, err
	}
	defer os.RemoveAll(folder)
	operator, err := controlplane.Operator(ctx, environment, o.operator, folder)
	if err == nil {
		err = operator.Start()
	}
	if err != nil {
		return result{}, err
	}
	parts.Go(func() { stop(errors.Join(errors.New("the operator has stopped"), operator.Wait())) })
	if err := t.run(ctx, operator.Process.Pid); err != nil {
		return result{}, errors.Join(err, context.Cause(ctx))
	}
	return t.result, nil
}

// trial is the measuring of one size.
type trial struct {
	result
	api      client.WithWatch
	seen     *cache.Cache
	operator procfs.Proc
}

func (t *trial) run(ctx context.Context, pid int) (err error) {
	began := time.Now()
	t.operator, err = procfs.NewProc(pid)
	if err != nil {
		return err
	}
	if err := wait.PollUntilContextCancel(ctx, 200*time.Millisecond, true, func(context.Context) (bool, error) {
		return converged(t.seen.Snapshot(), t.claims), nil
	}); err != nil {
		return fmt.Errorf("it never converged: %w", err)
	}
	t.converge = time.Since(began)
	t.cpu, err = t.cpuTime()
	if err != nil {
		return err
	}
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(hurriedFor - time.Since(lastProvisioned(t.seen.Snapshot()))):
	}
	var times []time.Duration
	for i := range changes {
		if err := t.awaitIdle(ctx); err != nil {
			return fmt.Errorf("the operator never came to rest: %w", err)
		}
		took, err := t.timeChange(ctx, newIngress(teamName(i%t.claims), fmt.Sprint("new-", i), 1))
		if err != nil {
			return err
		}
		times = append(times, took)
	}
	slices.Sort(times)
	status, err := t.operator.NewStatus()
	t.change, t.peakBytes = times[changes/2], int64(status.VmHWM)
	return err
}

// converged reports whether the operator has done all that it can without a kubelet.
// Every claim then has its address, children and certificate, and its routes are accepted.
func converged(world *snapshot.Snapshot, claims int) bool {
	ingresses := 0
	for _, claim := range world.Claims {
		for _, condition := range []string{berthv1.ConditionRoutesAccepted, berthv1.ConditionCertificateIssued} {
			if !meta.IsStatusConditionTrue(claim.Status.Conditions, condition) {
				return false
			}
		}
		ingresses += int(claim.Status.Ingresses)
	}
	// The install has some of each, so these are counted by their label.
	return len(world.Claims) == claims && countChildren(world.Deployments) == claims && countChildren(world.RoleBindings) == claims &&
		ingresses == len(world.Ingresses) && !slices.ContainsFunc(world.Ingresses, lacksAddress)
}

// lastProvisioned returns when the newest LoadBalancer was created. It rounds up, because Kubernetes stores whole seconds.
func lastProvisioned(world *snapshot.Snapshot) time.Time {
	return slices.MaxFunc(world.LoadBalancers, func(x, y *berthv1.LoadBalancer) int {
		return x.CreationTimestamp.Compare(y.CreationTimestamp.Time)
	}).CreationTimestamp.Add(time.Second)
}

func countChildren[P client.Object](objects []P) (count int) {
	for _, object := range objects {
		if object.GetLabels()[berthv1.LabelLoadBalancer] != "" {
			count++
		}
	}
	return count
}

func lacksAddress(ingress *networkingv1.Ingress) bool {
	return len(ingress.Status.LoadBalancer.Ingress) == 0
}

func (t *trial) cpuTime() (time.Duration, error) {
	stat, err := t.operator.Stat()
	return time.Duration(stat.CPUTime() * float64(time.Second)), err
}

func (t *trial) awaitIdle(ctx context.Context) error {
	last := -quietFor
	return wait.PollUntilContextCancel(ctx, quietFor, true, func(context.Context) (bool, error) {
		used, err := t.cpuTime()
		idle := used-last < quietFor/20
		last = used
		return idle, err
	})
}

func (t *trial) timeChange(ctx context.Context, ingress *networkingv1.Ingress) (time.Duration, error) {
	cached := &client.ListOptions{Raw: &metav1.ListOptions{ResourceVersion: "0"}}
	watcher, err := t.api.Watch(ctx, &networkingv1.IngressList{}, cached,
		client.InNamespace(ingress.Namespace), client.MatchingFields{"metadata.name": ingress.Name})
	if err != nil {
		return 0, err
	}
	defer watcher.Stop()
	began := time.Now()
	if err := t.api.Create(ctx, ingress); err != nil {
		return 0, err
	}
	for event := range watcher.ResultChan() {
		if event.Type == watch.Error {
			return 0, apierrors.FromObject(event.Object)
		}
		if stored, isIngress := event.Object.(*networkingv1.Ingress); isIngress && !lacksAddress(stored) {
			return time.Since(began), nil
		}
	}
	return 0, fmt.Errorf("the watch ended before Ingress %s/%s had an address", ingress.Namespace, ingress.Name)
}
