package ingress

import (
	"k8s.io/apimachinery/pkg/types"

	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/routing"
)

// addClaimCertificate serves the claim's own Secret where no Ingress's fits.
func (b *builder) addClaimCertificate() {
	if b.target.DefaultCertificateSecret == "" {
		return
	}
	secret := types.NamespacedName{Namespace: b.target.Claim.Namespace, Name: b.target.DefaultCertificateSecret}
	pair := b.secrets.pair(secret)
	if pair.problem != nil && pair.problem.Reason == ReasonSecretNotFound {
		b.report(nil, fault.New(ReasonSecretNotFound, "defaultCertificate: TLS Secret %.253q does not exist in namespace %s, so the certificate that Berth "+
			"issued is served", secret.Name, secret.Namespace).WithRemedy("create it with type kubernetes.io/tls, or correct secretName"))
		return
	}
	if pair.problem != nil {
		b.report(nil, about("defaultCertificate", []*fault.Fault{pair.problem})...)
	}
	name := secret.String()
	b.table.DefaultCertificates = []string{name}
	b.table.Certificates[name] = routing.Certificate{Hosts: b.table.Certificates[name].Hosts, Chain: pair.chain, Key: pair.key}
}
