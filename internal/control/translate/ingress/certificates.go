package ingress

import (
	"maps"
	"slices"
	"strings"

	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/control/translate/hosts"
	"github.com/berth-lb/berth/internal/routing"
)

// This file chooses the certificate of each host from the Ingresses' spec.tls, and writes the choices into the table. If
// several Ingresses list a Secret for one host, the oldest wins. On a shared claim, it also keeps one team's wildcard
// certificate off the hosts of other teams.

// certificateChoice is the TLS Secret that an Ingress lists for a host.
type certificateChoice struct {
	ingress *networkingv1.Ingress
	secret  types.NamespacedName
}

// assignCertificates assigns the Secrets in an Ingress's spec.tls to their hosts.
// A spec.tls entry that lists no hosts covers each rule's host, unless another entry lists that host.
func (b *builder) assignCertificates(ingress *networkingv1.Ingress) {
	listed := map[string]bool{}
	for _, entry := range ingress.Spec.TLS {
		for _, written := range entry.Hosts {
			host, problem := parseHost(written)
			if problem != nil {
				b.report(ingress, problem)
				continue
			}
			listed[host] = true
			b.assignCertificate(ingress, host, entry.SecretName)
		}
	}
	for _, entry := range ingress.Spec.TLS {
		if len(entry.Hosts) > 0 {
			continue
		}
		hosts := ruleHosts(ingress)
		if len(hosts) == 0 && entry.SecretName != "" {
			b.report(ingress, fault.New(ReasonHostRequired,
				"TLS Secret %.253q is not served, since neither its entry in spec.tls nor any rule names a host", entry.SecretName).
				WithRemedy("list the hosts in spec.tls[].hosts"))
		}
		for _, host := range hosts {
			if !listed[host] {
				b.assignCertificate(ingress, host, entry.SecretName)
			}
		}
	}
}

// ruleHosts returns the valid hosts that an Ingress's rules name. The list may have duplicates.
func ruleHosts(ingress *networkingv1.Ingress) []string {
	var hosts []string
	for _, rule := range ingress.Spec.Rules {
		hosts = appendValidHosts(hosts, rule.Host)
	}
	return hosts
}

// tlsHosts returns the valid hosts that an Ingress's spec.tls covers. An entry that lists no hosts covers the rules' hosts.
func tlsHosts(ingress *networkingv1.Ingress) (hosts []string) {
	for _, entry := range ingress.Spec.TLS {
		if len(entry.Hosts) == 0 {
			hosts = append(hosts, ruleHosts(ingress)...)
		}
		hosts = appendValidHosts(hosts, entry.Hosts...)
	}
	return hosts
}

// assignCertificate makes a Secret the certificate of a host, or reports why it cannot be. The first Secret for a host wins.
// An empty Secret name asks for the default certificate.
func (b *builder) assignCertificate(ingress *networkingv1.Ingress, host, secretName string) {
	ownerFault := b.checkOwner(ingress, host)
	if secretName == "" {
		b.wantsDefaultCertificate[host] = b.wantsDefaultCertificate[host] || ownerFault == nil
		return
	}
	secret := types.NamespacedName{Namespace: ingress.Namespace, Name: secretName}
	if problem := b.checkCertificate(secret); problem != nil {
		b.report(ingress, problem)
		return
	}
	choice := certificateChoice{ingress: ingress, secret: secret}
	isWildcard := strings.HasPrefix(host, "*.")
	key := hosts.Key{Namespace: ingress.Namespace, Host: host}
	if _, listedBefore := b.wildcardCertificates[key]; isWildcard && !listedBefore {
		b.wildcardCertificates[key] = choice
	}

	winner, taken := b.hostCertificates[host]
	takenByOtherTeam := taken && winner.ingress.Namespace != ingress.Namespace
	passthrough, passedThrough := b.findPassthrough(host)
	switch {
	case isWildcard && (ownerFault != nil || takenByOtherTeam && !b.hasRoutes(ingress.Namespace, host)):
		// Teams often list the same wildcard, and that is not a conflict.
		// chooseWildcard serves each team's Secret for the team's own hosts under the wildcard.
	case ownerFault != nil:
		b.report(ingress, ownerFault)
		return
	case passedThrough:
		older := describeIngressTo(ingress.Namespace, passthrough.Owner, passthrough.Source)
		b.report(ingress, fault.New(ReasonCertificateConflict,
			"host %s has TLS passthrough in the older %s, so Secret %.253q is not served for it", host, older, secretName).
			WithRemedy("remove the host from spec.tls"))
		return
	case taken && winner.secret == secret:
		// Listing the same Secret again is not a conflict.
	case taken && winner.ingress == ingress:
		b.report(ingress, fault.New(ReasonCertificateConflict, "host %s is given two TLS Secrets, and %.253q is not served", host, secretName).
			WithRemedy("list each host in one entry of spec.tls"))
		return
	case taken:
		older := describeIngressTo(ingress.Namespace, winner.ingress.Namespace, sourceOf(winner.ingress))
		b.report(ingress, fault.New(ReasonCertificateConflict,
			"the certificate for host %s comes from the older %s, so Secret %.253q is not served for it", host, older, secretName).
			WithRemedy("remove the host from spec.tls in one of the Ingresses"))
		return
	default:
		b.hostCertificates[host] = choice
	}

	pair := b.secrets.keyPair(secret)
	if pair.problem != nil {
		b.report(ingress, pair.problem)
	} else if pair.leaf != nil && pair.leaf.VerifyHostname(host) != nil {
		b.report(ingress, fault.New(ReasonCertificateHostMismatch,
			"the certificate in Secret %s does not cover host %s, so clients will distrust it", secret, host).
			WithRemedy("reissue the certificate with the host as a subject alternative name, or correct the host"))
	}
}

// hasRoutes reports whether a namespace has any route on a host.
func (b *builder) hasRoutes(namespace, host string) bool {
	scope := b.scopes[host][namespace]
	return scope != nil && len(scope.routes) > 0
}

// chooseWildcard picks a wildcard certificate for a host that has routes, but no certificate of its own.
// It tries the namespace of the host's oldest Ingress, the other namespaces that route the host, the wildcard's owner,
// and last the claim's namespace. It never picks the certificate of any other team.
func (b *builder) chooseWildcard(host string, oldest *networkingv1.Ingress) (chosen certificateChoice, found bool) {
	wildcard := routing.WildcardOver(host)
	namespaces := []string{oldest.Namespace}
	for _, namespace := range slices.Sorted(maps.Keys(b.scopes[host])) {
		if b.hasRoutes(namespace, host) {
			namespaces = append(namespaces, namespace)
		}
	}
	wildcardChoice, assigned := b.hostCertificates[wildcard]
	if assigned && rightsToHost(b.owners, wildcardChoice.secret.Namespace, wildcard).ownedOrGranted {
		namespaces = append(namespaces, wildcardChoice.secret.Namespace)
	}
	for _, namespace := range append(namespaces, b.target.Claim.Namespace) {
		if choice, listed := b.wildcardCertificates[hosts.Key{Namespace: namespace, Host: wildcard}]; listed {
			return choice, true
		}
	}
	return certificateChoice{}, false
}

// overrideWildcards handles the routed hosts of a shared claim that have no certificate of their own.
// A proxy would serve such a host with the certificate of the wildcard over it, which may be another team's.
// So wherever chooseWildcard picks a different certificate, or none, the host gets an entry of its own.
func (b *builder) overrideWildcards() {
	overrides := map[string]certificateChoice{}
	for host, oldest := range b.firstOnHost {
		_, hasCertificate := b.hostCertificates[host]
		_, passedThrough := b.findPassthrough(host)
		if host == "" || hasCertificate || passedThrough || b.wantsDefaultCertificate[host] {
			continue
		}
		wildcardChoice, wildcardHasCertificate := b.hostCertificates[routing.WildcardOver(host)]
		chosen, found := b.chooseWildcard(host, oldest)
		switch {
		case !found:
			// The host needs the default certificate by name only if a proxy would otherwise serve the wildcard's.
			b.wantsDefaultCertificate[host] = wildcardHasCertificate
		case chosen.secret != wildcardChoice.secret:
			overrides[host] = chosen
		}
	}
	maps.Copy(b.hostCertificates, overrides)
}

// writeCertificates writes the certificate that was chosen for each host into the table.
func (b *builder) writeCertificates() {
	if b.owners != nil {
		b.overrideWildcards()
	}
	for host, wantsDefault := range b.wantsDefaultCertificate {
		if _, hasCertificate := b.hostCertificates[host]; wantsDefault && !hasCertificate {
			b.addCertificateHost(routing.DefaultCertificate, host, keyPair{})
		}
	}
	for host, choice := range b.hostCertificates {
		name := choice.secret.String()
		pair := b.secrets.keyPair(choice.secret)
		if pair.problem != nil {
			// A broken Secret normally gets an entry with no chain or key, and proxies then keep its last good certificate.
			// But deleting a Secret withdraws its key, so the host of a missing Secret gets the default certificate.
			isMissing := pair.problem.Reason == ReasonSecretNotFound
			if isMissing || !MayKeepLastGoodCertificate(b.target, b.owners, choice.secret.Namespace) {
				name = routing.DefaultCertificate
			}
		}
		b.addCertificateHost(name, host, pair)
	}
	for _, certificate := range b.table.Certificates {
		slices.Sort(certificate.Hosts)
	}
}

// addCertificateHost adds a host to the table's certificate of the given name, and creates that entry if there is none.
func (b *builder) addCertificateHost(name, host string, pair keyPair) {
	hosts := append(b.table.Certificates[name].Hosts, host)
	b.table.Certificates[name] = routing.Certificate{Hosts: hosts, Chain: pair.chain, Key: pair.key}
}
