// Package hops tries a request's way, one step at a time. It connects only to the load balancer's addresses and its endpoints.
package hops

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/cluster/probe"
	"github.com/berth-lb/berth/internal/control/plan"
	"github.com/berth-lb/berth/internal/feed/reachapi"
	"github.com/berth-lb/berth/internal/inspect/explain"
)

// timeout bounds each hop.
const timeout = 5 * time.Second

// Walker holds what a walk needs from outside.
type Walker struct {
	Lookup func(ctx context.Context, name string) ([]netip.Addr, error)
	// Reach asks a proxy, as probe.Prober does. It is nil for files: the proxy is then on this machine.
	Reach func(ctx context.Context, proxy *corev1.Pod, endpoints []netip.AddrPort) (map[netip.AddrPort]reachapi.Outcome, error)
	// Pods are those of Berth's namespace.
	Pods []*corev1.Pod
	// Progress is told each hop's name as it begins.
	Progress func(hop string)
}

// LookupAt asks a DNS server or, given the zero address, the system's resolver.
func LookupAt(server netip.AddrPort) func(context.Context, string) ([]netip.Addr, error) {
	resolver := probe.Resolver(server)
	return func(ctx context.Context, name string) ([]netip.Addr, error) {
		if !server.IsValid() {
			return resolver.LookupNetIP(ctx, "ip", name)
		}
		addresses, err := resolver.LookupNetIP(ctx, "ip", name+".")
		if failure, ok := errors.AsType[*net.DNSError](err); ok {
			failure.Server = server.String() // It names the system's, which was not asked.
		}
		return addresses, err
	}
}

type walk struct {
	Walker
	claim    *plan.Claim
	balancer *explain.Balancer
	request  explain.Request
	// address is the load balancer's, whatever the name resolves to.
	address netip.AddrPort
	// blocked says why the load balancer cannot be spoken to.
	blocked string
}

// Walk goes on after a failure wherever it can.
func (w Walker) Walk(ctx context.Context, claim *plan.Claim, balancer *explain.Balancer, request explain.Request) []explain.Hop {
	state := &walk{Walker: w, claim: claim, balancer: balancer, request: request}
	var hops []explain.Hop
	for _, step := range []struct {
		name string
		try  func(context.Context) explain.Hop
	}{
		{"dns", state.dns}, {"claim", state.holder}, {"tcp", state.tcp}, {"tls", state.tls}, {"endpoints", state.endpoints}, {"request", state.get},
	} {
		if step.name == "tls" && !request.Secure {
			continue
		}
		w.Progress(step.name)
		bounded, cancel := context.WithTimeout(ctx, timeout)
		hop := step.try(bounded)
		cancel()
		hop.Name = step.name
		hops = append(hops, hop)
	}
	return hops
}

func passed(evidence string) explain.Hop {
	return explain.Hop{Result: explain.Passed, Evidence: evidence}
}

func notTried(why string) explain.Hop { return explain.Hop{Result: explain.NotTried, Evidence: why} }

func failed(evidence, remedy string) explain.Hop {
	return explain.Hop{Result: explain.Failed, Evidence: evidence, Remedy: remedy}
}

func (w *walk) lookup(ctx context.Context, name string) ([]netip.Addr, error) {
	if address, err := netip.ParseAddr(name); err == nil {
		return []netip.Addr{address}, nil
	}
	addresses, err := w.Lookup(ctx, name)
	for i := range addresses {
		addresses[i] = addresses[i].Unmap()
	}
	return addresses, err
}

func (w *walk) dns(ctx context.Context) explain.Hop {
	var own []netip.Addr
	for _, text := range w.balancer.Addresses {
		addresses, err := w.lookup(ctx, text)
		if err != nil && len(w.balancer.Addresses) == 1 {
			return failed("the load balancer's own name does not resolve: "+err.Error(), "wait for its provider to publish it, or check the resolver")
		}
		own = append(own, addresses...)
	}
	if len(own) == 0 {
		return notTried("the load balancer has no address")
	}
	name := w.request.Name
	found, err := w.lookup(ctx, name)
	isForeign := func(address netip.Addr) bool { return !slices.Contains(own, address) }
	w.address = netip.AddrPortFrom(own[max(0, slices.IndexFunc(own, func(a netip.Addr) bool { return slices.Contains(found, a) }))], w.request.Port)
	remedy := fmt.Sprintf("point %s at %s; `berth dns` prints the records", name, strings.Join(w.balancer.Addresses, " and "))
	switch failure, isDNS := errors.AsType[*net.DNSError](err); {
	case isDNS && !failure.IsNotFound:
		return failed(err.Error(), "the resolver gave no answer; check it, or name another with --dns-server")
	case err != nil:
		return failed(err.Error(), remedy)
	case w.request.Address.IsValid() && isForeign(w.request.Address):
		return failed(fmt.Sprintf("%s is not among the load balancer's addresses %v", name, own), "put one of those in the URL")
	case w.request.Address.IsValid():
		return passed("the URL has the load balancer's address")
	case slices.ContainsFunc(found, isForeign):
		return failed(fmt.Sprintf("%s resolves to %v, and the load balancer has %v", name, found, own), remedy)
	}
	return passed(fmt.Sprintf("%s resolves to %v", name, found))
}

func (w *walk) holder(context.Context) explain.Hop {
	status, key, noun := w.claim.Stored.Status, w.claim.Owner(), "the claim"
	if w.claim.Gateway != nil {
		key.Name, noun = "gateway/"+key.Name, "the Gateway"
		if balancer := w.claim.Balancer; balancer != nil && balancer.Stored != nil {
			status.Holders = balancer.Stored.Status.Holders
		}
	}
	remedy := fmt.Sprintf("see `berth status %s -n %s` and `berth doctor`", key.Name, key.Namespace)
	ready := meta.FindStatusCondition(status.Conditions, berthv1.ConditionReady)
	switch {
	case len(w.balancer.Addresses) == 0 && w.claim.Problem != nil:
		return failed(noun+" has no address: "+w.claim.Problem.Reason, w.claim.Problem.Message())
	case len(w.balancer.Addresses) == 0:
		return failed(noun+" has no address yet", remedy)
	case w.Reach == nil:
		return passed("the files give it " + strings.Join(w.balancer.Addresses, " and "))
	case ready == nil:
		return failed("the operator has not reported on "+noun, "check that the operator runs; "+remedy)
	case !meta.IsStatusConditionTrue(status.Conditions, berthv1.ConditionReady):
		return failed(noun+" is not Ready: "+ready.Reason+": "+ready.Message, remedy)
	case len(w.claim.Balancer.Serving.Addresses) == 0:
		return passed("Ready; its address needs no holder")
	}
	for _, holder := range status.Holders {
		if holder.Address == w.address.Addr().String() {
			return passed("Ready; node " + holder.Node + " holds " + holder.Address)
		}
	}
	return failed("no node holds "+w.address.Addr().String(), remedy)
}

func (w *walk) endpoints(ctx context.Context) explain.Hop {
	endpoints := w.balancer.UsedEndpoints()
	switch answer := w.balancer.Answer; {
	case len(w.balancer.Backends) == 0 || answer.Outcome == explain.Redirected || answer.Outcome == explain.Answered || answer.Status/100 == 4:
		return notTried("the request goes to no backend")
	case len(endpoints) == 0 && w.balancer.Backends[0].External != "":
		return notTried("the proxy resolves " + w.balancer.Backends[0].External + " itself")
	case len(endpoints) == 0:
		return failed("backend "+w.balancer.Backends[0].Name+" has no ready endpoint", "check its pods, and the Service's selector and port")
	case w.Reach == nil:
		return judge("this machine", endpoints, dialAll(ctx, endpoints))
	}
	var proxies []*corev1.Pod
	for _, pod := range w.Pods {
		if slices.ContainsFunc(w.claim.Stored.Status.Proxies, func(proxy berthv1.Proxy) bool { return proxy.Serving && proxy.Name == pod.Name }) {
			proxies = append(proxies, pod)
		}
	}
	if len(proxies) == 0 {
		return notTried("no proxy pod serves the claim")
	}
	hops := make([]explain.Hop, len(proxies))
	var asking sync.WaitGroup
	for i, proxy := range proxies {
		asking.Go(func() { hops[i] = w.ask(ctx, proxy, endpoints) })
	}
	asking.Wait()
	return merge(hops)
}

// ask does not blame the request's way for the API server's.
func (w *walk) ask(ctx context.Context, proxy *corev1.Pod, endpoints []netip.AddrPort) explain.Hop {
	from := "proxy " + proxy.Name + " on node " + proxy.Spec.NodeName
	outcomes, err := w.Reach(ctx, proxy, endpoints)
	switch {
	case errors.Is(err, probe.ErrNotTried):
		return notTried(from + " could not be asked: " + strings.TrimPrefix(err.Error(), probe.ErrNotTried.Error()+": "))
	case err != nil:
		return notTried(fmt.Sprintf("the API server cannot reach %s (%v); see `berth doctor`", from, err))
	}
	return judge(from, endpoints, outcomes)
}

// merge keeps the worst result, with the evidence of every proxy that had it.
func merge(hops []explain.Hop) explain.Hop {
	worstFirst := []explain.Result{explain.Failed, explain.NotTried, explain.Passed}
	slices.SortStableFunc(hops, func(a, b explain.Hop) int {
		return slices.Index(worstFirst, a.Result) - slices.Index(worstFirst, b.Result)
	})
	worst := hops[0]
	for _, hop := range hops[1:] {
		if hop.Result == worst.Result {
			worst.Evidence += "; " + hop.Evidence
		}
	}
	return worst
}

func judge(from string, endpoints []netip.AddrPort, outcomes map[netip.AddrPort]reachapi.Outcome) explain.Hop {
	var unreached []string
	remedy, unknown := "nothing listens there; start the backend, or correct the Service's targetPort", 0
	for _, endpoint := range endpoints {
		switch outcome := outcomes[endpoint]; outcome {
		case reachapi.Connected:
		case reachapi.Unknown:
			unknown++
		default:
			unreached = append(unreached, fmt.Sprintf("%s (%s)", endpoint, probe.Describe(outcome)))
			if outcome != reachapi.Refused {
				remedy = "check the network between the two, and any NetworkPolicy; `berth doctor` names the cause"
			}
		}
	}
	switch {
	case len(unreached) > 0:
		return failed(from+" cannot connect to "+strings.Join(unreached, ", "), remedy)
	case unknown > 0:
		return notTried(fmt.Sprintf("%s does not have %d of the endpoints in its table yet", from, unknown))
	}
	return passed(fmt.Sprintf("%s connects to %d of %[2]d", from, len(endpoints)))
}
