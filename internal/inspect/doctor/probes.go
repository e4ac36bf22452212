package doctor

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/berth-lb/berth/internal/cluster/probe"
	"github.com/berth-lb/berth/internal/feed/reachapi"
)

// This file sends the probes: real connections and DNS lookups that test the path. The API server connects to kubelets
// and pods, proxies connect to their endpoints, and this machine looks up hosts. probetargets.go chooses what to probe.
// The checks read the results later, from the examination.

// These constants limit the probes. All probes run at once, so any number of dead nodes costs only one timeout.
const (
	maxNodes   = 50
	maxProxies = 50
	maxHosts   = 200
	dnsTimeout = 3 * time.Second
)

// sample returns at most limit items, spread evenly over the list. If it leaves any out, it says so in the report.
func sample[T any](all []T, limit int, title string, r *Report) []T {
	if len(all) <= limit {
		return all
	}
	r.addNotChecked("%s: %d of %d were sampled", title, limit, len(all))
	chosen := make([]T, limit)
	for i := range chosen {
		chosen[i] = all[i*len(all)/limit]
	}
	return chosen
}

// probeBatch runs probes in parallel. It handles their results afterwards, in the order in which the probes were started,
// so that the report does not depend on timing.
type probeBatch struct {
	running  sync.WaitGroup
	handlers []func()
	// notTried has the reasons why probes could not be sent, by the kind of probe.
	notTried facts
}

// start runs a probe in the background. Later, the method wait passes the probe's error to the function handle. If the
// probe could not be sent at all, wait records the error under the probe's kind instead.
func (b *probeBatch) start(kind string, run func() error, handle func(error)) {
	var err error
	b.running.Go(func() { err = run() })
	b.handlers = append(b.handlers, func() {
		if errors.Is(err, probe.ErrNotTried) {
			b.notTried.add(kind, "%v", err)
		} else {
			handle(err)
		}
	})
}

func (b *probeBatch) wait() {
	b.running.Wait()
	for _, handle := range b.handlers {
		handle()
	}
}

// sendProbes sends the probes that the enabled checks need, and stores the results in the examination.
func (e *examination) sendProbes(ctx context.Context, prober *probe.Prober, options Options, r *Report) {
	e.kubeletErrors = map[string]error{}
	e.outcomes = map[string]map[netip.AddrPort]reachapi.Outcome{}
	e.dnsAnswers = map[string]dnsAnswer{}
	isEnabled := func(check string) bool { return !slices.Contains(options.Skip, check) }
	batch := &probeBatch{notTried: facts{}}

	targets := e.choosePodTargets()
	var probedNodes []string
	for _, node := range e.chooseNodesToProbe(r) {
		probedNodes = append(probedNodes, node.Name)
		if isEnabled(NodeUnreachable) || isEnabled(PodUnreachable) {
			e.startKubeletProbe(ctx, batch, prober, node.Name)
		}
		if target, found := targets[node.Name]; found && isEnabled(PodUnreachable) {
			e.startPodProbe(ctx, batch, prober, target)
		}
	}
	if isEnabled(PodUnreachable) || isEnabled(WrongPort) {
		for _, each := range e.chooseProxyProbes(r) {
			e.startProxyProbe(ctx, batch, prober, each)
		}
	}
	var names []string
	if isEnabled(HostNotResolving) {
		names = sample(sortedKeys(e.servedHosts()), maxHosts, "host names", r)
	}
	if isEnabled(CallNotGranted) {
		names = append(names, sample(e.calledNames(), maxHosts, "names that proxies call", r)...)
	}
	for _, name := range distinct(names) {
		e.startLookup(ctx, batch, options.DNSServer, name)
	}
	batch.wait()

	e.reportNodesWithoutTarget(r, probedNodes, targets)
	for kind, reasons := range batch.notTried {
		r.addNotChecked("%s (%d not probed): %s", kind, len(reasons), reasons[0])
	}
}

func (e *examination) startKubeletProbe(ctx context.Context, batch *probeBatch, prober *probe.Prober, node string) {
	run := func() error { return prober.Kubelet(ctx, node) }
	batch.start("connections from the API server to kubelets", run, func(err error) {
		if err != nil {
			e.kubeletErrors[node] = err
		}
	})
}

func (e *examination) startPodProbe(ctx context.Context, batch *probeBatch, prober *probe.Prober, target podTarget) {
	run := func() error { return target.probe(ctx, prober) }
	batch.start("connections from the API server to pods", run, func(err error) {
		if err != nil {
			e.unreachedPods = append(e.unreachedPods, unreachedPod{pod: target.pod, err: err})
		}
	})
}

func (e *examination) startProxyProbe(ctx context.Context, batch *probeBatch, prober *probe.Prober, p proxyProbe) {
	const kind = "connections from proxies to endpoints"
	var outcomes map[netip.AddrPort]reachapi.Outcome
	run := func() (err error) {
		outcomes, err = prober.Reach(ctx, p.proxy, p.endpoints)
		return err
	}
	batch.start(kind, run, func(err error) {
		e.outcomes[p.proxy.Name] = outcomes
		if err != nil {
			batch.notTried.add(kind, "proxy %s could not be asked: %v", p.proxy.Name, err)
		}
	})
}

func (e *examination) startLookup(ctx context.Context, batch *probeBatch, server netip.AddrPort, name string) {
	var answer dnsAnswer
	run := func() error {
		answer = lookUp(ctx, server, name)
		return nil // The answer carries its own error.
	}
	batch.start("DNS", run, func(error) { e.dnsAnswers[name] = answer })
}

// lookUp resolves a host at a DNS server. If the server is zero, it uses the system's resolver.
func lookUp(ctx context.Context, server netip.AddrPort, host string) dnsAnswer {
	ctx, cancel := context.WithTimeout(ctx, dnsTimeout)
	defer cancel()
	// The final dot stops the resolver from trying its search domains.
	addresses, err := probe.Resolver(server).LookupNetIP(ctx, "ip", sampleName(host)+".")
	if failure, isDNS := errors.AsType[*net.DNSError](err); isDNS {
		if failure.IsNotFound {
			return dnsAnswer{}
		}
		// Keep only the cause. The full text names the system's DNS server, even if another server was asked.
		err = errors.New(failure.Err)
	}
	for i := range addresses {
		addresses[i] = addresses[i].Unmap()
	}
	slices.SortFunc(addresses, netip.Addr.Compare)
	return dnsAnswer{addresses: addresses, err: err}
}
