//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth-lb/berth/internal/feed"
	"github.com/berth-lb/berth/internal/feed/speakerapi"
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

// aim finds the nodes and pods that a fault strikes, given the site whose holder is to suffer.
func (s *soak) aim(ctx context.Context, kind schedule.Fault, target *site) (*blow, error) {
	holders := s.sights.answerers(target.addresses[0])
	if len(holders) != 1 || !slices.Contains(edgeNodes(), holders[0]) {
		return nil, fmt.Errorf("%v answer for %s", holders, target)
	}
	holder := holders[0]
	standby := slices.DeleteFunc(edgeNodes(), func(node string) bool { return node == holder })[0]
	stricken := holder
	if kind == schedule.StandbyCannotReceive {
		stricken = standby
	}
	b := &blow{Fault: judge.Fault{Kind: kind, Held: s.heldBy(stricken, kind, target)}}
	b.victim = fmt.Sprint(stricken, ", which holds ", b.Held)
	pods, err := s.pods(ctx)
	if err != nil {
		return nil, err
	}
	leader, err := s.leader(ctx, pods)
	if err != nil {
		return nil, err
	}
	operators := slices.DeleteFunc(slices.Clone(pods), func(pod corev1.Pod) bool { return groupOf(pod) != "operator" })
	onHolder := func(group string, aim func(corev1.Pod)) error {
		i := slices.IndexFunc(pods, func(pod corev1.Pod) bool { return pod.Spec.NodeName == holder && groupOf(pod) == group })
		if i < 0 {
			return fmt.Errorf("%s has no %s", holder, group)
		}
		aim(pods[i])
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
		err = onHolder("speaker", b.kills)
	case schedule.KillProxy:
		err = onHolder(proxiesOf(target.Site), b.kills)
	case schedule.KillNode:
		b.cutsPower(holder)
	case schedule.PullCable:
		b.strike = func() error { return onlab.SetCable(holder, "down") }
		b.mend = func() error { return onlab.SetCable(holder, "up") }
	case schedule.Partition:
		b.blocks(onlab.Between(holder, standby, "client")...)
	case schedule.CutHeartbeats:
		b.victim = "every node"
		b.blocks(fmt.Sprint("udp dport ", speakerapi.HeartbeatPort))
	case schedule.HangKubeProxy:
		b.makes(onlab.HungKubeProxy(holder))
	case schedule.StaleKubeProxy:
		b.victim = fmt.Sprint(edgeNodes())
		b.makes(onlab.StaleKubeProxies(edgeNodes()...))
	case schedule.IsolatePods:
		b.makes(onlab.IsolatedPods(holder))
	case schedule.HangNginx, schedule.HangTraefik:
		err = onHolder(proxiesOf(target.Site), func(pod corev1.Pod) { b.makes(onlab.HungEngine(pod)) })
	case schedule.CutPeers:
		b.makes(onlab.CutPaths(operators, onlab.Path{From: holder, To: standby}, onlab.Path{From: standby, To: holder}))
	case schedule.CutOneWay:
		b.makes(onlab.CutPaths(operators, onlab.Path{From: holder, To: standby}))
	case schedule.StandbyCannotReceive, schedule.HolderCannotReceive:
		b.makes(onlab.CannotReceive(stricken))
	case schedule.HolderCannotSend:
		b.makes(onlab.CannotSend(holder))
	case schedule.LosePackets:
		b.makes(onlab.PacketLoss(holder, 30))
	default:
		err = errors.New("the schedule has an unknown fault")
	}
	return b, err
}

// heldBy lists the addresses that a node holds. For a fault that can harm only the target, it lists only the target's.
func (s *soak) heldBy(node string, kind schedule.Fault, target *site) []netip.Addr {
	targetOnly := slices.Contains([]schedule.Fault{schedule.KillProxy, schedule.HangNginx, schedule.HangTraefik, schedule.HangKubeProxy}, kind)
	var held []netip.Addr
	for _, site := range s.sites {
		for _, address := range site.addresses {
			if slices.Contains(s.sights.answerers(address), node) && (!targetOnly || site == target) {
				held = append(held, address)
			}
		}
	}
	return held
}

func (b *blow) makes(fault onlab.Fault) { b.strike, b.mend = fault.Strike, fault.Mend }

func (b *blow) blocks(matches ...string) { b.makes(onlab.Blocked(matches...)) }

func (b *blow) kills(pod corev1.Pod) {
	b.restarts, b.strike = pod.Name, func() error { return onlab.Signal(pod, "SIGKILL") }
}

func (b *blow) cutsPower(host string) {
	b.restarts = host
	b.strike, b.mend = func() error { return onlab.Lab("poweroff", host) }, func() error { return onlab.Lab("poweron", host) }
}
