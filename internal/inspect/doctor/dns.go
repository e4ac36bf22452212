package doctor

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/berth-lb/berth/internal/control/plan"
)

// This file checks that each routed host resolves to its load balancer. probes.go has already made the lookups.

// sampleName returns a name that can be looked up for a host. For *.example.com, that is berth-doctor.example.com.
func sampleName(host string) string { return strings.Replace(host, "*", "berth-doctor", 1) }

// servedHosts maps each routed host to the claims that serve it. Claims with no address are left out.
func (e *examination) servedHosts() map[string][]*plan.Claim {
	hosts := map[string][]*plan.Claim{}
	for _, claim := range e.Plan.Claims {
		table := e.Routes.Tables[claim.Key()]
		if table == nil || len(claim.Stored.Status.Addresses) == 0 {
			continue
		}
		for _, route := range table.Routes {
			if route.Host != "" && !slices.Contains(hosts[route.Host], claim) {
				hosts[route.Host] = append(hosts[route.Host], claim)
			}
		}
	}
	return hosts
}

// checkDNS reports the hosts that do not resolve, or that resolve to an address at which no claim serves them.
func checkDNS(e *examination, r *Report) {
	served := e.servedHosts()
	wrongByClaim := map[*plan.Claim]facts{}
	failedLookups := facts{}
	for _, host := range sortedKeys(e.dnsAnswers) {
		if len(served[host]) == 0 {
			continue // This name was looked up for checkCalls.
		}
		var wanted []string
		for _, claim := range served[host] {
			wanted = append(wanted, claim.Stored.Status.Addresses...)
		}
		// If several claims serve the host, any of their addresses is right, and a finding goes to the first claim.
		claim := served[host][0]
		if wrongByClaim[claim] == nil {
			wrongByClaim[claim] = facts{}
		}
		wrong := wrongByClaim[claim]
		isDNSName := func(address string) bool { return !isIPAddress(address) }
		switch answer := e.dnsAnswers[host]; {
		case answer.err != nil:
			failedLookups.add(host, "%v", answer.err)
		case len(answer.addresses) > 0 && slices.ContainsFunc(wanted, isDNSName):
			r.addNotChecked("DNS for the hosts of %s: the load balancer's own address is a DNS name", claim.Title())
		default:
			if why := describeWrongAnswer(host, answer, wanted); why != "" {
				wrong.add(host, "%s", why)
			}
		}
	}
	if len(failedLookups) > 0 {
		r.addNotChecked("DNS for %s: %s", nounAndNames("host", sortedKeys(failedLookups)), failedLookups.lines()[0])
	}
	for claim, wrong := range wrongByClaim {
		if len(wrong) > 0 {
			r.add(Finding{
				Check: HostNotResolving, Severity: Warning, Object: objectOf(claim),
				Summary:  "DNS does not resolve " + nounAndNames("host", sortedKeys(wrong)) + " to its address",
				Evidence: wrong.lines(),
				Remedy: "Publish the records that `berth dns` prints. If clients use another resolver, pass --dns-server; " +
					"behind NAT or a CDN, pass --skip HostNotResolving.",
			})
		}
	}
}

// describeWrongAnswer says how a host's addresses differ from those at which it is served. It returns "" if they do not.
func describeWrongAnswer(host string, answer dnsAnswer, wanted []string) string {
	isUnwanted := func(address netip.Addr) bool { return !slices.Contains(wanted, address.String()) }
	switch {
	case len(answer.addresses) == 0:
		return fmt.Sprintf("%s has no address, and is served at %s", sampleName(host), shortList(wanted))
	case slices.ContainsFunc(answer.addresses, isUnwanted):
		return fmt.Sprintf("%s resolves to %s, but is served at %s", sampleName(host), shortList(answer.addresses), shortList(wanted))
	}
	return ""
}
