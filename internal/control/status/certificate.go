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
	// Root is the CA certificate that clients need to verify the currently stored certificate.
	Root []byte
}

// IsPending reports whether the wanted certificate is not stored yet, but should be soon with no help.
func (c Certificate) IsPending() bool {
	if c.Problem != nil {
		return c.Problem.Waiting
	}
	return c.Replacement != nil
}

// AddCertificate adds the CA certificate and the condition CertificateIssued to a claim's next status.
func AddCertificate(next *berthv1.LoadBalancerClaimStatus, stored *berthv1.LoadBalancerClaim, issued Certificate, now time.Time) {
	c := conditions{earlier: stored.Status.Conditions, generation: stored.Generation, now: now, list: next.Conditions}
	const conditionType = berthv1.ConditionCertificateIssued
	earlier := meta.FindStatusCondition(c.earlier, conditionType)
	wasIssued := earlier != nil && earlier.Status == metav1.ConditionTrue && earlier.ObservedGeneration == stored.Generation
	switch {
	case issued.IsPending() && wasIssued:
		// This is a renewal. The old certificate still serves, so the condition stays true.
		c.list = append(c.list, *earlier)
	case issued.IsPending():
		c.set(conditionType, false, certificate.ReasonIssuing, "the default certificate is being issued")
	case issued.Problem != nil:
		c.set(conditionType, false, issued.Problem.Reason, issued.Problem.Message())
	default:
		c.set(conditionType, true, issued.Reason, issued.Message)
	}
	next.CACertificate = string(issued.Root)
	next.Conditions = c.list
}
