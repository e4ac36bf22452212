package hosts

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	berthv1 "github.com/berth-lb/berth/api/v1"
)

func TestGreedyNamespacesCannotPushAnotherOutOfTheRecord(t *testing.T) {
	uses := []Use{{Key: Key{Namespace: "shop", Host: "shop.test"}}}
	for namespace := range 5 {
		for i := range 1500 {
			host := fmt.Sprintf("%s.%d.%d.test", strings.Repeat("a", 60), i, namespace)
			uses = append(uses, Use{
				Key:        Key{Namespace: fmt.Sprint("greedy", namespace), Host: host, Gateway: i%2 == 0},
				SharedWith: []string{strings.Repeat("n", 63), "b"},
			})
		}
	}
	claim := types.NamespacedName{Namespace: "edge", Name: "web"}
	next := func(last Record, uses []Use) Record {
		owners := Decide(Input{Uses: uses, Recorded: last[claim.String()]})
		record, _ := last.Next(map[types.NamespacedName]*Owners{claim: owners}, time.Unix(1000, 0))
		data, err := record.Data()
		if size := len(data[recordKey]); err != nil || size > maxRecordBytes {
			t.Fatalf("the record has %d bytes: %v", size, err)
		}
		if record[claim.String()]["shop.test"].Namespace != "shop" {
			t.Fatal("the small namespace's host is not recorded")
		}
		return ReadRecord(&corev1.ConfigMap{Data: data})
	}
	first := next(nil, uses)
	if recorded := len(first[claim.String()]); recorded >= len(uses) || recorded < len(uses)/2 {
		t.Fatalf("%d of %d hosts are recorded, so the test does not fill the record", recorded, len(uses))
	}
	if !reflect.DeepEqual(next(first, uses), first) {
		t.Error("a full record changes though nothing else does")
	}
	next(first, uses[:1])
}

func TestTheHostsOfADeletedClaimAreReservedAndThenForgotten(t *testing.T) {
	start := time.Unix(1000, 0)
	reserved, due := Record{"edge/web": {"a.test": {Namespace: "shop", Ingress: true}}}.Next(nil, start)
	if reserved["edge/web"]["a.test"].Namespace != "shop" || !due.Equal(start.Add(ReservationPeriod)) {
		t.Fatalf("the record is %v, and the reservation ends at %v", reserved, due)
	}
	if later, due := reserved.Next(nil, due); len(later) > 0 || !due.IsZero() {
		t.Errorf("after the reservation, the record is %v, and a reservation ends at %v", later, due)
	}
}

func FuzzSharedWith(f *testing.F) {
	for _, seed := range []string{"blog,docs", " blog ,\r\n docs,", "Blog", `a","b`, strings.Repeat("a,", 100)} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		read := func(text string) ([]string, error) {
			return SharedWith(map[string]string{berthv1.AnnotationShareHostsWith: text})
		}
		names, _ := read(text)
		if again, err := read(strings.Join(names, ",")); err != nil || !slices.Equal(again, names) {
			t.Errorf("%q gives %q, and those give %q and %v", text, names, again, err)
		}
	})
}
