package ingress

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/berth-lb/berth/internal/control/translate/hosts"
	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/routing/capability"
)

// objectVersions returns several versions of each object that random Ingresses refer to.
func objectVersions(t *testing.T) Input {
	var documents []string
	for _, namespace := range []string{"edge", "a", "b"} {
		for _, template := range []string{
			`{kind: Service, metadata: {namespace: NS, name: app}, spec: {ports: [{port: 80}]}}`,
			`{kind: Service, metadata: {namespace: NS, name: app, annotations: {berth.dev/tls-ca-secret: one}},
  spec: {ports: [{port: 80, appProtocol: https}]}}`,
			`{kind: Service, metadata: {namespace: NS, name: other}, spec: {clusterIP: 10.96.0.9, ports: [{port: 80}]}}`,
			`{kind: EndpointSlice, metadata: {namespace: NS, name: s, labels: {kubernetes.io/service-name: app}},
  ports: [{port: 80}], endpoints: [{addresses: [192.0.2.1]}]}`,
			`{kind: EndpointSlice, metadata: {namespace: NS, name: s, labels: {kubernetes.io/service-name: other}},
  ports: [{port: 80}], endpoints: [{addresses: [192.0.2.2]}]}`,
			`{kind: EndpointSlice, metadata: {namespace: NS, name: t, labels: {kubernetes.io/service-name: app}},
  ports: [{port: 80}], endpoints: [{addresses: [192.0.2.3], nodeName: n1, conditions: {ready: false}}]}`,
			`{kind: Secret, metadata: {namespace: NS, name: one},
  stringData: {tls.crt: "CERT(*.x.test)", tls.key: "KEY(*.x.test)", ca.crt: "CERT(ca)"}}`,
			`{kind: Secret, metadata: {namespace: NS, name: one}, stringData: {tls.crt: broken}}`,
			`{kind: Secret, metadata: {namespace: NS, name: two},
  stringData: {tls.crt: "CERT(a.x.test)", tls.key: "KEY(a.x.test)", auth: "u:{PLAIN}p"}}`,
		} {
			documents = append(documents, strings.ReplaceAll(template, "NS", namespace))
		}
	}
	return load(t, strings.Join(documents, "\n---\n"))
}

func oneOf[T any](random *rand.Rand, options ...T) T { return options[random.IntN(len(options))] }

func ruleWithPaths(host string, paths []networkingv1.HTTPIngressPath) networkingv1.IngressRule {
	return networkingv1.IngressRule{
		Host:             host,
		IngressRuleValue: networkingv1.IngressRuleValue{HTTP: &networkingv1.HTTPIngressRuleValue{Paths: paths}},
	}
}

func randomIngress(random *rand.Rand) *networkingv1.Ingress {
	host := func() string {
		return oneOf(random, "a.x.test", "b.x.test", "A.x.test.", "*.x.test", "x.test", "www.x.test",
			"c.y.test", "d.y.test", "*.y.test", "e.z.test", "f.w.test", "bad_host", "")
	}
	backend := func() networkingv1.IngressBackend { return serviceBackend(oneOf(random, "app", "other"), 80) }
	ingress := &networkingv1.Ingress{ObjectMeta: metav1.ObjectMeta{
		Namespace:         oneOf(random, "edge", "a", "b"),
		Name:              oneOf(random, "i", "j", "k", "l"),
		CreationTimestamp: metav1.Unix(random.Int64N(4), 0),
		Annotations:       map[string]string{},
	}}
	ingress.Spec.IngressClassName = oneOf(random, new("web"), new("web"), new("web"), new("side"), nil)
	for range random.IntN(3) {
		annotation := oneOf(random, "canary=true", "server-alias="+host(), "from-to-www-redirect=true", "ssl-passthrough=true",
			"use-regex=true", "app-root=/app", "backend-protocol=GRPC", "default-backend=other", "auth-url=http://other.a.svc/",
			"auth-tls-secret=one", "custom-headers=headers", "server-snippet=deny all;")
		key, value, _ := strings.Cut(annotation, "=")
		ingress.Annotations["nginx.ingress.kubernetes.io/"+key] = value
	}
	for range oneOf(random, 0, 1, 1, 1, 1, 2) {
		paths := []networkingv1.HTTPIngressPath{{Path: oneOf(random, "/", "/", "/a", "/a/"), Backend: backend()}}
		ingress.Spec.Rules = append(ingress.Spec.Rules, ruleWithPaths(host(), paths))
	}
	if random.IntN(2) == 0 {
		ingress.Spec.TLS = []networkingv1.IngressTLS{{Hosts: oneOf(random, nil, []string{host()}), SecretName: oneOf(random, "one", "two", "")}}
	}
	if random.IntN(5) == 0 {
		ingress.Spec.DefaultBackend = new(backend())
	}
	return ingress
}

func randomTargets(random *rand.Rand) (targets []Target) {
	for _, name := range oneOf(random, []string{"web", "side"}, []string{"web", "side"}, []string{"web"}, []string{"side"}) {
		target := Target{
			Claim: types.NamespacedName{Namespace: "edge", Name: name}, ClassNames: []string{name}, Classless: name == "web",
			Namespaces:               oneOf(random, labels.Everything(), labels.Everything(), labels.SelectorFromSet(labels.Set{"in": "yes"})),
			DefaultBackend:           oneOf(random, nil, serviceBackend("app", 80).Service),
			DefaultCertificateSecret: oneOf(random, "", "one"),
			AnnotationDefaults:       oneOf(random, nil, map[string]string{"from-to-www-redirect": "true"}),
		}
		target.Frontend = routing.Frontend{
			IngressNginx: random.IntN(3) == 0,
			Listeners:    []routing.Listener{{Name: "https", Protocol: routing.HTTPS, Port: 443}},
		}
		target.Provider, _ = capability.Named(oneOf(random, "builtin", "builtin", "nginx"))
		targets = append(targets, target)
	}
	return targets
}

// replaceOrRemove returns a copy of the list without any object of the same name. Three times in four, it then adds the object.
func replaceOrRemove[T metav1.Object](random *rand.Rand, list []T, object T) []T {
	list = slices.DeleteFunc(slices.Clone(list), func(each T) bool { return nameOf(each) == nameOf(object) })
	if random.IntN(4) > 0 {
		list = append(list, object)
	}
	return list
}

func TestIncrementalTranslationEqualsOneFromScratch(t *testing.T) {
	versions := objectVersions(t)
	for seed := range uint64(40) {
		random := rand.New(rand.NewPCG(seed, 11))
		translator, in := NewTranslator(), Input{Targets: randomTargets(random)}
		var last Result
		var lastText string
		for step := range 80 {
			for range 1 + random.IntN(3) {
				switch random.IntN(18) {
				case 0, 1:
					in.Services = replaceOrRemove(random, in.Services, oneOf(random, versions.Services...))
				case 2, 3:
					in.EndpointSlices = replaceOrRemove(random, in.EndpointSlices, oneOf(random, versions.EndpointSlices...))
				case 4, 5:
					in.Secrets = replaceOrRemove(random, in.Secrets, oneOf(random, versions.Secrets...))
				case 6:
					in.ConfigMaps = replaceOrRemove(random, in.ConfigMaps, headersConfigMap(oneOf(random, "edge", "a", "b"), oneOf(random, "1", "2")))
				case 7:
					in.UnreachableNodes = map[string]bool{"n1": random.IntN(2) == 0}
				case 8:
					in.NamespaceLabels = map[string]labels.Set{oneOf(random, "a", "b"): {"in": "yes"}}
				case 9:
					in.Targets = oneOf(random, slices.Clone(in.Targets), randomTargets(random))
				case 10, 11:
					in.HostRecord, _ = in.HostRecord.Next(last.HostOwners, time.Unix(0, 0).Add(time.Duration(step)*hosts.ReservationPeriod/10))
				default:
					in.Ingresses = replaceOrRemove(random, in.Ingresses, randomIngress(random))
				}
			}
			fromScratch := NewTranslator()
			fromScratch.singleGroup = true
			got, want := translator.Translate(in), fromScratch.Translate(in)
			if !reflect.DeepEqual(got.Tables, want.Tables) || !maps.Equal(got.Bindings, want.Bindings) || !slices.Equal(got.Faults, want.Faults) {
				t.Fatalf("seed %d, step %d: -want +got:\n%s", seed, step, cmp.Diff(describe(want), describe(got)))
			}
			if describe(last) != lastText {
				t.Fatalf("seed %d, step %d: the last result was altered", seed, step)
			}
			for claim, before := range last.Tables {
				if after := got.Tables[claim]; after != nil {
					edits := got.Edits[claim]
					expectEditNamesAllChanges(t, edits.Routes, before.Routes, after.Routes)
					expectEditNamesAllChanges(t, edits.Backends, before.Backends, after.Backends)
					expectEditNamesAllChanges(t, edits.Certificates, before.Certificates, after.Certificates)
				}
			}
			last, lastText = got, describe(got)
		}
		translator.Translate(Input{})
		if len(translator.dependents)+len(translator.members)+len(translator.unbound)+len(translator.resolver.secrets.pairs) > 0 {
			t.Fatalf("seed %d: with no objects left, the translator still has %d dependencies and %d members",
				seed, len(translator.dependents), len(translator.members))
		}
	}
}

func expectEditNamesAllChanges[T any](t *testing.T, edit routing.Edit[T], before, after map[string]T) {
	t.Helper()
	named := edit.Changed(before, after)
	for _, name := range (routing.Edit[T]{}).Changed(before, after) {
		if !slices.Contains(named, name) {
			t.Fatalf("%s has changed, but the edit names only %q", name, named)
		}
	}
}

func TestAChangeTouchesOnlyItsOwnEntries(t *testing.T) {
	in := manyIngresses(3, 1)
	translator, claim := NewTranslator(), in.Targets[0].Claim
	first := translator.Translate(in)
	// An equal copy of an Ingress arrives, as it does when the Ingress's status is written.
	in.Ingresses = []*networkingv1.Ingress{in.Ingresses[0].DeepCopy(), in.Ingresses[1], in.Ingresses[2]}
	if translator.Translate(in).Tables[claim] != first.Tables[claim] {
		t.Error("an equal Ingress gave another table")
	}
	in.Ingresses = in.Ingresses[1:]
	if names := translator.Translate(in).Edits[claim].Routes.Names; !slices.Equal(names, []string{"h0.test Prefix /0"}) {
		t.Errorf("the edit names %q", names)
	}
}

// manyIngresses returns one claim and count Ingresses in namespace "a". Ingress iN routes /0, /1 and so on for the host hN.test.
func manyIngresses(count, pathsEach int) Input {
	in := Input{Targets: []Target{{Claim: types.NamespacedName{Namespace: "a", Name: "web"}, Classless: true}}}
	for i := range count {
		var paths []networkingv1.HTTPIngressPath
		for path := range pathsEach {
			paths = append(paths, networkingv1.HTTPIngressPath{Path: fmt.Sprint("/", path), Backend: serviceBackend("app", 80)})
		}
		in.Ingresses = append(in.Ingresses, &networkingv1.Ingress{
			ObjectMeta: metav1.ObjectMeta{Namespace: "a", Name: fmt.Sprint("i", i), CreationTimestamp: metav1.Unix(int64(i), 0)},
			Spec:       networkingv1.IngressSpec{Rules: []networkingv1.IngressRule{ruleWithPaths(fmt.Sprintf("h%d.test", i), paths)}},
		})
	}
	return in
}

func headersConfigMap(namespace, value string) *corev1.ConfigMap {
	return &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "headers"},
		Data:       map[string]string{"X-Version": value},
	}
}
