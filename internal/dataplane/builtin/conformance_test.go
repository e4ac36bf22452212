package builtin

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net/http"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/berth-lb/berth/internal/control/translate/ingress"
	"github.com/berth-lb/berth/test/certtest"
)

// These are the 30 scenarios of the Kubernetes Ingress conformance suite, through the translator and the proxy.

// scenario is one Ingress and what it refers to.
type scenario struct {
	t    *testing.T
	in   ingress.Input
	spec networkingv1.IngressSpec
}

// service adds a Service whose pods answer as NAME-0, NAME-1 and so on.
func (s *scenario) service(name string, pods int) networkingv1.IngressBackend {
	meta := metav1.ObjectMeta{Namespace: "shop", Name: name, Labels: map[string]string{discoveryv1.LabelServiceName: name}}
	s.in.Services = append(s.in.Services, &corev1.Service{
		ObjectMeta: meta, Spec: corev1.ServiceSpec{Ports: []corev1.ServicePort{{Name: "http", Port: 8080}}},
	})
	for pod := range pods {
		address := echo(s.t, fmt.Sprintf("%s-%d", name, pod)).Address
		s.in.EndpointSlices = append(s.in.EndpointSlices, &discoveryv1.EndpointSlice{
			ObjectMeta: meta,
			Ports:      []discoveryv1.EndpointPort{{Name: new("http"), Port: new(int32(address.Port()))}},
			Endpoints:  []discoveryv1.Endpoint{{Addresses: []string{address.Addr().String()}}},
		})
	}
	return networkingv1.IngressBackend{
		Service: &networkingv1.IngressServiceBackend{Name: name, Port: networkingv1.ServiceBackendPort{Name: "http"}},
	}
}

func (s *scenario) rule(host string, pathType networkingv1.PathType, path, service string) {
	rule := networkingv1.IngressRule{Host: host}
	rule.HTTP = &networkingv1.HTTPIngressRuleValue{
		Paths: []networkingv1.HTTPIngressPath{{Path: path, PathType: &pathType, Backend: s.service(service, 1)}},
	}
	s.spec.Rules = append(s.spec.Rules, rule)
}

func (s *scenario) serve() (*rig, ingress.Result) {
	claim := types.NamespacedName{Namespace: "shop", Name: "web"}
	s.in.Targets = []ingress.Target{{Claim: claim, ClassNames: []string{"shop.web"}, Classless: true, Frontend: frontend()}}
	s.in.Ingresses = []*networkingv1.Ingress{{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "store"}, Spec: s.spec}}
	result := ingress.Translate(s.in)
	if len(result.Faults) > 0 {
		s.t.Fatal(result.Faults)
	}
	return newRig(s.t, result.Tables[claim]), result
}

// expect sends a request for each row of the form "METHOD URL SERVICE", and checks which Service answers. SERVICE may be "404".
func expect(t *testing.T, r *rig, rows ...string) {
	for _, row := range rows {
		f := strings.Fields(row)
		got := r.do(f[0], f[1], "")
		if f[2] == "404" {
			if got.status != http.StatusNotFound {
				t.Errorf("%s: got %d from %q", row, got.status, got.echoed.Name)
			}
			continue
		}
		if got.status != http.StatusOK || got.echoed.Name != f[2]+"-0" || got.echoed.Method != f[0] || got.echoed.Proto != "HTTP/1.1" ||
			!strings.HasSuffix(f[1], "://"+got.echoed.Host+got.echoed.Target) || got.echoed.Header.Get("User-Agent") == "" {
			t.Errorf("%s: got %d %s", row, got.status, got.text)
		}
		for _, name := range []string{"Content-Length", "Content-Type", "Date", "Server"} {
			if got.header.Get(name) == "" {
				t.Errorf("%s: no %s", row, name)
			}
		}
	}
}

func TestConformancePaths(t *testing.T) {
	s := &scenario{t: t}
	s.rule("exact", "Exact", "/foo", "foo-exact")
	s.rule("prefix", "Prefix", "/foo", "foo-prefix")
	s.rule("prefix", "Prefix", "/aaa", "aaa")
	s.rule("prefix", "Prefix", "/aaa/bbb", "aaa-bbb")
	s.rule("mixed", "Prefix", "/foo", "mixed-prefix")
	s.rule("mixed", "Exact", "/foo", "mixed-exact")
	s.rule("slash", "Prefix", "/aaa/bbb/", "slash-prefix")
	s.rule("slash", "Exact", "/foo/", "slash-exact")
	r, _ := s.serve()
	expect(t, r,
		"GET http://exact/foo foo-exact",
		"GET http://exact/foo/ 404",
		"GET http://exact/FOO 404",
		"GET http://exact/bar 404",
		"GET http://prefix/foo foo-prefix",
		"GET http://prefix/foo/ foo-prefix",
		"GET http://prefix/foo/ foo-prefix", // The suite lists it twice.
		"GET http://prefix/FOO 404",
		"GET http://prefix/aaa/bbb aaa-bbb",
		"GET http://prefix/aaa/bbb/ccc aaa-bbb",
		"GET http://prefix/aaa/ccc aaa",
		"GET http://prefix/aaaccc 404",
		"GET http://mixed/foo mixed-exact",
		"GET http://slash/aaa/bbb slash-prefix",
		"GET http://slash/aaa/bbb/ slash-prefix",
		"GET http://slash/foo 404",
	)
}

func TestConformanceHosts(t *testing.T) {
	s := &scenario{t: t}
	s.rule("foo.bar.com", "Prefix", "/", "exact")
	s.rule("*.foo.com", "Prefix", "/", "wildcard")
	chain, key := certtest.New(t, "foo.bar.com")
	s.spec.TLS = []networkingv1.IngressTLS{{Hosts: []string{"foo.bar.com"}, SecretName: "tls"}}
	s.in.Secrets = []*corev1.Secret{{
		ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "tls"}, Data: map[string][]byte{"tls.crt": chain, "tls.key": key},
	}}
	r, _ := s.serve()
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(chain)
	r.client.Transport.(*http.Transport).TLSClientConfig = &tls.Config{RootCAs: roots}
	expect(t, r,
		"GET https://foo.bar.com/ exact",
		"GET http://foo.bar.com/ exact",
		"GET http://subdomain.bar.com/ 404",
		"GET http://bar.foo.com/ wildcard",
		"GET http://baz.bar.foo.com/ 404",
		"GET http://foo.com/ 404",
	)
}

func TestConformanceDefaultBackend(t *testing.T) {
	s := &scenario{t: t}
	s.spec.DefaultBackend = new(s.service("default", 1))
	r, _ := s.serve()
	expect(t, r,
		"GET http://my-host/ default",
		"GET http://my-host/sub-path default",
		"POST http://some-host/ default",
		"PUT http://127.0.0.1/resource default",
		"DELETE http://some-host/resource default",
		"PATCH http://my-host/resource default",
	)
}

func TestConformanceUnknownClass(t *testing.T) {
	s := &scenario{t: t}
	s.spec.IngressClassName = new("unknown")
	s.rule("class", "Prefix", "/", "app")
	r, result := s.serve()
	if len(result.Bindings) > 0 {
		t.Errorf("bound, so it would get an address: %v", result.Bindings)
	}
	expect(t, r, "GET http://class/ 404")
}

func TestConformanceLoadBalancing(t *testing.T) {
	s := &scenario{t: t}
	s.spec.DefaultBackend = new(s.service("app", 10))
	r, result := s.serve()
	counts := map[string]int{}
	for range 100 {
		counts[r.get("http://any/").echoed.Name]++
		for _, table := range result.Tables {
			r.apply(table) // A new table must not restart the round robin.
		}
	}
	for pod := range 10 {
		if counts[fmt.Sprintf("app-%d", pod)] != 10 {
			t.Fatalf("uneven: %v", counts)
		}
	}
}
