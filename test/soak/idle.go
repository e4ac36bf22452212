//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/test/onlab"
	"github.com/berth-lb/berth/test/soak/judge"
)

// minWriteGap is how long Berth must have written nothing before an idle period begins.
const minWriteGap = 5 * time.Second

// checkIdle changes nothing for a while. It then checks that Berth wrote nothing in that time, and leaked nothing.
func (s *soak) checkIdle(ctx context.Context, length time.Duration) error {
	// A timeout is ignored here. If the writes never stop, the judge reports them below.
	_ = await(ctx, time.Minute, 2*time.Second, func() error {
		writes, err := writesByBerth(time.Now().Add(-minWriteGap))
		if slices.ContainsFunc(writes, func(w judge.Write) bool { return w.Resource != "leases" }) {
			return errors.New("writes go on")
		}
		return err
	})
	s.logStep("resting for %s", length)
	idle := judge.Span{From: time.Now(), To: time.Now().Add(length)}
	if err := sleep(ctx, length); err != nil {
		return err
	}
	writes, err := writesByBerth(s.auditedUntil)
	if err != nil {
		return err
	}
	s.auditedUntil = idle.To
	s.judge.CheckWrites(writes, idle)
	err = s.measure(ctx, func(usage judge.Usage) { s.judge.CheckUsage(time.Now(), usage) })
	s.reportBreaches()
	return err
}

func writesByBerth(since time.Time) ([]judge.Write, error) {
	calls, err := onlab.CallsByBerth(since)
	var writes []judge.Write
	for _, call := range calls {
		if call.IsWrite() {
			writes = append(writes, judge.Write{
				At: call.Received, Verb: call.Verb, URI: call.RequestURI, Name: call.ObjectRef.Name,
				Namespace: call.ObjectRef.Namespace, Resource: call.ObjectRef.Resource, Subresource: call.ObjectRef.Subresource,
			})
		}
	}
	return writes, err
}

// listObjects names the objects in Berth's namespace, and all LoadBalancers and IngressClasses. It leaves out events.
// It also leaves out the operators' and speakers' pods and their EndpointSlices, which Kubernetes may replace.
func (s *soak) listObjects(ctx context.Context) ([]string, error) {
	var listed string
	err := retry(ctx, func() (err error) {
		listed, err = onlab.Run("sh", "-ec", `
			kinds=$(kubectl api-resources --namespaced --verbs=list,delete -o name | grep -vE '^(events|pods$|endpoints$)' | paste -s -d , -)
			kubectl get "$kinds",loadbalancers,ingressclasses --namespace "$0" -o name \
				--selector endpointslice.kubernetes.io/managed-by!=endpointslice-controller.k8s.io
			kubectl get pods --namespace "$0" --selector 'app.kubernetes.io/component notin (operator,speaker)' -o name`, onlab.SystemNamespace)
		return err
	})
	return strings.Split(listed, "\n"), err
}

// checkNothingLeft returns an error if an address or an object of a deleted frontend remains.
func (s *soak) checkNothingLeft(ctx context.Context, before []string) error {
	var pool berthv1.AddressPool
	if err := s.api.Get(ctx, client.ObjectKey{Name: sharedName}, &pool); err != nil {
		return err
	}
	if pool.Status.Used != 0 {
		return fmt.Errorf("the pool has %d addresses in use", pool.Status.Used)
	}
	for _, address := range poolAddresses() {
		if hosts := s.observed.responders(address); len(hosts) > 0 {
			return fmt.Errorf("%v answer for %s", hosts, address)
		}
	}
	var claims berthv1.LoadBalancerClaimList
	if err := s.api.List(ctx, &claims); err != nil {
		return err
	}
	for _, claim := range claims.Items {
		if slices.Contains(tenants(), claim.Namespace) {
			return fmt.Errorf("claim %s/%s is left, with the finalizers %q", claim.Namespace, claim.Name, claim.Finalizers)
		}
	}
	var services corev1.ServiceList
	if err := s.api.List(ctx, &services); err != nil {
		return err
	}
	for _, service := range services.Items {
		if slices.Contains(tenants(), service.Namespace) && strings.HasSuffix(service.Name, judge.AliasSuffix) {
			return fmt.Errorf("a Gateway's Service, %s/%s, is left", service.Namespace, service.Name)
		}
	}
	after, err := s.listObjects(ctx)
	if left := judge.LeftoverObjects(before, after); err == nil && len(left) > 0 {
		return fmt.Errorf("these are left: %q", left)
	}
	return err
}
