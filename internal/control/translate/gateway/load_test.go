package gateway

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/objectref"
	"github.com/berth-lb/berth/internal/control/translate/ingress"
	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/test/certtest"
)

const inputMarker, wantMarker = "\n-- input.yaml --\n", "\n-- want --\n"

// commonObjects are added to every test case.
const commonObjects = `GatewayClass berth {spec: {controllerName: berth.dev/gateway}}
Service shop/app {spec: {ports: [{name: web, port: 80}, {name: dns, port: 53, protocol: UDP}]}}
Service blog/app {spec: {ports: [{name: web, port: 80}]}}
`

// testCase is one file in testdata. The field head is the text before the wanted output, and objects is its input.
type testCase struct{ path, head, objects, want string }

func testCases(t testing.TB) []testCase {
	paths, _ := filepath.Glob("testdata/*.txtar")
	if len(paths) == 0 {
		t.Fatal("no test cases")
	}
	return mapSlice(paths, func(path string) testCase {
		text, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		s := testCase{path: path}
		s.head, s.want, _ = strings.Cut(string(text), wantMarker)
		_, s.objects, _ = strings.Cut(s.head, inputMarker)
		return s
	})
}

// testObjects has the parsed objects of a test case.
type testObjects struct {
	Objects
	ingress.Input
}

// certificateReplacer replaces CERT and KEY, inside double quotes, with a matching certificate and key.
func certificateReplacer(t testing.TB) *strings.Replacer {
	chain, key := certtest.New(t, "shop.example")
	return strings.NewReplacer("CERT", strings.ReplaceAll(string(chain), "\n", `\n`), "KEY", strings.ReplaceAll(string(key), "\n", `\n`))
}

// load parses one object from each line of the form KIND [NAMESPACE/]NAME YAML. An indented line continues the line before.
// Earlier lines make older objects, and no defaults are filled in.
func load(text string, pairs *strings.Replacer) (*testObjects, error) {
	w, seen := &testObjects{}, map[string]bool{}
	w.NamespaceLabels = map[string]labels.Set{"shop": {"team": "shop"}, "blog": {"team": "blog"}}
	text = regexp.MustCompile(`\n +`).ReplaceAllString(commonObjects+text, " ")
	for age, line := range strings.Split(text, "\n") {
		if line == "" || line[0] == '#' {
			continue
		}
		kind, rest, _ := strings.Cut(line, " ")
		key, body, _ := strings.Cut(rest, " ")
		add := map[string]func(string) (metav1.Object, error){
			objectref.GatewayClass:     decodeInto(&w.Classes),
			objectref.Gateway:          decodeInto(&w.Gateways),
			objectref.ListenerSet:      decodeInto(&w.ListenerSets),
			objectref.HTTPRoute:        decodeInto(&w.HTTPRoutes),
			objectref.GRPCRoute:        decodeInto(&w.GRPCRoutes),
			objectref.TLSRoute:         decodeInto(&w.TLSRoutes),
			objectref.TCPRoute:         decodeInto(&w.TCPRoutes),
			objectref.UDPRoute:         decodeInto(&w.UDPRoutes),
			"ReferenceGrant":           decodeInto(&w.Grants),
			objectref.BackendTLSPolicy: decodeInto(&w.Policies),
			objectref.Service:          decodeInto(&w.Services),
			objectref.Secret:           decodeInto(&w.Secrets),
			objectref.ConfigMap:        decodeInto[corev1.ConfigMap](&w.ConfigMaps),
		}[kind]
		namespace, name, namespaced := strings.Cut(key, "/")
		if !namespaced {
			namespace, name = "", key
		}
		if add == nil || seen[kind+key] || name == "" || strings.Contains(name, "/") || namespaced == (kind == objectref.GatewayClass) {
			return nil, fmt.Errorf("an unknown kind, or a bad or repeated name, in %q", line)
		}
		object, err := add(pairs.Replace(body))
		if err != nil {
			return nil, fmt.Errorf("%q: %w", line, err)
		}
		seen[kind+key] = true
		object.SetNamespace(namespace)
		object.SetName(name)
		object.SetGeneration(3)
		if object.GetCreationTimestamp().Time.IsZero() {
			object.SetCreationTimestamp(metav1.Unix(int64(age), 0))
		}
	}
	return w, nil
}

func decodeInto[T any, P interface {
	*T
	metav1.Object
}](list *[]P) func(string) (metav1.Object, error) {
	return func(body string) (metav1.Object, error) {
		object := P(new(T))
		*list = append(*list, object)
		return object, yaml.UnmarshalStrict([]byte(body), object)
	}
}

// translate runs Read and Translate, with a stub in place of the plan. Every Gateway that is not refused gets a ready load balancer.
func (w *testObjects) translate() (Result, map[types.NamespacedName]BalancerStatus) {
	reading := Read(Source{Objects: w.Objects, NamespaceLabels: w.NamespaceLabels})
	in := Input{
		Reading:    reading,
		Ingress:    w.Input,
		Placements: map[types.NamespacedName]Placement{},
		Tables:     map[types.NamespacedName]*routing.Table{},
	}
	balancers := map[types.NamespacedName]BalancerStatus{}
	for _, request := range reading.Requests {
		if request.Refusal != nil {
			continue
		}
		target := request.Key()
		if request.Claim != "" {
			target.Name = request.Claim
		}
		in.Placements[request.Key()], in.Tables[target] = Placement{Target: target}, &routing.Table{}
		in.Ingress.Targets = append(in.Ingress.Targets, ingress.Target{Claim: target})
		balancers[request.Key()] = BalancerStatus{
			Addresses: []string{"192.0.2.1"}, Ready: metav1.Condition{Status: metav1.ConditionTrue, Reason: "Serving"},
			ExtraConditions: []metav1.Condition{
				{Type: berthv1.AnnotationPrefix + berthv1.ConditionHighlyAvailable, Status: metav1.ConditionTrue, Reason: "Spread"},
			},
		}
	}
	in.Resolver = ingress.NewResolver(in.Ingress)
	return Translate(in), balancers
}
