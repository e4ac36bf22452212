package standalone

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/base/objectref"
	"github.com/berth-lb/berth/internal/control/plan"
	"github.com/berth-lb/berth/internal/control/translate/ingress"
	"github.com/berth-lb/berth/internal/standalone/manifest"
)

// This file builds the Status that `berth run` and `berth validate` print. A finding is a problem, which needs a fix,
// or a notice, which is only information. A resolution is the plan and the route tables of the files. A frontend is one
// claim's proxy on one address, and a peer is a host that serves the same files.

// status returns the part of the status that follows from the files alone. Its findings are sorted by file and line.
// runner.status adds what the running proxies and the speaker report, such as the URLs.
func (r *resolution) status() Status {
	status := Status{Files: r.set.Files, resolution: r}
	for _, finding := range r.set.Findings {
		status.Findings = append(status.Findings, Finding{Finding: finding})
	}
	for _, planned := range r.Plan.Claims {
		claim, findings := r.claimStatus(planned)
		status.Claims = append(status.Claims, claim)
		status.Findings = append(status.Findings, findings...)
	}
	status.Findings = slices.Concat(
		status.Findings,
		r.clusterScopedFindings(),
		r.routeFindings(),
		r.unservedIngressFindings(),
		r.gatewayFindings(status.Findings),
		r.emptyBackendFindings(),
	)
	slices.SortStableFunc(status.Findings, func(a, b Finding) int {
		return cmp.Or(cmp.Compare(a.At.File, b.At.File), cmp.Compare(a.At.Line, b.At.Line))
	})
	return status
}

// claimStatus returns the state of a claim according to the plan, and the plan's findings about that claim.
func (r *resolution) claimStatus(planned *plan.Claim) (Claim, []Finding) {
	claim := r.newClaim(planned)
	var findings []Finding
	if serving := servingOf(planned); serving != nil {
		claim.IngressClass = serving.IngressClassName
		claim.Addresses = planned.Balancer.Addresses()
		claim.Table = r.Routes.Tables[claim.Key]
		if why := whyClusterIsNeeded(serving); why != nil {
			findings = append(findings, claim.finding(why, asNotice))
		}
	}
	if planned.Problem != nil {
		problem := *planned.Problem
		claim.Waiting = problem.Waiting
		if problem.Reason == plan.ReasonPoolNotFound && len(r.Plan.Pools) == 0 {
			// A loopback address needs no pool. A Gateway writes its addresses in another form than a claim does.
			address := "127.0.0.1"
			if claim.IsGateway {
				address = "{value: 127.0.0.1}"
			}
			problem.Remedy += ", or serve this machine alone with spec.addresses: [" + address + "]"
		}
		findings = append(findings, claim.finding(&problem, asProblem))
	}
	if planned.Balancer != nil && planned.Balancer.ReservedAddressFault != nil {
		// The proxy keeps running for any client that can reach it, but the claim is not shown as serving.
		claim.Addresses = nil
		findings = append(findings, claim.finding(planned.Balancer.ReservedAddressFault, asProblem))
	}
	if planned.Balancer != nil && planned.Balancer.OutsidePools != nil {
		findings = append(findings, claim.finding(planned.Balancer.OutsidePools, asNotice))
	}
	return claim, findings
}

// whyClusterIsNeeded explains why `berth run` cannot serve a load balancer. It returns nil if `berth run` can.
func whyClusterIsNeeded(serving *plan.Serving) *fault.Fault {
	switch {
	case serving.Remote != nil:
		return fault.Errorf("provider %s needs a cluster, so `berth run` does not serve this load balancer", serving.Remote.Provider).
			WithRemedy("apply the files to a cluster, or run `berth dry-run` to see the requests to the provider")
	case serving.Direct != nil:
		return fault.Errorf("exposure %s needs a cluster, so `berth run` opens no port for this load balancer", serving.Settings.Exposure).
			WithRemedy("to serve it from files, use exposure VirtualIP")
	}
	return nil
}

// newClaim returns a Claim with only its names and its position filled in. The plan makes up a claim for each Gateway
// that has its own load balancer. Such a claim gets the title and the position of that Gateway.
func (r *resolution) newClaim(planned *plan.Claim) Claim {
	owner := planned.Owner()
	claim := Claim{
		Key:       planned.Key(),
		Title:     planned.Title(),
		IsGateway: planned.Gateway != nil,
		ClassName: planned.ClassName,
		At:        r.positionOf(objectref.Ref{Kind: owner.Kind, Namespace: owner.Namespace, Name: owner.Name}),
	}
	if !claim.IsGateway {
		for _, gateway := range planned.Gateways {
			claim.Gateways = append(claim.Gateways, "Gateway "+gateway.Key().String())
		}
	}
	return claim
}

// positionOf returns where an object is defined. An object that is in the saved state but in no file gets the file name "(state)".
func (r *resolution) positionOf(object objectref.Ref) manifest.Position {
	return cmp.Or(r.positions[object], manifest.Position{File: "(state)"})
}

// objectFinding makes a finding about an object, at the object's first line.
func (r *resolution) objectFinding(object objectref.Ref, why error, level severity) Finding {
	return newFinding(r.positionOf(object), object.String(), why, level)
}

// clusterScopedFindings returns the plan's findings about pools, classes and load balancers.
func (r *resolution) clusterScopedFindings() []Finding {
	var findings []Finding
	add := func(kind, shownKind, name string, why *fault.Fault, level severity) {
		if why != nil {
			at := r.positionOf(objectref.Ref{Kind: kind, Name: name})
			findings = append(findings, newFinding(at, shownKind+" "+name, why, level))
		}
	}
	for _, pool := range r.Plan.Pools {
		add(berthv1.KindAddressPool, "pool", pool.Stored.Name, pool.Problem, asProblem)
		add(berthv1.KindAddressPool, "pool", pool.Stored.Name, pool.OutsidePools, asNotice)
	}
	for _, class := range r.Plan.Classes {
		add(berthv1.KindLoadBalancerClass, "class", class.Stored.Name, class.Problem, asProblem)
	}
	for _, balancer := range r.Plan.Balancers {
		add(berthv1.KindLoadBalancer, "load balancer", balancer.Object.Name, balancer.Problem, asProblem)
	}
	return findings
}

// routeFindings returns the faults that were found while the route tables were made. An Ingress's fault is reported
// at the Ingress. Any other fault is reported at the claim whose table it affects.
func (r *resolution) routeFindings() []Finding {
	var findings []Finding
	for _, routeFault := range r.Routes.Faults {
		if routeFault.Object.Kind == objectref.Ingress {
			findings = append(findings, r.objectFinding(routeFault.Object, &routeFault, asProblem))
			continue
		}
		isParent := func(claim *plan.Claim) bool { return claim.Key() == routeFault.Parent.Key() }
		if i := slices.IndexFunc(r.Plan.Claims, isParent); i >= 0 {
			findings = append(findings, r.newClaim(r.Plan.Claims[i]).finding(&routeFault, asProblem))
		}
	}
	return findings
}

// unservedIngressFindings reports the Ingresses that no claim serves. On a cluster such an Ingress may belong to
// another controller, but in these files it is more likely a mistake. The finding is a problem if the class name has a
// dot, as Berth's NAMESPACE.CLAIM does. Otherwise it is a notice.
func (r *resolution) unservedIngressFindings() []Finding {
	var claimClasses []string
	for _, claim := range r.Plan.Claims {
		if claim.Gateway == nil {
			claimClasses = append(claimClasses, plan.IngressClassName(claim.Key()))
		}
	}
	objectsWithFaults := map[objectref.Ref]bool{}
	for _, routeFault := range r.Routes.Faults {
		objectsWithFaults[routeFault.Object] = true
	}
	otherControllersClasses := map[string]bool{}
	for _, class := range r.objects.IngressClasses {
		otherControllersClasses[class.Name] = class.Spec.Controller != berthv1.IngressController
	}
	var findings []Finding
	for _, object := range r.objects.Ingresses {
		ref := objectref.Of(objectref.Ingress, object)
		class := ingress.ClassOf(object)
		_, isServed := r.Routes.Bindings[ref.Key()]
		// If the class is a claim's, the findings about that claim say why the Ingress is not served.
		isReportedElsewhere := objectsWithFaults[ref] || slices.Contains(claimClasses, class)
		if isServed || isReportedElsewhere || otherControllersClasses[class] {
			continue
		}
		level := asNotice
		if strings.Contains(class, ".") {
			level = asProblem
		}
		findings = append(findings, r.objectFinding(ref, whyUnserved(ref.Namespace, class, claimClasses), level))
	}
	return findings
}

// whyUnserved explains that no claim serves an Ingress's class. It suggests the claims in the Ingress's namespace.
func whyUnserved(namespace, class string, claimClasses []string) *fault.Fault {
	why := fault.Errorf("no claim serves class %q", class)
	if class == "" {
		why = fault.Errorf("the Ingress names no class, so no claim serves it")
	}
	var suggestions []string
	for _, claimClass := range claimClasses {
		if strings.HasPrefix(claimClass, namespace+".") {
			suggestions = append(suggestions, claimClass)
		}
	}
	if len(suggestions) == 0 {
		return why.WithRemedy("add a claim to namespace %s, and set spec.ingressClassName to %s.CLAIM", namespace, namespace)
	}
	return why.WithRemedy("set spec.ingressClassName to %s", joinFirst(suggestions, " or "))
}

// status returns the whole status: what follows from the files, and what the running parts report.
func (r *runner) status() Status {
	status := r.current.status()
	status.traffic = r.traffic
	status.proxies = make(map[frontendKey]proxy, len(r.frontends))
	for key, front := range r.frontends {
		status.proxies[key] = front.proxy
	}
	status.Findings = slices.Concat(
		status.Findings,
		r.issuer.findings,
		r.announcer.findings(),
		r.dns.findings(r.current, r.store.Names),
	)
	for i := range status.Claims {
		claim := &status.Claims[i]
		for _, address := range claim.Addresses {
			status.Findings = append(status.Findings, r.addAddressStatus(claim, address)...)
		}
	}
	if r.saveError != nil {
		status.Findings = append(status.Findings, generalProblem(r.stateFile.path, r.saveError))
	}
	return status
}

// addAddressStatus records in a claim who holds one of its addresses, and which ports are open on that address.
// It returns the findings of the address's proxy and of the speaker.
func (r *runner) addAddressStatus(claim *Claim, address netip.Addr) []Finding {
	front := r.frontends[frontendKey{claim.Key, address}]
	announced := r.announcer.statusOf(address)
	findings := front.findings(*claim)
	if claim.Holders == nil { // This is the claim's first address.
		claim.Holders = map[netip.Addr]string{}
		claim.Ports = map[string]uint16{}
		claim.ClosedListeners = map[string]*fault.Fault{}
	}
	for _, listener := range front.table.Listeners {
		claim.Ports[listener.Name] = listener.Port
		if err := front.listenErrors[listener.Name]; err != nil {
			claim.ClosedListeners[listener.Name] = fault.New("ListenerClosed", "%w", explainListenError(front.addressOf(listener), err))
		}
	}
	isInGroup := r.Group.hasPeers() && r.announcer.nodeName != ""
	switch {
	case announced.problem != nil:
		findings = append(findings, claim.finding(announced.problem, asProblem))
	case announced.isHeldHere:
		claim.Holders[address] = ThisHost
		claim.URLs = append(claim.URLs, front.urls()...)
	case isInGroup && len(front.listenErrors) > 0:
		// The claim is shown as stalled, and not as a standby. This host cannot take the address until a person
		// frees the port.
	case announced.peers.Holder != "":
		claim.Holders[address] = announced.peers.Holder
		claim.HeldByPeers = append(claim.HeldByPeers, announced.peers.Holder+" holds "+address.String())
	default:
		claim.Waiting = true
	}
	for _, peer := range announced.peers.NodesWithoutAddress {
		why := fault.Errorf("peer %s does not serve address %s", peer, address).
			WithRemedy("give every host the same files, and read that host's output")
		findings = append(findings, claim.finding(why, asProblem))
	}
	return findings
}
