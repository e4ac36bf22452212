package ingress

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/berth-lb/berth/internal/routing"
)

const appService = `{kind: Service, metadata: {namespace: a, name: app}, spec: {ports: [{port: 80}]}}`

func TestAGuardedIngressBeyondTheLimitIsNotServedOpen(t *testing.T) {
	in := manyIngresses(3, 1)
	in.Services = load(t, appService).Services
	in.Ingresses[0] = manyIngresses(1, MostPaths-1).Ingresses[0]
	open, guarded := in.Ingresses[1], in.Ingresses[2]
	open.Spec.Rules[0].Host, open.Spec.Rules[0].HTTP.Paths[0].Path = "shop.test", "/"
	guarded.Spec.Rules[0].Host, guarded.Spec.Rules[0].HTTP.Paths[0].Path = "shop.test", "/admin"
	guarded.Annotations = map[string]string{"nginx.ingress.kubernetes.io/whitelist-source-range": "192.0.2.0/24"}

	routes := Translate(in).Tables[in.Targets[0].Claim].Routes
	name, _ := routing.Compile(routes).Match("shop.test", "/admin")
	if route := routes[name]; len(route.Backends) > 0 && !slices.ContainsFunc(route.Filters, routing.Filter.Guards) {
		t.Errorf("/admin reaches %s with no guard, by route %q", route.Backends[0].Name, name)
	}
}

func TestAnIngressThatGrowsTakesNoOtherTeamsRoutes(t *testing.T) {
	in := manyIngresses(2, 1)
	in.Targets[0].Namespaces = labels.Everything()
	in.Ingresses[0].Namespace = "greedy"
	translator, claim := NewTranslator(), in.Targets[0].Claim
	const theirs = "h1.test Prefix /0"
	if _, served := translator.Translate(in).Tables[claim].Routes[theirs]; !served {
		t.Fatal("the route is not served to begin with")
	}
	grown := manyIngresses(1, MostPaths).Ingresses[0]
	grown.Namespace = "greedy"
	in.Ingresses = append(in.Ingresses[1:2:2], grown)
	if _, served := translator.Translate(in).Tables[claim].Routes[theirs]; !served {
		t.Error("an edit in namespace greedy removed a route of the claim's own namespace")
	}
}

func TestAliasesCountTowardsTheLimit(t *testing.T) {
	in := manyIngresses(1, MostPaths/20)
	var aliases []string
	for i := range 30 {
		aliases = append(aliases, fmt.Sprintf("alias%d.test", i))
	}
	in.Ingresses[0].Annotations = map[string]string{"nginx.ingress.kubernetes.io/server-alias": strings.Join(aliases, ",")}
	if routes := Translate(in).Tables[in.Targets[0].Claim].Routes; len(routes) > MostPaths {
		t.Errorf("the table has %d routes, and the limit is %d", len(routes), MostPaths)
	}
}
