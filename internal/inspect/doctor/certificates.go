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
	"github.com/berth-lb/berth/internal/operator/routehealth"
	"github.com/berth-lb/berth/internal/routing"
)

const (
	day          = 24 * time.Hour
	expiryNotice = routehealth.ExpiryNotice
	// caExpiryNotice is longer, because a CA takes longer to replace.
	caExpiryNotice = 30 * day

	renewSecretRemedy = "Renew it, and store the new pair in the Secret."
)

// checkCertificates reports the certificates of Gateways, Ingresses and claims that expire soon or do not cover their hosts.
func checkCertificates(e *examination, r *Report) {
	checkListenerCertificates(e, r)
	chainsBySecret := map[types.NamespacedName][]byte{}
	for _, secret := range e.Secrets {
		// A Secret that no API server has stored may have its certificate in stringData. That field wins, so it comes
		// first.
		chainsBySecret[keyOf(secret)] = append([]byte(secret.StringData[corev1.TLSCertKey]), secret.Data[corev1.TLSCertKey]...)
	}
	for _, each := range e.Ingresses {
		// An Ingress that no claim serves is skipped. Before Berth is installed no claim exists, so every Ingress is
		// checked.
		if _, bound := e.Routes.Bindings[keyOf(each)]; e.isInstalled && !bound {
			continue
		}
		object := "Ingress " + keyOf(each).String()
		for _, entry := range each.Spec.TLS {
			secret := types.NamespacedName{Namespace: each.Namespace, Name: entry.SecretName}
			leaf := firstCertificate(chainsBySecret[secret])
			if leaf == nil {
				continue
			}
			// If an Ingress's only TLS entry lists no hosts, the entry is for the hosts of all its rules.
			hosts := entry.Hosts
			if len(hosts) == 0 && len(each.Spec.TLS) == 1 {
				for _, rule := range each.Spec.Rules {
					hosts = append(hosts, rule.Host)
				}
			}
			e.checkExpiry(r, "Secret "+secret.String(), leaf, expiryNotice, object, renewSecretRemedy)
			checkCoverage(r, object, "the certificate in Secret "+secret.String(), []*x509.Certificate{leaf}, hosts,
				"Reissue the certificate with the missing hosts, or correct spec.tls.")
		}
	}
	for _, claim := range e.Plan.Claims {
		if claim.Gateway == nil && claim.Balancer != nil && claim.Balancer.Serving != nil {
			e.checkDefaultCertificate(r, claim, chainsBySecret)
		}
	}
}

// checkDefaultCertificate checks a claim's default certificate, which is in the team's own Secret or is issued by the
// operator. It checks the issuing CA too. The map has the PEM certificate chain of every Secret, by the Secret's key.
func (e *examination) checkDefaultCertificate(r *Report, claim *plan.Claim, chainsBySecret map[types.NamespacedName][]byte) {
	object := "LoadBalancerClaim " + claim.Key().String()
	// A finding about the CA gives the cause, so the findings about the certificate that the CA issued are then left out.
	caReported := false
	if ca := firstCertificate([]byte(claim.Stored.Status.CACertificate)); ca != nil {
		caReported = e.checkExpiry(r, "CA "+ca.Subject.CommonName, ca, caExpiryNotice, object,
			"Store a new CA in the Secret that the class's caSecretName names, and give it to clients.")
	}
	if !caReported {
		checkIssuedCondition(r, object, claim)
	}

	secret := types.NamespacedName{Namespace: claim.Stored.Namespace, Name: claim.Balancer.Serving.Target.DefaultCertificateSecret}
	leaf := firstCertificate(chainsBySecret[secret])
	if leaf != nil {
		e.checkExpiry(r, "Secret "+secret.String(), leaf, expiryNotice, object, renewSecretRemedy)
	} else {
		leaf = firstCertificate(e.IssuedCertificate(claim.Balancer).Chain)
		if leaf != nil && !caReported {
			// The operator renews this certificate when a third of its lifetime is left. The doctor warns only when at
			// most a sixth is left, so that a short-lived certificate is not reported before its renewal is overdue.
			notice := min(expiryNotice, leaf.NotAfter.Sub(leaf.NotBefore)/6)
			e.checkExpiry(r, object, leaf, notice, object,
				"The operator should have renewed it: check that it runs, and read the claim's condition CertificateIssued.")
		}
	}
	if table := e.Routes.Tables[claim.Key()]; leaf != nil && table != nil {
		hosts := table.Certificates[routing.DefaultCertificate].Hosts
		checkCoverage(r, object, "its default certificate", []*x509.Certificate{leaf}, hosts,
			"Give those hosts a Secret in their Ingress's spec.tls, or add them to the claim's default certificate.")
	}
}

// checkIssuedCondition reports the fault in a claim's CertificateIssued condition, if it has one.
func checkIssuedCondition(r *Report, object string, claim *plan.Claim) {
	issued := meta.FindStatusCondition(claim.Stored.Status.Conditions, berthv1.ConditionCertificateIssued)
	if issued == nil || issued.Reason == certificate.ReasonIssuing {
		return
	}
	switch {
	case issued.Reason == certificate.ReasonCAExpiring:
		r.add(Finding{
			Check: CertificateExpiring, Severity: Warning, Object: "LoadBalancerClass " + claim.ClassName,
			Summary:  "its CA expires soon",
			Evidence: []string{issued.Message},
			Remedy:   remedyOf(faultIn(issued), object),
		})
	case issued.Status == metav1.ConditionFalse:
		r.add(Finding{
			Check: CertificateNotIssued, Severity: Problem, Object: object,
			Summary:  "its default certificate is not issued: " + issued.Reason,
			Evidence: []string{issued.Message},
			Remedy:   remedyOf(faultIn(issued), object),
		})
	}
}

// checkExpiry adds a finding if a certificate has expired, is not valid yet, or expires within the notice period. It
// reports whether it added a finding. The finding is about the object that stores the certificate. The parameter usedBy
// names what serves the certificate, for the evidence.
func (e *examination) checkExpiry(r *Report, object string, leaf *x509.Certificate, notice time.Duration, usedBy, remedy string) bool {
	finding := Finding{
		Check: CertificateExpiring, Severity: Problem, Object: object,
		Evidence: []string{
			fmt.Sprintf("it is valid from %s to %s", leaf.NotBefore.UTC().Format(time.RFC3339), leaf.NotAfter.UTC().Format(time.RFC3339)),
			usedBy + " uses it",
		},
		Remedy: remedy,
	}
	switch left := leaf.NotAfter.Sub(e.now); {
	case left < 0:
		finding.Summary = "its certificate has expired"
	// A certificate that becomes valid within a minute is not reported, as a load balancer may take that long to come up.
	case leaf.NotBefore.Sub(e.now) > startupTime:
		finding.Summary = "its certificate is not valid yet"
	case left < notice:
		finding.Severity = Warning
		finding.Summary = "its certificate expires in " + formatDuration(left)
	default:
		return false
	}
	r.add(finding)
	return true
}

// formatDuration rounds a duration to days, hours or minutes, as in "3 days".
func formatDuration(period time.Duration) string {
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

// checkCoverage adds a finding for the hosts that none of the certificates covers. The finding's summary begins with
// certificateTitle, such as "its default certificate".
func checkCoverage(r *Report, object, certificateTitle string, leaves []*x509.Certificate, hosts []string, remedy string) {
	var missing []string
	for _, host := range hosts {
		coversHost := func(leaf *x509.Certificate) bool { return leaf.VerifyHostname(host) == nil }
		if host != "" && !slices.ContainsFunc(leaves, coversHost) {
			missing = append(missing, host)
		}
	}
	if len(missing) == 0 {
		return
	}
	covered := "no DNS name"
	if names := dnsNamesOf(leaves); len(names) > 0 {
		covered = nounAndNames("name", names)
	}
	r.add(Finding{
		Check: CertificateHostMismatch, Severity: Problem, Object: object,
		Summary:  certificateTitle + " does not cover " + nounAndNames("host", missing),
		Evidence: []string{"the certificate covers " + covered},
		Remedy:   remedy,
	})
}

func dnsNamesOf(leaves []*x509.Certificate) (names []string) {
	for _, leaf := range leaves {
		names = append(names, leaf.DNSNames...)
	}
	return names
}

// firstCertificate parses the first certificate in PEM text. It returns nil if that certificate is missing or broken.
// checkRoutes reports broken certificates, as faults of the routes that use them.
func firstCertificate(text []byte) *x509.Certificate {
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		if block.Type == "CERTIFICATE" {
			leaf, _ := x509.ParseCertificate(block.Bytes)
			return leaf
		}
	}
	return nil
}
