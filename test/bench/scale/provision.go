//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/version"
	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/test/bench/rig"
)

const (
	provisionTarget    = 1.5
	provisionNamespace = "provision"
	// firstNodePort is in the lowest 86, which Kubernetes gives out last, so that no claim's health check takes one.
	firstNodePort = 30010
)

// launch is a set of objects to create, and the address and path that should then answer.
type launch struct {
	objects []client.Object
	// front is zero for a claim whose address is still to be chosen.
	front netip.AddrPort
	path  string
	pods  podSet
}

// proxyRequests are a proxy's defaults, which also set its share of a busy core.
func proxyRequests() corev1.ResourceRequirements {
	return corev1.ResourceRequirements{
		Requests: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("50m"), corev1.ResourceMemory: resource.MustParse("50Mi")},
	}
}

// claimLaunch returns the launch of a claim. If named is set, the claim asks for a specific address.
func claimLaunch(round int, backend *route, named bool) launch {
	claim := &berthv1.LoadBalancerClaim{ObjectMeta: metav1.ObjectMeta{Namespace: provisionNamespace, Name: fmt.Sprint("web-", round)}}
	var front netip.AddrPort
	if named {
		front = netip.AddrPortFrom(poolAddress(poolSize-1-round), 80)
		claim.Name, claim.Spec.Addresses = fmt.Sprint("named-", round), berthv1.Addresses{front.Addr().String()}
	}
	claim.Spec.DefaultBackend = &berthv1.Backend{Service: berthv1.ServiceBackend{Name: backend.name, Port: berthv1.ServicePort{Number: 80}}}
	pods := proxiesIn(provisionNamespace)
	pods.labels[berthv1.LabelClaimName] = claim.Name
	return launch{[]client.Object{claim}, front, "/", pods}
}

// plainLaunch runs the proxy's program with no feed, where all it does is answer /healthz.
func plainLaunch(round int, probed bool) launch {
	const path = "/healthz"
	port, admin := int32(firstNodePort+2*round), intstr.FromInt32(routing.AdminPort)
	container := corev1.Container{
		Name:      "plain",
		Image:     "localhost/berth:" + version.Release,
		Command:   []string{"/usr/bin/berth-proxy"},
		Resources: proxyRequests(),
	}
	if probed {
		port++
		container.ReadinessProbe = &corev1.Probe{
			ProbeHandler:  corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Path: path, Port: admin}},
			PeriodSeconds: 1,
		}
	}
	plain := deployment(provisionNamespace, fmt.Sprint("plain-", port), shippedReplicas,
		corev1.PodSpec{Containers: []corev1.Container{container}})
	service := &corev1.Service{ObjectMeta: plain.ObjectMeta, Spec: corev1.ServiceSpec{
		Type:     corev1.ServiceTypeNodePort,
		Selector: plain.Spec.Template.Labels,
		Ports:    []corev1.ServicePort{{Port: 80, TargetPort: admin, NodePort: port}},
	}}
	return launch{[]client.Object{plain, service}, nodePort(port), path, podSet{provisionNamespace, plain.Spec.Template.Labels}}
}

// measureProvisioning times how soon a new claim answers, compared with a plain Deployment.
// It deletes nothing until the end, so that no deletion slows a launch.
func (b *bench) measureProvisioning(ctx context.Context) error {
	home := namespace(provisionNamespace)
	if err := createAll(ctx, b, home); err != nil {
		return err
	}
	backend, err := b.factory.prepare(ctx, &routeSet{namespaces: []string{home.Name}}, 1)
	if err != nil {
		return err
	}
	titles := []string{"Claim", "Deployment", "Deployment with a readiness probe", "Claim that names its address"}
	times := make([][]time.Duration, len(titles))
	for round := range b.rounds {
		launches := []launch{
			claimLaunch(round, backend[0], false), plainLaunch(round, false), plainLaunch(round, true), claimLaunch(round, backend[0], true),
		}
		for step := range launches {
			i := (round + step) % len(launches)
			taken, err := b.timeLaunch(ctx, launches[i])
			if err != nil {
				return fmt.Errorf("%s: %w", titles[i], err)
			}
			times[i] = append(times[i], taken)
		}
		b.Progress("round %d of %d, in ms: claim %s, Deployment %s, with a probe %s, named address %s",
			round+1, b.rounds, millis(times[0][round]), millis(times[1][round]), millis(times[2][round]), millis(times[3][round]))
	}
	ours, peer := rig.Median(times[0]).Seconds(), min(rig.Median(times[1]), rig.Median(times[2])).Seconds()
	fmt.Print("\n| From creation to the first 200 | Median | Best | Worst | Ratio to the quicker Deployment |\n|---|---|---|---|---|\n")
	for i, title := range titles {
		median := rig.Median(times[i]).Seconds()
		fmt.Printf("| %s | %.2f s | %.2f s | %.2f s | %.2f |\n", title, median,
			slices.Min(times[i]).Seconds(), slices.Max(times[i]).Seconds(), median/peer)
	}
	fmt.Println()
	ratio := ours / peer
	b.judge(ratio <= provisionTarget,
		"a claim's first 200 takes %.2f s, %.2f times as long as the quicker Deployment's; the target is at most %.1f",
		ours, ratio, provisionTarget)

	if err := b.Delete(ctx, home); err != nil {
		return err
	}
	return errors.Join(b.awaitPods(ctx, proxiesIn(home.Name), 0), b.awaitPods(ctx, podSet{namespace: home.Name}, 0))
}

func (b *bench) timeLaunch(ctx context.Context, l launch) (time.Duration, error) {
	check := func() (err error) {
		if !l.front.IsValid() {
			l.front, err = b.frontOf(ctx, client.ObjectKeyFromObject(l.objects[0]))
			if err != nil {
				return err
			}
		}
		_, err = newRedialingProber(l.front).get(ctx, "provision.bench.test", l.path)
		return err
	}
	if check() == nil {
		return 0, fmt.Errorf("%s answered before anything was created", l.front)
	}
	// The kubelet and kube-proxy work in one-second cycles. A random pause starts each launch at a different point in them.
	if err := errors.Join(b.settle(ctx), rig.Sleep(ctx, rand.N(time.Second))); err != nil {
		return 0, err
	}
	began := time.Now()
	if err := createAll(ctx, b, l.objects...); err != nil {
		return 0, err
	}
	taken, err := poll(ctx, began, check)
	if err != nil {
		return 0, err
	}
	return taken, b.awaitPods(ctx, l.pods, shippedReplicas)
}

func (b *bench) frontOf(ctx context.Context, key client.ObjectKey) (netip.AddrPort, error) {
	var claim berthv1.LoadBalancerClaim
	if err := b.Get(ctx, key, &claim); err != nil {
		return netip.AddrPort{}, err
	}
	if len(claim.Status.Addresses) == 0 {
		return netip.AddrPort{}, fmt.Errorf("claim %s has no address", key)
	}
	address, err := netip.ParseAddr(claim.Status.Addresses[0])
	return netip.AddrPortFrom(address, 80), err
}
