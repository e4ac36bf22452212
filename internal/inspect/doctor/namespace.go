package doctor

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/base/objectref"
	"github.com/berth-lb/berth/internal/control/status"
	"github.com/berth-lb/berth/internal/control/translate/ingress"
	"github.com/berth-lb/berth/internal/inspect/overview"
	"github.com/berth-lb/berth/internal/operator/routehealth"
)

// This file is the doctor for a team that may read only one namespace. It has no probes of the cluster, so its findings
// come from the overview that the operator has made for the team.

// ExamineNamespace reports what is wrong with a namespace's routes, and with the load balancers that serve them.
func ExamineNamespace(ctx context.Context, view overview.Overview, namespace string, options Options) Report {
	ctx, cancel := context.WithTimeout(ctx, cmp.Or(options.Timeout, DefaultTimeout))
	defer cancel()
	r := &Report{}
	r.addNotChecked("nodes, pools, Berth's own pods and other namespaces: only an admin may read them")
	if len(view.LoadBalancers)+len(view.Unserved) == 0 {
		r.addNotChecked("routes: Berth serves nothing in namespace %s; name your namespace with -n", namespace)
	}
	for _, b := range view.LoadBalancers {
		checkTeamBalancer(r, b)
		if !slices.Contains(options.Skip, HostNotResolving) {
			checkTeamDNS(ctx, r, b, options.DNSServer)
		}
	}
	for _, each := range view.Unserved {
		check := IngressUnserved
		if each.Kind == objectref.Service {
			check = ServiceNotReady
		}
		r.addFaults(check, objectref.Ref{Kind: each.Kind, Namespace: each.Namespace, Name: each.Name}, "it is not served", each.Faults)
	}
	for path := range view.Paths() {
		checkTeamPath(r, path)
	}
	return r.finalize(options.Skip)
}

// addFaults adds a finding for each of an object's faults. The fault's reason is added to the summary.
func (r *Report) addFaults(check string, object objectref.Ref, summary string, faults []overview.Fault) {
	for _, each := range faults {
		cause := fault.FromCondition(each.Reason, each.Message)
		finding := Finding{
			Check: check, Severity: Problem, Object: object.String(),
			Summary: summary + ": " + each.Reason, Evidence: []string{cause.Cause}, Remedy: remedyOf(cause, object.String()),
		}
		switch each.Reason {
		case ingress.ReasonUnknownAnnotation:
			finding.Severity = Warning
		case status.ReasonSinglePoint:
			finding.Check, finding.Severity = SinglePointOfFailure, Warning
		}
		r.add(finding)
	}
}

func checkTeamBalancer(r *Report, b overview.LoadBalancer) {
	check := map[string]string{objectref.Claim: ClaimNotReady, objectref.Gateway: GatewayNotReady, objectref.Service: ServiceNotReady}[b.Kind]
	r.addFaults(check, objectref.Ref{Kind: b.Kind, Namespace: b.Namespace, Name: b.Name}, "it has a fault", b.Faults)
	const notAsWritten = "it is not served as written"
	for _, each := range b.Ingresses {
		r.addFaults(RouteFault, objectref.Ref{Kind: objectref.Ingress, Namespace: each.Namespace, Name: each.Name}, notAsWritten, each.Faults)
	}
	for _, g := range b.Gateways {
		r.addFaults(GatewayNotReady, objectref.Ref{Kind: objectref.Gateway, Namespace: g.Namespace, Name: g.Name}, "it has a fault", g.Faults)
		for _, each := range g.Routes {
			r.addFaults(RouteFault, objectref.Ref{Kind: each.Kind, Namespace: each.Namespace, Name: each.Name}, notAsWritten, each.Faults)
		}
	}
	for _, backend := range b.Backends {
		r.addFaults(NoReadyEndpoint, objectref.Ref{Kind: "backend", Name: backend.Name}, "its traffic fails", backend.Faults)
	}
}

func checkTeamPath(r *Report, path overview.Path) {
	isExpired := path.Cause != nil && path.Cause.Reason == routehealth.ReasonCertificateExpired
	isEmpty := path.Cause != nil && path.Cause.Reason == routehealth.ReasonNoReadyEndpoint
	switch {
	case isExpired:
		r.addFaults(CertificateExpiring, path.Object, "clients reject its certificate", []overview.Fault{*path.Cause})
	case path.Cause != nil && (!isEmpty || path.Health == overview.Down):
		r.add(failingFinding(path))
	case path.Health == overview.Unknown:
		r.addNotChecked("%s of %s: the proxies have no evidence of it yet; send it a request", path.Title, path.Object)
	}
	if certificate := path.Certificate; certificate != nil && !isExpired {
		r.add(Finding{
			Check: CertificateExpiring, Severity: Warning, Object: path.Object.String(),
			Summary:  "its certificate expires soon",
			Evidence: []string{fmt.Sprintf("certificate %s expires on %s", certificate.Name, certificate.NotAfter.Format(time.DateOnly))},
			Remedy:   renewSecretRemedy,
		})
	}
}

// checkTeamDNS reports the hosts that do not resolve to the load balancer's addresses.
func checkTeamDNS(ctx context.Context, r *Report, b overview.LoadBalancer, server netip.AddrPort) {
	var wanted []string
	for _, address := range b.Addresses {
		wanted = append(wanted, address.Address)
	}
	if len(wanted) == 0 || slices.ContainsFunc(wanted, func(address string) bool { return !isIPAddress(address) }) {
		return
	}
	objectsByHost := map[string]objectref.Ref{}
	for path := range b.Paths() {
		if path.Host != "" {
			objectsByHost[path.Host] = path.Object
		}
	}
	hosts := sortedKeys(objectsByHost)
	answers := make([]dnsAnswer, len(hosts))
	var lookups errgroup.Group
	lookups.SetLimit(16)
	for i, host := range hosts {
		lookups.Go(func() error {
			answers[i] = lookUp(ctx, server, host)
			return nil
		})
	}
	_ = lookups.Wait() // No lookup returns an error.

	var failed []string
	for i, host := range hosts {
		if answers[i].err != nil {
			failed = append(failed, host)
		} else if wrong := describeWrongAnswer(host, answers[i], wanted); wrong != "" {
			r.add(Finding{
				Check: HostNotResolving, Severity: Warning, Object: objectsByHost[host].String(),
				Summary: "DNS does not resolve its hosts to the load balancer's address", Evidence: []string{wrong},
				Remedy: "Point the names at " + shortList(wanted) + ". If clients use another resolver, pass --dns-server; " +
					"behind NAT or a CDN, pass --skip HostNotResolving.",
			})
		}
	}
	if len(failed) > 0 {
		r.addNotChecked("DNS for %s: the lookup failed", nounAndNames("host", failed))
	}
}
