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

// checkCalls finds the calls that need a grant, and those whose certificate is verified though nobody asked for that.
func checkCalls(e *evidence, r *Report) {
	calls, in := resolve.Calls(e.World, e.namespace, e.Resolution)
	resolver := ingress.NewResolver(in)
	var refused []ingress.Call
	for _, call := range calls {
		switch {
		case call.Refused:
			refused = append(refused, call)
		case call.VerifiedByDefault:
			r.add(unverifiedFinding(call))
		case call.LookedUp && e.live:
			refused = append(refused, e.checkLookup(resolver, call, r)...)
		}
	}
	commands, _ := ingress.GrantCommands(in, e.namespace, refused)
	for _, call := range refused {
		r.add(refusedFinding(call, commands[call.Needs]))
	}
}

// calledNames are the DNS names that proxies resolve for URLs and ExternalName Services.
func (e *evidence) calledNames() []string {
	names := map[string]bool{}
	for _, table := range e.Routes.Tables {
		for _, backend := range table.Backends {
			if backend.External != nil && !isAddress(backend.External.Host) {
				names[backend.External.Host] = true
			}
		}
	}
	return keys(names)
}

func isAddress(host string) bool {
	_, err := netip.ParseAddr(host)
	return err == nil
}

// checkLookup returns the call once for each address of its host that the proxy would refuse.
func (e *evidence) checkLookup(resolver *ingress.Resolver, call ingress.Call, r *Report) (refused []ingress.Call) {
	addresses := e.answers[call.Host].addresses
	if isAddress(call.Host) {
		addresses = []netip.Addr{netip.MustParseAddr(call.Host)}
	}
	if len(addresses) == 0 {
		if guessed := resolver.CheckOtherDomain(call); guessed.Refused {
			return []ingress.Call{guessed}
		}
		r.omit("whether %s leads into the cluster: it did not resolve here; pass the cluster's DNS server in --dns-server", call.Host)
	}
	for _, address := range addresses {
		checked := resolver.CheckResolved(call, address)
		if checked.Refused {
			refused = append(refused, checked)
		}
	}
	return refused
}

func refusedFinding(call ingress.Call, command string) Finding {
	place := net.JoinHostPort(call.Host, strconv.Itoa(int(call.Port)))
	finding := Finding{
		Check: CallNotGranted, Severity: Problem, Object: call.Object.String(),
		Summary: fmt.Sprintf("its %s %s is not granted to namespace %s", call.Purpose, place, call.Caller()),
		Remedy:  "If the call is meant, grant it:\n" + command,
	}
	reached := "no Service, pod or node"
	switch needs := call.Needs; {
	case needs.Service.Name != "":
		reached = "Service " + needs.Service.String()
	case needs.Node:
		reached = "a node"
	case needs.Pod.Name != "":
		reached = "pod " + needs.Pod.String() + ", which no Service lists on that port"
		finding.Remedy = fmt.Sprintf("If the call is meant, give the pod a Service for that port, with the annotation %s: %s.",
			berthv1.AnnotationAllowCallsFrom, call.Caller())
	default:
		finding.Remedy = "Correct the " + string(call.Purpose) + ", or remove it."
	}
	effect := "proxies send nothing there"
	if call.Purpose == ingress.AuthURL {
		effect = "its routes let no request through"
	}
	finding.Evidence = []string{place + " leads to " + reached, "without a grant, " + effect}
	return finding
}

func unverifiedFinding(call ingress.Call) Finding {
	caSecret, verify := call.Purpose.TLSAnnotations()
	private := fmt.Sprintf("For a private CA, put its ca.crt in a Secret in namespace %s, and name the Secret in the annotation %s.",
		call.Caller(), caSecret)
	if call.Purpose == ingress.ExternalName {
		private += " Where only backend-protocol asks for TLS, use proxy-ssl-secret and proxy-ssl-verify on the Ingress instead."
	}
	finding := Finding{
		Check: CertificateNotVerified, Severity: Warning, Object: call.Object.String(),
		Summary:  fmt.Sprintf("its %s %s must have a certificate from a public CA", call.Purpose, call.Host),
		Evidence: []string{"no annotation says how to verify " + call.Host + ", and the doctor has not seen its certificate"},
		Remedy: fmt.Sprintf("If a public CA issued it, set the annotation %s to \"true\", which ends this warning.\n%s\n"+
			"To accept any certificate:\n%s", verify, private, call.UnverifiedCommand()),
	}
	if isPrivateName(call.Host) {
		finding.Severity = Problem
		finding.Evidence = append(finding.Evidence, "no public CA issues certificates for "+call.Host)
	}
	return finding
}

func isPrivateName(host string) bool {
	address, err := netip.ParseAddr(host)
	if err == nil {
		return address.IsPrivate()
	}
	dot := strings.LastIndexByte(host, '.')
	return dot < 0 || slices.Contains([]string{"svc", "local", "internal"}, host[dot+1:])
}
