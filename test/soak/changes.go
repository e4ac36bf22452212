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

// createTenants writes what the sites stand on.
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
		if err := s.apply(ctx, namespaceManifest(tenant), secret, appManifest(tenant, schedule.Initial(schedule.Endpoints)), portsManifest(tenant)); err != nil {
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

// change makes an edit, and waits for nothing.
func (s *soak) change(ctx context.Context, change schedule.Change) error {
	s.step("%s", change)
	began := time.Now()
	err := s.write(ctx, change)
	s.judge.Changed(change, judge.Span{From: began, To: time.Now()})
	return err
}

func (s *soak) write(ctx context.Context, change schedule.Change) error {
	site, absent := change.Site, change.Value == schedule.Absent
	switch change.Action {
	case schedule.AddClaim, schedule.AddGateway:
		return s.add(ctx, site)
	case schedule.Remove:
		return s.remove(ctx, site)
	case schedule.Route:
		if absent {
			return s.delete(ctx, routeManifest(site, changingHost, "", 0))
		}
		port, err := strconv.Atoi(change.Value)
		if err != nil {
			return err
		}
		return s.apply(ctx, routeManifest(site, changingHost, "ports", port))
	case schedule.Endpoints:
		return s.apply(ctx, appManifest(site.Tenant, change.Value))
	case schedule.Certificate:
		return s.renew(ctx, site.Tenant, change.Value)
	case schedule.BadRule:
		if absent {
			return s.delete(ctx, badRuleManifest(site))
		}
		return s.applyBad(ctx, badRuleManifest(site), "InvalidAccessRule")
	case schedule.Intrude:
		return s.intrude(ctx, site, absent)
	case schedule.EditPool:
		return s.apply(ctx, poolManifest(change.Value))
	case schedule.Roll:
		return s.apply(ctx, ownerManifest(site, change.Value, s.secrets[site.Tenant]))
	default:
		return fmt.Errorf("the schedule has the unknown change %q", change)
	}
}

// renew rewrites a tenant's Secret for an odd serial number. For an even one, its hosts move to a new Secret, which the operators have to fetch.
func (s *soak) renew(ctx context.Context, tenant, serial string) error {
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
	for site := range s.sites {
		switch {
		case site.Tenant != tenant:
		case site.Gateway:
			manifests = append(manifests, ownerManifest(site, "", s.secrets[tenant]))
		default:
			manifests = append(manifests, steadyManifest(site, s.secrets[tenant]))
		}
	}
	return s.apply(ctx, manifests...)
}

func (s *soak) intrude(ctx context.Context, victim schedule.Site, leave bool) error {
	manifests := intruderManifests(victim, s.sites[victim].addresses[0])
	if leave {
		return s.delete(ctx, manifests...)
	}
	if err := s.applyBad(ctx, manifests[1], "NamespaceNotAllowed"); err != nil {
		return err
	}
	key, _, err := parse(manifests[0])
	if err != nil {
		return err
	}
	// The last intruder's finalizer may be waiting for an operator, and a write to that claim would go with it.
	last := key.object()
	if err := retry(ctx, func() error { return client.IgnoreNotFound(s.api.Get(ctx, key.name, last)) }); err != nil || last.GetDeletionTimestamp() != nil {
		return err
	}
	return s.applyBad(ctx, manifests[0], "AddressTaken")
}

// changeInCalm makes an edit, and waits for its effect.
func (s *soak) changeInCalm(ctx context.Context, change schedule.Change) error {
	began := time.Now()
	if err := s.change(ctx, change); err != nil {
		return err
	}
	switch {
	case change.Action == schedule.Roll:
		err := s.settle(ctx, restarts{proxiesOf(change.Site): began})
		s.judge.Changed(change, judge.Span{From: began, To: time.Now()})
		return err
	case slices.Contains([]schedule.Action{schedule.Route, schedule.Endpoints, schedule.Certificate, schedule.BadRule}, change.Action):
		// The judge reports a change that is late, from the requests that show it.
		if await(ctx, judge.Lag+judge.Slack, 50*time.Millisecond, func() error { return s.checkServed(change) }) == nil {
			s.judge.Served(change, time.Now())
		}
		return context.Cause(ctx)
	default:
		return s.startTraffic(ctx)
	}
}

func (s *soak) checkServed(change schedule.Change) error {
	for _, site := range s.sites {
		concerned := schedule.Change{Action: change.Action, Site: site.Site}.Subject() == change.Subject()
		if concerned && site.shows(change.Action) != change.Value {
			return errors.New("it is not served yet")
		}
	}
	return nil
}
