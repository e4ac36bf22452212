package mirror

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func onDemandSecrets() (*Mirror, *store[corev1.Secret, *corev1.Secret], *store[networkingv1.Ingress, *networkingv1.Ingress]) {
	m, _ := countingMirror()
	secrets, ingresses := newStore[corev1.Secret](m), newStore[networkingv1.Ingress](m)
	secrets.onDemand, m.onMention = true, append(m.onMention, secrets.recall)
	m.kinds = []kind{{fill: func(w *World) { secrets.share(w, &w.Secrets); ingresses.share(w, &w.Ingresses) }}}
	return m, secrets, ingresses
}

func secretIn(namespace, name string) *corev1.Secret {
	return &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}, Data: map[string][]byte{corev1.TLSCertKey: []byte("chain")}}
}

func ingressWithTLS(namespace, secret string) *networkingv1.Ingress {
	return &networkingv1.Ingress{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "web", ResourceVersion: secret},
		Spec:       networkingv1.IngressSpec{TLS: []networkingv1.IngressTLS{{SecretName: secret}}},
	}
}

func TestAnIngressHasOnlyItsOwnNamespacesSecretFetched(t *testing.T) {
	m, secrets, ingresses := onDemandSecrets()
	for i := range 1000 {
		must(t, secrets.Add(secretIn(fmt.Sprint("team-", i), "tls")))
	}
	must(t, ingresses.Add(ingressWithTLS("team-0", "tls")))
	if m.debts != 1 {
		t.Errorf("one reference costs %d requests", m.debts)
	}
}

func TestOneSlowFetchDoesNotEmptyAnotherTeamsSecret(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m, secrets, ingresses := onDemandSecrets()
		must(t, secrets.Add(secretIn("blog", "slow")))
		must(t, secrets.Add(secretIn("shop", "renewed")))
		m.Snapshot()
		must(t, ingresses.Add(ingressWithTLS("blog", "slow")))
		m.Snapshot()
		time.Sleep(longestHold)
		synctest.Wait()
		m.Snapshot()

		must(t, ingresses.Add(ingressWithTLS("shop", "renewed")))
		for _, secret := range m.Snapshot().Secrets {
			if secret.Namespace == "shop" && len(secret.Data) == 0 {
				t.Error("Secret shop/renewed is shown empty, with no time to fetch it")
			}
		}
	})
}
