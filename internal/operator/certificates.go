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

// ownCAName names the Secret with Berth's own CA.
const ownCAName = "berth-ca"

// certifying is a pass's work on certificates.
type certifying struct {
	authorities *certificate.Authorities
	issued      map[*plan.Balancer]status.Certificate
	// earlier are the last pass's decisions.
	earlier map[string]decided
}

// decided saves checking every signature in every pass, and lets a refused write rest.
type decided struct {
	certificate.Decision
	basis string
	at    time.Time
}

func (p *pass) readAuthorities(ctx context.Context) {
	p.certifying = certifying{
		authorities: &certificate.Authorities{Namespace: p.options.namespace(), Secrets: p.view.OwnSecrets, Now: p.now},
		issued:      map[*plan.Balancer]status.Certificate{}, earlier: p.memory.decisions,
	}
	p.memory.decisions = map[string]decided{}
	p.certifying.authorities.Own, p.certifying.authorities.OwnProblem = p.keepOwnCA(ctx)
	p.againIn(certificate.Recheck)
}

// keepOwnCA signs only with a CA that it has read back, since another operator's may have been stored first.
func (p *pass) keepOwnCA(ctx context.Context) (*certificate.CA, *fault.Fault) {
	live, place := p.view.OwnSecrets[ownCAName], fmt.Sprintf("Secret %s/%s", p.options.namespace(), ownCAName)
	if live == nil {
		made, _, err := certificate.KeepOwnCA(nil, p.now)
		if err == nil {
			err = p.writes.create(ctx, &corev1.Secret{ObjectMeta: p.options.sharedMeta(ownCAName), Type: corev1.SecretTypeTLS, Data: made.SecretData()})
		}
		if problem := p.checkStored(err); problem != nil {
			return nil, problem
		}
		return nil, fault.Waitingf(certificate.ReasonIssuing, "%s is being made", place)
	}
	stored := certificate.FromSecret(live)
	renewed, changed, err := certificate.KeepOwnCA(&stored, p.now)
	if changed {
		next := live.DeepCopy()
		next.Data = renewed.SecretData()
		err = p.writes.update(ctx, next)
	}
	p.check(err)
	return certificate.ReadCA(stored, place, "delete the Secret to have a new CA made", p.now)
}

// checkStored turns the API server's refusal of a Secret into a problem. Other failures are tried again.
func (p *pass) checkStored(err error) *fault.Fault {
	if !isRefusal(err) {
		p.check(err)
		return nil
	}
	p.againIn(refusalRest)
	return fault.New(status.ReasonChildRefused, "the API server refuses a Secret that the certificate needs").
		WithRemedy("ask an admin to allow it: %s", err.Error())
}

// certify keeps a load balancer's certificate current. A new or edited claim is not
// ready until it is, unless a person must act first: requests are answered either way.
func (p *pass) certify(ctx context.Context, balancer *plan.Balancer) *fault.Fault {
	child, stored := plan.ChildName(balancer.Object.Name), p.view.IssuedTo(balancer)
	issued := status.Certificate{Decision: p.decide(child, balancer.Serving, stored), Root: stored.Root}
	if issued.Replacement != nil {
		stored = *issued.Replacement
	}
	if len(stored.Chain) > 0 {
		desired := &corev1.Secret{ObjectMeta: p.options.sharedMeta(child), Type: corev1.SecretTypeTLS, Data: stored.SecretData()}
		desired.Labels[berthv1.LabelLoadBalancer] = child
		desired.Labels[berthv1.LabelClaimNamespace], desired.Labels[berthv1.LabelClaimName] = balancer.Claim.Stored.Namespace, balancer.Claim.Stored.Name
		err := ensureChild(ctx, p, desired, func(from, to *corev1.Secret) { to.Type, to.Data = from.Type, from.Data })
		if problem := p.checkStored(err); problem != nil {
			issued.Problem = problem
		}
	}
	p.certifying.issued[balancer] = issued
	if issued.Pending() && !wasReady(balancer) {
		return fault.Waitingf(status.ReasonProvisioning, "the default certificate is being issued")
	}
	return nil
}

func (p *pass) decide(child string, serving *plan.Serving, stored certificate.Bundle) certificate.Decision {
	ca, problem := p.certifying.authorities.Of(serving.Class)
	if problem != nil {
		return certificate.Decision{Problem: problem}
	}
	names := serving.Target.Frontend.DefaultCertificateNames
	signer := p.view.OwnSecrets[cmp.Or(serving.Class.Spec.CASecretName, ownCAName)]
	basis := fmt.Sprint(signer.Name, " ", signer.ResourceVersion, " ", serving.Target.Claim, " ", strings.Join(names, " "))
	if live := p.view.OwnSecrets[child]; live != nil {
		basis += " @" + live.ResourceVersion
	}
	decision := p.certifying.earlier[child]
	if decision.basis != basis || p.now.Sub(decision.at) >= certificate.Recheck {
		decision = decided{ca.Decide(stored, names, p.now), basis, p.now}
	}
	p.memory.decisions[child] = decision
	return decision.Decision
}

func (p *pass) addCertificate(next *berthv1.LoadBalancerClaimStatus, claim *plan.Claim) {
	if issued, serves := p.certifying.issued[claim.Balancer]; serves {
		status.AddCertificate(next, claim.Stored, issued, p.now)
	}
}

func (p *pass) announceCertificate(ctx context.Context, claim *berthv1.LoadBalancerClaim, next berthv1.LoadBalancerClaimStatus) {
	was := meta.FindStatusCondition(claim.Status.Conditions, berthv1.ConditionCertificateIssued)
	is := meta.FindStatusCondition(next.Conditions, berthv1.ConditionCertificateIssued)
	if is != nil && is.Reason != certificate.ReasonIssued && is.Reason != certificate.ReasonIssuing && (was == nil || was.Reason != is.Reason) {
		p.emit(ctx, claim, corev1.EventTypeWarning, is.Reason, is.Message)
	}
}

// withCAProblem tells the admin, on the class. Its claims are still provisioned, since HTTP needs no CA.
func (p *pass) withCAProblem(class plan.Class) plan.Class {
	if _, problem := p.certifying.authorities.Of(class.Stored); class.Problem == nil && problem != nil && !problem.Waiting {
		class.Problem = problem
	}
	return class
}
