// The race detector makes sync.Pool drop entries, so each match of a regular expression may allocate anew.
// "make test" therefore runs this file without it.

//go:build !race

package resolve_test

import (
	"fmt"
	"runtime"
	"slices"
	"strings"
	"testing"

	networkingv1 "k8s.io/api/networking/v1"

	"github.com/berth-lb/berth/internal/control/resolve"
)

func TestSmallObjectsCannotMakeTheOperatorAllocateMuch(t *testing.T) {
	fills := map[string]func(*sharedClaim){
		"many Ingresses name one certificate with many names": func(s *sharedClaim) {
			s.class("provider: traefik")
			s.certificate("blog", numbered("n%d.test", 1000)...)
			s.addCopies(500, func(i int, each *networkingv1.Ingress) {
				each.Spec.Rules[0].Host, each.Spec.TLS = fmt.Sprintf("n%d.test", i), []networkingv1.IngressTLS{{SecretName: "tls"}}
			})
		},
		"many Ingresses grant one host to other namespaces": func(s *sharedClaim) {
			s.addCopies(700, func(i int, each *networkingv1.Ingress) {
				each.Spec.Rules[0].HTTP.Paths[0].Path = fmt.Sprint("/", i)
				each.Annotations["berth.dev/share-hosts-with"] = strings.Join(numbered(fmt.Sprintf("n%d-%%d", i), 64), ",")
			})
		},
		"routes that attach to no listener have many expressions": func(s *sharedClaim) {
			parents := strings.Join(numbered(`{namespace: edge, name: front, sectionName: none%d}`, 32), ",")
			matches := strings.Join(numbered(`{path: {type: RegularExpression, value: "/s%d/`+strings.Repeat("(a|bc)[x-z]+", 20)+`"}}`, 64), ",")
			for _, name := range numbered("route%d", 5) {
				store(s, &s.snap.GatewayAPI.HTTPRoutes, `{metadata: {namespace: blog, name: %s}, spec: {parentRefs: [%s], rules: [{matches: [%s]}]}}`,
					name, parents, matches)
			}
		},
		"an Ingress has many hosts and many aliases": func(s *sharedClaim) {
			s.addCopies(1, func(_ int, each *networkingv1.Ingress) {
				withBareHosts(each, numbered("n%d.test", 20_000))
				each.Annotations["nginx.ingress.kubernetes.io/server-alias"] = strings.Join(numbered("alias%d.test", 64), ",")
			})
		},
	}
	for name, fill := range fills {
		t.Run(name, func(t *testing.T) {
			s := newSharedClaim(t)
			s.ingress("shop", "", "", "a.test/")
			s.ingress("blog", "", "", "b.test/")
			fill(s)
			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			s.last = resolve.Cluster(&s.snap, namespace, nil, s.now)
			runtime.ReadMemStats(&after)
			if allocated := (after.TotalAlloc - before.TotalAlloc) >> 20; allocated > 150 {
				t.Errorf("one translation allocates %d MiB", allocated)
			}
			s.expectServed("a.test/", "shop")
		})
	}
}

// A new path changes no owner, so the difference is the work of deciding who owns the new host.
func TestANewHostDoesNotAllocateMuchMoreThanANewPath(t *testing.T) {
	const otherHosts = 2000
	s := newSharedClaim(t)
	s.snap.GatewayAPI.Gateways = nil // A claim with a Gateway is translated whole.
	s.ingress("blog", "", "", "b.test/")
	s.addCopies(otherHosts, func(i int, each *networkingv1.Ingress) {
		each.Namespace, each.Spec.Rules[0].Host = "shop", fmt.Sprintf("n%d.test", i)
	})
	s.reconcile()
	allocationsToServe := func(host, path string) uint64 {
		next := s.snap
		edited := next.Ingresses[0].DeepCopy()
		edited.Spec.Rules[0].Host, edited.Spec.Rules[0].HTTP.Paths[0].Path = host, path
		next.Ingresses = slices.Concat([]*networkingv1.Ingress{edited}, next.Ingresses[1:])
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		s.last = s.resolver.Cluster(&next, nil, s.now)
		runtime.ReadMemStats(&after)
		s.expectServed(host+path, "blog")
		return after.Mallocs - before.Mallocs
	}
	path, host := allocationsToServe("b.test", "/new"), allocationsToServe("new.test", "/new")
	if host > path+otherHosts/10 {
		t.Errorf("a new path allocates %d objects, and a new host %d", path, host)
	}
}
