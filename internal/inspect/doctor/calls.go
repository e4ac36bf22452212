package doctor

import (
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/control/resolve"
	"github.com/berth-lb/berth/internal/control/translate/ingress"
)

// This file checks calls. A call is a connection that a team's object makes its proxies open. Proxies refuse a call to
// another namespace or to a node unless it has a grant.

// checkCalls examines the calls that proxies make for a team: auth URLs, mirror URLs, ExternalName Services and endpoints.
// It reports the calls that lack a grant. It also reports the TLS calls that have no annotation for verification,
// because the proxy then accepts only a public CA.
func checkCalls(e *examination, r *Report) {
	calls, in := resolve.ListCalls(e.Snapshot, e.namespace, e.Resolution)
	resolver := ingress.NewResolver(in)
	var refused []ingress.Call
	for _, call := range calls {
		switch {
		case call.Refused:
			refused = append(refused, call)
		case call.VerifiedByDefault:
			r.add(defaultVerificationFinding(call))
		// The proxy resolves this host in DNS, so whether the call needs a grant depends on the answer.
		case call.LookedUp && e.isCluster:
			refused = append(refused, e.checkResolvedCall(resolver, call, r)...)
		}
	}
	commands, _ := ingress.GrantCommands(in, e.namespace, refused)
	for _, call := range refused {
		r.add(refusedCallFinding(call, commands[call.Needs]))
	}
}

// calledNames lists the DNS names that proxies resolve for URLs and ExternalName Services.
func (e *examination) calledNames() []string {
	names := map[string]bool{}
	for _, table := range e.Routes.Tables {
		for _, backend := range table.Backends {
			if backend.External != nil && !isIPAddress(backend.External.Host) {
				names[backend.External.Host] = true
			}
		}
	}
	return sortedKeys(names)
}

func isIPAddress(host string) bool {
	_, err := netip.ParseAddr(host)
	return err == nil
}

// checkResolvedCall checks each address that a call's host resolves to, as the proxy would.
// It returns a copy of the call for each address that the proxy would refuse.
func (e *examination) checkResolvedCall(resolver *ingress.Resolver, call ingress.Call, r *Report) (refused []ingress.Call) {
	addresses := e.dnsAnswers[call.Host].addresses
	if isIPAddress(call.Host) {
		addresses = []netip.Addr{netip.MustParseAddr(call.Host)}
	}
	if len(addresses) == 0 {
		// The name may be a Service's name in a cluster domain other than cluster.local.
		if guessed := resolver.CheckUnresolved(call); guessed.Refused {
			return []ingress.Call{guessed}
		}
		r.addNotChecked("whether %s leads into the cluster: it did not resolve here; pass the cluster's DNS server in --dns-server",
			call.Host)
	}
	for _, address := range addresses {
		checked := resolver.CheckResolved(call, address)
		if checked.Refused {
			refused = append(refused, checked)
		}
	}
	return refused
}

func refusedCallFinding(call ingress.Call, grantCommand string) Finding {
	hostPort := net.JoinHostPort(call.Host, strconv.Itoa(int(call.Port)))
	finding := Finding{
		Check: CallNotGranted, Severity: Problem, Object: call.Object.String(),
		Summary: fmt.Sprintf("its %s %s is not granted to namespace %s", call.Purpose, hostPort, call.Caller()),
		Remedy:  "If the call is intended, grant it:\n" + grantCommand,
	}
	destination := "no Service, pod or node"
	switch needs := call.Needs; {
	case needs.Service.Name != "":
		destination = "Service " + needs.Service.String()
	case needs.Node:
		destination = "a node"
	case needs.Pod.Name != "":
		destination = "pod " + needs.Pod.String() + ", which no Service lists on that port"
		finding.Remedy = fmt.Sprintf("If the call is intended, give the pod a Service for that port, with the annotation %s: %s.",
			berthv1.AnnotationAllowCallsFrom, call.Caller())
	default:
		finding.Remedy = "Correct the " + string(call.Purpose) + ", or remove it."
	}
	effect := "proxies send nothing there"
	if call.Purpose == ingress.AuthURL {
		effect = "its routes let no request through"
	}
	finding.Evidence = []string{hostPort + " leads to " + destination, "without a grant, " + effect}
	return finding
}

// defaultVerificationFinding describes a TLS call that will succeed only if its server has a certificate from a public CA.
func defaultVerificationFinding(call ingress.Call) Finding {
	caSecretKey, verifyKey := call.Purpose.TLSAnnotations()
	privateCARemedy := fmt.Sprintf(
		"For a private CA, put its ca.crt in a Secret in namespace %s, and name the Secret in the annotation %s.",
		call.Caller(), caSecretKey)
	if call.Purpose == ingress.ExternalName {
		privateCARemedy += " Where only backend-protocol asks for TLS, use proxy-ssl-secret and proxy-ssl-verify on the Ingress instead."
	}
	finding := Finding{
		Check: CertificateNotVerified, Severity: Warning, Object: call.Object.String(),
		Summary:  fmt.Sprintf("its %s %s must have a certificate from a public CA", call.Purpose, call.Host),
		Evidence: []string{"no annotation says how to verify " + call.Host + ", and the doctor has not seen its certificate"},
		Remedy: fmt.Sprintf("If a public CA issued it, set the annotation %s to \"true\", which ends this warning.\n%s\n"+
			"To accept any certificate:\n%s", verifyKey, privateCARemedy, call.UnverifiedCommand()),
	}
	if isPrivateName(call.Host) {
		finding.Severity = Problem
		finding.Evidence = append(finding.Evidence, "no public CA issues certificates for "+call.Host)
	}
	return finding
}

// isPrivateName reports whether a host is a name or an address for which no public CA issues certificates.
func isPrivateName(host string) bool {
	address, err := netip.ParseAddr(host)
	if err == nil {
		return address.IsPrivate()
	}
	dot := strings.LastIndexByte(host, '.')
	// These are a name with no dot, and the endings of names inside a cluster or a private network.
	return dot < 0 || slices.Contains([]string{"svc", "local", "internal"}, host[dot+1:])
}
