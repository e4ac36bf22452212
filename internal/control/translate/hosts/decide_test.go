package hosts

import (
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/berth-lb/berth/internal/base/objectref"
)

func testHosts() []string {
	return []string{"a.test", "b.test", "x.a.test", "y.a.test", "z.x.a.test", "other.example", "*.test", "*.a.test", "*.x.a.test"}
}

func testNamespaces() []string { return []string{"edge", "shop", "blog"} }

func randomUse(random *rand.Rand, step int) Use {
	pick := func(from []string) string { return from[random.IntN(len(from))] }
	use := Use{
		Key:    Key{Namespace: pick(testNamespaces()), Host: pick(testHosts()), Gateway: random.IntN(3) == 0},
		Object: objectref.Ref{Kind: objectref.Ingress, Name: fmt.Sprint(step)}, Created: time.Unix(random.Int64N(100), 0),
	}
	if random.IntN(5) == 0 {
		use.SharedWith = []string{pick(testNamespaces())}
	}
	return use
}

// describeOwners prints everything that a caller can learn from the owners.
func describeOwners(o *Owners, now time.Time) string {
	var text strings.Builder
	for _, host := range testHosts() {
		for _, namespace := range testNamespaces() {
			fmt.Fprintln(&text, host, namespace, o.Allows(Key{namespace, host, false}), o.Allows(Key{namespace, host, true}),
				o.OwnsOrIsGranted(namespace, host), o.IsTakenByGateway(namespace, host))
		}
	}
	for _, key := range o.Refused() {
		fmt.Fprintln(&text, o.RefusedUses(key))
	}
	record, _ := Record{}.Next(map[types.NamespacedName]*Owners{{}: o}, now)
	fmt.Fprintln(&text, record)
	return text.String()
}

func TestAWildcardThatIsRecordedWithNoOwnerIsContested(t *testing.T) {
	wildcard := Use{Key: Key{Namespace: "shop", Host: "*.a.test"}}
	owners := Decide(Input{Namespace: "edge", Uses: []Use{wildcard}, Recorded: Hosts{"*.a.test": {}}})
	if owners.IsIndependent("x.a.test") {
		t.Error("x.a.test is independent, though its owner decides whether shop gets *.a.test")
	}
}

func TestRevisingSomeHostsGivesWhatDecidingAllDoes(t *testing.T) {
	revisions := 0
	for seed := range uint64(150) {
		random := rand.New(rand.NewPCG(seed, 0))
		in, now := Input{Namespace: "edge"}, time.Unix(1000, 0)
		owners := Decide(in)
		for step := range 30 {
			var changedHosts []string
			switch choice := random.IntN(4); {
			case choice == 0:
				now = now.Add(ReservationPeriod / 2)
				claim := types.NamespacedName{Namespace: "edge", Name: "web"}
				record, _ := Record{claim.String(): in.Recorded}.Next(map[types.NamespacedName]*Owners{claim: owners}, now)
				changedHosts = in.Recorded.Differences(record[claim.String()])
				in.Recorded = record[claim.String()]
			case choice == 1 && len(in.Uses) > 0:
				i := random.IntN(len(in.Uses))
				changedHosts = []string{in.Uses[i].Host}
				in.Uses = slices.Delete(in.Uses, i, i+1)
			default:
				use := randomUse(random, step)
				changedHosts = []string{use.Host}
				in.Uses = append(in.Uses, use)
			}
			want := Decide(in)
			if slices.ContainsFunc(changedHosts, func(host string) bool { return !owners.IsIndependent(host) }) {
				owners = want
				continue
			}
			changed := map[string]bool{}
			for _, host := range changedHosts {
				changed[host] = true
			}
			uses := slices.DeleteFunc(slices.Clone(in.Uses), func(use Use) bool { return !changed[use.Host] })
			before := describeOwners(owners, now)
			revised := owners.Revise(changed, uses, in.Recorded)
			revisions++
			if describeOwners(revised, now) != describeOwners(want, now) || !reflect.DeepEqual(revised.contested, want.contested) {
				t.Fatalf("seed %d, step %d: revising gives\n%s\nand deciding\n%s", seed, step, describeOwners(revised, now), describeOwners(want, now))
			}
			if describeOwners(owners, now) != before {
				t.Fatalf("seed %d, step %d: revising has changed the earlier owners", seed, step)
			}
			owners = revised
		}
	}
	if revisions < 1000 {
		t.Errorf("only %d steps were revisions", revisions)
	}
}
