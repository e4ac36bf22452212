package ingress

import (
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/control/translate/annotations"
	"github.com/berth-lb/berth/internal/control/translate/cost"
	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/routing/capability"
	"github.com/berth-lb/berth/internal/routing/match"
)

const appService = `{kind: Service, metadata: {namespace: a, name: app}, spec: {ports: [{port: 80}]}}`

// withSmallLimit limits the routes of namespace "a" to 1Mi, which is enough for about 280 plain paths.
func withSmallLimit(in Input) Input {
	in.Limits.Namespaces = map[string]int64{"a": 1 << 20}
	return in
}

func refusedIngresses(result Result) (names []string) {
	for _, fault := range result.Faults {
		if fault.Reason == ReasonLimitExceeded {
			names = append(names, fault.Object.Name)
		}
	}
	return names
}

// listOf returns count different items, separated by commas. The format takes two numbers from 0 to 255.
func listOf(count int, format string) string {
	var items []string
	for i := range count {
		items = append(items, fmt.Sprintf(format, i/256, i%256))
	}
	return strings.Join(items, ",")
}

func TestTheNewestIngressBeyondTheLimitIsServedOnceItFits(t *testing.T) {
	in := withSmallLimit(manyIngresses(3, 110))
	translator, claim := NewTranslator(), in.Targets[0].Claim
	result := translator.Translate(in)
	if routes := result.Tables[claim].Routes; len(routes) != 220 || !slices.Equal(refusedIngresses(result), []string{"i2"}) {
		t.Fatalf("%d routes, and %q refused", len(routes), refusedIngresses(result))
	}
	in.Ingresses = in.Ingresses[1:]
	result = translator.Translate(in)
	if _, served := result.Tables[claim].Routes["h2.test Prefix /0"]; !served || len(refusedIngresses(result))+len(result.Refused) > 0 {
		t.Errorf("once it fits, served is %t, and %q are refused", served, refusedIngresses(result))
	}
}

func TestThousandsOfCostlyExpressionsAreRefusedWithoutBeingCompiled(t *testing.T) {
	in := manyIngresses(1, 3000)
	in.Ingresses[0].Annotations = map[string]string{annotations.Prefix + "use-regex": "true"}
	for i, paths := 0, in.Ingresses[0].Spec.Rules[0].HTTP.Paths; i < len(paths); i++ {
		paths[i].Path = fmt.Sprintf("/s%d/[a-z0-9]{1,900}", i)
	}
	var result Result
	allocations := testing.AllocsPerRun(1, func() { result = Translate(in) })
	if routes := result.Tables[in.Targets[0].Claim].Routes; len(routes) > 0 || len(refusedIngresses(result)) != 1 {
		t.Errorf("the table has %d routes, and the faults are %.300v", len(routes), result.Faults)
	}
	// Compiling one of these expressions would make about 2,000 allocations.
	if allocations > 3000*100 {
		t.Errorf("the refusal made %.0f allocations for each path", allocations/3000)
	}
}

// Each case starts with two Ingresses of 20 paths, which fit. Its edit adds one kind of cost, and the newer Ingress must then be refused.
func TestWhatCountsTowardsTheLimit(t *testing.T) {
	annotate := func(pairs ...string) func(*Input) {
		return func(in *Input) {
			in.Ingresses[1].Annotations = map[string]string{}
			for pair := range slices.Chunk(pairs, 2) {
				in.Ingresses[1].Annotations[annotations.Prefix+pair[0]] = pair[1]
			}
		}
	}
	large := func(key, line string) []*corev1.Secret {
		return []*corev1.Secret{{
			ObjectMeta: metav1.ObjectMeta{Namespace: "a", Name: "large"}, Data: map[string][]byte{key: []byte(strings.Repeat(line, 30_000))},
		}}
	}
	for name, edit := range map[string]func(*Input){
		"aliases": annotate("server-alias", listOf(20, "a%d-%d.test")),
		"aliases of another Ingress's paths": func(in *Input) {
			annotate("server-alias", listOf(20, "a%d-%d.test"))(in)
			in.Ingresses[1].Spec.Rules[0].Host, in.Ingresses[1].Spec.Rules[0].HTTP = "h0.test", nil
		},
		"making expressions of another Ingress's paths": func(in *Input) {
			annotate("use-regex", "true")(in)
			in.Targets[0].Frontend.IngressNginx, in.Ingresses[1].Spec.Rules[0].Host = true, "h0.test"
			for i := range 10 {
				in.Ingresses[0].Spec.Rules[0].HTTP.Paths[i].Path += "[a-z]{1,900}"
			}
		},
		"endpoints": func(in *Input) {
			in.EndpointSlices = sliceOfApp(0, 3000)
			in.EndpointSlices[0].Labels = map[string]string{"kubernetes.io/service-name": "other"}
			in.Ingresses[1].Spec.Rules[0].HTTP.Paths[0].Backend = serviceBackend("other", 80)
		},
		"a certificate": func(in *Input) {
			in.Secrets, in.Ingresses[1].Spec.TLS = large("tls.crt", "0123456789"), []networkingv1.IngressTLS{{SecretName: "large"}}
		},
		"a password file": func(in *Input) {
			annotate("auth-type", "basic", "auth-secret", "large")(in)
			in.Secrets = large("auth", "u:p\n")
		},
		"source ranges that a provider repeats for each path": func(in *Input) {
			annotate("whitelist-source-range", listOf(1000, "10.%d.%d.0/24"))(in)
			in.Targets[0].Provider, _ = capability.Named("traefik")
		},
	} {
		in := withSmallLimit(manyIngresses(2, 20))
		if refused := refusedIngresses(Translate(in)); len(refused) > 0 {
			t.Fatalf("%q are refused to begin with", refused)
		}
		edit(&in)
		if refused := refusedIngresses(Translate(in)); !slices.Equal(refused, []string{"i1"}) {
			t.Errorf("with %s, %q are refused, want i1", name, refused)
		}
	}
}

func TestRealisticWorkloadsAreWithinTheLimits(t *testing.T) {
	small := manyIngresses(5000, 1)
	small.Limits.Capacities = map[types.NamespacedName]cost.Capacity{small.Targets[0].Claim: cost.CapacityOf(capability.Provider{}, 50<<20)}
	for i, ingress := range small.Ingresses {
		ingress.Spec.Rules[0].HTTP.Paths[0].Backend = serviceBackend(fmt.Sprint("service-", i), 80)
	}
	migrated := manyIngresses(500, 4)
	migrated.Targets[0].Frontend = routing.Frontend{IngressNginx: true, Listeners: []routing.Listener{{Protocol: routing.HTTPS, Port: 443}}}
	for _, ingress := range migrated.Ingresses {
		ingress.Spec.TLS = []networkingv1.IngressTLS{{SecretName: "wildcard"}}
		ingress.Annotations = map[string]string{
			annotations.Prefix + "rewrite-target": "/$2", annotations.Prefix + "whitelist-source-range": listOf(50, "10.%d.%d.0/24"),
			annotations.Prefix + "enable-cors": "true",
		}
		for i := range ingress.Spec.Rules[0].HTTP.Paths {
			ingress.Spec.Rules[0].HTTP.Paths[i].Path += "/api(/|$)(.*)"
		}
	}
	for name, in := range map[string]Input{"5,000 Ingresses in a proxy of 50Mi": small, "2,000 protected and rewritten paths": migrated} {
		if result := Translate(in); len(result.Refused) > 0 {
			t.Errorf("of %s, %d are refused; they need %+v", name, len(result.Refused), result.Needs)
		}
	}
}

func TestAProtectedIngressBeyondTheLimitReachesNoOpenRoute(t *testing.T) {
	in := withSmallLimit(manyIngresses(7, 1))
	in.Services = load(t, appService+"\n---\n"+strings.Replace(appService, "namespace: a", "namespace: b", 1)).Services
	in.Targets[0].Claim.Namespace, in.Targets[0].Namespaces = "b", labels.Everything()
	in.Targets[0].DefaultBackend = serviceBackend("app", 80).Service
	in.Targets[0].HostGrants = []berthv1.HostGrant{{Host: "shop.test", Namespaces: []string{"b"}}}
	for i, route := range [][3]string{
		{"a", "shop.test", "/"}, {"a", "shop.test", "/admin/open"}, {"b", "shop.test", "/admin/theirs"},
		{"b", "*.test", "/"}, {"a", "apart.test", "/"}, {"b", "b.test", "/"}, {"a", "shop.test", routing.SolverPaths + "token"},
	} {
		ingress := in.Ingresses[i]
		ingress.Namespace, ingress.Spec.Rules[0].Host, ingress.Spec.Rules[0].HTTP.Paths[0].Path = route[0], route[1], route[2]
	}
	in.Ingresses[0].Annotations = map[string]string{annotations.Prefix + "server-alias": "old-alias.test"}
	restricted := manyIngresses(1, 1000).Ingresses[0]
	restricted.Name, restricted.CreationTimestamp = "restricted", metav1.Unix(100, 0)
	restricted.Annotations = map[string]string{
		berthv1.AnnotationSourceRanges:      "192.0.2.0/24",
		annotations.Prefix + "server-alias": "alias.test",
	}
	for _, host := range []string{"shop.test", "only.test", "only.example", "b.test"} {
		rule := *restricted.Spec.Rules[0].DeepCopy()
		rule.Host, rule.HTTP.Paths[0].Path = host, "/admin/.*"
		restricted.Spec.Rules = append(restricted.Spec.Rules, rule)
	}

	translator, claim := NewTranslator(), in.Targets[0].Claim
	open := func(urls ...string) (reached []string) {
		routes := translator.Translate(in).Tables[claim].Routes
		for _, url := range urls {
			host, path, _ := strings.Cut(url, "/")
			if name, _ := match.CompileIngress(routes).Match(host, "/"+path); len(routes[name].Backends) > 0 {
				reached = append(reached, url)
			}
		}
		return reached
	}
	protected := []string{
		"shop.test/admin", "shop.test/admin/open", "shop.test/admin/theirs", "old-alias.test/admin", "alias.test/admin",
		"only.test/admin", "only.example/admin",
	}
	// The restricted Ingress names b.test too, but that host is another namespace's.
	others := []string{"apart.test/", "b.test/admin", "any.test/", "unknown.example/", "shop.test" + routing.SolverPaths + "token"}
	without := in.Ingresses
	in.Ingresses = append(slices.Clip(without), restricted)
	if got := open(protected...); len(got) > 0 {
		t.Errorf("%q reach a backend with no access rule", got)
	}
	if got := open(others...); !slices.Equal(got, others) {
		t.Errorf("only %q are served, want %q", got, others)
	}
	in.Ingresses = without
	if got := open(protected...); !slices.Equal(got, protected) {
		t.Errorf("with the restricted Ingress gone, only %q are served", got)
	}
}

func TestAnOpenIngressBeyondTheLimitHarmsOnlyItself(t *testing.T) {
	in := withSmallLimit(manyIngresses(2, 200))
	in.Services, in.Ingresses[1].Spec.Rules[0].Host = load(t, appService).Services, "h0.test"
	result := Translate(in)
	in.Ingresses = in.Ingresses[:1]
	if !reflect.DeepEqual(result.Tables, Translate(in).Tables) || len(result.Faults) != 1 {
		t.Errorf("the table is not that of the older Ingress alone, and the faults are %v", result.Faults)
	}
}

func TestAnIngressThatGrowsTakesNoOtherTeamsRoutes(t *testing.T) {
	in := manyIngresses(2, 1)
	claim := in.Targets[0].Claim
	in.Targets[0].Namespaces = labels.Everything()
	in.Limits.Capacities = map[types.NamespacedName]cost.Capacity{claim: cost.CapacityOf(capability.Provider{}, 8<<20)}
	in.Ingresses[1].Namespace = "modest"
	translator := NewTranslator()
	for paths := 600; paths < 800; paths++ {
		grown := manyIngresses(1, paths).Ingresses[0]
		grown.Namespace = "greedy"
		in.Ingresses = []*networkingv1.Ingress{grown, in.Ingresses[1]}
		result := translator.Translate(in)
		if _, served := result.Tables[claim].Routes["h1.test Prefix /0"]; !served {
			t.Fatalf("at %d paths, an older Ingress has removed another namespace's route", paths)
		}
		if refused := refusedIngresses(result); len(refused) > 0 {
			if paths == 600 {
				t.Fatal("the Ingress did not fit to begin with")
			}
			return
		}
	}
	t.Error("the Ingress was never refused")
}

func TestIncrementalTranslationAtTheLimitEqualsOneFromScratch(t *testing.T) {
	versions := objectVersions(t)
	seen := map[cost.Refusal]bool{}
	const limit, memoryLimit = 40 << 10, 1
	for seed := range uint64(30) {
		random := rand.New(rand.NewPCG(seed, 12))
		translator, in := NewTranslator(), Input{Targets: randomTargets(random)}
		for step := range 60 {
			switch random.IntN(10) {
			case 0:
				in.Targets = randomTargets(random)
			case 1:
				in.Secrets = replaceOrRemove(random, in.Secrets, oneOf(random, versions.Secrets...))
			case 2:
				in.Services = replaceOrRemove(random, in.Services, oneOf(random, versions.Services...))
			case 3:
				in.EndpointSlices = replaceOrRemove(random, in.EndpointSlices, oneOf(random, versions.EndpointSlices...))
			case 4:
				room := cost.Capacity{Bytes: oneOf[int64](random, 2, 20, 60) << 10, MemoryLimit: memoryLimit}
				in.Limits = cost.Limits{
					Namespaces: map[string]int64{oneOf(random, "edge", "a", "b"): limit},
					Capacities: map[types.NamespacedName]cost.Capacity{{Namespace: "edge", Name: oneOf(random, "web", "side")}: room},
				}
			default:
				ingress := randomIngress(random)
				if random.IntN(3) == 0 {
					ingress.Annotations[berthv1.AnnotationSourceRanges] = "192.0.2.0/24"
				}
				in.Ingresses = replaceOrRemove(random, in.Ingresses, ingress)
			}
			fromScratch := NewTranslator()
			fromScratch.singleGroup = true
			got, want := translator.Translate(in), fromScratch.Translate(in)
			if !reflect.DeepEqual(got.Tables, want.Tables) || !slices.Equal(got.Faults, want.Faults) ||
				!reflect.DeepEqual(got.Refused, want.Refused) || !reflect.DeepEqual(got.Needs, want.Needs) {
				t.Fatalf("seed %d, step %d: got\n%s\nwant\n%s", seed, step, describe(got), describe(want))
			}
			for _, refusal := range got.Refused {
				seen[refusal] = true
			}
		}
		translator.Translate(Input{})
		if len(translator.limits.memberByDemand)+len(translator.limits.refused) > 0 {
			t.Fatalf("seed %d: with no objects left, the translator still has %d demands", seed, len(translator.limits.memberByDemand))
		}
	}
	if len(seen) != 4 {
		t.Errorf("only the refusals %+v came up", seen)
	}
}
