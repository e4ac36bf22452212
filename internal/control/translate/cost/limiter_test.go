package cost

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/berth-lb/berth/internal/base/objectref"
)

const mebibyte = 1 << 20

func claim(name string) types.NamespacedName {
	return types.NamespacedName{Namespace: "edge", Name: name}
}

func demand(namespace, name, on string, age, proxy int64) *Demand {
	return &Demand{
		Key:        Key{Claim: claim(on), Object: objectref.Ref{Namespace: namespace, Name: name}},
		Created:    time.Unix(age, 0),
		ProxyBytes: proxy,
	}
}

func noSize(Reference) int64 { return 0 }

func refusedOf(limits Limits, size Sizer, demands ...*Demand) map[string]Refusal {
	limiter := NewLimiter()
	for _, each := range demands {
		limiter.Add(each)
	}
	refused := map[string]Refusal{}
	for each, refusal := range limiter.Decide(limits, size) {
		refused[each.Object.Name] = refusal
	}
	return refused
}

func expect(t *testing.T, got, want map[string]Refusal) {
	t.Helper()
	if !maps.Equal(got, want) {
		t.Errorf("refused are %+v, want %+v", got, want)
	}
}

func TestANamespacesLimitAppliesAcrossLoadBalancers(t *testing.T) {
	demands := []*Demand{
		demand("a", "old", "one", 1, 40*mebibyte), demand("a", "new", "two", 2, 40*mebibyte), demand("a", "small", "two", 3, mebibyte),
		demand("b", "theirs", "two", 4, 40*mebibyte),
	}
	expect(t, refusedOf(Limits{}, noSize, demands...), map[string]Refusal{"new": {NamespaceLimit: DefaultLimit}})
	expect(t, refusedOf(Limits{Namespaces: map[string]int64{"a": 81 * mebibyte}}, noSize, demands...), nil)
}

func TestTheLargestNamespaceIsRefusedFirst(t *testing.T) {
	limits := Limits{Capacities: map[types.NamespacedName]Capacity{claim("one"): {Bytes: 20 * mebibyte, MemoryLimit: 51 * mebibyte}}}
	expect(t, refusedOf(limits, noSize,
		demand("greedy", "first", "one", 1, 4*mebibyte), demand("greedy", "second", "one", 2, 4*mebibyte),
		demand("modest", "newer", "one", 3, 5*mebibyte), demand("edge", "the claim's", "one", 4, 10*mebibyte),
	), map[string]Refusal{"second": {ProxyLimit: 51 * mebibyte}})
}

func TestTheLastNamespaceCanStillCloseItsHosts(t *testing.T) {
	limits := Limits{Capacities: map[types.NamespacedName]Capacity{claim("one"): {Bytes: 2 * mebibyte, MemoryLimit: 15 * mebibyte}}}
	protected := demand("a", "protected", "one", 1, mebibyte)
	protected.ClosingBytes = 2000
	got := refusedOf(limits, noSize, protected, demand("edge", "all", "one", 2, 2*mebibyte-100_000), demand("edge", "rest", "one", 3, 99_000))
	if !got["protected"].ClosesHosts {
		t.Errorf("refused are %+v", got)
	}
}

func TestANamespaceThatCannotCloseItsHostsServesNothing(t *testing.T) {
	protected := demand("a", "protected", "one", 2, 2*DefaultLimit)
	protected.ClosingBytes = DefaultLimit + 1
	expect(t, refusedOf(Limits{}, noSize, demand("a", "open", "one", 1, 1), protected),
		map[string]Refusal{"open": {NamespaceLimit: DefaultLimit}, "protected": {NamespaceLimit: DefaultLimit}})
}

func TestWhatObjectsShareIsPaidOnce(t *testing.T) {
	var demands []*Demand
	for i := range 100 {
		each := demand("a", fmt.Sprint(i), "one", 1, 0)
		each.Uses = []Use{{Reference: Reference{Kind: Certificate}, Copies: 1}}
		each.Hosts = []HostDemand{{Host: "shop.test", Paths: 1, Bytes: 100 << 10, PerPath: 100 << 10, AliasCount: 1, Aliases: "alias.test"}}
		demands = append(demands, each)
	}
	expect(t, refusedOf(Limits{}, func(Reference) int64 { return mebibyte }, demands...), nil)
}

func TestIncrementalDecisionsMatchAFreshLimiterAndStayWithinTheLimits(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	pick := func(names ...string) string { return names[random.IntN(len(names))] }
	limiter, demands, refused := NewLimiter(), map[string]*Demand{}, map[string]Refusal{}
	sizes, limits := map[string]int64{}, Limits{}
	size := func(reference Reference) int64 { return sizes[reference.Namespace] }
	for step := range 3000 {
		namespace := pick("edge", "a", "b")
		switch random.IntN(6) {
		case 0:
			sizes[namespace] = random.Int64N(4 * mebibyte)
			limiter.MarkResized(namespace)
		case 1:
			limits = Limits{
				Namespaces: map[string]int64{namespace: (1 + random.Int64N(40)) * mebibyte},
				Capacities: map[types.NamespacedName]Capacity{claim(pick("one", "two")): {Bytes: (1 + random.Int64N(40)) * mebibyte, MemoryLimit: 1}},
			}
		default:
			name := fmt.Sprint(namespace, random.IntN(5))
			if earlier := demands[name]; earlier != nil {
				limiter.Remove(earlier)
				delete(demands, name)
				delete(refused, name)
			}
			if random.IntN(4) > 0 {
				d := demand(namespace, name, pick("one", "two"), random.Int64N(3), 2*mebibyte+random.Int64N(20*mebibyte))
				d.ClosingBytes = random.Int64N(2) * random.Int64N(2*mebibyte)
				d.Uses = []Use{{Reference: Reference{NamespacedName: types.NamespacedName{Namespace: pick("a", "b")}}, Copies: 1}}
				demands[name] = d
				limiter.Add(d)
			}
		}
		for each, refusal := range limiter.Decide(limits, size) {
			refused[each.Object.Name] = refusal
		}
		maps.DeleteFunc(refused, func(_ string, refusal Refusal) bool { return !refusal.IsRefused() })
		if want := refusedOf(limits, size, slices.Collect(maps.Values(demands))...); !maps.Equal(refused, want) {
			t.Fatalf("step %d: refused are %+v, want %+v", step, refused, want)
		}

		taken := map[types.NamespacedName]int64{}
		type team struct {
			claim     types.NamespacedName
			namespace string
		}
		serves, leaks := map[team]bool{}, map[team]bool{}
		for name, d := range demands {
			switch refusal := refused[name]; {
			case !refusal.IsRefused():
				taken[d.Claim] += d.ProxyBytes
				serves[team{d.Claim, d.Object.Namespace}] = true
			case refusal.ClosesHosts:
				taken[d.Claim] += d.ClosingBytes
			case d.ClosingBytes > 0:
				leaks[team{d.Claim, d.Object.Namespace}] = true
			}
		}
		for on, capacity := range limits.Capacities {
			if taken[on] > capacity.Bytes {
				t.Fatalf("step %d: %s has %d bytes in a capacity of %d", step, on, taken[on], capacity.Bytes)
			}
		}
		for each := range leaks {
			if serves[each] {
				t.Fatalf("step %d: %v has an open route, and a protected one whose hosts are not closed", step, each)
			}
		}
	}
}
