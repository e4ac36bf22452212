//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"runtime"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth-lb/berth/internal/control/children"
	"github.com/berth-lb/berth/test/bench/rig"
	"github.com/berth-lb/berth/test/onlab"
	"github.com/berth-lb/berth/test/traffic"
)

const (
	connections = 512
	askEvery    = 50 * time.Millisecond
	// offered is the requests a second that a proxy would get if it kept up.
	offered = connections * float64(time.Second/askEvery)
	// saturatedShare is the least busy share of the cores that counts as saturation.
	saturatedShare = 0.95
	// overrun is how long the load goes on if the benchmark fails to stop it.
	overrun = time.Minute
)

// overload is a claim with small proxies, and the pods that must live through its overload.
type overload struct {
	address           netip.Addr
	speakers, proxies []corev1.Pod
	// process is the proxy on the address's holder.
	process string
}

// load describes how busy the machine and the proxy were during the overload.
type load struct {
	busy, throttled float64
	// answered counts the HTTP 200s in a second.
	answered float64
	failed   int
}

func (l load) isSaturated() bool {
	return l.busy >= saturatedShare && l.answered > 0 && l.answered < offered/2
}

func (l load) String() string {
	return fmt.Sprintf("cores %.1f%% busy; proxy throttled in %.0f%% of periods, answering %.0f of %.0f requests/s; %d failed",
		100*l.busy, 100*l.throttled, l.answered, offered, l.failed)
}

func (b *bench) measureSaturation(ctx context.Context, duration time.Duration) error {
	b.Progress("creating a claim with 50m proxies")
	o, err := b.setUpOverload(ctx)
	if err != nil {
		return fmt.Errorf("saturation: %w", err)
	}
	rivalBefore, err := b.keepalivedTakeovers()
	if err != nil {
		return err
	}
	began := time.Now()
	measured, loadErr := b.saturate(ctx, o, duration)
	berth, _ := b.addresses()
	changes, logErr := changesSince(ctx, o.speakers, began, len(berth)+1)
	for _, change := range changes[:min(len(changes), 10)] {
		fmt.Println(change)
	}
	rivalAfter, rivalErr := b.keepalivedTakeovers()
	if err := errors.Join(loadErr, logErr, rivalErr); err != nil {
		return fmt.Errorf("saturation: %w", err)
	}
	fmt.Printf("\nLoad: %s\nkeepalived's takeovers under the same load: %d\n", measured, rivalAfter-rivalBefore)
	err = rig.ReportTarget(len(changes) == 0,
		"in %s of load the speakers took or released %d addresses; the target is none", duration, len(changes))
	if !measured.isSaturated() {
		err = errors.Join(err, fmt.Errorf("the load was too light to prove anything: %s", measured))
	}
	return errors.Join(err, b.checkNoRestart(ctx, o))
}

func (b *bench) setUpOverload(ctx context.Context) (overload, error) {
	o := overload{address: v4(141)}
	if err := create(ctx, "overloaded.yaml", o.address); err != nil {
		return o, err
	}
	err := rig.Await(ctx, "both small proxies to serve", func() (err error) {
		o.speakers, o.proxies, err = b.overloadPods(ctx)
		if err != nil {
			return err
		}
		held, err := holders(ctx, []netip.Addr{o.address})
		if err != nil {
			return err
		}
		for i, n := range edgeNodes() {
			if err := checkRules(ctx, n, append(children.IPs(&o.proxies[i])[:1], o.address)); err != nil {
				return err
			}
			if held[n] == 1 {
				o.process, err = onlab.ProcessOf(o.proxies[i])
			}
		}
		return err
	})
	return o, errors.Join(err, rig.Sleep(ctx, settling))
}

// overloadPods lists, in the order of edgeNodes, the speakers and the small proxies.
func (b *bench) overloadPods(ctx context.Context) (speakers, proxies []corev1.Pod, err error) {
	for _, n := range edgeNodes() {
		speaker, speakerErr := b.readyPod(ctx, n, speakerLabels(), time.Time{})
		proxy, proxyErr := b.readyPod(ctx, n, proxyLabels(overloadedClaim), time.Time{})
		speakers = append(speakers, speaker)
		proxies = append(proxies, proxy)
		err = errors.Join(err, speakerErr, proxyErr)
	}
	return speakers, proxies, err
}

func (b *bench) checkNoRestart(ctx context.Context, o overload) error {
	speakers, proxies, err := b.overloadPods(ctx)
	if err != nil {
		return err
	}
	before := slices.Concat(o.speakers, o.proxies)
	for i, pod := range slices.Concat(speakers, proxies) {
		if pod.Status.ContainerStatuses[0].ContainerID != before[i].Status.ContainerStatuses[0].ContainerID {
			return fmt.Errorf("pod %s restarted under the load", before[i].Name)
		}
	}
	return nil
}

func (b *bench) saturate(ctx context.Context, o overload, duration time.Duration) (measured load, err error) {
	burners := struct {
		Nodes          []node
		Cores, Seconds int
	}{edgeNodes(), runtime.NumCPU(), int((duration + overrun).Seconds())}
	if err := create(ctx, "burners.yaml", burners); err != nil {
		return measured, err
	}
	onBurners := func(command string) error {
		return rig.Kubectl(ctx, command+" pods --namespace "+benchNamespace+" --selector app=burner")
	}
	defer func() { err = errors.Join(err, onBurners("delete --wait=false")) }()
	if err := onBurners("wait --for=condition=Ready"); err != nil {
		return measured, err
	}
	clients := traffic.Start(ctx, traffic.Options{
		To: netip.AddrPortFrom(o.address, 80), KeepAlive: connections, Every: askEvery, Timeout: 15 * time.Second, Limit: duration + overrun,
	})
	defer clients.Stop()

	began := time.Now()
	busyBefore, throttledBefore, err := o.readCounters()
	for left := duration; left > 0 && err == nil; left = duration - time.Since(began) {
		if err := rig.Sleep(ctx, min(left, time.Minute)); err != nil {
			return measured, err
		}
		busy, throttled, err := o.readCounters()
		if err != nil {
			return measured, err
		}
		report := clients.Since(began)
		measured = load{
			busy: busy.ShareSince(busyBefore), throttled: throttled.ShareSince(throttledBefore),
			answered: float64(report.Sent-len(report.Failures)) / time.Since(began).Seconds(), failed: len(report.Failures),
		}
		b.Progress("%s of %s: %s", time.Since(began).Round(time.Second), duration, measured)
	}
	return measured, err
}

func (o overload) readCounters() (busy, throttled rig.Tally, err error) {
	busy, busyErr := rig.BusyTicks()
	throttled, throttledErr := rig.ThrottledPeriods(o.process)
	return busy, throttled, errors.Join(busyErr, throttledErr)
}
