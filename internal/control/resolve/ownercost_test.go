package resolve_test

import (
	"fmt"
	"testing"

	networkingv1 "k8s.io/api/networking/v1"

	"github.com/berth-lb/berth/internal/control/resolve"
	"github.com/berth-lb/berth/internal/control/translate/hosts"
)

func numbered(format string, count int) (names []string) {
	for i := range count {
		names = append(names, fmt.Sprintf(format, i))
	}
	return names
}

// addCopies adds copies of the most recently stored Ingress. The function edit makes each copy differ.
func (s *sharedClaim) addCopies(count int, edit func(i int, each *networkingv1.Ingress)) {
	first := s.snap.Ingresses[len(s.snap.Ingresses)-1]
	for i := range count {
		each := first.DeepCopy()
		each.Name, each.Annotations = fmt.Sprint("copy", i), map[string]string{}
		edit(i, each)
		s.snap.Ingresses = append(s.snap.Ingresses, each)
	}
}

// withBareHosts gives an Ingress a rule with no paths for each host. That is the cheapest way to route those hosts.
func withBareHosts(each *networkingv1.Ingress, names []string) {
	each.Spec.DefaultBackend, each.Spec.Rules = &each.Spec.Rules[0].HTTP.Paths[0].Backend, nil
	for _, name := range names {
		each.Spec.Rules = append(each.Spec.Rules, networkingv1.IngressRule{Host: name})
	}
}

func TestIngressesPastTheLimitOwnOnlySoManyHosts(t *testing.T) {
	s := newSharedClaim(t)
	s.ingress("blog", "", "", "b.test/")
	s.addCopies(2, func(i int, each *networkingv1.Ingress) {
		withBareHosts(each, numbered(fmt.Sprintf("n%%d.copy%d.test", i), 18_000))
	})
	s.last = resolve.Cluster(&s.snap, namespace, nil, s.now)
	owners := s.last.Routes.HostOwners[sharedKey()]
	for host, wantFree := range map[string]bool{"b.test": false, "n9999.copy0.test": false, "n9999.copy1.test": true} {
		if free := owners.Allows(hosts.Key{Namespace: "shop", Host: host}); free != wantFree {
			t.Errorf("host %s is free: %t, want %t", host, free, wantFree)
		}
	}
}
