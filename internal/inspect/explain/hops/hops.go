// Package hops probes the path of a real request one hop at a time, for `berth explain --probe`.
// The hops are DNS, the claim's status, TCP, TLS, the endpoints, and the request itself.
// It connects only to the load balancer's addresses and to its endpoints, whatever the URL's host resolves to.
//
// Start in hops.go. The hops that connect from this machine are in connect.go.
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

const hopTimeout = 5 * time.Second

// Prober has what the probes need from the caller.
type Prober struct {
	// Lookup resolves a DNS name.
	Lookup func(ctx context.Context, name string) ([]netip.Addr, error)
	// Reach asks a proxy pod to connect to some endpoints. It is nil for manifest files, whose proxy runs on this machine.
	Reach func(ctx context.Context, proxy *corev1.Pod, endpoints []netip.AddrPort) (map[netip.AddrPort]reachapi.Outcome, error)
	// ForTeam is true if the user may read neither the claim nor the proxies. Reach and Pods are then not used.
	ForTeam bool
	// Pods are the pods of Berth's namespace.
	Pods []*corev1.Pod
	// Progress is called with each hop's name before the hop is tried.
	Progress func(hop string)
}

// LookupAt returns a function that resolves names at a DNS server. If the server is zero, the function uses the system's resolver.
func LookupAt(server netip.AddrPort) func(context.Context, string) ([]netip.Addr, error) {
	resolver := probe.Resolver(server)
	return func(ctx context.Context, name string) ([]netip.Addr, error) {
		if !server.IsValid() {
			return resolver.LookupNetIP(ctx, "ip", name)
		}
		// The final dot stops the resolver from trying its search domains.
		addresses, err := resolver.LookupNetIP(ctx, "ip", name+".")
		if failure, ok := errors.AsType[*net.DNSError](err); ok {
			failure.Server = server.String() // Go puts the system's DNS server in the error, though that server was not asked.
		}
		return addresses, err
	}
}

// attempt is the probing of one request through one load balancer. Earlier hops leave their results in it for later hops.
type attempt struct {
	Prober
	claim    *plan.Claim
	balancer *explain.Balancer
	request  explain.Request
	// address is the load balancer's address to connect to. The DNS hop sets it, even if the URL's host resolves to something else.
	address netip.AddrPort
	// skipReason says why the later hops cannot connect to the load balancer. It is empty while they can.
	skipReason string
}

// Probe tries each hop of a request's path, and returns the results. After a hop fails, it still tries the later hops if it can.
func (p Prober) Probe(ctx context.Context, claim *plan.Claim, balancer *explain.Balancer, request explain.Request) []explain.Hop {
	a := &attempt{Prober: p, claim: claim, balancer: balancer, request: request}
	steps := []struct {
		name string
		try  func(context.Context) explain.Hop
	}{
		{"dns", a.tryDNS},
		{"claim", a.checkClaim},
		{"tcp", a.tryTCP},
		{"tls", a.tryTLS},
		{"endpoints", a.tryEndpoints},
		{"request", a.tryRequest},
	}
	var hops []explain.Hop
	for _, step := range steps {
		if step.name == "tls" && !request.Secure {
			continue
		}
		p.Progress(step.name)
		hopCtx, cancel := context.WithTimeout(ctx, hopTimeout)
		hop := step.try(hopCtx)
		cancel()
		hop.Name = step.name
		hops = append(hops, hop)
	}
	return hops
}

// isLocal reports whether the load balancer comes from manifest files, so that `berth run` serves it on this machine.
func (a *attempt) isLocal() bool { return a.Reach == nil && !a.ForTeam }

func passed(evidence string) explain.Hop {
	return explain.Hop{Result: explain.Passed, Evidence: evidence}
}

func notTried(why string) explain.Hop {
	return explain.Hop{Result: explain.NotTried, Evidence: why}
}

func failed(evidence, remedy string) explain.Hop {
	return explain.Hop{Result: explain.Failed, Evidence: evidence, Remedy: remedy}
}

// resolve returns the addresses of a host, which is a DNS name or an IP address.
func (a *attempt) resolve(ctx context.Context, host string) ([]netip.Addr, error) {
	if address, err := netip.ParseAddr(host); err == nil {
		return []netip.Addr{address}, nil
	}
	addresses, err := a.Lookup(ctx, host)
	for i := range addresses {
		addresses[i] = addresses[i].Unmap()
	}
	return addresses, err
}

// tryDNS checks that the URL's host resolves only to the load balancer's addresses. It also chooses the address for the later hops.
func (a *attempt) tryDNS(ctx context.Context) explain.Hop {
	var balancerIPs []netip.Addr
	for _, host := range a.balancer.Addresses {
		addresses, err := a.resolve(ctx, host)
		if err != nil && len(a.balancer.Addresses) == 1 {
			return failed("the load balancer's own name does not resolve: "+err.Error(),
				"wait for its provider to publish it, or check the resolver")
		}
		balancerIPs = append(balancerIPs, addresses...)
	}
	if len(balancerIPs) == 0 {
		return notTried("the load balancer has no address")
	}
	name := a.request.Name
	resolved, err := a.resolve(ctx, name)

	// Prefer an address that DNS returned. If it returned none of the load balancer's addresses, use the first.
	chosen := slices.IndexFunc(balancerIPs, func(ip netip.Addr) bool { return slices.Contains(resolved, ip) })
	a.address = netip.AddrPortFrom(balancerIPs[max(0, chosen)], a.request.Port)

	isNotBalancerIP := func(address netip.Addr) bool { return !slices.Contains(balancerIPs, address) }
	remedy := fmt.Sprintf("point %s at %s; `berth dns` prints the records", name, explain.JoinFirst(a.balancer.Addresses, " and "))
	dnsErr, isDNSErr := errors.AsType[*net.DNSError](err)
	switch {
	case isDNSErr && !dnsErr.IsNotFound:
		return failed(err.Error(), "the resolver gave no answer; check it, or name another with --dns-server")
	case err != nil:
		return failed(err.Error(), remedy)
	case a.request.Address.IsValid() && isNotBalancerIP(a.request.Address):
		return failed(fmt.Sprintf("%s is not among the load balancer's addresses %s", name, formatAddresses(balancerIPs)),
			"put one of those in the URL")
	case a.request.Address.IsValid():
		return passed("the URL has the load balancer's address")
	case slices.ContainsFunc(resolved, isNotBalancerIP):
		const format = "%s resolves to %s, and the load balancer has %s"
		return failed(fmt.Sprintf(format, name, formatAddresses(resolved), formatAddresses(balancerIPs)), remedy)
	}
	return passed(fmt.Sprintf("%s resolves to %s", name, formatAddresses(resolved)))
}

// formatAddresses returns text such as "[192.0.2.1 192.0.2.2]". It cuts a long list off with a count.
func formatAddresses(addresses []netip.Addr) string {
	var texts []string
	for _, address := range addresses {
		texts = append(texts, address.String())
	}
	return "[" + explain.JoinFirst(texts, " ") + "]"
}

// checkClaim checks that the claim or Gateway is ready, and that a node holds the address. It only reads status.
func (a *attempt) checkClaim(context.Context) explain.Hop {
	if a.ForTeam {
		return notTried("see `berth status` for whether the load balancer is ready")
	}
	status := a.claim.Stored.Status
	owner := a.claim.Owner()
	noun := "the claim"
	if a.claim.Gateway != nil {
		owner.Name = "gateway/" + owner.Name
		noun = "the Gateway"
		// A Gateway's status lists no holders, but the status of its LoadBalancer does.
		if balancer := a.claim.Balancer; balancer != nil && balancer.Stored != nil {
			status.Holders = balancer.Stored.Status.Holders
		}
	}
	remedy := fmt.Sprintf("see `berth status %s -n %s` and `berth doctor`", owner.Name, owner.Namespace)
	ready := meta.FindStatusCondition(status.Conditions, berthv1.ConditionReady)
	switch {
	case len(a.balancer.Addresses) == 0 && a.claim.Problem != nil:
		return failed(noun+" has no address: "+a.claim.Problem.Reason, a.claim.Problem.Message())
	case len(a.balancer.Addresses) == 0:
		return failed(noun+" has no address yet", remedy)
	case a.isLocal():
		return passed("the files give it " + explain.JoinFirst(a.balancer.Addresses, " and "))
	case ready == nil:
		return failed("the operator has not reported on "+noun, "check that the operator runs; "+remedy)
	case a.claim.Problem != nil && meta.IsStatusConditionTrue(status.Conditions, berthv1.ConditionServing):
		return passed("it serves with its earlier settings, because its last edit was refused: " + a.claim.Problem.Reason)
	case !meta.IsStatusConditionTrue(status.Conditions, berthv1.ConditionReady):
		return failed(noun+" is not Ready: "+ready.Reason+": "+ready.Message, remedy)
	case len(a.claim.Balancer.Serving.Addresses) == 0:
		return passed("Ready; its address needs no holder")
	}
	for _, holder := range status.Holders {
		if holder.Address == a.address.Addr().String() {
			return passed("Ready; node " + holder.Node + " holds " + holder.Address)
		}
	}
	return failed("no node holds "+a.address.Addr().String(), remedy)
}

// tryEndpoints checks that every serving proxy can connect to the request's endpoints. For manifest files, this machine connects.
func (a *attempt) tryEndpoints(ctx context.Context) explain.Hop {
	endpoints := a.balancer.UsedEndpoints()
	answer := a.balancer.Answer
	proxyAnswersItself := answer.Outcome == explain.Redirected || answer.Outcome == explain.Answered || answer.Status/100 == 4
	switch {
	case len(a.balancer.Backends) == 0 || proxyAnswersItself:
		return notTried("the request goes to no backend")
	case len(endpoints) == 0 && a.balancer.Backends[0].External != "":
		return notTried("the proxy resolves " + a.balancer.Backends[0].External + " itself")
	case len(endpoints) == 0:
		return failed("backend "+a.balancer.Backends[0].Name+" has no ready endpoint", "check its pods, and the Service's selector and port")
	case a.isLocal():
		return summarizeOutcomes("this machine", endpoints, dialAll(ctx, endpoints))
	case a.ForTeam:
		return a.readEndpointChecks()
	}
	var proxies []*corev1.Pod
	for _, pod := range a.Pods {
		isServingPod := func(proxy berthv1.Proxy) bool { return proxy.Serving && proxy.Name == pod.Name }
		if slices.ContainsFunc(a.claim.Stored.Status.Proxies, isServingPod) {
			proxies = append(proxies, pod)
		}
	}
	if len(proxies) == 0 {
		return notTried("no proxy pod serves the claim")
	}
	results := make([]explain.Hop, len(proxies))
	var asking sync.WaitGroup
	for i, proxy := range proxies {
		asking.Go(func() { results[i] = a.askProxy(ctx, proxy, endpoints) })
	}
	asking.Wait()
	return worstOf(results)
}

// readEndpointChecks reports what the proxies have last seen of the endpoints, for a user who may not ask a proxy to try them.
func (a *attempt) readEndpointChecks() explain.Hop {
	for _, backend := range a.balancer.Backends {
		for _, endpoint := range backend.Endpoints {
			if endpoint.Cause != "" {
				return failed(endpoint.Cause, "see `berth status` for the remedy")
			}
		}
	}
	return notTried("only an admin can ask the proxies to try the endpoints; the proxies' own checks show no failure")
}

// askProxy asks one proxy, through the API server, to connect to the endpoints.
// If the proxy cannot be asked, the hop counts as not tried, because real requests do not pass through the API server.
func (a *attempt) askProxy(ctx context.Context, proxy *corev1.Pod, endpoints []netip.AddrPort) explain.Hop {
	from := "proxy " + proxy.Name + " on node " + proxy.Spec.NodeName
	outcomes, err := a.Reach(ctx, proxy, endpoints)
	switch {
	case errors.Is(err, probe.ErrNotTried):
		return notTried(from + " could not be asked: " + strings.TrimPrefix(err.Error(), probe.ErrNotTried.Error()+": "))
	case err != nil:
		return notTried(fmt.Sprintf("the API server cannot reach %s (%v); see `berth doctor`", from, err))
	}
	return summarizeOutcomes(from, endpoints, outcomes)
}

// worstOf returns the worst of the proxies' results, with the evidence of every proxy that had that result.
func worstOf(results []explain.Hop) explain.Hop {
	worstFirst := []explain.Result{explain.Failed, explain.NotTried, explain.Passed}
	slices.SortStableFunc(results, func(a, b explain.Hop) int {
		return slices.Index(worstFirst, a.Result) - slices.Index(worstFirst, b.Result)
	})
	worst := results[0]
	var evidence []string
	for _, each := range results {
		if each.Result == worst.Result {
			evidence = append(evidence, each.Evidence)
		}
	}
	worst.Evidence = explain.JoinFirst(evidence, "; ")
	return worst
}

// summarizeOutcomes turns the connections from one proxy or machine into a result. The hop fails if any connection failed.
func summarizeOutcomes(from string, endpoints []netip.AddrPort, outcomes map[netip.AddrPort]reachapi.Outcome) explain.Hop {
	var unreached []string
	unknown := 0
	remedy := "nothing listens there; start the backend, or correct the Service's targetPort"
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
		return failed(from+" cannot connect to "+explain.JoinFirst(unreached, ", "), remedy)
	case unknown > 0:
		return notTried(fmt.Sprintf("%s does not have %d of the endpoints in its table yet", from, unknown))
	}
	return passed(fmt.Sprintf("%s connects to %d of %[2]d", from, len(endpoints)))
}
