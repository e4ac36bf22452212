package doctor

import (
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/control/certificate"
	"github.com/berth-lb/berth/internal/control/plan"
	"github.com/berth-lb/berth/internal/routing"
)

const (
	day = 24 * time.Hour
	// The notice is less than the 30 days at which renewal is usual. A CA takes longer to replace.
	notice   = 14 * day
	caNotice = 30 * day
)

func checkCertificates(e *evidence, r *Report) {
	checkListenerCertificates(e, r)
	chains := map[types.NamespacedName][]byte{}
	for _, secret := range e.Secrets {
		chains[keyOf(secret)] = append([]byte(secret.StringData[corev1.TLSCertKey]), secret.Data[corev1.TLSCertKey]...)
	}
	for _, each := range e.Ingresses {
		if _, bound := e.Routes.Bindings[keyOf(each)]; e.installed && !bound {
			continue
		}
		for _, entry := range each.Spec.TLS {
			secret := types.NamespacedName{Namespace: each.Namespace, Name: entry.SecretName}
			leaf, hosts := firstCertificate(chains[secret]), entry.Hosts
			if leaf == nil {
				continue
			}
			if len(hosts) == 0 && len(each.Spec.TLS) == 1 {
				for _, rule := range each.Spec.Rules {
					hosts = append(hosts, rule.Host)
				}
			}
			e.judgeExpiry(r, "Secret "+secret.String(), leaf, notice, "Ingress "+keyOf(each).String(), "Renew it, and store the new pair in the Secret.")
			judgeHosts(r, "Ingress "+keyOf(each).String(), "the certificate in Secret "+secret.String(), []*x509.Certificate{leaf}, hosts, "Reissue it with those names, or correct spec.tls.")
		}
	}
	for _, claim := range e.Plan.Claims {
		if claim.Gateway == nil && claim.Balancer != nil && claim.Balancer.Serving != nil {
			e.judgeDefaults(r, claim, chains)
		}
	}
}

func (e *evidence) judgeDefaults(r *Report, claim *plan.Claim, chains map[types.NamespacedName][]byte) {
	object := "LoadBalancerClaim " + claim.Key().String()
	ca := firstCertificate([]byte(claim.Stored.Status.CACertificate))
	caExpiring := ca != nil && e.judgeExpiry(r, "CA "+ca.Subject.CommonName, ca, caNotice, object, "Store a new CA in the Secret that the class's caSecretName names, and give it to clients.")
	switch issued := meta.FindStatusCondition(claim.Stored.Status.Conditions, berthv1.ConditionCertificateIssued); {
	case issued == nil || caExpiring || issued.Reason == certificate.ReasonIssuing:
	case issued.Reason == certificate.ReasonCAExpiring:
		r.add(Finding{
			Check: CertificateExpiring, Severity: Warning, Object: "LoadBalancerClass " + claim.ClassName, Summary: "its CA expires soon",
			Evidence: []string{issued.Message}, Remedy: remedyOf(faultIn(issued), object),
		})
	case issued.Status == metav1.ConditionFalse:
		r.add(Finding{
			Check: CertificateNotIssued, Severity: Problem, Object: object, Summary: "its default certificate is not issued: " + issued.Reason,
			Evidence: []string{issued.Message}, Remedy: remedyOf(faultIn(issued), object),
		})
	}

	own := types.NamespacedName{Namespace: claim.Stored.Namespace, Name: claim.Balancer.Serving.Target.DefaultCertificateSecret}
	leaf := firstCertificate(chains[own])
	if leaf != nil {
		e.judgeExpiry(r, "Secret "+own.String(), leaf, notice, object, "Renew it, and store the new pair in the Secret.")
	} else if leaf = firstCertificate(e.IssuedTo(claim.Balancer).Chain); leaf != nil && !caExpiring {
		// The operator renews it, so it is news only once that is overdue.
		e.judgeExpiry(r, object, leaf, min(notice, leaf.NotAfter.Sub(leaf.NotBefore)/6), object, "The operator should have renewed it: check that it runs, and read the claim's condition CertificateIssued.")
	}
	if table := e.Routes.Tables[claim.Key()]; leaf != nil && table != nil {
		judgeHosts(r, object, "its default certificate", []*x509.Certificate{leaf}, table.Certificates[routing.DefaultCertificate].Hosts,
			"Give those hosts a Secret in their Ingress's spec.tls, or add them to the claim's default certificate.")
	}
}

func (e *evidence) judgeExpiry(r *Report, object string, leaf *x509.Certificate, period time.Duration, user, remedy string) bool {
	finding := Finding{Check: CertificateExpiring, Severity: Problem, Object: object, Remedy: remedy, Evidence: []string{
		fmt.Sprintf("it is valid from %s to %s", leaf.NotBefore.UTC().Format(time.RFC3339), leaf.NotAfter.UTC().Format(time.RFC3339)), user + " uses it",
	}}
	switch left := leaf.NotAfter.Sub(e.now); {
	case left < 0:
		finding.Summary = "its certificate has expired"
	case leaf.NotBefore.Sub(e.now) > starting:
		finding.Summary = "its certificate is not valid yet"
	case left < period:
		finding.Severity, finding.Summary = Warning, "its certificate expires in "+inWords(left)
	default:
		return false
	}
	r.add(finding)
	return true
}

func inWords(period time.Duration) string {
	switch {
	case period >= 2*day:
		return fmt.Sprintf("%d days", period.Round(day)/day)
	case period >= 2*time.Hour:
		return fmt.Sprintf("%d hours", period.Round(time.Hour)/time.Hour)
	case period >= 2*time.Minute:
		return fmt.Sprintf("%d minutes", period.Round(time.Minute)/time.Minute)
	}
	return "less than 2 minutes"
}

// judgeHosts takes a host for covered if any of the leaves covers it.
func judgeHosts(r *Report, object, what string, leaves []*x509.Certificate, hosts []string, remedy string) {
	var missing []string
	for _, host := range hosts {
		if host != "" && !slices.ContainsFunc(leaves, func(leaf *x509.Certificate) bool { return leaf.VerifyHostname(host) == nil }) {
			missing = append(missing, host)
		}
	}
	if len(missing) == 0 {
		return
	}
	covers := "no DNS name"
	if names := namesIn(leaves); len(names) > 0 {
		covers = named("name", names)
	}
	r.add(Finding{
		Check: CertificateHostMismatch, Severity: Problem, Object: object, Summary: what + " does not cover " + named("host", missing),
		Evidence: []string{"it covers " + covers}, Remedy: remedy,
	})
}

func namesIn(leaves []*x509.Certificate) (names []string) {
	for _, leaf := range leaves {
		names = append(names, leaf.DNSNames...)
	}
	return names
}

func firstCertificate(text []byte) *x509.Certificate {
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		if block.Type == "CERTIFICATE" {
			leaf, _ := x509.ParseCertificate(block.Bytes) // A broken one is a route's fault.
			return leaf
		}
	}
	return nil
}
