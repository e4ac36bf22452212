//go:build linux

package main

import (
	"context"
	"fmt"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	berthv1 "github.com/berth-lb/berth/api/v1"
)

const (
	limitOperators = "--namespace berth-system set resources deployment/berth-operator --limits=cpu=100m,memory=100Mi --requests=memory=100Mi"
	freeOperators  = `--namespace berth-system patch deployment/berth-operator ` +
		`--patch={"spec":{"template":{"spec":{"containers":[{"name":"operator","resources":{"limits":null}}]}}}}`
	// trialSamples are enough to show that changes are served.
	trialSamples = 10
)

// createTeams makes namespaces with a claim and routes in each, and waits until all of it is served.
func (b *bench) createTeams(
	ctx context.Context, prefix string, count, routes, replicas int, resources *berthv1.Resources,
) ([]*routeSet, error) {
	began := time.Now()
	var routeSets []*routeSet
	for i := range count {
		name := fmt.Sprint(prefix, "-", i)
		s := &routeSet{claim: client.ObjectKey{Namespace: name, Name: "web"}, namespaces: []string{name}}
		claim := s.newClaim()
		claim.Spec.Replicas, claim.Spec.Resources = new(int32(replicas)), resources
		if err := createAll(ctx, b, namespace(name), claim); err != nil {
			return nil, err
		}
		if err := b.factory.grow(ctx, s, routes); err != nil {
			return nil, err
		}
		routeSets = append(routeSets, s)
	}
	b.Progress("%d claims and %d Ingresses exist", count, count*routes)
	if err := b.awaitClaims(ctx, replicas, routeSets...); err != nil {
		return nil, err
	}
	if err := b.awaitServed(ctx, routeSets...); err != nil {
		return nil, err
	}
	b.Progress("%.0f s after the first was created, every claim is Ready with %d proxies, and every Ingress has its status and answers",
		time.Since(began).Seconds(), replicas)
	return routeSets, nil
}

func (b *bench) ensureTenants(ctx context.Context) (err error) {
	if b.tenants == nil {
		b.tenants, err = b.createTeams(ctx, "team", b.teams, b.teamRoutes, shippedReplicas, nil)
	}
	return err
}

// measureLimits checks that operators with CPU and memory limits can build everything, and can serve changes after a restart.
func (b *bench) measureLimits(ctx context.Context) error {
	if err := b.restartOperators(ctx, nil, limitOperators); err != nil {
		return err
	}
	if err := b.ensureTenants(ctx); err != nil {
		return b.withOperatorState(ctx, err)
	}
	built, err := b.tryChanges(ctx, "having built it all")
	if err != nil {
		return b.withOperatorState(ctx, err)
	}
	if err := b.restartOperators(ctx, b.tenants[0]); err != nil {
		return b.withOperatorState(ctx, err)
	}
	restarted, err := b.tryChanges(ctx, "after a restart")
	if err != nil {
		return b.withOperatorState(ctx, err)
	}
	fmt.Println()
	// Every way to miss this target has returned above.
	fmt.Printf("Met: with %d routes and %d claims, operators limited to 100m and 100Mi served every change "+
		"and were never killed; their peak RSS is %s\n\n",
		b.teams*b.teamRoutes, b.teams, max(built, restarted))
	return nil
}

// tryChanges times a few changes of the first tenant, and returns the operators' peak RSS.
// It fails if an operator has been killed.
func (b *bench) tryChanges(ctx context.Context, when string) (size, error) {
	timed, err := b.factory.timeBoth(ctx, b.tenants[0], pace{trialSamples, b.pause, b.seriesTime}, b.settle)
	if err != nil {
		return 0, err
	}
	peak, err := b.peak(ctx, component("operator"))
	if err != nil {
		return 0, err
	}
	b.Progress("%s: %s; an operator's peak RSS is %s", when, timed, peak)
	return peak, nil
}

// withOperatorState adds an operator's crash, if there was one, to the error of a failed wait.
func (b *bench) withOperatorState(ctx context.Context, failure error) error {
	// With no list there is nothing to add.
	pods, _ := b.pods(ctx, component("operator"))
	if ended := checkNoRestarts(pods); ended != nil {
		return fmt.Errorf("%w; and %w", failure, ended)
	}
	return failure
}
