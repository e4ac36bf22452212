package doctor

import (
	"fmt"
	"strings"
	"time"

	"github.com/berth-lb/berth/internal/control/plan"
	"github.com/berth-lb/berth/internal/control/translate/hosts"
	"github.com/berth-lb/berth/internal/routing"
)

// On a shared claim, each host belongs to the first namespace that routes it. Another namespace may route the host only
// with a host grant in the claim's class. This file reports what is refused for lack of that grant. A use of a host is
// one object's route or certificate for the host.

// checkHostOwners reports the routes and certificates that are not served because their host belongs to another namespace.
// Each remedy includes the grant that would allow the host.
func checkHostOwners(e *examination, r *Report) {
	for _, claim := range e.Plan.Claims {
		owners := e.Routes.HostOwners[claim.Key()]
		if owners == nil {
			continue
		}
		for _, refused := range owners.Refused() {
			ownedHost, owner := owners.Obstacle(refused)
			for _, use := range owners.RefusedUses(refused) {
				r.add(refusedHostFinding(claim, use, ownedHost, owner))
			}
		}
		checkTLSHosts(e, r, claim, owners)
	}
}

// refusedHostFinding describes one refused use of a host. The parameter ownedHost is the other namespace's host that
// causes the refusal. It can differ from use.Host if either of the two is a wildcard.
func refusedHostFinding(claim *plan.Claim, use hosts.Use, ownedHost string, owner hosts.Entry) Finding {
	finding := Finding{
		Check: HostNotGranted, Severity: Problem, Object: use.Object.String(),
		Summary:  "it is not served for host " + use.Host,
		Evidence: []string{fmt.Sprintf("on claim %s, host %s belongs to namespace %s", claim.Key(), ownedHost, owner.Namespace)},
		Remedy:   "Use another host. ",
	}
	if !owner.Released.IsZero() {
		until := owner.Released.Add(hosts.ReservationPeriod).Format(time.RFC3339)
		finding.Evidence = append(finding.Evidence, "that namespace no longer routes the host, and keeps it until "+until)
	}
	switch {
	case use.InCertificate:
		finding.Summary = "its certificate is not served, since it has the name " + use.Host
		finding.Remedy = "Reissue the certificate without that name. "
	case use.Host == hosts.Any:
		finding.Summary = "it is not served, since it names no host"
		finding.Remedy = "Give it hostnames. "
	// A Gateway's route asks for the very host that an Ingress has. The two cannot share a host, so the remedy warns that
	// a grant would take all requests from the Ingress.
	case use.Gateway && owner.Ingress && ownedHost == use.Host:
		finding.Remedy = fmt.Sprintf("Use another host, or have namespace %s move its paths to an HTTPRoute and delete its Ingress. "+
			"The grant below gives this route the WHOLE host: namespace %[1]s's Ingresses then get none of its requests. ", owner.Namespace)
	}
	finding.Remedy += hostGrantRemedy(claim, use.Key)
	return finding
}

// checkTLSHosts reports the Ingresses that list another namespace's host only in spec.tls, and in no rule.
// Their certificate is not served for that host.
func checkTLSHosts(e *examination, r *Report, claim *plan.Claim, owners *hosts.Owners) {
	onDefaultCertificate := hostsWithDefaultCertificate(e.Routes.Tables[claim.Key()])
	for _, each := range e.Ingresses {
		if e.Routes.Bindings[keyOf(each)] != claim.Key() {
			continue
		}
		hostsWithSecret := map[string]bool{}
		for _, entry := range each.Spec.TLS {
			for _, host := range entry.Hosts {
				if entry.SecretName != "" {
					hostsWithSecret[host] = true
				}
			}
		}
		for _, host := range sortedKeys(hostsWithSecret) {
			key := hosts.Key{Namespace: each.Namespace, Host: host}
			alreadyReported := len(owners.RefusedUses(key)) > 0
			if owners.Allows(key) || alreadyReported {
				continue
			}
			finding := Finding{
				Check: HostNotGranted, Severity: Problem, Object: "Ingress " + keyOf(each).String(),
				Summary:  "its certificate is not served for host " + host,
				Evidence: []string{fmt.Sprintf("on claim %s, another namespace routes host %s", claim.Key(), host)},
				Remedy:   "Remove the host from spec.tls. ",
			}
			// A wildcard certificate matters only if some host under the wildcard has no other certificate.
			if strings.HasPrefix(host, "*.") {
				affected := onDefaultCertificate[host]
				if len(affected) == 0 {
					continue
				}
				finding.Severity = Warning
				finding.Summary = "its certificate for " + host + " serves only its own namespace's hosts"
				finding.Evidence = []string{
					fmt.Sprintf("on claim %s, the default certificate is served for %s", claim.Key(), nounAndNames("host", affected)),
				}
				finding.Remedy = "Give those hosts certificates, or make this one the claim's defaultCertificate. "
			}
			finding.Remedy += hostGrantRemedy(claim, key)
			r.add(finding)
		}
	}
}

// hostsWithDefaultCertificate lists the hosts of Ingresses that are served with the default certificate.
// The lists are sorted, and the key of each is the wildcard that covers its hosts.
func hostsWithDefaultCertificate(table *routing.Table) map[string][]string {
	// A host that the default certificate lists has the value false. That entry wins over the entry of the wildcard over
	// the host.
	hasOwnCertificate := map[string]bool{}
	for name, certificate := range table.Certificates {
		for _, host := range certificate.Hosts {
			hasOwnCertificate[host] = name != routing.DefaultCertificate
		}
	}
	routed := map[string]bool{}
	for _, route := range table.Routes {
		// Only the routes of Ingresses count. For TLS passthrough, the proxy shows no certificate.
		if route.VirtualHost == "" && route.Path.Type != routing.PathPassthrough {
			routed[route.Host] = true
		}
	}
	byWildcard := map[string][]string{}
	for _, host := range sortedKeys(routed) {
		wildcard := routing.WildcardOver(host)
		hasOwn, isListed := hasOwnCertificate[host]
		if !isListed {
			hasOwn = hasOwnCertificate[wildcard]
		}
		if !hasOwn {
			byWildcard[wildcard] = append(byWildcard[wildcard], host)
		}
	}
	return byWildcard
}

func hostGrantRemedy(claim *plan.Claim, key hosts.Key) string {
	return fmt.Sprintf("To let namespace %s route %s, add this to the spec of LoadBalancerClass %s:\n"+
		"hostGrants:\n- {host: %[2]q, namespaces: [%[1]s]}", key.Namespace, key.Host, claim.ClassName)
}
