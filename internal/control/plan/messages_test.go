package plan_test

import (
	"fmt"
	"strings"
	"testing"
)

func TestAMessageGivesTheRealCauseAndARemedyThatWorks(t *testing.T) {
	const (
		pool       = "pool lan {addresses: [192.0.2.1-192.0.2.9], defaultForServices: true"
		listeners  = " {listeners: [{name: http, port: 80, protocol: HTTP}]}"
		sharingKey = " {metadata: {annotations: {berth.dev/sharing-key: k}}, spec: {loadBalancerIP: 192.0.2.1, ports: "
		owner      = "service shop/a" + sharingKey + "[{port: 80}]}}"
		guest      = "service blog/b" + sharingKey + "[{port: 25}]}}"
	)
	for name, each := range map[string]struct {
		edits []string
		want  string
	}{
		"a taken address in a full pool": {
			[]string{"pool lan {addresses: [192.0.2.1]}", "claim shop/web {}", "claim blog/web {addresses: [192.0.2.1]}"},
			"address 192.0.2.1 is held by another load balancer; " +
				"choose an address in another pool, or ask an admin to widen pool lan, which has no free address;",
		},
		"sharing in a pool that does not allow it": {
			[]string{pool + "}", owner, guest},
			"whose pool does not allow sharing between namespaces; choose another address, or ask an admin to set allowSharing on its pool;",
		},
		"sharing in a pool that does not select the namespace": {
			[]string{pool + ", allowSharing: true, namespaceSelector: {matchLabels: {team: shop}}}", owner,
				strings.Replace(guest, "spec: {", "spec: {loadBalancerClass: berth.dev/berth, ", 1)},
			"whose pool is not open to namespace blog; choose another address, or ask an admin to widen that pool's namespaceSelector;",
		},
		"sharing an address that is in no pool": {
			[]string{pool + "}", owner, "pool lan {addresses: [192.0.2.5], defaultForServices: true, allowSharing: true}", guest},
			"and no pool lists 192.0.2.1 any more; choose another address, or ask an admin to put it in a pool that sets allowSharing;",
		},
		"a reserved LoadBalancer that its last owner still uses": {
			[]string{
				"lb old {addresses: [192.0.2.8], claimRef: {namespace: shop, name: a}}", "claim shop/a {}",
				"lb old {addresses: [192.0.2.8], claimRef: {namespace: shop, name: b}}", "claim shop/b {}",
			},
			"LoadBalancer old is bound to claim shop/a; wait until that owner is deleted, or ask an admin to change the LoadBalancer's claimRef;",
		},
		"a restored LoadBalancer with a loopback address": {
			[]string{
				"lb loadbalancerclaim.shop.web {metadata: {labels: {app.kubernetes.io/managed-by: berth}}, " +
					"spec: {addresses: [127.0.0.2], claimRef: {namespace: shop, name: web}}}",
				"claim shop/web {}",
			},
			"which no client can reach on a cluster; name another address in spec.addresses, or ask an admin to fix that LoadBalancer;",
		},
		"a Gateway, which cannot set its replicas or requests": {
			[]string{pool + "}", "class builtin {defaults: {replicas: 21}}", "gateway shop/web" + listeners},
			"above the namespace's limit of 20; share a claim by naming it in spec.infrastructure.parametersRef, or ask an admin to raise",
		},
		"a Gateway, which has no spec.className": {
			[]string{
				"lb edge {addresses: [192.0.2.8], className: gold, claimRef: {kind: Gateway, namespace: shop, name: web}}",
				"gateway shop/web" + listeners,
			},
			`ClassNotFound: class "gold" does not exist; ask an admin to create that LoadBalancerClass;`,
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newStore(t)
			for _, edit := range each.edits {
				s.apply(edit)
				s.converge()
			}
			s.expectInPlan(each.want)
		})
	}
}

func TestALongListInAMessageIsCutOffWithACount(t *testing.T) {
	var addresses []string
	for i := range 100 {
		addresses = append(addresses, fmt.Sprint("192.0.2.", 2*i+1))
	}
	spec := " {addresses: [" + strings.Join(addresses, ", ") + "]}"
	s := newStore(t)
	s.apply("pool lan" + spec)
	s.apply("claim shop/web {addresses: [198.51.100.1]}")
	s.expectInPlan("choose an address in: lan (192.0.2.1, ... 192.0.2.15 and 92 more);")
	s.apply("pool copy" + spec)
	s.expectInPlan("pool lan shares 192.0.2.1, ... 192.0.2.15 and 92 more with pool copy;")
}
