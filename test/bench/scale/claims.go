//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/test/bench/rig"
)

const (
	// Each claim's client sends crowdRequests requests, with crowdPause between them.
	crowdRequests = 50
	crowdPause    = 200 * time.Millisecond
)

func (b *bench) measureClaims(ctx context.Context) error {
	// Three nodes of two cores cannot grant hundreds of proxies the default 50m.
	modest := &berthv1.Resources{
		Requests: berthv1.ComputeResources{corev1.ResourceCPU: resource.MustParse("10m"), corev1.ResourceMemory: resource.MustParse("20Mi")},
	}
	routeSets, err := b.createTeams(ctx, "tenant", b.claims, 1, b.replicas, modest)
	if err != nil {
		return err
	}
	if err := b.settle(ctx); err != nil {
		return err
	}
	failures := askAllAtOnce(ctx, routeSets)
	operator, operatorErr := b.peak(ctx, component("operator"))
	speaker, speakerErr := b.peak(ctx, component("speaker"))
	proxy, proxyErr := b.peak(ctx, component("proxy"))
	if len(failures) > 0 {
		b.Progress("one of the failures: %v", failures[0])
	}
	fmt.Println()
	b.judge(len(failures) == 0, "%d claims were asked at once, and %d of %d requests failed; the target is none",
		len(routeSets), len(failures), len(routeSets)*crowdRequests)
	if err := errors.Join(operatorErr, speakerErr, proxyErr); err != nil {
		return err
	}
	b.Progress("the highest peak RSS is %s for an operator, %s for a speaker and %s for a proxy", operator, speaker, proxy)
	return nil
}

// askAllAtOnce sends requests to all claims at the same time, each on a new connection, and returns the failures.
func askAllAtOnce(ctx context.Context, routeSets []*routeSet) []error {
	failures := make([][]error, len(routeSets))
	var clients sync.WaitGroup
	for i, s := range routeSets {
		clients.Go(func() {
			asker := newProber(s.front)
			asker.transport.DisableKeepAlives = true
			// One deadline covers all requests, so that an unreachable claim does not cost a timeout for each.
			ctx, cancel := context.WithTimeout(ctx, rig.WaitLimit)
			defer cancel()
			for range crowdRequests {
				if err := errors.Join(asker.check(ctx, s.routes[0]), rig.Sleep(ctx, crowdPause)); err != nil {
					failures[i] = append(failures[i], err)
				}
			}
		})
	}
	clients.Wait()
	return slices.Concat(failures...)
}
