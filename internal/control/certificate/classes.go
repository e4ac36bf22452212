package certificate

import (
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/control/plan"
)

// Authorities finds each class's CA, at one moment.
type Authorities struct {
	// Own is Berth's CA, or else OwnProblem is why that cannot sign.
	Own        *CA
	OwnProblem *fault.Fault
	// Secrets are those of Namespace, which is Berth's, by name.
	Namespace string
	Secrets   map[string]*corev1.Secret
	Now       time.Time

	read map[string]readCA
}

type readCA struct {
	ca      *CA
	problem *fault.Fault
}

// Of returns a class's CA, or the problem with it. Berth's own never stands in
// for an admin's: clients that trust only the admin's would be cut off.
func (a *Authorities) Of(class *berthv1.LoadBalancerClass) (*CA, *fault.Fault) {
	if class == nil {
		return nil, fault.New(plan.ReasonClassNotFound, "the class is gone, so the certificate is not renewed").
			WithRemedy("ask an admin to create it again, or choose another")
	}
	name := class.Spec.CASecretName
	if name == "" {
		return a.Own, a.OwnProblem
	}
	found, known := a.read[class.Name]
	if !known {
		place, remedy := fmt.Sprintf("Secret %s/%s", a.Namespace, name), "change caSecretName in class "+class.Name
		if stored := a.Secrets[name]; stored != nil {
			found.ca, found.problem = ReadCA(FromSecret(stored), place, remedy, a.Now)
		} else {
			found.problem = fault.New(ReasonCANotFound, "%s does not exist", place).
				WithRemedy("create it with the CA's certificate in tls.crt and its key in tls.key, or %s", remedy)
		}
		if a.read == nil {
			a.read = map[string]readCA{}
		}
		a.read[class.Name] = found
	}
	return found.ca, found.problem
}

// Decide says what to do about a serving load balancer's certificate.
func (a *Authorities) Decide(serving *plan.Serving, stored Bundle) Decision {
	ca, problem := a.Of(serving.Class)
	if problem != nil {
		return Decision{Problem: problem}
	}
	return ca.Decide(stored, serving.Target.Frontend.DefaultCertificateNames, a.Now)
}

// FromSecret also reads stringData, which no API server has folded into a Secret from a file.
func FromSecret(stored *corev1.Secret) Bundle {
	value := func(key string) []byte {
		if text, found := stored.StringData[key]; found {
			return []byte(text)
		}
		return stored.Data[key]
	}
	return Bundle{Chain: value(corev1.TLSCertKey), Key: value(corev1.TLSPrivateKeyKey), Root: value(berthv1.CAKey)}
}

// SecretData is the data of a Secret of type kubernetes.io/tls.
func (b Bundle) SecretData() map[string][]byte {
	data := map[string][]byte{corev1.TLSCertKey: b.Chain, corev1.TLSPrivateKeyKey: b.Key}
	if len(b.Root) > 0 {
		data[berthv1.CAKey] = b.Root
	}
	return data
}
