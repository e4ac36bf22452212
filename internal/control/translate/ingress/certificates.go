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

// certification is an Ingress's hold on a host's certificate.
type certification struct {
	ingress *networkingv1.Ingress
	secret  types.NamespacedName
}

func (b *builder) addCertificates(ingress *networkingv1.Ingress) {
	listed := map[string]bool{}
	for _, entry := range ingress.Spec.TLS {
		for _, written := range entry.Hosts {
			host, problem := parseHost(written)
			if problem != nil {
				b.report(ingress, problem)
				continue
			}
			listed[host] = true
			b.certify(ingress, host, entry.SecretName)
		}
	}
	for _, entry := range ingress.Spec.TLS {
		if len(entry.Hosts) > 0 {
			continue
		}
		hosts := ruleHosts(ingress)
		if len(hosts) == 0 && entry.SecretName != "" {
			b.report(ingress, fault.New(ReasonHostRequired, "TLS Secret %.253q is served for no host, since neither its entry nor any rule names one",
				entry.SecretName).WithRemedy("list them in spec.tls[].hosts"))
		}
		for _, host := range hosts {
			if !listed[host] {
				b.certify(ingress, host, entry.SecretName)
			}
		}
	}
}

func ruleHosts(ingress *networkingv1.Ingress) []string {
	var hosts []string
	for _, rule := range ingress.Spec.Rules {
		hosts = appendHosts(hosts, rule.Host)
	}
	return hosts
}

// tlsHosts are those that spec.tls covers. An entry that lists none covers the rules'.
func tlsHosts(ingress *networkingv1.Ingress) (hosts []string) {
	for _, entry := range ingress.Spec.TLS {
		if len(entry.Hosts) == 0 {
			hosts = append(hosts, ruleHosts(ingress)...)
		}
		hosts = appendHosts(hosts, entry.Hosts...)
	}
	return hosts
}

func (b *builder) certify(ingress *networkingv1.Ingress, host, secretName string) {
	refusal := b.checkOwner(ingress, host)
	if secretName == "" {
		b.wantDefault[host] = b.wantDefault[host] || refusal == nil
		return
	}
	secret := types.NamespacedName{Namespace: ingress.Namespace, Name: secretName}
	own := certification{ingress: ingress, secret: secret}
	unservable := b.checkCertificate(secret)
	if unservable != nil {
		b.report(ingress, unservable)
		return
	}
	// Teams often list the same wildcard. Each one's Secret then serves that team's hosts, so none of them is at fault.
	wildcard, key := strings.HasPrefix(host, "*."), hosts.Key{Namespace: ingress.Namespace, Host: host}
	_, listedBefore := b.wildcards[key]
	if wildcard && !listedBefore {
		b.wildcards[key] = own
	}
	winner, taken := b.certified[host]
	passthrough, passed := b.passthroughOf(host)
	switch {
	case wildcard && (refusal != nil || taken && winner.ingress.Namespace != ingress.Namespace && !b.routes(ingress.Namespace, host)):
	case refusal != nil:
		b.report(ingress, refusal)
		return
	case passed:
		b.report(ingress, fault.New(ReasonCertificateConflict, "host %s is passed through by the older %s, so Secret %.253q is not served for it",
			host, sourceFor(ingress.Namespace, passthrough.Owner, passthrough.Source), secretName).WithRemedy("remove the host from spec.tls"))
		return
	case taken && winner.secret == secret:
	case taken && winner.ingress == ingress:
		b.report(ingress, fault.New(ReasonCertificateConflict, "host %s is given two TLS Secrets, and %.253q is not served", host, secretName).
			WithRemedy("list each host in one entry of spec.tls"))
		return
	case taken:
		older := sourceFor(ingress.Namespace, winner.ingress.Namespace, sourceOf(winner.ingress))
		b.report(ingress, fault.New(ReasonCertificateConflict, "the certificate for host %s is that of the older %s, so Secret %.253q is not served for it",
			host, older, secretName).WithRemedy("remove the host from spec.tls in one of the two"))
		return
	default:
		b.certified[host] = own
	}
	if pair := b.secrets.pair(secret); pair.problem != nil {
		b.report(ingress, pair.problem)
	} else if pair.leaf != nil && pair.leaf.VerifyHostname(host) != nil {
		b.report(ingress, fault.New(ReasonCertificateHostMismatch, "the certificate in Secret %s does not cover host %s, so clients will distrust it", secret, host).
			WithRemedy("reissue it with that subject alternative name, or correct the host"))
	}
}

func (b *builder) routes(namespace, host string) bool {
	s := b.sites[host][namespace]
	return s != nil && len(s.rules) > 0
}

// chooseWildcard picks the wildcard certificate for a routed host that has no certificate of its own. It is that of a namespace
// that routes the host, else that of the wildcard's owner, else that of the claim's namespace. No other team's is served.
func (b *builder) chooseWildcard(host string, first *networkingv1.Ingress) (chosen certification, found bool) {
	wildcard := routing.WildcardOver(host)
	namespaces := []string{first.Namespace}
	for _, namespace := range slices.Sorted(maps.Keys(b.sites[host])) {
		if b.routes(namespace, host) {
			namespaces = append(namespaces, namespace)
		}
	}
	if general, listed := b.certified[wildcard]; listed && rightsTo(b.owners, general.secret.Namespace, wildcard).held {
		namespaces = append(namespaces, general.secret.Namespace)
	}
	for _, namespace := range append(namespaces, b.target.Claim.Namespace) {
		if chosen, found = b.wildcards[hosts.Key{Namespace: namespace, Host: wildcard}]; found {
			break
		}
	}
	return chosen, found
}

// finishCertificates writes what was decided for each host into the table.
func (b *builder) finishCertificates() {
	exceptions := map[string]certification{}
	for host, first := range b.firstOnHost {
		_, certified := b.certified[host]
		_, passed := b.passthroughOf(host)
		if b.owners == nil || host == "" || certified || passed || b.wantDefault[host] {
			continue
		}
		general, listed := b.certified[routing.WildcardOver(host)]
		chosen, found := b.chooseWildcard(host, first)
		switch {
		case !found:
			b.wantDefault[host] = listed
		case chosen.secret != general.secret:
			exceptions[host] = chosen
		}
	}
	maps.Copy(b.certified, exceptions)
	for host, wanted := range b.wantDefault {
		if _, taken := b.certified[host]; wanted && !taken {
			b.serve(routing.DefaultCertificate, host, pair{})
		}
	}
	for host, winner := range b.certified {
		name, pair := winner.secret.String(), b.secrets.pair(winner.secret)
		// Deleting a Secret withdraws its key, so proxies must not keep it as a last good pair.
		if pair.problem != nil && (pair.problem.Reason == ReasonSecretNotFound || !KeepsLastGood(b.target, b.owners, winner.secret.Namespace)) {
			name = routing.DefaultCertificate
		}
		b.serve(name, host, pair)
	}
	for _, certificate := range b.table.Certificates {
		slices.Sort(certificate.Hosts)
	}
}

func (b *builder) serve(name, host string, p pair) {
	hosts := append(b.table.Certificates[name].Hosts, host)
	b.table.Certificates[name] = routing.Certificate{Hosts: hosts, Chain: p.chain, Key: p.key}
}
