package status

import (
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/control/certificate"
)

// Certificate is the state of a load balancer's issued certificate.
type Certificate struct {
	certificate.Decision
	// Root verifies the certificate that is stored now.
	Root []byte
}

// Pending says that the certificate as asked for is on its way.
func (c Certificate) Pending() bool {
	if c.Problem != nil {
		return c.Problem.Waiting
	}
	return c.Replacement != nil
}

// AddCertificate adds the CA certificate and the condition CertificateIssued to a claim's next status.
func AddCertificate(next *berthv1.LoadBalancerClaimStatus, stored *berthv1.LoadBalancerClaim, issued Certificate, now time.Time) {
	c := conditions{earlier: stored.Status.Conditions, generation: stored.Generation, now: now, list: next.Conditions}
	const kind = berthv1.ConditionCertificateIssued
	switch earlier := meta.FindStatusCondition(c.earlier, kind); {
	case issued.Pending() && earlier != nil && earlier.Status == metav1.ConditionTrue && earlier.ObservedGeneration == stored.Generation:
		c.list = append(c.list, *earlier) // a renewal is not worth a moment of false
	case issued.Pending():
		c.set(kind, false, certificate.ReasonIssuing, "the default certificate is being issued")
	case issued.Problem != nil:
		c.set(kind, false, issued.Problem.Reason, issued.Problem.Message())
	default:
		c.set(kind, true, issued.Reason, issued.Message)
	}
	next.CACertificate, next.Conditions = string(issued.Root), c.list
}
