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

// common is in every story.
const common = `GatewayClass berth {spec: {controllerName: berth.dev/gateway}}
Service shop/app {spec: {ports: [{name: web, port: 80}, {name: dns, port: 53, protocol: UDP}]}}
Service blog/app {spec: {ports: [{name: web, port: 80}]}}
`

type story struct{ path, head, objects, want string }

func stories(t testing.TB) []story {
	paths, _ := filepath.Glob("testdata/*.txtar")
	if len(paths) == 0 {
		t.Fatal("no stories")
	}
	return converted(paths, func(path string) story {
		text, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		s := story{path: path}
		s.head, s.want, _ = strings.Cut(string(text), wantMarker)
		_, s.objects, _ = strings.Cut(s.head, inputMarker)
		return s
	})
}

// world is the objects of a story.
type world struct {
	Objects
	ingress.Input
}

// pairs turns CERT and KEY, inside double quotes, into a matching pair.
func pairs(t testing.TB) *strings.Replacer {
	chain, key := certtest.New(t, "shop.example")
	return strings.NewReplacer("CERT", strings.ReplaceAll(string(chain), "\n", `\n`), "KEY", strings.ReplaceAll(string(key), "\n", `\n`))
}

// load reads objects, oldest first and with no defaults, as KIND [NAMESPACE/]NAME YAML. An indented line continues the one before.
func load(text string, pairs *strings.Replacer) (*world, error) {
	w, seen := &world{}, map[string]bool{}
	w.NamespaceLabels = map[string]labels.Set{"shop": {"team": "shop"}, "blog": {"team": "blog"}}
	text = regexp.MustCompile(`\n +`).ReplaceAllString(common+text, " ")
	for age, line := range strings.Split(text, "\n") {
		if line == "" || line[0] == '#' {
			continue
		}
		kind, rest, _ := strings.Cut(line, " ")
		key, body, _ := strings.Cut(rest, " ")
		add := map[string]func(string) (metav1.Object, error){
			objectref.GatewayClass: into(&w.Classes), objectref.Gateway: into(&w.Gateways), objectref.ListenerSet: into(&w.ListenerSets),
			objectref.HTTPRoute: into(&w.HTTPRoutes), objectref.GRPCRoute: into(&w.GRPCRoutes), objectref.TLSRoute: into(&w.TLSRoutes),
			objectref.TCPRoute: into(&w.TCPRoutes), objectref.UDPRoute: into(&w.UDPRoutes),
			"ReferenceGrant": into(&w.Grants), objectref.BackendTLSPolicy: into(&w.Policies), objectref.Service: into(&w.Services),
			objectref.Secret: into(&w.Secrets), objectref.ConfigMap: into[corev1.ConfigMap](&w.ConfigMaps),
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

func into[T any, P interface {
	*T
	metav1.Object
}](list *[]P) func(string) (metav1.Object, error) {
	return func(body string) (metav1.Object, error) {
		object := P(new(T))
		*list = append(*list, object)
		return object, yaml.UnmarshalStrict([]byte(body), object)
	}
}

// translate stands where the plan does: each Gateway that is not refused is served, and ready.
func (w *world) translate() (Result, map[types.NamespacedName]Standing) {
	reading := Read(Source{Objects: w.Objects, NamespaceLabels: w.NamespaceLabels})
	in := Input{Reading: reading, Ingress: w.Input, Placements: map[types.NamespacedName]Placement{}, Tables: map[types.NamespacedName]*routing.Table{}}
	standings := map[types.NamespacedName]Standing{}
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
		standings[request.Key()] = Standing{
			Addresses: []string{"192.0.2.1"}, Ready: metav1.Condition{Status: metav1.ConditionTrue, Reason: "Serving"},
			More: []metav1.Condition{{Type: berthv1.AnnotationPrefix + berthv1.ConditionHighlyAvailable, Status: metav1.ConditionTrue, Reason: "Spread"}},
		}
	}
	in.Resolver = ingress.NewResolver(in.Ingress)
	return Translate(in), standings
}
