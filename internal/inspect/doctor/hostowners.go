package doctor

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/berth-lb/berth/internal/control/plan"
	"github.com/berth-lb/berth/internal/control/translate/hosts"
	"github.com/berth-lb/berth/internal/routing"
)

// checkHostOwners finds what is not served because its host belongs to another namespace, and gives the grant that would serve it.
func checkHostOwners(e *evidence, r *Report) {
	for _, claim := range e.Plan.Claims {
		owners := e.Routes.HostOwners[claim.Key()]
		if owners == nil {
			continue
		}
		for _, refused := range owners.Refused() {
			host, owner := owners.Obstacle(refused)
			for _, use := range owners.RefusedUses(refused) {
				r.add(refusedHost(claim, use, host, owner))
			}
		}
		checkTLSHosts(e, r, claim, owners)
	}
}

// refusedHost takes the host that is in the way, and its owner.
func refusedHost(claim *plan.Claim, use hosts.Use, host string, owner hosts.Entry) Finding {
	finding := Finding{
		Check: HostNotGranted, Severity: Problem, Object: use.Object.String(), Summary: "it is not served for host " + use.Host,
		Evidence: []string{fmt.Sprintf("on claim %s, host %s belongs to namespace %s", claim.Key(), host, owner.Namespace)},
		Remedy:   "Use another host. " + grantRemedy(claim, use.Key),
	}
	if !owner.Released.IsZero() {
		until := owner.Released.Add(hosts.Hold).Format(time.RFC3339)
		finding.Evidence = append(finding.Evidence, "that namespace no longer routes the host, and keeps it until "+until)
	}
	switch {
	case use.InCertificate:
		finding.Summary = "its certificate is not served, since it has the name " + use.Host
		finding.Remedy = "Reissue the certificate without that name. " + grantRemedy(claim, use.Key)
	case use.Host == hosts.Any:
		finding.Summary = "it is not served, since it names no host"
		finding.Remedy = "Give it hostnames. " + grantRemedy(claim, use.Key)
	case use.Gateway && owner.Ingress && host == use.Host:
		finding.Remedy = fmt.Sprintf("Use another host, or have namespace %s move its paths to an HTTPRoute and delete its Ingress. "+
			"The grant below gives this route the WHOLE host: namespace %[1]s's Ingresses then get none of its requests. ", owner.Namespace) +
			grantRemedy(claim, use.Key)
	}
	return finding
}

// checkTLSHosts finds the certificates that are not served for other namespaces' hosts, where their Ingress does not route those hosts.
func checkTLSHosts(e *evidence, r *Report, claim *plan.Claim, owners *hosts.Owners) {
	uncertified := uncertifiedHosts(e.Routes.Tables[claim.Key()])
	for _, each := range e.Ingresses {
		if e.Routes.Bindings[keyOf(each)] != claim.Key() {
			continue
		}
		listed := map[string]bool{}
		for _, entry := range each.Spec.TLS {
			for _, host := range entry.Hosts {
				listed[host] = listed[host] || entry.SecretName != ""
			}
		}
		for _, host := range slices.Sorted(maps.Keys(listed)) {
			key, wildcard := hosts.Key{Namespace: each.Namespace, Host: host}, strings.HasPrefix(host, "*.")
			if !listed[host] || owners.Allows(key) || len(owners.RefusedUses(key)) > 0 {
				continue
			}
			finding := Finding{
				Check: HostNotGranted, Severity: Problem, Object: "Ingress " + keyOf(each).String(),
				Summary:  "its certificate is not served for host " + host,
				Evidence: []string{fmt.Sprintf("on claim %s, another namespace routes host %s", claim.Key(), host)},
				Remedy:   "Remove the host from spec.tls. " + grantRemedy(claim, key),
			}
			if wildcard {
				if len(uncertified[host]) == 0 {
					continue
				}
				finding.Severity, finding.Summary = Warning, "its certificate for "+host+" serves only its own namespace's hosts"
				finding.Evidence = []string{
					fmt.Sprintf("on claim %s, the default certificate is served for %s", claim.Key(), named("host", uncertified[host])),
				}
				finding.Remedy = "Give those hosts certificates, or make this one the claim's defaultCertificate. " + grantRemedy(claim, key)
			}
			r.add(finding)
		}
	}
}

// uncertifiedHosts lists the Ingresses' hosts that get the default certificate, sorted, by the wildcard over each.
func uncertifiedHosts(table *routing.Table) map[string][]string {
	// certified is false for a host that has the default certificate even if a wildcard over it has another.
	certified, routed := map[string]bool{}, map[string]bool{}
	for name, certificate := range table.Certificates {
		for _, host := range certificate.Hosts {
			certified[host] = name != routing.DefaultCertificate
		}
	}
	for _, route := range table.Routes {
		if route.VirtualHost == "" && route.Path.Type != routing.PathPassthrough {
			routed[route.Host] = true
		}
	}
	uncertified := map[string][]string{}
	for _, host := range keys(routed) {
		wildcard := routing.WildcardOver(host)
		own, listed := certified[host]
		if !own && (listed || !certified[wildcard]) {
			uncertified[wildcard] = append(uncertified[wildcard], host)
		}
	}
	return uncertified
}

func grantRemedy(claim *plan.Claim, key hosts.Key) string {
	return fmt.Sprintf("To let namespace %s route %s, add this to the spec of LoadBalancerClass %s:\n"+
		"hostGrants:\n- {host: %[2]q, namespaces: [%[1]s]}", key.Namespace, key.Host, claim.ClassName)
}
