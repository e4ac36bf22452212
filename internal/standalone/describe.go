package standalone

import (
	"net/netip"
	"slices"

	"github.com/berth-lb/berth/internal/base/fault"
)

func (r *runner) status() Status {
	status := r.current.status()
	status.Findings = slices.Concat(status.Findings, r.certifier.findings, r.announcer.findings(), r.resolver.findings(r.current, r.store.Names))
	for i := range status.Claims {
		for _, address := range status.Claims[i].Addresses {
			status.Findings = append(status.Findings, r.describe(&status.Claims[i], address)...)
		}
	}
	if r.saveError != nil {
		status.Findings = append(status.Findings, fileProblem(r.file.path, r.saveError))
	}
	return status
}

// describe adds to a claim how one of its addresses is served, and returns what is wrong with that.
func (r *runner) describe(claim *Claim, address netip.Addr) []Finding {
	front, standing := r.frontends[frontendKey{claim.Key, address}], r.announcer.standing(address)
	findings := front.findings(*claim)
	if claim.Holders == nil {
		claim.Holders, claim.Ports, claim.Failing = map[netip.Addr]string{}, map[string]uint16{}, front.failing
	}
	for _, listener := range front.table.Listeners {
		claim.Ports[listener.Name] = listener.Port
	}
	switch {
	case standing.problem != nil:
		findings = append(findings, claim.finding(standing.problem, false))
	case standing.held:
		claim.Holders[address] = ThisHost
		claim.URLs = append(claim.URLs, front.urls()...)
	case r.Group.exists() && r.announcer.node != "" && len(front.failures) > 0:
		// It takes no part in the election until a person frees the port.
	case standing.Holder != "":
		claim.Holders[address] = standing.Holder
		claim.Elsewhere = append(claim.Elsewhere, standing.Holder+" holds "+address.String())
	default:
		claim.Waiting = true
	}
	for _, peer := range standing.Without {
		findings = append(findings, claim.finding(fault.Errorf("peer %s does not serve address %s", peer, address).
			WithRemedy("give every host the same files, and read that host's output"), false))
	}
	return findings
}
