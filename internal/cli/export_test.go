package cli

import (
	"testing"

	"github.com/google/go-cmp/cmp"
	"sigs.k8s.io/yaml"

	berthv1 "github.com/berth-lb/berth/api/v1"
)

func TestExportKeepsOnlyWhatARestoreNeeds(t *testing.T) {
	var stored []berthv1.LoadBalancer
	err := yaml.UnmarshalStrict([]byte(`
- metadata:
    name: service.shop.dns
    uid: u
    resourceVersion: "7"
    finalizers: [berth.dev/recycle]
    labels: {app.kubernetes.io/managed-by: berth}
  spec: {addresses: [192.0.2.2], claimRef: {kind: Service, namespace: shop, name: dns}}
  status: {phase: Bound, owner: shop/dns, holders: [{address: 192.0.2.2, node: a}]}
- metadata: {name: going, deletionTimestamp: "2020-01-01T00:00:00Z"}
  spec: {addresses: [192.0.2.3]}
- metadata: {name: edge}
  spec: {addresses: [192.0.2.1], namespaceSelector: {}}
  status: {phase: Bound, owner: blog/web}
`), &stored)
	if err != nil {
		t.Fatal(err)
	}
	got, err := exportManifests(stored)
	want := `apiVersion: berth.dev/v1
kind: LoadBalancer
metadata:
  name: edge
spec:
  addresses:
  - 192.0.2.1
  claimRef:
    kind: LoadBalancerClaim
    name: web
    namespace: blog
  namespaceSelector: {}
---
apiVersion: berth.dev/v1
kind: LoadBalancer
metadata:
  labels:
    app.kubernetes.io/managed-by: berth
  name: service.shop.dns
spec:
  addresses:
  - 192.0.2.2
  claimRef:
    kind: Service
    name: dns
    namespace: shop
`
	if diff := cmp.Diff(want, got); diff != "" || err != nil {
		t.Error(diff, err)
	}
}
