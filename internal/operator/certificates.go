package operator

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/control/certificate"
	"github.com/berth-lb/berth/internal/control/plan"
	"github.com/berth-lb/berth/internal/control/status"
)

// This file issues each claim's default certificate, and stores it in a Secret. The signer is the CA that the claim's
// class names, or else Berth's own CA. Package certificate decides when a certificate must be replaced.

// ownCAName is the name of the Secret with Berth's own CA.
const ownCAName = "berth-ca"

// certificateState is what one reconcile knows about CAs and default certificates.
type certificateState struct {
	authorities *certificate.Authorities
	// issued has the result of ensureCertificate for each load balancer.
	issued map[*plan.Balancer]status.Certificate
	// earlier has the previous reconcile's decisions, by child name.
	earlier map[string]cachedDecision
}

// cachedDecision is a remembered decision on whether to replace a certificate. Reusing it avoids checking every
// signature in every reconcile. It also keeps the same replacement, so that ensure recognises a refused write and
// delays the retry.
type cachedDecision struct {
	certificate.Decision
	// inputs identifies the CA, the claim, the names and the stored certificate that the decision was made for.
	inputs string
	at     time.Time
}

// loadAuthorities prepares the CAs for this reconcile. It must be called before ensureCertificate.
func (r *reconciliation) loadAuthorities(ctx context.Context) {
	r.certificates = certificateState{
		authorities: &certificate.Authorities{Namespace: r.options.namespace(), Secrets: r.view.OwnSecrets, Now: r.now},
		issued:      map[*plan.Balancer]status.Certificate{},
		earlier:     r.state.certificateDecisions,
	}
	r.state.certificateDecisions = map[string]cachedDecision{}
	r.certificates.authorities.Own, r.certificates.authorities.OwnProblem = r.ensureOwnCA(ctx)
	r.requeueAfter(certificate.RecheckInterval)
}

// ensureOwnCA creates or renews Berth's own CA, and returns the CA that the cache has.
// A CA that was just written is not used until the cache shows it, because another operator may have stored a different one first.
func (r *reconciliation) ensureOwnCA(ctx context.Context) (*certificate.CA, *fault.Fault) {
	live := r.view.OwnSecrets[ownCAName]
	description := fmt.Sprintf("Secret %s/%s", r.options.namespace(), ownCAName)
	if live == nil {
		made, _, err := certificate.EnsureOwnCA(nil, r.now)
		if err == nil {
			err = r.writer.create(ctx, &corev1.Secret{
				ObjectMeta: r.options.sharedMeta(ownCAName),
				Type:       corev1.SecretTypeTLS,
				Data:       made.SecretData(),
			})
		}
		if problem := r.faultForSecretWrite(err); problem != nil {
			return nil, problem
		}
		return nil, fault.Waitingf(certificate.ReasonIssuing, "%s is being created", description)
	}
	stored := certificate.FromSecret(live)
	renewed, changed, err := certificate.EnsureOwnCA(&stored, r.now)
	if changed {
		next := live.DeepCopy()
		next.Data = renewed.SecretData()
		err = r.writer.update(ctx, next)
	}
	r.noteResult(err)
	return certificate.ReadCA(stored, description, "delete the Secret to have a new CA made", r.now)
}

// faultForSecretWrite returns a fault if the API server refused to store a Secret.
// Any other error gives no fault, and makes the reconcile run again.
func (r *reconciliation) faultForSecretWrite(err error) *fault.Fault {
	if !isRefusal(err) {
		r.noteResult(err)
		return nil
	}
	r.requeueAfter(refusalRetryDelay)
	return fault.New(status.ReasonChildRefused, "the API server refuses a Secret that the certificate needs").
		WithRemedy("ask an admin to fix this error: %s", err.Error())
}

// ensureCertificate issues or renews a load balancer's default certificate, and stores it in a Secret.
//
// It returns a fault that keeps a new or edited claim from being ready while its certificate is being issued.
// A problem that needs a person, such as a missing CA, does not delay Ready, because the proxies answer requests anyway.
func (r *reconciliation) ensureCertificate(ctx context.Context, balancer *plan.Balancer) *fault.Fault {
	child := plan.ChildName(balancer.Object.Name)
	stored := r.view.IssuedCertificate(balancer)
	issued := status.Certificate{Decision: r.decideCertificate(child, balancer.Serving, stored), Root: stored.Root}
	if issued.Replacement != nil {
		stored = *issued.Replacement
	}
	if len(stored.Chain) > 0 {
		desired := &corev1.Secret{ObjectMeta: r.options.sharedMeta(child), Type: corev1.SecretTypeTLS, Data: stored.SecretData()}
		desired.Labels[berthv1.LabelLoadBalancer] = child
		desired.Labels[berthv1.LabelClaimNamespace] = balancer.Claim.Stored.Namespace
		desired.Labels[berthv1.LabelClaimName] = balancer.Claim.Stored.Name
		err := ensureChild(ctx, r, desired, func(from, to *corev1.Secret) { to.Type, to.Data = from.Type, from.Data })
		if problem := r.faultForSecretWrite(err); problem != nil {
			issued.Problem = problem
		}
	}
	r.certificates.issued[balancer] = issued
	if issued.IsPending() && !wasReady(balancer) {
		return fault.Waitingf(status.ReasonProvisioning, "the default certificate is being issued")
	}
	return nil
}

// decideCertificate decides whether a stored certificate must be replaced.
// It reuses the previous decision until an input changes or certificate.RecheckInterval has passed.
func (r *reconciliation) decideCertificate(child string, serving *plan.Serving, stored certificate.Bundle) certificate.Decision {
	ca, problem := r.certificates.authorities.ForClass(serving.Class)
	if problem != nil {
		return certificate.Decision{Problem: problem}
	}
	names := serving.Target.Frontend.DefaultCertificateNames
	signer := r.view.OwnSecrets[cmp.Or(serving.Class.Spec.CASecretName, ownCAName)]
	inputs := fmt.Sprint(signer.Name, " ", signer.ResourceVersion, " ", serving.Target.Claim, " ", strings.Join(names, " "))
	if live := r.view.OwnSecrets[child]; live != nil {
		inputs += " @" + live.ResourceVersion
	}
	decision := r.certificates.earlier[child]
	if decision.inputs != inputs || r.now.Sub(decision.at) >= certificate.RecheckInterval {
		decision = cachedDecision{Decision: ca.Decide(stored, names, r.now), inputs: inputs, at: r.now}
	}
	r.state.certificateDecisions[child] = decision
	return decision.Decision
}

// addCertificateStatus adds the result of ensureCertificate to a claim's status, if the claim is being served.
func (r *reconciliation) addCertificateStatus(next *berthv1.LoadBalancerClaimStatus, claim *plan.Claim) {
	if issued, serves := r.certificates.issued[claim.Balancer]; serves {
		status.AddCertificate(next, claim.Stored, issued, r.now)
	}
}

// emitCertificateWarning emits a warning event when a claim's CertificateIssued condition shows a new problem.
func (r *reconciliation) emitCertificateWarning(
	ctx context.Context, claim *berthv1.LoadBalancerClaim, next berthv1.LoadBalancerClaimStatus,
) {
	before := meta.FindStatusCondition(claim.Status.Conditions, berthv1.ConditionCertificateIssued)
	after := meta.FindStatusCondition(next.Conditions, berthv1.ConditionCertificateIssued)
	isProblem := after != nil && after.Reason != certificate.ReasonIssued && after.Reason != certificate.ReasonIssuing
	if isProblem && (before == nil || before.Reason != after.Reason) {
		r.emit(ctx, claim, corev1.EventTypeWarning, after.Reason, after.Message)
	}
}

// withCAProblem returns the class with any problem of its CA added, so that the admin sees the problem in the class's status.
// The class's claims are still provisioned, because plain HTTP needs no CA.
func (r *reconciliation) withCAProblem(class plan.Class) plan.Class {
	_, problem := r.certificates.authorities.ForClass(class.Stored)
	if class.Problem == nil && problem != nil && !problem.Waiting {
		class.Problem = problem
	}
	return class
}
