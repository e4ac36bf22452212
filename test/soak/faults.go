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

// suffer makes a round's faults and changes, mends the faults, and waits for the cluster to recover.
func (s *soak) suffer(ctx context.Context, round schedule.Round) error {
	var blows []*blow
	for _, kind := range round.Faults {
		var b *blow
		if err := retry(ctx, func() (err error) { b, err = s.aim(ctx, kind, s.sites[round.Target]); return err }); err != nil {
			return fmt.Errorf("cannot %s: %w", kind, err)
		}
		blows = append(blows, b)
	}
	struck, err := s.strike(ctx, blows, round)
	// A lab that is kept must be left whole, whatever went wrong.
	restarted := restarts{}
	for _, b := range slices.Backward(blows[:struck]) {
		b.Mend.From = time.Now()
		if b.mend != nil {
			s.step("mending: %s", b.Kind)
			err = errors.Join(err, b.mend())
		}
		b.Mend.To = time.Now()
		if b.restarts != "" {
			restarted[b.restarts] = b.Strike.From
		}
	}
	rolls := slices.DeleteFunc(slices.Clone(round.AtOnce), func(change schedule.Change) bool { return change.Action != schedule.Roll })
	for _, roll := range rolls {
		restarted[proxiesOf(roll.Site)] = blows[0].Strike.From
	}
	if err == nil && slices.ContainsFunc(round.Faults, delaysKubeProxy) {
		err = s.awaitKubeProxies(ctx)
	}
	if err == nil {
		err = s.settle(ctx, restarted)
	}
	for _, b := range blows[:struck] {
		b.Settled = time.Now()
		s.judge.Suffered(b.Fault)
	}
	for _, roll := range rolls {
		s.judge.Changed(roll, judge.Span{From: blows[0].Strike.From, To: time.Now()})
	}
	if err == nil {
		s.step("recovered")
	}
	return err
}

// delaysKubeProxy says that a kube-proxy may be behind the API server when the fault has been mended.
func delaysKubeProxy(fault schedule.Fault) bool {
	return slices.Contains([]schedule.Fault{
		schedule.KillAPI, schedule.CutAPI, schedule.HangKubeProxy, schedule.StaleKubeProxy,
		schedule.StandbyCannotReceive, schedule.HolderCannotReceive, schedule.HolderCannotSend,
	}, fault)
}

// strike returns how many of the blows it tried.
func (s *soak) strike(ctx context.Context, blows []*blow, round schedule.Round) (int, error) {
	for i, b := range blows {
		s.step("FAULT: %s (%s)", b.Kind, b.victim)
		b.Strike.From = time.Now()
		err := b.strike()
		if b.Strike.To = time.Now(); err != nil {
			return i + 1, err
		}
	}
	end := time.Now().Add(round.Hold)
	for _, change := range round.AtOnce {
		err := s.change(ctx, change)
		if err != nil {
			return len(blows), err
		}
	}
	for _, change := range round.During {
		if err := errors.Join(sleep(ctx, round.Hold/time.Duration(len(round.During)+1)), s.change(ctx, change)); err != nil {
			return len(blows), err
		}
	}
	return len(blows), sleep(ctx, time.Until(end))
}

// awaitKubeProxies waits for every node to serve a new node port. A kube-proxy can take 45 s to notice that
// its watch has died. Until then its node cannot take a new address, so the next fault would find no standby.
func (s *soak) awaitKubeProxies(ctx context.Context) error {
	service := &corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: schedule.TenantA, GenerateName: "fresh-"}, Spec: corev1.ServiceSpec{
		Type: corev1.ServiceTypeNodePort, Selector: map[string]string{"app": schedule.Blue},
		Ports: []corev1.ServicePort{{Port: 80, TargetPort: intstr.FromInt(reply.FirstPort)}},
	}}
	if err := await(ctx, recovery, time.Second, func() error { return s.api.Create(ctx, service) }); err != nil {
		return fmt.Errorf("the API server did not return: %w", err)
	}
	for _, node := range append(edgeNodes(), backendNode) {
		to := netip.AddrPortFrom(netip.MustParseAddr(onlab.AddressOf(node)), uint16(service.Spec.Ports[0].NodePort))
		if err := await(ctx, recovery, 500*time.Millisecond, func() error {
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
