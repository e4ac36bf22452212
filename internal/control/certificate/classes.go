package certificate

import (
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/control/plan"
)

// Authorities finds the CA of each class. It checks each CA only once, and caches the result.
// So each reconcile needs a new Authorities, or it would miss a CA that has expired or changed.
type Authorities struct {
	// Own is Berth's own CA. If that CA cannot sign, Own is nil and OwnProblem tells why.
	Own        *CA
	OwnProblem *fault.Fault
	// Namespace is Berth's namespace, and Secrets has its Secrets by name.
	Namespace string
	Secrets   map[string]*corev1.Secret
	// Now is the time at which a CA must be valid.
	Now time.Time

	byClass map[string]cachedCA
}

type cachedCA struct {
	ca      *CA
	problem *fault.Fault
}

// ForClass returns a class's CA, or the problem with that CA. If a class names a broken CA, ForClass does not fall back
// to Berth's own CA, because clients that trust only the class's CA would then fail to connect.
func (a *Authorities) ForClass(class *berthv1.LoadBalancerClass) (*CA, *fault.Fault) {
	if class == nil {
		return nil, fault.New(plan.ReasonClassNotFound, "the claim's class no longer exists, so the certificate is not renewed").
			WithRemedy("ask an admin to create the class again, or choose another class")
	}
	name := class.Spec.CASecretName
	if name == "" {
		return a.Own, a.OwnProblem
	}
	found, known := a.byClass[class.Name]
	if !known {
		location := fmt.Sprintf("Secret %s/%s", a.Namespace, name)
		remedy := "change caSecretName in class " + class.Name
		if stored := a.Secrets[name]; stored != nil {
			found.ca, found.problem = ReadCA(FromSecret(stored), location, remedy, a.Now)
		} else {
			found.problem = fault.New(ReasonCANotFound, "%s does not exist", location).
				WithRemedy("create it with the CA's certificate in tls.crt and its key in tls.key, or %s", remedy)
		}
		if a.byClass == nil {
			a.byClass = map[string]cachedCA{}
		}
		a.byClass[class.Name] = found
	}
	return found.ca, found.problem
}

// Decide finds the CA of a serving load balancer's class, and returns that CA's decision about the stored certificate.
func (a *Authorities) Decide(serving *plan.Serving, stored Bundle) Decision {
	ca, problem := a.ForClass(serving.Class)
	if problem != nil {
		return Decision{Problem: problem}
	}
	return ca.Decide(stored, serving.Target.Frontend.DefaultCertificateNames, a.Now)
}

// FromSecret reads a Bundle from a Secret. It also reads stringData, because no API server has moved that field into data
// if the Secret comes from a file.
func FromSecret(stored *corev1.Secret) Bundle {
	value := func(key string) []byte {
		if text, found := stored.StringData[key]; found {
			return []byte(text)
		}
		return stored.Data[key]
	}
	return Bundle{Chain: value(corev1.TLSCertKey), Key: value(corev1.TLSPrivateKeyKey), Root: value(berthv1.CAKey)}
}

// SecretData returns the bundle as the data of a Secret of type kubernetes.io/tls.
func (b Bundle) SecretData() map[string][]byte {
	data := map[string][]byte{corev1.TLSCertKey: b.Chain, corev1.TLSPrivateKeyKey: b.Key}
	if len(b.Root) > 0 {
		data[berthv1.CAKey] = b.Root
	}
	return data
}
