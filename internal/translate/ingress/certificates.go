package ingress

import (
	"slices"

	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/types"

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
			b.report(ingress, problemf(ReasonHostRequired,
				"TLS Secret %.253q is served for no host, since neither its entry nor any rule names one; list them in spec.tls[].hosts", entry.SecretName))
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
		if host, problem := parseHost(rule.Host); problem == nil {
			hosts = append(hosts, host)
		}
	}
	return hosts
}

// tlsHosts are those that spec.tls covers. An entry that lists none covers the rules'.
func tlsHosts(ingress *networkingv1.Ingress) (hosts []string) {
	for _, entry := range ingress.Spec.TLS {
		if len(entry.Hosts) == 0 {
			hosts = append(hosts, ruleHosts(ingress)...)
		}
		for _, written := range entry.Hosts {
			if host, problem := parseHost(written); problem == nil {
				hosts = append(hosts, host)
			}
		}
	}
	return hosts
}

func (b *builder) certify(ingress *networkingv1.Ingress, host, secretName string) {
	owner := b.firstOnHost[host]
	if owner == nil {
		owner = b.firstOnHost[routing.WildcardOver(host)]
	}
	foreign := olderStranger(owner, ingress)
	if secretName == "" {
		b.wantDefault[host] = b.wantDefault[host] || !foreign
		return
	}
	secret := types.NamespacedName{Namespace: ingress.Namespace, Name: secretName}
	winner, taken := b.certified[host]
	passthrough, passed := b.passthroughOf(host)
	switch {
	case passed:
		b.report(ingress, problemf(ReasonCertificateConflict,
			"host %s is passed through by the older %s, so Secret %.253q is not served for it; remove the host from spec.tls", host, passthrough.Source, secretName))
		return
	case taken && winner.secret == secret:
	case taken && winner.ingress == ingress:
		b.report(ingress, problemf(ReasonCertificateConflict,
			"host %s is given two TLS Secrets, and %.253q is not served; list each host in one entry of spec.tls", host, secretName))
		return
	case taken:
		b.report(ingress, problemf(ReasonCertificateConflict,
			"the certificate for host %s is that of the older Ingress %s, so Secret %.253q is not served for it; "+
				"remove the host from spec.tls in one of the two", host, nameOf(winner.ingress), secretName))
		return
	case foreign:
		b.report(ingress, problemf(ReasonCertificateConflict,
			"host %s is routed by the older Ingress %s, so only that namespace may set its certificate; "+
				"remove the host from spec.tls", host, nameOf(owner)))
		return
	default:
		b.certified[host] = certification{ingress: ingress, secret: secret}
	}
	if pair := b.secrets.pair(secret); pair.problem != nil {
		b.report(ingress, pair.problem)
	} else if pair.leaf.VerifyHostname(host) != nil {
		b.report(ingress, problemf(ReasonCertificateHostMismatch, "the certificate in Secret %s does not cover host %s, so clients "+
			"will distrust it; reissue it with that subject alternative name, or correct the host", secret, host))
	}
}

// finishCertificates writes what was decided for each host into the table.
func (b *builder) finishCertificates() {
	// Another team's wildcard must not take over an older host either. The claim's
	// own namespace is exempt: one wildcard for every team is a reason to share a claim.
	for host, owner := range b.firstOnHost {
		wildcard, ok := b.certified[routing.WildcardOver(host)]
		if ok && wildcard.ingress.Namespace != b.target.Claim.Namespace && olderStranger(owner, wildcard.ingress) {
			b.wantDefault[host] = true
		}
	}
	for host, wanted := range b.wantDefault {
		if _, taken := b.certified[host]; wanted && !taken {
			b.serve(routing.DefaultCertificate, host, pair{})
		}
	}
	for host, winner := range b.certified {
		name, pair := winner.secret.String(), b.secrets.pair(winner.secret)
		// Deleting a Secret withdraws its key, so proxies must not keep it as a last good pair.
		if pair.problem != nil && pair.problem.reason == ReasonSecretNotFound {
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

// olderStranger reports whether owner exists, is of another namespace than ingress, and is older.
func olderStranger(owner, ingress *networkingv1.Ingress) bool {
	return owner != nil && owner.Namespace != ingress.Namespace && compareAge(owner, ingress) < 0
}
