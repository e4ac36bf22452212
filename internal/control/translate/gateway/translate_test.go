package gateway

import (
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation/field"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/objectref"
	"github.com/berth-lb/berth/internal/routing"
)

func now() time.Time { return time.Unix(1000, 0) }

func mustLoad(t *testing.T, text string, pairs *strings.Replacer) *testObjects {
	t.Helper()
	w, err := load(text, pairs)
	if err != nil {
		t.Fatal(err)
	}
	return w
}

// TestStories runs each testdata/*.txtar: a comment, input.yaml (see load) and the
// wanted text. UPDATE=1 rewrites that text, which must then be read.
func TestStories(t *testing.T) {
	for _, s := range testCases(t) {
		t.Run(filepath.Base(s.path), func(t *testing.T) {
			w := mustLoad(t, s.objects, certificateReplacer(t))
			got := describe(t, w)
			if os.Getenv("UPDATE") == "1" {
				if err := os.WriteFile(s.path, []byte(s.head+wantMarker+got), 0o644); err != nil {
					t.Fatal(err)
				}
			} else if diff := cmp.Diff(s.want, got); diff != "" {
				t.Errorf("-want +got:\n%s", diff)
			}
			checkProperties(t, w, rand.New(rand.NewPCG(1, 2)))
		})
	}
}

// TestAnyMixOfObjectsConvergesInAnyOrder mixes random objects from all test cases, and gives many of them the same age.
// The test cases use the same names, so their objects refer to each other.
func TestAnyMixOfObjectsConvergesInAnyOrder(t *testing.T) {
	var all []string
	for _, s := range testCases(t) {
		all = append(all, strings.Split(strings.ReplaceAll(s.objects, "\n ", " "), "\n")...)
	}
	random, replacer, routes := rand.New(rand.NewPCG(3, 4)), certificateReplacer(t), 0
	for range 100 {
		shuffle(random, all)
		byName := map[string]string{}
		for _, line := range all[:len(all)/2] {
			name, _, _ := strings.Cut(line, " {")
			byName[name] = line
		}
		w := mustLoad(t, strings.Join(slices.Sorted(maps.Values(byName)), "\n"), replacer)
		for _, object := range w.objects() {
			object.SetCreationTimestamp(metav1.Unix(random.Int64N(3), 0))
		}
		routes += checkProperties(t, w, random)
	}
	if routes < 100 {
		t.Errorf("the mixes served only %d routes", routes)
	}
}

func FuzzTranslate(f *testing.F) {
	for _, s := range testCases(f) {
		f.Add(s.objects)
	}
	replacer := certificateReplacer(f)
	f.Fuzz(func(t *testing.T, text string) {
		w, err := load(text, replacer)
		if err != nil {
			return
		}
		result, balancers := w.translate()
		for _, table := range result.Tables {
			checkTable(t, table)
		}
		apply(result.StatusUpdates(balancers, now()))
		w.translate()
	})
}

func TestBerthsConditionsAreRemovedWhenAnotherControllerTakesOver(t *testing.T) {
	for _, s := range testCases(t) {
		w := mustLoad(t, s.objects, certificateReplacer(t))
		result, balancers := w.translate()
		apply(result.StatusUpdates(balancers, now()))
		w.Classes = []*gatewayv1.GatewayClass{}
		for _, stored := range w.Gateways {
			w.Classes = append(w.Classes, &gatewayv1.GatewayClass{ObjectMeta: metav1.ObjectMeta{Name: string(stored.Spec.GatewayClassName)}})
		}
		result, _ = w.translate()
		apply(result.StatusUpdates(nil, now()))
		for _, object := range w.objects() {
			text := marshal(t, reflect.ValueOf(object).Elem().FieldByName("Status").Interface())
			if strings.Contains(text, `:"`+berthv1.AnnotationPrefix) {
				t.Errorf("%s: %s keeps %s", s.path, nameOf(object), text)
			}
		}
	}
}

func (w *testObjects) objects() []metav1.Object {
	return slices.Concat(asObjects(w.Classes), asObjects(w.Gateways), asObjects(w.ListenerSets),
		asObjects(w.HTTPRoutes), asObjects(w.GRPCRoutes), asObjects(w.TLSRoutes),
		asObjects(w.TCPRoutes), asObjects(w.UDPRoutes), asObjects(w.Policies))
}

func asObjects[T metav1.Object](list []T) []metav1.Object {
	return mapSlice(list, func(each T) metav1.Object { return each })
}

func marshal[T any](t *testing.T, value T) string {
	t.Helper()
	text, err := json.Marshal(value)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

// apply stores the updates. It goes through JSON like a real write, so an empty list becomes the same as a missing one.
func apply(updates []Update) {
	for _, update := range updates {
		text, _ := json.Marshal(update.Next)
		reflect.ValueOf(update.Stored).Elem().SetZero()
		_ = json.Unmarshal(text, update.Stored)
	}
}

func shuffle[T any](random *rand.Rand, items []T) {
	random.Shuffle(len(items), func(i, j int) { items[i], items[j] = items[j], items[i] })
}

// checkProperties checks that translation leaves its input alone, ignores the order of objects, and writes each status only once.
// It stores the statuses in the objects, and returns the number of routes in the tables.
func checkProperties(t *testing.T, w *testObjects, random *rand.Rand) (routes int) {
	t.Helper()
	before := marshal(t, w.Objects)
	result, balancers := w.translate()
	updates, text := result.StatusUpdates(balancers, now()), describe(t, w)
	if marshal(t, w.Objects) != before {
		t.Fatal("the input was changed")
	}
	for _, table := range result.Tables {
		checkTable(t, table)
		routes += len(table.Routes)
	}
	for range 3 {
		for lists, i := reflect.ValueOf(w.Objects), 0; i < lists.NumField(); i++ {
			if list := lists.Field(i); list.Kind() == reflect.Slice {
				random.Shuffle(list.Len(), reflect.Swapper(list.Interface()))
			}
		}
		again, _ := w.translate()
		if !reflect.DeepEqual(again.Tables, result.Tables) || !reflect.DeepEqual(again.Attached, result.Attached) ||
			!reflect.DeepEqual(again.Faults, result.Faults) || !reflect.DeepEqual(again.StatusUpdates(balancers, now()), updates) {
			t.Fatalf("another order gave another result:\n%s", cmp.Diff(text, describe(t, w)))
		}
	}
	apply(updates)
	again, balancers := w.translate()
	for _, update := range again.StatusUpdates(balancers, now().Add(time.Hour)) {
		t.Errorf("%s is written twice:\n%s", update.Key, cmp.Diff(update.Stored, update.Next))
	}
	if !reflect.DeepEqual(again.Tables, result.Tables) {
		t.Error("the statuses changed the tables")
	}
	return routes
}

// checkTable checks that every route's virtual host and backends exist, and that the virtual host covers the route's host.
func checkTable(t *testing.T, table *routing.Table) {
	t.Helper()
	for name, route := range table.Routes {
		if virtual, found := table.VirtualHosts[route.VirtualHost]; !found || !routing.HostCovers(virtual.Host, route.Host) {
			t.Errorf("%s is outside its virtual host", name)
		}
		for _, share := range route.Backends {
			if _, found := table.Backends[share.Name]; !found && share.Name != "" {
				t.Errorf("%s names the missing backend %s", name, share.Name)
			}
		}
	}
}

// describe prints the tables, the faults and the statuses to write. It omits the conditions that report no problem.
func describe(t *testing.T, w *testObjects) string {
	t.Helper()
	var text strings.Builder
	result, balancers := w.translate()
	byName := func(x, y types.NamespacedName) int { return strings.Compare(x.String(), y.String()) }
	for _, target := range slices.SortedFunc(maps.Keys(result.Tables), byName) {
		fmt.Fprintf(&text, "table %s\n%s", target, result.Tables[target])
	}
	for _, fault := range result.Faults {
		fmt.Fprintf(&text, "fault %s %s closes=%t: %s\n", fault.Object, fault.Reason, fault.Closes, fault.Message())
	}
	for _, update := range result.StatusUpdates(balancers, now()) {
		line := func(part string, conditions []metav1.Condition) {
			if faults := validation.ValidateConditions(conditions, field.NewPath("conditions")); len(faults) > 0 || len(conditions) > maxConditions {
				t.Errorf("the API server would refuse the %d conditions of %s: %v", len(conditions), update.Key, faults)
			}
			fmt.Fprintf(&text, "status %s%s:", update.Key, part)
			for _, c := range conditions {
				if well := c.Status == metav1.ConditionTrue && (c.Reason == c.Type || isBerthCondition(c)) && c.Type != conflicted; !well {
					fmt.Fprintf(&text, " %s=%s/%s", c.Type, c.Status, c.Reason)
				}
			}
			text.WriteString(";\n")
		}
		var status struct {
			Status struct {
				Conditions []metav1.Condition
				Listeners  []gatewayv1.ListenerStatus
				Parents    []gatewayv1.RouteParentStatus
				Ancestors  []gatewayv1.PolicyAncestorStatus
			}
		}
		if err := json.Unmarshal([]byte(marshal(t, update.Next)), &status); err != nil {
			t.Fatal(err)
		}
		if len(status.Status.Conditions) > 0 && update.Key != (objectref.Ref{Kind: objectref.GatewayClass, Name: "berth"}) {
			line("", status.Status.Conditions)
		}
		for _, l := range status.Status.Listeners {
			line(fmt.Sprintf(" listener %s routes=%d", l.Name, l.AttachedRoutes), l.Conditions)
		}
		for _, p := range status.Status.Parents {
			line(strings.TrimSuffix(fmt.Sprintf(" on %s by %s", p.ParentRef.Name, p.ControllerName), " by "+berthv1.GatewayController), p.Conditions)
		}
		for _, a := range status.Status.Ancestors {
			line(" under "+string(a.AncestorRef.Name), a.Conditions)
		}
	}
	return text.String()
}

func TestAClassWhoseParametersHaveANamespaceIsToldToRemoveIt(t *testing.T) {
	result, _ := translated(t, `GatewayClass odd {spec: {controllerName: berth.dev/gateway,
  parametersRef: {group: berth.dev, kind: LoadBalancerClass, name: builtin, namespace: shop}}}`)
	const want = `spec.parametersRef has namespace "shop", but a LoadBalancerClass is cluster-scoped; remove the namespace`
	if len(result.Faults) != 1 || result.Faults[0].Message() != want {
		t.Errorf("the faults are %v, want %s", result.Faults, want)
	}
}
