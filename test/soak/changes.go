//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth-lb/berth/test/onlab"
	"github.com/berth-lb/berth/test/soak/judge"
	"github.com/berth-lb/berth/test/soak/schedule"
)

// createTenants creates what the frontends need: the classes, the pool, and each tenant's namespace, Secret and
// backends.
func (s *soak) createTenants(ctx context.Context) error {
	if err := s.apply(ctx, append(classManifests(), poolManifest(schedule.Initial(schedule.EditPool)))...); err != nil {
		return err
	}
	for _, tenant := range tenants() {
		s.secrets[tenant] = firstSecret
		secret, err := secretManifest(tenant, firstSecret, schedule.Initial(schedule.Certificate))
		if err != nil {
			return err
		}
		app := appManifest(tenant, schedule.Initial(schedule.Endpoints))
		if err := s.apply(ctx, namespaceManifest(tenant), secret, app, portsManifest(tenant)); err != nil {
			return err
		}
		for _, name := range []string{schedule.Blue, schedule.Green} {
			template := onlab.EchoPod(name)
			template.Spec.NodeName = backendNode
			pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: tenant, Name: name, Labels: template.Labels}, Spec: template.Spec}
			// A pod is refused until its namespace has a service account.
			if err := retry(ctx, func() error { return client.IgnoreAlreadyExists(s.api.Create(ctx, pod)) }); err != nil {
				return err
			}
		}
	}
	return nil
}

// change applies a change and records it with the judge. It does not wait for the change to take effect.
func (s *soak) change(ctx context.Context, change schedule.Change) error {
	s.logStep("%s", change)
	began := time.Now()
	err := s.write(ctx, change)
	s.judge.RecordChange(change, judge.Span{From: began, To: time.Now()})
	return err
}

func (s *soak) write(ctx context.Context, change schedule.Change) error {
	frontend := change.Frontend
	absent := change.Value == schedule.Absent
	switch change.Action {
	case schedule.AddClaim, schedule.AddGateway:
		return s.add(ctx, frontend)
	case schedule.Remove:
		return s.remove(ctx, frontend)
	case schedule.Route:
		if absent {
			return s.delete(ctx, routeManifest(frontend, changingHost, "", 0))
		}
		port, err := strconv.Atoi(change.Value)
		if err != nil {
			return err
		}
		return s.apply(ctx, routeManifest(frontend, changingHost, "ports", port))
	case schedule.Endpoints:
		return s.apply(ctx, appManifest(frontend.Tenant, change.Value))
	case schedule.Certificate:
		return s.renewCertificate(ctx, frontend.Tenant, change.Value)
	case schedule.BadRule:
		if absent {
			return s.delete(ctx, badRuleManifest(frontend))
		}
		return s.applyInvalid(ctx, badRuleManifest(frontend), "InvalidAccessRule")
	case schedule.Intrude:
		return s.setIntruder(ctx, frontend, absent)
	case schedule.EditPool:
		return s.apply(ctx, poolManifest(change.Value))
	case schedule.Roll:
		return s.apply(ctx, ownerManifest(frontend, change.Value, s.secrets[frontend.Tenant]))
	default:
		return fmt.Errorf("the schedule has the unknown change %q", change)
	}
}

// renewCertificate gives a tenant a new certificate. For an odd serial number it rewrites the current Secret. For an
// even number it moves the tenant's hosts to a new Secret, which the operators have to fetch.
func (s *soak) renewCertificate(ctx context.Context, tenant, serial string) error {
	number, err := strconv.Atoi(serial)
	if err != nil {
		return err
	}
	if number%2 == 0 {
		s.secrets[tenant] = firstSecret + "-" + serial
	}
	secret, err := secretManifest(tenant, s.secrets[tenant], serial)
	if err != nil {
		return err
	}
	manifests := []string{secret}
	for frontend := range s.frontends {
		switch {
		case frontend.Tenant != tenant:
		case frontend.Gateway:
			manifests = append(manifests, ownerManifest(frontend, "", s.secrets[tenant]))
		default:
			manifests = append(manifests, steadyManifest(frontend, s.secrets[tenant]))
		}
	}
	return s.apply(ctx, manifests...)
}

// setIntruder makes the other tenant ask for the victim's address and host, which Berth must refuse. If leave is set,
// it deletes those objects instead.
func (s *soak) setIntruder(ctx context.Context, victim schedule.Frontend, leave bool) error {
	manifests := intruderManifests(victim, s.frontends[victim].addresses[0])
	if leave {
		return s.delete(ctx, manifests...)
	}
	if err := s.applyInvalid(ctx, manifests[1], "NamespaceNotAllowed"); err != nil {
		return err
	}
	key, _, err := parse(manifests[0])
	if err != nil {
		return err
	}
	// The previous intruder's claim may still be waiting for its finalizer to be removed. A write to that claim would
	// be deleted with it, so skip the write.
	last := key.object()
	err = retry(ctx, func() error { return client.IgnoreNotFound(s.api.Get(ctx, key.name, last)) })
	if err != nil || last.GetDeletionTimestamp() != nil {
		return err
	}
	return s.applyInvalid(ctx, manifests[0], "AddressTaken")
}

// changeAndWait applies a change while there is no fault, and waits for it to take effect.
func (s *soak) changeAndWait(ctx context.Context, change schedule.Change) error {
	began := time.Now()
	if err := s.change(ctx, change); err != nil {
		return err
	}
	switch {
	case change.Action == schedule.Roll:
		err := s.awaitHealthy(ctx, restartTimes{proxiesOf(change.Frontend): began})
		s.judge.RecordChange(change, judge.Span{From: began, To: time.Now()})
		return err
	case slices.Contains([]schedule.Action{schedule.Route, schedule.Endpoints, schedule.Certificate, schedule.BadRule}, change.Action):
		// A timeout is ignored here. The judge reports a late change from the responses that still show the old value.
		if await(ctx, judge.Lag+judge.Slack, 50*time.Millisecond, func() error { return s.checkServed(change) }) == nil {
			s.judge.RecordServed(change, time.Now())
		}
		return context.Cause(ctx)
	default:
		return s.startTraffic(ctx)
	}
}

func (s *soak) checkServed(change schedule.Change) error {
	for _, frontend := range s.frontends {
		concerned := schedule.Change{Action: change.Action, Frontend: frontend.Frontend}.Subject() == change.Subject()
		if concerned && frontend.lastSeen(change.Action) != change.Value {
			return errors.New("it is not served yet")
		}
	}
	return nil
}
