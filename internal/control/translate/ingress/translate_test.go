package ingress

import (
	"bytes"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/netip"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"

	"github.com/berth-lb/berth/internal/base/objectref"
	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/test/certtest"
)

const inputMarker, wantMarker = "\n-- input.yaml --\n", "\n-- want --\n"

// TestCases runs each testdata/*.txtar: a comment, input.yaml (see load), and the expected result.
// UPDATE=1 rewrites the expected results. Review the difference before you commit it.
func TestCases(t *testing.T) {
	paths, _ := filepath.Glob("testdata/*.txtar")
	if len(paths) == 0 {
		t.Fatal("no cases")
	}
	for _, path := range paths {
		t.Run(filepath.Base(path), func(t *testing.T) {
			text, err := os.ReadFile(path)
			if err != nil {
				t.Fatal(err)
			}
			head, want, _ := strings.Cut(string(text), wantMarker)
			_, manifests, _ := strings.Cut(head, inputMarker)
			in := load(t, manifests)
			result := Translate(in)
			if os.Getenv("UPDATE") == "1" {
				want = describe(result)
				if err := os.WriteFile(path, []byte(head+wantMarker+want), 0o644); err != nil {
					t.Fatal(err)
				}
			}
			if diff := cmp.Diff(want, describe(result)); diff != "" {
				t.Errorf("-want +got:\n%s", diff)
			}
			for _, table := range result.Tables {
				for name, backend := range table.Backends {
					if backend.TLS != nil && bytes.Contains(backend.TLS.CA, []byte("PRIVATE")) {
						t.Errorf("backend %s has a key among its authorities", name)
					}
				}
				for name, certificate := range table.Certificates {
					if bytes.Contains(certificate.Chain, []byte("PRIVATE")) || (len(certificate.Chain) == 0) != (len(certificate.Key) == 0) {
						t.Errorf("certificate %s has a key in its chain, or half a pair", name)
					}
				}
			}
			random := rand.New(rand.NewPCG(1, 2))
			for range 10 {
				shuffle(random, in.Targets)
				shuffle(random, in.Ingresses)
				shuffle(random, in.EndpointSlices)
				if again := Translate(in); !reflect.DeepEqual(again, result) {
					t.Fatalf("another order gave:\n%s", describe(again))
				}
			}
		})
	}
}

func shuffle[T any](random *rand.Rand, items []T) {
	random.Shuffle(len(items), func(i, j int) { items[i], items[j] = items[j], items[i] })
}

// describe writes a result as text, in the form of a test case's expected result.
func describe(result Result) string {
	var text strings.Builder
	for _, claim := range slices.SortedFunc(maps.Keys(result.Tables), compareNames) {
		fmt.Fprintf(&text, "claim %s binds", claim)
		for _, ingress := range slices.SortedFunc(maps.Keys(result.Bindings), compareNames) {
			if result.Bindings[ingress] == claim {
				fmt.Fprintf(&text, " %s", ingress)
			}
		}
		fmt.Fprintf(&text, "\n%s", result.Tables[claim])
		for _, fault := range result.Faults {
			if fault.Parent.Key() == claim {
				var ingress types.NamespacedName
				if fault.Object.Kind == objectref.Ingress {
					ingress = fault.Object.Key()
				}
				fmt.Fprintf(&text, "fault %s %s: %s\n", ingress, fault.Reason, fault.Message())
			}
		}
	}
	return text.String()
}

// load parses manifests into an Input. The made-up kind Target describes a claim. A manifest of kind Node marks that node unreachable.
// In a Secret's stringData, CERT(host) and KEY(host) are replaced by a new certificate for the host and by its key.
func load(t testing.TB, manifests string) Input {
	in := Input{NamespaceLabels: map[string]labels.Set{}, UnreachableNodes: map[string]bool{}}
	pairs := map[string]map[string][]byte{}
	placeholder := regexp.MustCompile(`(CERT|KEY)\((.*?)\)`)
	manifests = placeholder.ReplaceAllStringFunc(manifests, func(text string) string {
		part := placeholder.FindStringSubmatch(text)
		if pairs[part[2]] == nil {
			chain, key := certtest.New(t, part[2])
			pairs[part[2]] = map[string][]byte{"CERT": chain, "KEY": key}
		}
		return strings.ReplaceAll(string(pairs[part[2]][part[1]]), "\n", `\n`)
	})
	for document := range strings.SplitSeq(manifests, "\n---\n") {
		var head struct {
			metav1.PartialObjectMetadata
			Classes           []string
			Classless         bool
			Namespaces        *metav1.LabelSelector
			DefaultBackend    *networkingv1.IngressServiceBackend
			Listeners         []routing.Listener
			ListenerBackends  map[string]*networkingv1.IngressServiceBackend
			AllowExternalName bool

			DefaultCertificate string
			NodePorts          map[string][]netip.Addr
		}
		if err := yaml.Unmarshal([]byte(document), &head); err != nil {
			t.Fatalf("%v in\n%s", err, document)
		}
		switch head.Kind {
		case "Target":
			target := Target{
				Claim:                    nameOf(&head),
				ClassNames:               head.Classes,
				Classless:                head.Classless,
				DefaultBackend:           head.DefaultBackend,
				Frontend:                 routing.Frontend{Listeners: head.Listeners},
				ListenerBackends:         head.ListenerBackends,
				AllowExternalName:        head.AllowExternalName,
				DefaultCertificateSecret: head.DefaultCertificate,
				NodePorts:                head.NodePorts,
			}
			if head.Namespaces != nil {
				target.Namespaces = labels.SelectorFromSet(head.Namespaces.MatchLabels)
			}
			in.Targets = append(in.Targets, target)
		case "Namespace":
			in.NamespaceLabels[head.Name] = head.Labels
		case "Node":
			in.UnreachableNodes[head.Name] = true
		case "Ingress":
			decodeInto(t, document, &in.Ingresses)
		case "Service":
			decodeInto(t, document, &in.Services)
		case "EndpointSlice":
			decodeInto(t, document, &in.EndpointSlices)
		case "Secret":
			decodeInto(t, document, &in.Secrets)
		default:
			t.Fatalf("unknown kind %q", head.Kind)
		}
	}
	return in
}

func decodeInto[T any](t testing.TB, document string, list *[]*T) {
	object := new(T)
	if err := yaml.UnmarshalStrict([]byte(document), object); err != nil {
		t.Fatalf("%v in\n%s", err, document)
	}
	*list = append(*list, object)
}

func BenchmarkTranslate(b *testing.B) {
	const one = `
---
{kind: Ingress, metadata: {namespace: a, name: app#},
  spec: {rules: [{host: h#.example, http: {paths: [{backend: {service: {name: app#, port: {number: 80}}}}]}}]}}
---
{kind: Service, metadata: {namespace: a, name: app#}, spec: {ports: [{port: 80}]}}
---
{kind: EndpointSlice, metadata: {namespace: a, labels: {kubernetes.io/service-name: app#}},
  ports: [{port: 80}], endpoints: [{addresses: [192.0.2.1]}]}`
	for _, count := range []int{500, 5000} {
		b.Run(fmt.Sprint(count), func(b *testing.B) {
			var manifests strings.Builder
			manifests.WriteString("{kind: Target, metadata: {namespace: a, name: web}, classless: true}")
			for i := range count {
				manifests.WriteString(strings.ReplaceAll(one, "#", fmt.Sprint(i)))
			}
			in := load(b, manifests.String())
			expect := func(b *testing.B, result Result, want int) {
				if got := len(result.Tables[types.NamespacedName{Namespace: "a", Name: "web"}].Backends); got != want {
					b.Fatalf("%d backends", got)
				}
			}
			b.Run("all", func(b *testing.B) {
				for b.Loop() {
					expect(b, Translate(in), count)
				}
			})
			b.Run("one Ingress", func(b *testing.B) {
				translator, next := NewTranslator(), in
				translator.Translate(in)
				for fewer := 1; b.Loop(); fewer = 1 - fewer {
					next.Ingresses = in.Ingresses[:count-fewer]
					expect(b, translator.Translate(next), count-fewer)
				}
			})
		})
	}
}
