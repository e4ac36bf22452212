package endpoints

import (
	"net/netip"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"
)

func sliceOf(t *testing.T, service, fields string) *discoveryv1.EndpointSlice {
	t.Helper()
	slice := &discoveryv1.EndpointSlice{}
	text := "{metadata: {namespace: shop, labels: {kubernetes.io/service-name: " + service + "}}, " + fields + "}"
	if err := yaml.UnmarshalStrict([]byte(text), slice); err != nil {
		t.Fatal(err)
	}
	return slice
}

func TestListMatchesPortsByNameAndProtocolAndMergesSlices(t *testing.T) {
	index := NewIndex([]*discoveryv1.EndpointSlice{
		sliceOf(t, "store", `ports: [{name: web, port: 53, protocol: UDP}, {name: web, port: 80}], endpoints: [
			{addresses: [192.0.2.2], conditions: {ready: false, terminating: true}, targetRef: {kind: Node, name: b}},
			{addresses: [192.0.2.1], conditions: {ready: false}}]`),
		sliceOf(t, "store", `ports: [{name: web, port: 80}], endpoints: [
			{addresses: ["::ffff:192.0.2.1"], nodeName: node1, targetRef: {kind: Pod, name: a}}]`),
		sliceOf(t, "store", `ports: [{name: web, port: 81}], endpoints: [{addresses: [store.test]}]`),
		sliceOf(t, "store", `ports: [{name: admin, port: 82}, {name: web}, {name: web, port: 65616}], endpoints: [{addresses: [192.0.2.3]}]`),
		sliceOf(t, "other", `ports: [{name: web, port: 80}], endpoints: [{addresses: [192.0.2.4]}]`),
	})
	got := index.List(&corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "store"}}, corev1.ServicePort{Name: "web"})
	want := []Endpoint{
		{Address: netip.AddrPortFrom(netip.Addr{}, 81), Name: "store.test", Ready: true},
		{Address: netip.MustParseAddrPort("192.0.2.1:80"), Pod: "a", Node: "node1", Ready: true},
		{Address: netip.MustParseAddrPort("192.0.2.2:80"), Terminating: true, Draining: true},
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestReadingASliceAllocatesNothing(t *testing.T) {
	slice := sliceOf(t, "store", `ports: [{port: 80}], endpoints: [{addresses: [192.0.2.1]}, {addresses: ["2001:db8::1"]}]`)
	read := 0
	allocations := testing.AllocsPerRun(10, func() {
		port, _ := TargetPort(slice, corev1.ServicePort{})
		for range InSlice(slice, port) {
			read++
		}
	})
	if allocations > 0 || read == 0 {
		t.Errorf("%v allocations in each run, and %d endpoints read", allocations, read)
	}
}
