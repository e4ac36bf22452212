package team

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/fake"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/objectref"
	"github.com/berth-lb/berth/internal/control/plan"
	"github.com/berth-lb/berth/internal/control/resolve"
	"github.com/berth-lb/berth/internal/control/snapshot"
	"github.com/berth-lb/berth/internal/feed/trafficapi"
	"github.com/berth-lb/berth/internal/standalone"
	"github.com/berth-lb/berth/internal/standalone/manifest"
	"github.com/berth-lb/berth/test/certtest"
)

// Everything of the other teams has "secret" in its name, except the claim and the Gateway that the team blog is a guest of.
const cluster = `
{apiVersion: berth.dev/v1, kind: AddressPool, metadata: {name: secret-pool}, spec: {addresses: [192.0.2.100-192.0.2.110]}}
---
{apiVersion: berth.dev/v1, kind: LoadBalancerClass, metadata: {name: shared}, spec: {allowSharing: true}}
---
{apiVersion: berth.dev/v1, kind: LoadBalancerClaim, metadata: {name: web, namespace: edge}, spec: {className: shared, ingressNamespaces: {},
 defaultBackend: {service: {name: secret-app, port: {number: 80}}},
 listeners: [{name: http, protocol: HTTP, port: 80}, {name: https, protocol: HTTPS, port: 443},
  {name: secret-udp, protocol: UDP, port: 8443, backend: {service: {name: secret-app, port: {number: 53}}}},
  {name: secret-db, protocol: TCP, port: 5432, backend: {service: {name: secret-app, port: {number: 80}}}}]}}
---
{apiVersion: berth.dev/v1, kind: LoadBalancerClaim, metadata: {name: secret-claim, namespace: edge}, spec: {className: shared}}
---
{apiVersion: gateway.networking.k8s.io/v1, kind: GatewayClass, metadata: {name: berth}, spec: {controllerName: berth.dev/gateway}}
---
{apiVersion: gateway.networking.k8s.io/v1, kind: Gateway, metadata: {name: public, namespace: edge}, spec: {gatewayClassName: berth,
 infrastructure: {parametersRef: {group: berth.dev, kind: LoadBalancerClaim, name: web}}, listeners: [
  {name: api, protocol: HTTPS, port: 8443, hostname: api.test, tls: {certificateRefs: [{name: secret-tls}]},
   allowedRoutes: {namespaces: {from: All}}},
  {name: secret-listener, protocol: HTTP, port: 8080, hostname: secret-api.test, allowedRoutes: {namespaces: {from: All}}},
  {name: secret-broken, protocol: HTTPS, port: 9443, tls: {certificateRefs: [{name: secret-missing}]}}]}}
---
{apiVersion: gateway.networking.k8s.io/v1, kind: Gateway, metadata: {name: closed, namespace: edge}, spec: {gatewayClassName: berth,
 listeners: [{name: a, protocol: HTTP, port: 80, hostname: secret-closed.test}]}}
---
{apiVersion: v1, kind: Secret, metadata: {name: secret-tls, namespace: edge}, stringData: {tls.crt: %q, tls.key: %q}}
`

func appOf(namespace, name, host, gatewayListener string) string {
	return strings.NewReplacer("NS", namespace, "NAME", name, "HOST", host, "LISTENER", gatewayListener).Replace(`---
{apiVersion: v1, kind: Service, metadata: {name: NAME, namespace: NS},
 spec: {ports: [{name: http, port: 80}, {name: dns, port: 53, protocol: UDP}]}}
---
{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, metadata: {name: NAME, namespace: NS, labels: {kubernetes.io/service-name: NAME}},
 addressType: IPv4, ports: [{name: http, port: 8000}], endpoints: [{addresses: [10.244.1.1], targetRef: {kind: Pod, name: NAME-pod}}]}
---
{apiVersion: networking.k8s.io/v1, kind: Ingress, metadata: {name: NAME, namespace: NS, creationTimestamp: "2026-01-01T00:00:00Z"},
 spec: {ingressClassName: edge.web, rules: [
 {host: HOST, http: {paths: [{path: /NAME, pathType: Prefix, backend: {service: {name: NAME, port: {number: 80}}}},
  {path: /NAME-typo, pathType: Prefix, backend: {service: {name: NAME-typo, port: {number: 80}}}}]}}]}}
---
{apiVersion: gateway.networking.k8s.io/v1, kind: HTTPRoute, metadata: {name: NAME, namespace: NS},
 spec: {parentRefs: [{name: public, namespace: edge, sectionName: LISTENER}], rules: [{backendRefs: [{name: NAME, port: 80}]}]}}
`)
}

// refused has the objects of the team blog that ask for what it may not have.
const refused = `---
{apiVersion: networking.k8s.io/v1, kind: Ingress, metadata: {name: thief, namespace: blog, creationTimestamp: "2026-01-02T00:00:00Z"},
 spec: {ingressClassName: edge.web, rules: [
 {host: taken.test, http: {paths: [{path: /, pathType: Prefix, backend: {service: {name: blog, port: {number: 80}}}}]}}]}}
---
{apiVersion: gateway.networking.k8s.io/v1, kind: HTTPRoute, metadata: {name: unwelcome, namespace: blog},
 spec: {parentRefs: [{name: closed, namespace: edge}], rules: [{backendRefs: [{name: blog, port: 80}]}]}}
`

// fixedOperator serves one snapshot. A token is the name of its namespace after "token of ".
type fixedOperator struct {
	objects  *snapshot.Snapshot
	resolved resolve.Resolution
}

func (o fixedOperator) Cluster() (*snapshot.Snapshot, resolve.Resolution, error) {
	return o.objects, o.resolved, nil
}

func (fixedOperator) Traffic([]*plan.Claim) map[types.NamespacedName]trafficapi.Evidence { return nil }

func (fixedOperator) HasObject(objectref.Ref) bool { return false }

func (fixedOperator) NamespaceOfToken(_ context.Context, token, _ string) (string, error) {
	if namespace, valid := strings.CutPrefix(token, "token of "); valid {
		return namespace, nil
	}
	return "", errors.New("the token is not valid")
}

func newHandler(t *testing.T) http.Handler {
	chain, key := certtest.Expired(t, "api.test")
	manifests := fmt.Sprintf(cluster, chain, key) + appOf("edge", "secret-app", "secret-host.test", "secret-listener") +
		appOf("secret-team", "secret-app", "taken.test", "secret-listener") + appOf("blog", "blog", "blog.test", "api") + refused
	set, err := manifest.Load([]string{manifest.Stdin}, strings.NewReader(manifests))
	if err != nil || len(set.Findings) > 0 {
		t.Fatal(err, set.Findings)
	}
	objects, resolved := standalone.Resolve(set)
	for _, claim := range resolved.Plan.Claims {
		claim.Stored.Status.Addresses = []string{"192.0.2.100"}
		claim.Stored.Status.Proxies = []berthv1.Proxy{{Name: "proxy-of-" + claim.Stored.Name}}
		claim.Stored.Status.Conditions = []metav1.Condition{
			{Type: berthv1.ConditionReady, Status: metav1.ConditionFalse, Reason: "RoutesPending", Message: "cannot apply secret-host.test"},
			{Type: berthv1.ConditionHighlyAvailable, Status: metav1.ConditionFalse, Message: "a secret taint"},
		}
	}
	return Handler(fixedOperator{objects, resolved}, fake.NewClientset().CoreV1().Pods("berth-system"))
}

func send(t *testing.T, handler http.Handler, token, method, path, body string) (int, string) {
	request := httptest.NewRequestWithContext(t.Context(), method, path, strings.NewReader(body))
	request.Header.Set(TokenHeader, token)
	response := httptest.NewRecorder()
	handler.ServeHTTP(response, request)
	return response.Code, response.Body.String()
}

func expectOnly(t *testing.T, answer string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(answer, part) {
			t.Errorf("the answer lacks %s:\n%s", part, answer)
		}
	}
	if strings.Contains(answer, "secret") {
		t.Errorf("the answer names something of another team: %s", regexp.MustCompile(`.{0,80}secret.{0,40}`).FindAllString(answer, -1))
	}
}

func TestAGuestSeesItsOwnRoutesAndNothingElse(t *testing.T) {
	handler := newHandler(t)
	_, answer := send(t, handler, "token of blog", http.MethodGet, overviewPath, "")
	expectOnly(t, answer, `"blog.test"`, `"blog-pod"`, `blog-typo`, `"api.test"`, `"thief"`, `"unwelcome"`, "CertificateExpired", `"192.0.2.`)

	_, answer = send(t, handler, "token of edge", http.MethodGet, overviewPath, "")
	if !strings.Contains(answer, "secret-db") || strings.Contains(answer, "blog") || strings.Contains(answer, "secret-team") {
		t.Errorf("the claim's owner sees %s", answer)
	}
	_, answer = send(t, handler, "token of nobody", http.MethodGet, overviewPath, "")
	expectOnly(t, answer, `"loadBalancers":[]`)
}

func TestAGuestIsToldOnlyOfItsOwnRules(t *testing.T) {
	handler := newHandler(t)
	for query, want := range map[string]string{
		`"url": "http://blog.test/blog"`:                             `"outcome":"Forwarded"`,
		`"url": "https://blog.test/blog"`:                            `"outcome":"Forwarded"`,
		`"url": "https://api.test:8443/"`:                            "expired on",
		`"url": "http://blog.test/other"`:                            `"outcome":"Hidden"`,
		`"url": "http://blog.test:1/"`:                               "nothing listens",
		`"url": "http://taken.test/"`:                                "HostNotGranted",
		`"url": "http://taken.test/", "claim": "edge/web"`:           `"outcome":"Hidden"`,
		`"url": "http://nothing.test/"`:                              "no route of namespace blog",
		`"url": "http://blog.test/", "claim": "gateway/edge/closed"`: "serves namespace blog",
	} {
		_, answer := send(t, handler, "token of blog", http.MethodPost, explainPath, `{"method": "GET", `+query+"}")
		expectOnly(t, answer, want)
	}
}

func TestRequestsThatAreRefused(t *testing.T) {
	handler := newHandler(t)
	for _, c := range []struct {
		token, method, path, body string
		want                      int
	}{
		{"", http.MethodGet, overviewPath, "", http.StatusUnauthorized},
		{"blog", http.MethodPost, explainPath, "{}", http.StatusUnauthorized},
		{"blog", http.MethodPost, logsPath + "?pod=proxy-of-web", "{}", http.StatusUnauthorized},
		{"token of blog", http.MethodPost, logsPath + "?pod=proxy-of-web", "{}", http.StatusOK},
		{"token of blog", http.MethodPost, logsPath + "?pod=proxy-of-secret-claim", "{}", http.StatusNotFound},
		{"token of blog", http.MethodPost, logsPath + "?pod=berth-operator", "{}", http.StatusNotFound},
		{"token of blog", http.MethodPost, explainPath, `{"url": "` + strings.Repeat("a", maxQueryBytes) + `"}`, http.StatusBadRequest},
	} {
		if status, answer := send(t, handler, c.token, c.method, c.path, c.body); status != c.want {
			t.Errorf("%s %s with token %q: got %d %.200s, want %d", c.method, c.path, c.token, status, answer, c.want)
		}
	}
}

func TestALogHasOnlyTheNamespacesLines(t *testing.T) {
	own := `2026-01-01T00:00:00Z {"msg":"request","source":"Ingress blog/blog"}` + "\n"
	log := strings.Join([]string{
		`2026-01-01T00:00:00Z {"msg":"request","source":"Ingress blog-2/blog"}`,
		`2026-01-01T00:00:00Z {"msg":"request","path":"\",\"source\":\"Ingress blog/blog","source":"Ingress shop/store"}`,
		`2026-01-01T00:00:00Z {"msg":"request","userAgent":"Ingress blog/blog","source":""}`,
		`2026-01-01T00:00:00Z nginx: Ingress blog/blog`,
		own,
	}, "\n")
	var got strings.Builder
	if err := copyOwnLines(&got, func() error { return nil }, strings.NewReader(log), "blog"); err != nil || got.String() != own {
		t.Errorf("got %q, %v", &got, err)
	}
}
