package ingress

import (
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"

	networkingv1 "k8s.io/api/networking/v1"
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

func TestWhatCountsAsAPath(t *testing.T) {
	for name, edit := range map[string]func(*networkingv1.Ingress){
		"a default backend": func(i *networkingv1.Ingress) { i.Spec.DefaultBackend = new(serviceBackend("app", 80)) },
		"an alias of a neighbour's paths": func(i *networkingv1.Ingress) {
			i.Spec.Rules[0].Host, i.Annotations = "h0.test", map[string]string{"nginx.ingress.kubernetes.io/server-alias": "alias.test"}
		},
	} {
		in := manyIngresses(2, 0)
		in.Ingresses[0] = manyIngresses(1, MostPaths).Ingresses[0]
		edit(in.Ingresses[1])
		if !slices.ContainsFunc(Translate(in).Faults, func(f Fault) bool { return f.Reason == ReasonLimitExceeded && f.Ingress.Name == "i1" }) {
			t.Errorf("%s is not counted", name)
		}
	}
}

func TestAGuardedIngressTooLargeToCloseClosesOnlyItsOwnNamespace(t *testing.T) {
	in := manyIngresses(5, 1)
	in.Targets[0].Namespaces = labels.Everything()
	in.Services = load(t, appService+"\n---\n"+strings.Replace(appService, "namespace: a", "namespace: b", 1)).Services
	for i, host := range []string{"h0.test", "*.test", "", "h0.test", "apart.test"} {
		in.Ingresses[i].Spec.Rules[0].Host = host
	}
	in.Ingresses[3].Namespace, in.Ingresses[3].Spec.Rules[0].HTTP.Paths[0].Path = "b", "/theirs"
	translator, claim := NewTranslator(), in.Targets[0].Claim
	open := func() (sources []string) {
		for _, route := range translator.Translate(in).Tables[claim].Routes {
			if len(route.Backends) > 0 {
				sources = append(sources, route.Source)
			}
		}
		slices.Sort(sources)
		return sources
	}
	before := open()
	huge := manyIngresses(1, MostPaths+mostClosed).Ingresses[0]
	huge.Name, huge.Annotations = "huge", map[string]string{"berth.dev/source-ranges": "192.0.2.0/24"}
	in.Ingresses = append(in.Ingresses[:5:5], huge)
	if got := open(); !slices.Equal(got, []string{"Ingress a/i4", "Ingress b/i3"}) {
		t.Errorf("open are %q", got)
	}
	in.Ingresses = in.Ingresses[:5]
	if got := open(); len(got) != 5 || !slices.Equal(got, before) {
		t.Errorf("with it gone, open are %q", got)
	}
}

func TestStepsAtTheLimitGiveWhatOneUngroupedTranslationDoes(t *testing.T) {
	versions := stage(t)
	// Orphan canaries use up room and make no routes.
	ballast := func(name string, paths int) *networkingv1.Ingress {
		ingress := manyIngresses(1, 1).Ingresses[0]
		ingress.Namespace, ingress.Name, ingress.Spec.IngressClassName = "edge", name, new("web")
		ingress.Annotations = map[string]string{"nginx.ingress.kubernetes.io/canary": "true"}
		ingress.Spec.Rules[0].Host = "bad_host"
		ingress.Spec.Rules[0].HTTP.Paths = make([]networkingv1.HTTPIngressPath, paths)
		return ingress
	}
	seen := map[standing]bool{}
	for seed := range uint64(15) {
		random := rand.New(rand.NewPCG(seed, 12))
		translator, in := NewTranslator(), Input{Targets: randomTargets(random), Services: versions.Services[:1]}
		for step := range 60 {
			switch random.IntN(8) {
			case 0:
				in.Targets = randomTargets(random)
			case 1:
				in.Secrets = changed(random, in.Secrets, oneOf(random, versions.Secrets...))
			case 2:
				in.Ingresses = changed(random, in.Ingresses, ballast("ballast", MostPaths-random.IntN(6)))
			case 3:
				huge := randomIngress(random)
				huge.Annotations["berth.dev/source-ranges"] = "192.0.2.0/24"
				huge.Spec.Rules = append(huge.Spec.Rules, ballast("", MostPaths+mostClosed+1).Spec.Rules...)
				in.Ingresses = changed(random, in.Ingresses, huge)
			default:
				in.Ingresses = changed(random, in.Ingresses, randomIngress(random))
			}
			plain := NewTranslator()
			plain.together = true
			if got, want := translator.Translate(in), plain.Translate(in); !reflect.DeepEqual(got.Tables, want.Tables) || !slices.Equal(got.Faults, want.Faults) {
				t.Fatalf("seed %d, step %d: got\n%s\nwant\n%s", seed, step, describe(got), describe(want))
			}
			for _, m := range translator.members {
				seen[m.standing] = true
			}
		}
	}
	if len(seen) != 4 {
		t.Errorf("only the standings %v came up", seen)
	}
}
