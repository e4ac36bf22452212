//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth-lb/berth/test/echo/reply"
	"github.com/berth-lb/berth/test/onlab"
	"github.com/berth-lb/berth/test/soak/judge"
	"github.com/berth-lb/berth/test/soak/schedule"
)

// runFaults injects a round's faults, makes its changes, repairs the faults, and waits for the cluster to recover.
func (s *soak) runFaults(ctx context.Context, round schedule.Round) error {
	var faults []*plannedFault
	for _, kind := range round.Faults {
		var fault *plannedFault
		err := retry(ctx, func() (err error) {
			fault, err = s.planFault(ctx, kind, s.frontends[round.Target])
			return err
		})
		if err != nil {
			return fmt.Errorf("cannot %s: %w", kind, err)
		}
		faults = append(faults, fault)
	}
	injected, err := s.injectFaults(ctx, faults, round)
	// Repair the faults even after an error, because the lab may be kept for another run.
	restarted := restartTimes{}
	for _, fault := range slices.Backward(faults[:injected]) {
		fault.Repair.From = time.Now()
		if fault.repair != nil {
			s.logStep("mending: %s", fault.Kind)
			err = errors.Join(err, fault.repair())
		}
		fault.Repair.To = time.Now()
		if fault.restartKey != "" {
			restarted[fault.restartKey] = fault.Injection.From
		}
	}
	rolls := slices.DeleteFunc(slices.Clone(round.AtOnce), func(change schedule.Change) bool { return change.Action != schedule.Roll })
	for _, roll := range rolls {
		restarted[proxiesOf(roll.Frontend)] = faults[0].Injection.From
	}
	if err == nil && slices.ContainsFunc(round.Faults, delaysKubeProxy) {
		err = s.awaitKubeProxies(ctx)
	}
	if err == nil {
		err = s.awaitHealthy(ctx, restarted)
	}
	for _, fault := range faults[:injected] {
		fault.Recovered = time.Now()
		s.judge.RecordFault(fault.Fault)
	}
	for _, roll := range rolls {
		s.judge.RecordChange(roll, judge.Span{From: faults[0].Injection.From, To: time.Now()})
	}
	if err == nil {
		s.logStep("recovered")
	}
	return err
}

// delaysKubeProxy reports whether a kube-proxy may still lag behind the API server after the fault is repaired.
func delaysKubeProxy(fault schedule.Fault) bool {
	return slices.Contains([]schedule.Fault{
		schedule.KillAPI, schedule.CutAPI, schedule.HangKubeProxy, schedule.StaleKubeProxy,
		schedule.StandbyCannotReceive, schedule.HolderCannotReceive, schedule.HolderCannotSend,
	}, fault)
}

// injectFaults injects the faults, makes the round's changes, and waits until the faults have lasted long enough. It
// returns how many faults it tried to inject, which the caller must repair.
func (s *soak) injectFaults(ctx context.Context, faults []*plannedFault, round schedule.Round) (int, error) {
	for i, fault := range faults {
		s.logStep("FAULT: %s (%s)", fault.Kind, fault.victim)
		fault.Injection.From = time.Now()
		err := fault.inject()
		fault.Injection.To = time.Now()
		if err != nil {
			return i + 1, err
		}
	}
	end := time.Now().Add(round.FaultDuration)
	for _, change := range round.AtOnce {
		err := s.change(ctx, change)
		if err != nil {
			return len(faults), err
		}
	}
	for _, change := range round.During {
		if err := errors.Join(sleep(ctx, round.FaultDuration/time.Duration(len(round.During)+1)), s.change(ctx, change)); err != nil {
			return len(faults), err
		}
	}
	return len(faults), sleep(ctx, time.Until(end))
}

// awaitKubeProxies waits for every node to serve a new node port. A kube-proxy can take 45 s to notice that
// its watch has died. Until then its node cannot take a new address, so the next fault would find no standby.
func (s *soak) awaitKubeProxies(ctx context.Context) error {
	service := &corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: schedule.TenantA, GenerateName: "fresh-"}, Spec: corev1.ServiceSpec{
		Type: corev1.ServiceTypeNodePort, Selector: map[string]string{"app": schedule.Blue},
		Ports: []corev1.ServicePort{{Port: 80, TargetPort: intstr.FromInt(reply.FirstPort)}},
	}}
	if err := await(ctx, recoveryTimeout, time.Second, func() error { return s.api.Create(ctx, service) }); err != nil {
		return fmt.Errorf("the API server did not return: %w", err)
	}
	for _, node := range append(edgeNodes(), backendNode) {
		to := netip.AddrPortFrom(netip.MustParseAddr(onlab.AddressOf(node)), uint16(service.Spec.Ports[0].NodePort))
		if err := await(ctx, recoveryTimeout, 500*time.Millisecond, func() error {
			conn, err := (&net.Dialer{Timeout: time.Second}).DialContext(ctx, "tcp", to.String())
			if err != nil {
				return err
			}
			return conn.Close()
		}); err != nil {
			return fmt.Errorf("kube-proxy on %s did not catch up: %w", node, err)
		}
	}
	return retry(ctx, func() error { return client.IgnoreNotFound(s.api.Delete(ctx, service)) })
}
