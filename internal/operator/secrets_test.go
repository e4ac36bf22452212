package operator_test

import (
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/berth-lb/berth/internal/control/translate/ingress"
	"github.com/berth-lb/berth/internal/operator"
)

// The Secrets exist before the operator starts, so it keeps only their names until an Ingress refers to one.
func TestASecretIsFetchedWhenAnIngressFirstNamesIt(t *testing.T) {
	t.Parallel()
	c := startCluster(t)
	c.addTeam(t, "shop", "192.0.2.1")
	c.applyClaim(t, "shop", "web", "{}")
	for _, name := range []string{"named", "unrelated"} {
		c.apply(t, "apiVersion: v1\nkind: Secret\nmetadata: {namespace: shop, name: %s}\nstringData: {tls.crt: text, tls.key: text}", name)
	}
	c.apply(t, "apiVersion: v1\nkind: Secret\nmetadata: {namespace: default, name: named}\nstringData: {tls.crt: text, tls.key: text}")
	var fetches atomic.Int32
	hook := func(request *http.Request, next http.RoundTripper) (*http.Response, error) {
		if strings.HasSuffix(request.URL.Path, "/namespaces/default/secrets") {
			t.Error("it asks for another namespace's Secret of that name")
		}
		if strings.HasSuffix(request.URL.Path, "/namespaces/shop/secrets") {
			if selector := request.URL.Query().Get("fieldSelector"); !strings.Contains(selector, "metadata.name=named") {
				t.Errorf("it asks for the Secrets with %q", selector)
			}
			if fetches.Add(1) == 1 {
				return nil, http.ErrHandlerTimeout
			}
		}
		return next.RoundTrip(request)
	}
	c.startOperator(t, operator.Options{Name: "only"}, hook)
	c.awaitReason(t, "shop", "web", provisioned)
	c.apply(t, `
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {namespace: shop, name: store}
spec:
  ingressClassName: shop.web
  tls: [{hosts: [shop.test], secretName: named}]
  defaultBackend: {service: {name: app, port: {number: 80}}}`)
	c.awaitEvent(t, "shop", "store", ingress.ReasonInvalidCertificate, "has no readable certificate")
	if fetches.Load() != 2 {
		t.Errorf("it took %d requests, want one that fails and one more", fetches.Load())
	}
	c.apply(t, "apiVersion: v1\nkind: Secret\nmetadata: {namespace: shop, name: named}\nstringData: {tls.crt: text, tls.key: ''}")
	c.awaitEvent(t, "shop", "store", ingress.ReasonInvalidCertificate, "has no tls.key")
}
