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

// These bound the probes, which all run at once, so that dead nodes cost one timeout between them.
const (
	maxNodes   = 50
	maxProxies = 50
	maxHosts   = 200
	dnsTimeout = 3 * time.Second
)

// sample spreads its choice over a list, and says that it did.
func sample[T any](all []T, most int, what string, r *Report) []T {
	if len(all) <= most {
		return all
	}
	r.omit("%s: %d of %d were sampled", what, most, len(all))
	chosen := make([]T, most)
	for i := range chosen {
		chosen[i] = all[i*len(all)/most]
	}
	return chosen
}

// sendProbes keeps the results in the order of sending, so that a report does not depend on timing.
func (e *evidence) sendProbes(ctx context.Context, prober *probe.Prober, options Options, r *Report) {
	e.kubelets, e.outcomes, e.answers = map[string]error{}, map[string]map[netip.AddrPort]reachapi.Outcome{}, map[string]answer{}
	var running sync.WaitGroup
	var records []func()
	notTried := facts{}
	send := func(what string, try func() error, failed func(error)) {
		var err error
		running.Go(func() { err = try() })
		records = append(records, func() {
			if errors.Is(err, probe.ErrNotTried) {
				notTried.note(what, "%v", err)
			} else if err != nil {
				failed(err)
			}
		})
	}
	wanted := func(checks ...string) bool {
		return slices.ContainsFunc(checks, func(check string) bool { return !slices.Contains(options.Skip, check) })
	}

	targets := e.podTargets()
	var probed []string
	for _, node := range e.nodesToProbe(r) {
		if wanted(NodeUnreachable, PodUnreachable) {
			send("the API server's way to kubelets", func() error { return prober.Kubelet(ctx, node.Name) }, func(err error) { e.kubelets[node.Name] = err })
		}
		probed = append(probed, node.Name)
		if target, found := targets[node.Name]; found && wanted(PodUnreachable) {
			send("the API server's way to pods", func() error { return target.try(ctx, prober) },
				func(err error) { e.podHops = append(e.podHops, podHop{target.pod, err}) })
		}
	}
	if wanted(PodUnreachable, WrongPort) {
		for _, question := range e.questions(r) {
			var outcomes map[netip.AddrPort]reachapi.Outcome
			proxy := question.proxy
			send("proxies' way to endpoints", func() (err error) {
				outcomes, err = prober.Reach(ctx, proxy, question.endpoints)
				return err
			}, func(err error) {
				notTried.note("proxies' way to endpoints", "proxy %s could not be asked: %v", proxy.Name, err)
			})
			records = append(records, func() { e.outcomes[proxy.Name] = outcomes })
		}
	}
	var names []string
	if wanted(HostNotResolving) {
		names = sample(keys(e.servedHosts()), maxHosts, "host names", r)
	}
	if wanted(CallNotGranted) {
		names = append(names, sample(e.calledNames(), maxHosts, "names that proxies call", r)...)
	}
	for _, name := range distinct(names) {
		var found answer
		running.Go(func() { found = lookUp(ctx, options.DNSServer, name) })
		records = append(records, func() { e.answers[name] = found })
	}
	running.Wait()
	for _, record := range records {
		record()
	}
	e.omitNodesWithoutTarget(r, probed, targets)
	for what, reasons := range notTried {
		r.omit("%s (%d not probed): %s", what, len(reasons), reasons[0])
	}
}

func lookUp(ctx context.Context, server netip.AddrPort, host string) answer {
	ctx, cancel := context.WithTimeout(ctx, dnsTimeout)
	defer cancel()
	// The final dot keeps search domains out of it.
	addresses, err := probe.Resolver(server).LookupNetIP(ctx, "ip", sampleName(host)+".")
	if failure, isDNS := errors.AsType[*net.DNSError](err); isDNS {
		if failure.IsNotFound {
			return answer{}
		}
		err = errors.New(failure.Err) // The whole names the system's server, even where another was asked.
	}
	for i := range addresses {
		addresses[i] = addresses[i].Unmap()
	}
	slices.SortFunc(addresses, netip.Addr.Compare)
	return answer{addresses, err}
}
