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

// plannedFault is a fault whose nodes and pods have been looked up. Injecting and repairing it need no API server,
// because another fault of the same round may have taken the API server down.
type plannedFault struct {
	judge.Fault
	victim         string
	inject, repair func() error
	// restartKey names the pod or host that the fault kills, as a key of restartTimes. It is empty if there is none.
	restartKey string
}

// planFault looks up the nodes and pods that a fault affects. Most faults affect the node that holds target's address.
func (s *soak) planFault(ctx context.Context, kind schedule.Fault, target *frontend) (*plannedFault, error) {
	holders := s.observed.responders(target.addresses[0])
	if len(holders) != 1 || !slices.Contains(edgeNodes(), holders[0]) {
		return nil, fmt.Errorf("%v answer for %s", holders, target)
	}
	holder := holders[0]
	standby := slices.DeleteFunc(edgeNodes(), func(node string) bool { return node == holder })[0]
	affected := holder
	if kind == schedule.StandbyCannotReceive {
		affected = standby
	}
	f := &plannedFault{Fault: judge.Fault{Kind: kind, Held: s.heldBy(affected, kind, target)}}
	f.victim = fmt.Sprint(affected, ", which holds ", f.Held)
	pods, err := s.pods(ctx)
	if err != nil {
		return nil, err
	}
	leader, err := s.leader(ctx, pods)
	if err != nil {
		return nil, err
	}
	operators := slices.DeleteFunc(slices.Clone(pods), func(pod corev1.Pod) bool { return groupOf(pod) != "operator" })
	onHolder := func(group string, use func(corev1.Pod)) error {
		i := slices.IndexFunc(pods, func(pod corev1.Pod) bool { return pod.Spec.NodeName == holder && groupOf(pod) == group })
		if i < 0 {
			return fmt.Errorf("%s has no %s", holder, group)
		}
		use(pods[i])
		return nil
	}

	switch kind {
	case schedule.KillOperator:
		f.victim = leader.Name
		f.setKill(leader)
	case schedule.CutOperator:
		f.victim = leader.Name
		f.setBlock("oifname cp ip saddr "+leader.Status.PodIP, "iifname cp ip daddr "+leader.Status.PodIP)
	case schedule.CutFeed:
		f.victim = "every node"
		f.setBlock(fmt.Sprint("tcp dport ", feed.Port), fmt.Sprint("tcp sport ", feed.Port))
	case schedule.KillAPI:
		f.victim = "cp"
		f.setPowerCut("cp")
	case schedule.CutAPI:
		f.victim = "cp"
		f.setBlock(onlab.Between("cp", append(edgeNodes(), backendNode)...)...)
	case schedule.KillSpeaker:
		err = onHolder("speaker", f.setKill)
	case schedule.KillProxy:
		err = onHolder(proxiesOf(target.Frontend), f.setKill)
	case schedule.KillNode:
		f.setPowerCut(holder)
	case schedule.PullCable:
		f.inject = func() error { return onlab.SetCable(holder, "down") }
		f.repair = func() error { return onlab.SetCable(holder, "up") }
	case schedule.Partition:
		f.setBlock(onlab.Between(holder, standby, "client")...)
	case schedule.CutHeartbeats:
		f.victim = "every node"
		f.setBlock(fmt.Sprint("udp dport ", speakerapi.HeartbeatPort))
	case schedule.HangKubeProxy:
		f.setFault(onlab.HungKubeProxy(holder))
	case schedule.StaleKubeProxy:
		f.victim = fmt.Sprint(edgeNodes())
		f.setFault(onlab.StaleKubeProxies(edgeNodes()...))
	case schedule.IsolatePods:
		f.setFault(onlab.IsolatedPods(holder))
	case schedule.HangNginx, schedule.HangTraefik:
		err = onHolder(proxiesOf(target.Frontend), func(pod corev1.Pod) { f.setFault(onlab.HungEngine(pod)) })
	case schedule.CutPeers:
		f.setFault(onlab.CutPaths(operators, onlab.Path{From: holder, To: standby}, onlab.Path{From: standby, To: holder}))
	case schedule.CutOneWay:
		f.setFault(onlab.CutPaths(operators, onlab.Path{From: holder, To: standby}))
	case schedule.StandbyCannotReceive, schedule.HolderCannotReceive:
		f.setFault(onlab.CannotReceive(affected))
	case schedule.HolderCannotSend:
		f.setFault(onlab.CannotSend(holder))
	case schedule.LosePackets:
		f.setFault(onlab.PacketLoss(holder, 30))
	default:
		err = errors.New("the schedule has an unknown fault")
	}
	return f, err
}

// heldBy lists the addresses that a node holds. If the fault can harm only the target, heldBy lists only the target's
// addresses.
func (s *soak) heldBy(node string, kind schedule.Fault, target *frontend) []netip.Addr {
	targetOnly := slices.Contains([]schedule.Fault{schedule.KillProxy, schedule.HangNginx, schedule.HangTraefik, schedule.HangKubeProxy}, kind)
	var held []netip.Addr
	for _, frontend := range s.frontends {
		for _, address := range frontend.addresses {
			if slices.Contains(s.observed.responders(address), node) && (!targetOnly || frontend == target) {
				held = append(held, address)
			}
		}
	}
	return held
}

func (f *plannedFault) setFault(fault onlab.Fault) { f.inject, f.repair = fault.Inject, fault.Repair }

func (f *plannedFault) setBlock(matches ...string) { f.setFault(onlab.Blocked(matches...)) }

func (f *plannedFault) setKill(pod corev1.Pod) {
	f.restartKey = pod.Name
	f.inject = func() error { return onlab.Signal(pod, "SIGKILL") }
}

func (f *plannedFault) setPowerCut(host string) {
	f.restartKey = host
	f.inject = func() error { return onlab.Lab("poweroff", host) }
	f.repair = func() error { return onlab.Lab("poweron", host) }
}
