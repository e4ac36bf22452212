//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth-lb/berth/internal/feed"
	"github.com/berth-lb/berth/internal/lan"
	"github.com/berth-lb/berth/test/echo/reply"
	"github.com/berth-lb/berth/test/onlab"
	"github.com/berth-lb/berth/test/soak/judge"
	"github.com/berth-lb/berth/test/soak/schedule"
)

// blow is a fault that is ready to strike. It needs no API server, since another may have taken that.
type blow struct {
	judge.Fault
	victim       string
	strike, mend func() error
	// restarts is the key, in restarts, of what it kills.
	restarts string
}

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
	if err == nil && (slices.Contains(round.Faults, schedule.KillAPI) || slices.Contains(round.Faults, schedule.CutAPI)) {
		err = s.awaitKubeProxies(ctx)
	}
	if err == nil {
		err = s.settle(ctx, restarted)
	}
	for _, b := range blows[:struck] {
		b.Settled = time.Now()
		s.judge.Suffered(b.Fault)
	}
	if err == nil {
		s.step("recovered")
	}
	return err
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
	for _, change := range round.During {
		if err := errors.Join(sleep(ctx, round.Hold/time.Duration(len(round.During)+1)), s.change(ctx, change)); err != nil {
			return len(blows), err
		}
	}
	return len(blows), sleep(ctx, time.Until(end))
}

func (s *soak) aim(ctx context.Context, kind schedule.Fault, target *site) (*blow, error) {
	holders := s.sights.answerers(target.addresses[0])
	if len(holders) != 1 || !slices.Contains(edgeNodes(), holders[0]) {
		return nil, fmt.Errorf("%v answer for %s", holders, target)
	}
	holder := holders[0]
	b := &blow{Fault: judge.Fault{Kind: kind}}
	for _, site := range s.sites {
		for _, address := range site.addresses {
			if slices.Contains(s.sights.answerers(address), holder) && (kind != schedule.KillProxy || site == target) {
				b.Held = append(b.Held, address)
			}
		}
	}
	b.victim = fmt.Sprint(holder, ", which holds ", b.Held)
	pods, err := s.pods(ctx)
	if err != nil {
		return nil, err
	}
	leader, err := s.leader(ctx, pods)
	if err != nil {
		return nil, err
	}
	onHolder := func(group string) error {
		i := slices.IndexFunc(pods, func(pod corev1.Pod) bool { return pod.Spec.NodeName == holder && groupOf(pod) == group })
		if i < 0 {
			return fmt.Errorf("%s has no %s", holder, group)
		}
		b.kills(pods[i])
		return nil
	}

	switch kind {
	case schedule.KillOperator:
		b.victim = leader.Name
		b.kills(leader)
	case schedule.CutOperator:
		b.victim = leader.Name
		b.blocks("oifname cp ip saddr "+leader.Status.PodIP, "iifname cp ip daddr "+leader.Status.PodIP)
	case schedule.CutFeed:
		b.victim = "every node"
		b.blocks(fmt.Sprint("tcp dport ", feed.Port), fmt.Sprint("tcp sport ", feed.Port))
	case schedule.KillAPI:
		b.victim = "cp"
		b.cutsPower("cp")
	case schedule.CutAPI:
		b.victim = "cp"
		b.blocks(onlab.Between("cp", append(edgeNodes(), backendNode)...)...)
	case schedule.KillSpeaker:
		err = onHolder("speaker")
	case schedule.KillProxy:
		err = onHolder(proxiesOf(target.Site))
	case schedule.KillNode:
		b.cutsPower(holder)
	case schedule.PullCable:
		b.strike = func() error { return onlab.SetCable(holder, "down") }
		b.mend = func() error { return onlab.SetCable(holder, "up") }
	case schedule.Partition:
		peers := slices.DeleteFunc(edgeNodes(), func(node string) bool { return node == holder })
		b.blocks(onlab.Between(holder, append(peers, "client")...)...)
	case schedule.CutHeartbeats:
		b.victim = "every node"
		b.blocks(fmt.Sprint("udp dport ", lan.HeartbeatPort))
	default:
		err = errors.New("the schedule has an unknown fault")
	}
	return b, err
}

func (b *blow) kills(pod corev1.Pod) {
	b.restarts, b.strike = pod.Name, func() error { return onlab.Signal(pod, "SIGKILL") }
}

func (b *blow) blocks(matches ...string) {
	b.strike, b.mend = func() error { return onlab.Block(matches...) }, onlab.Unblock
}

func (b *blow) cutsPower(host string) {
	b.restarts = host
	b.strike, b.mend = func() error { return onlab.Lab("poweroff", host) }, func() error { return onlab.Lab("poweron", host) }
}

// awaitKubeProxies waits for every node to serve a new node port. A kube-proxy can take 45 s to notice that
// its watch died with the API server, and Berth promises nothing of a node whose Service rules are stale.
func (s *soak) awaitKubeProxies(ctx context.Context) error {
	service := &corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: schedule.TenantA, GenerateName: "fresh-"}, Spec: corev1.ServiceSpec{
		Type: corev1.ServiceTypeNodePort, Selector: map[string]string{"app": schedule.Blue},
		Ports: []corev1.ServicePort{{Port: 80, TargetPort: intstr.FromInt(reply.FirstPort)}},
	}}
	if err := await(ctx, recovery, time.Second, func() error { return s.api.Create(ctx, service) }); err != nil {
		return fmt.Errorf("the API server did not return: %w", err)
	}
	for _, node := range append(edgeNodes(), backendNode) {
		to := netip.AddrPortFrom(netip.MustParseAddr("198.18.0.1"+strings.TrimPrefix(node, "node")), uint16(service.Spec.Ports[0].NodePort))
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
