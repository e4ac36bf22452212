package plan_test

import (
	"flag"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"pgregory.net/rapid"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/control/plan"
)

// TestStories runs each story in testdata. Each line of a story is a comment, an edit (see store.apply) or a check.
//
// A check first builds plans until nothing changes, and then searches the result of store.String.
// For "= TEXT" the text must be there, and for "! TEXT" it must not. In TEXT, " ... " matches anything within one line.
func TestStories(t *testing.T) {
	files, err := filepath.Glob("testdata/*.story")
	if err != nil || len(files) == 0 {
		t.Fatalf("no stories: %v", err)
	}
	for _, file := range files {
		t.Run(filepath.Base(file), func(t *testing.T) {
			story, err := os.ReadFile(file)
			if err != nil {
				t.Fatal(err)
			}
			s := newStore(t)
			for number, line := range strings.Split(string(story), "\n") {
				verb, rest, _ := strings.Cut(line, " ")
				switch verb {
				case "", "#":
				case "standalone":
					s.Standalone = true
				case "paused":
					s.Paused = rest == "true"
				case "servicecidrs":
					s.ServiceCIDRs = strings.Fields(rest)
				case "inuse":
					s.inUse, _ = netip.ParseAddr(rest)
				case "crash":
					s.storeOnePlan(true)
				case "answered":
					s.StillAnswered = map[netip.Addr]bool{}
					for _, address := range strings.Fields(rest) {
						s.StillAnswered[netip.MustParseAddr(address)] = true
					}
				case "=", "!":
					s.converge()
					pattern := regexp.MustCompile(strings.ReplaceAll(regexp.QuoteMeta(rest), ` \.\.\. `, ".*"))
					if pattern.MatchString(s.String()) != (verb == "=") {
						t.Fatalf("%s:%d: %s\n%s", file, number+1, line, s)
					}
				default:
					s.apply(line)
				}
			}
		})
	}
}

func TestNoAddressIsSharedOrMovedWithoutItsOwnersEdit(t *testing.T) {
	if err := flag.Set("rapid.seed", "1"); err != nil {
		t.Fatal(err)
	}
	rapid.Check(t, func(t *rapid.T) {
		s := newStore(t)
		address := rapid.Custom(func(t *rapid.T) string { return fmt.Sprint("192.0.2.", rapid.IntRange(1, 6).Draw(t, "host")) })
		claim := rapid.SampledFrom([]string{"shop/a", "shop/b", "shop/c", "blog/a", "blog/b"})
		before := map[string]netip.Addr{}
		for range 40 {
			edited := ""
			switch rapid.IntRange(0, 8).Draw(t, "edit") {
			case 0, 1:
				s.apply("claim " + claim.Draw(t, "claim") + " {}")
			case 2:
				edited = claim.Draw(t, "claim")
				s.apply(fmt.Sprintf("claim %s {addresses: [%s]}", edited, address.Draw(t, "address")))
			case 3:
				s.apply("delete claim " + claim.Draw(t, "claim"))
			case 4:
				pool := rapid.SampledFrom([]string{"p", "p", "q"}).Draw(t, "pool")
				s.apply(fmt.Sprintf("pool %s {addresses: [%s-192.0.2.6]}", pool, address.Draw(t, "from")))
			case 5:
				s.apply("delete pool " + rapid.SampledFrom([]string{"p", "q"}).Draw(t, "pool"))
			case 6:
				s.apply("class builtin {reclaimPolicy: " + rapid.SampledFrom([]string{"Retain", "Delete"}).Draw(t, "policy") + "}")
			case 7:
				s.apply(fmt.Sprintf("lb edge {addresses: [%s]}", address.Draw(t, "address")))
			case 8:
				// Lose the ledger, unless the admin's LoadBalancer exists. That one may list another's address,
				// and then only the ledger knows the real owner.
				if s.balancer("edge") == nil {
					s.Ledger = nil
				}
			}
			if rapid.Bool().Draw(t, "crash") {
				s.storeOnePlan(true)
			}
			s.converge()

			owners, after := map[netip.Addr]string{}, map[string]netip.Addr{}
			for _, balancer := range s.last.Balancers {
				for _, held := range balancer.Addresses() {
					if other, taken := owners[held]; taken {
						t.Fatalf("%s belongs to %s and %s\n%s", held, other, balancer.Object.Name, s)
					}
					owners[held] = balancer.Object.Name
					if balancer.Claim != nil {
						after[balancer.Claim.Key().String()] = held
					}
				}
			}
			for _, stored := range s.Claims {
				key := stored.Namespace + "/" + stored.Name
				if had, bound := before[key]; bound && after[key] != had && !slices.Contains(stored.Spec.Addresses, after[key].String()) {
					t.Fatalf("%s moved from %s to %s after an edit of %q\n%s", key, had, after[key], edited, s)
				}
			}
			for held, entry := range s.Ledger {
				if entry.Owner != "" && owners[held] != entry.Owner {
					t.Fatalf("%s has leaked to %s\n%s", held, entry.Owner, s)
				}
			}
			before = after

			stable := s.String()
			s.Claims = rapid.Permutation(s.Claims).Draw(t, "claims")
			s.LoadBalancers = rapid.Permutation(s.LoadBalancers).Draw(t, "balancers")
			if s.storeOnePlan(false) || s.String() != stable {
				t.Fatalf("the order of objects changed the plan from\n%sto\n%s", stable, s)
			}
		}
	})
}

func TestNamesAreValidAndDistinct(t *testing.T) {
	long := strings.Repeat("n", 62)
	seen := map[string]bool{}
	keys := []string{
		"shop/web", "a-b/c", "a/b-c", "0/0",
		long + "a/" + long + "a", long + "a/" + long + "b", strings.Repeat("n", 27) + "/" + long,
	}
	for _, key := range keys {
		namespace, name, _ := strings.Cut(key, "/")
		balancer := plan.BalancerName(berthv1.ClaimRef{Namespace: namespace, Name: name})
		child := plan.ChildName(balancer)
		faults := slices.Concat(
			validation.IsDNS1123Subdomain(balancer), validation.IsValidLabelValue(balancer), validation.IsDNS1035Label(child),
		)
		if len(faults) > 0 {
			t.Errorf("%s gives %s and %s: %v", key, balancer, child, faults)
		}
		if seen[balancer] || seen[child] {
			t.Errorf("%s shares the name %s or %s", key, balancer, child)
		}
		seen[balancer], seen[child] = true, true
	}
	// A release that named children differently would replace every proxy.
	if got, want := plan.ChildName("loadbalancerclaim.shop.web"), "lb-shop-web-c7743bba36c41092"; got != want {
		t.Errorf("the child's name is %s, want %s", got, want)
	}
}

func FuzzParseDrainTimeout(f *testing.F) {
	for _, seed := range []string{"60s", "1m30s", "1h", "1h1ms", "-1s", "0", "0s", "1.5s", "99999h99999h", ""} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if timeout, err := plan.ParseDrainTimeout(text); err == nil && (timeout < 0 || timeout > time.Hour || timeout%time.Millisecond != 0) {
			t.Errorf("%q gave %s", text, timeout)
		}
	})
}

func TestPodReadinessIsStaleOnlyJustAfterANodeReturns(t *testing.T) {
	for _, each := range []struct{ ready, now, want int64 }{{1000, 1010, 1060}, {1000, 990, 1060}, {1000, 1060, 0}, {20, 30, 0}} {
		node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{CreationTimestamp: metav1.Unix(0, 0)}}
		node.Status.Conditions = []corev1.NodeCondition{
			{Type: corev1.NodeReady, Status: corev1.ConditionTrue, LastTransitionTime: metav1.Unix(each.ready, 0)},
		}
		if got := plan.PodReadinessStaleUntil(node, time.Unix(each.now, 0)); max(got.Unix(), 0) != each.want {
			t.Errorf("%+v gave %v", each, got.Unix())
		}
	}
}
