package doctor

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/berth-lb/berth/internal/control/plan"
)

// sampleName gives a wildcard a label to be looked up by.
func sampleName(host string) string { return strings.Replace(host, "*", "berth-doctor", 1) }

// servedHosts has the claims that serve each host, of those that have an address.
func (e *evidence) servedHosts() map[string][]*plan.Claim {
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

func checkHosts(e *evidence, r *Report) {
	served, wrong, failed := e.servedHosts(), map[*plan.Claim]facts{}, facts{}
	for _, host := range keys(e.answers) {
		if len(served[host]) == 0 {
			continue // It was looked up for checkCalls.
		}
		var wanted []string
		for _, claim := range served[host] {
			wanted = append(wanted, claim.Stored.Status.Addresses...)
		}
		found, claim := e.answers[host], served[host][0]
		if wrong[claim] == nil {
			wrong[claim] = facts{}
		}
		switch {
		case found.err != nil:
			failed.note(host, "%v", found.err)
		case len(found.addresses) == 0:
			wrong[claim].note(host, "%s has no address, and is served at %s", sampleName(host), joined(wanted))
		case slices.ContainsFunc(wanted, func(address string) bool { return !isAddress(address) }):
			r.omit("where the hosts of %s lead: its own address is a name", claim.Title())
		case slices.ContainsFunc(found.addresses, func(address netip.Addr) bool { return !slices.Contains(wanted, address.String()) }):
			wrong[claim].note(host, "%s resolves to %s, but is served at %s", sampleName(host), joined(found.addresses), joined(wanted))
		}
	}
	if len(failed) > 0 {
		r.omit("DNS for %s: %s", named("host", keys(failed)), failed.lines()[0])
	}
	for claim, hosts := range wrong {
		if len(hosts) > 0 {
			r.add(Finding{
				Check: HostNotResolving, Severity: Warning, Object: objectOf(claim), Summary: "DNS does not lead " + named("host", keys(hosts)) + " to its address",
				Evidence: hosts.lines(), Remedy: "Publish the records that `berth dns` prints. If clients use another resolver, pass --dns-server; behind NAT or a CDN, pass --skip HostNotResolving.",
			})
		}
	}
}
