package ingress

import (
	"fmt"
	"maps"
	"net/netip"
	"reflect"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-lb/berth/internal/routing"
)

// sliceOfApp returns an EndpointSlice for the Service app, with count consecutive addresses from 192.0.2.FIRST on.
func sliceOfApp(first, count int) []*discoveryv1.EndpointSlice {
	slice := &discoveryv1.EndpointSlice{Ports: []discoveryv1.EndpointPort{{Port: new(int32(80))}}}
	slice.Namespace, slice.Name, slice.Labels = "a", "app", map[string]string{discoveryv1.LabelServiceName: "app"}
	for i := first; i < first+count; i++ {
		slice.Endpoints = append(slice.Endpoints, discoveryv1.Endpoint{Addresses: []string{fmt.Sprintf("192.0.%d.%d", 2+i/256, i%256)}})
	}
	return []*discoveryv1.EndpointSlice{slice}
}

func groupsOf(t *Translator) map[*member]*group {
	groups := map[*member]*group{}
	for _, m := range t.members {
		groups[m] = m.group
	}
	return groups
}

func TestAChangeOfEndpointsTranslatesNoRoute(t *testing.T) {
	in := manyIngresses(3, 10)
	in.Services = load(t, appService).Services
	in.Ingresses[1].Annotations = map[string]string{"nginx.ingress.kubernetes.io/backend-protocol": "GRPC"}
	translator, claim := NewTranslator(), in.Targets[0].Claim
	translator.Translate(in)
	groups := groupsOf(translator)
	for _, count := range []int{1, 3, 0, 2} {
		in.EndpointSlices = sliceOfApp(count, count)
		result := translator.Translate(in)
		if !maps.Equal(groupsOf(translator), groups) {
			t.Fatalf("with %d endpoints, the routes were translated again", count)
		}
		if want := Translate(in).Tables[claim]; !reflect.DeepEqual(result.Tables[claim], want) {
			t.Fatalf("with %d endpoints, the table is\n%s\nwant\n%s", count, result.Tables[claim], want)
		}
		if names := result.Edits[claim].Backends.Names; len(names) != 2 {
			t.Errorf("with %d endpoints, the edit names %q, want the two backends", count, names)
		}
	}
}

func TestAnEndpointUpdateEqualsTheNextTranslation(t *testing.T) {
	in := manyIngresses(2, 1)
	in.Services, in.EndpointSlices = load(t, appService).Services, sliceOfApp(1, 2)
	in.Ingresses[1].Annotations = map[string]string{"nginx.ingress.kubernetes.io/backend-protocol": "GRPC"}
	claim, earlier := in.Targets[0].Claim, in.EndpointSlices
	table := Translate(in).Tables[claim]
	newer := func(count int) map[string]routing.Backend {
		in.EndpointSlices = sliceOfApp(2, count)
		return NewEndpointUpdate(earlier, in).ChangedBackends(table)
	}
	if got, want := newer(3), Translate(in).Tables[claim].Backends; !reflect.DeepEqual(got, want) {
		t.Errorf("the backends are %v, want %v", got, want)
	}
	if got := newer(500)["a/app:80"].Endpoints; len(got) != 2+maxAddedEndpoints {
		t.Errorf("a backend grew from 2 to %d endpoints, though no translation has checked that they fit", len(got))
	}
	if got := newer(maxUpdatedEndpoints); len(got) > 0 {
		t.Errorf("a Service that takes long was not left to the translation: %q", slices.Collect(maps.Keys(got)))
	}
}

func TestNoEndpointReachesAnotherNamespacesPodWithoutATranslation(t *testing.T) {
	in := manyIngresses(1, 1)
	in.Services, in.EndpointSlices = load(t, appService).Services, sliceOfApp(1, 1)
	pod := func(namespace, ip string) *corev1.Pod {
		return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: namespace}, Status: corev1.PodStatus{PodIP: ip}}
	}
	in.Network.Pods = []*corev1.Pod{pod("a", "192.0.2.2"), pod("b", "192.0.2.3")}
	in.Network.NodeAddresses = []netip.Addr{netip.MustParseAddr("192.0.2.4")}
	in.Services = append(in.Services, &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Namespace: "b", Name: "theirs"}, Spec: corev1.ServiceSpec{ClusterIP: "192.0.2.5"},
	})
	translator, claim, earlier := NewTranslator(), in.Targets[0].Claim, in.EndpointSlices
	table := translator.Translate(in).Tables[claim]
	for _, last := range []int{2, 3, 2, 4, 5, 2} {
		in.EndpointSlices = sliceOfApp(last, 1)
		if fed := len(NewEndpointUpdate(earlier, in).ChangedBackends(table)) > 0; fed != (last == 2) {
			t.Errorf("endpoint 192.0.2.%d is fed before the translation: %t", last, fed)
		}
		got, want := translator.Translate(in), Translate(in)
		if !reflect.DeepEqual(got.Tables, want.Tables) || !slices.Equal(got.Faults, want.Faults) {
			t.Errorf("with endpoint 192.0.2.%d, got\n%s\nwant\n%s", last, describe(got), describe(want))
		}
	}
}

func TestTheRoutesOfAnIngressShareItsFilters(t *testing.T) {
	in := manyIngresses(1, 20)
	in.Services = load(t, appService).Services
	in.Ingresses[0].Annotations = map[string]string{
		"nginx.ingress.kubernetes.io/whitelist-source-range": "192.0.2.0/24",
		"nginx.ingress.kubernetes.io/configuration-snippet":  `more_set_headers "X-Team: a";`,
		"nginx.ingress.kubernetes.io/server-alias":           "one.test,two.test",
	}
	routes, copies := Translate(in).Tables[in.Targets[0].Claim].Routes, map[routing.FilterID]bool{}
	for _, route := range routes {
		for _, filter := range route.Filters {
			copies[filter.ID()] = true
		}
	}
	if len(routes) != 60 || len(copies) != 2 {
		t.Errorf("%d routes have %d copies of filters, want 60 routes and one copy of each of the two", len(routes), len(copies))
	}
}
