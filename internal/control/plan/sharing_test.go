package plan_test

import (
	"flag"
	"fmt"
	"testing"

	"pgregory.net/rapid"
)

func TestNoServiceIsRenumberedByAnothersEdit(t *testing.T) {
	if err := flag.Set("rapid.seed", "1"); err != nil {
		t.Fatal(err)
	}
	rapid.Check(t, func(t *rapid.T) {
		s := newStore(t)
		pick := func(label string, choices ...string) string { return rapid.SampledFrom(choices).Draw(t, label) }
		s.apply("pool lan {addresses: [192.0.2.1-192.0.2.6], defaultForServices: true}")
		before := map[string]string{}
		for range 30 {
			edited := pick("service", "shop/a", "shop/b", "shop/c", "shop/d")
			line := fmt.Sprintf("service %s {metadata: {annotations: {berth.dev/sharing-key: %q}}, "+
				"spec: {loadBalancerIP: %q, externalTrafficPolicy: %s, ports: [{port: %s}]}}",
				edited, pick("key", "k", "k", "other", ""), pick("address", "", "", "192.0.2.1", "192.0.2.2", "203.0.113.9"),
				pick("policy", "Cluster", "Cluster", "Local"), pick("port", "1", "2", "3", "4"))
			switch pick("edit", "service", "service", "service", "delete", "pool") {
			case "delete":
				line = "delete service " + edited
			case "pool":
				line = fmt.Sprintf("pool lan {addresses: [192.0.2.%s-192.0.2.6], defaultForServices: true}", pick("from", "1", "3"))
				edited = ""
			}
			t.Log(line)
			s.apply(line)
			if rapid.Bool().Draw(t, "crash") {
				s.storeOnePlan(true)
			}
			s.converge()

			after := map[string]string{}
			for _, service := range s.last.Services {
				key, asked := service.Key().String(), service.Stored.Spec.LoadBalancerIP
				// A Service that asks for a different address may be renumbered at any time, so it is not tracked.
				if len(service.Addresses) > 0 && (asked == "" || asked == service.Addresses[0].String()) {
					after[key] = service.Addresses[0].String()
				}
			}
			for key, had := range before {
				if key != edited && after[key] != had {
					t.Fatalf("%s went from %s to %q\n%s", key, had, after[key], s)
				}
			}
			before = after
		}
	})
}
