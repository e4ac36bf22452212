package resolve_test

import (
	"crypto/x509"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"

	"github.com/berth-lb/berth/internal/cluster/cache"
	"github.com/berth-lb/berth/internal/control/resolve"
	"github.com/berth-lb/berth/internal/control/snapshot"
	"github.com/berth-lb/berth/internal/control/translate/hosts"
	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/routing/match"
	"github.com/berth-lb/berth/test/certtest"
)

// sharedClaim is a test cluster with the claim edge/web, which serves every namespace and has a Gateway on it.
// It also does the operator's job of storing the hosts' owners.
type sharedClaim struct {
	t        *testing.T
	snap     snapshot.Snapshot
	resolver *resolve.Resolver
	now      time.Time
	last     resolve.Resolution
}

func sharedKey() types.NamespacedName { return types.NamespacedName{Namespace: "edge", Name: "web"} }

// store adds an object to a list, or replaces the object of the same name. A replaced object keeps its creation time.
func store[T any, P cache.Object[T]](s *sharedClaim, list *[]P, format string, values ...any) {
	s.t.Helper()
	object := P(new(T))
	if err := yaml.UnmarshalStrict(fmt.Appendf(nil, format, values...), object); err != nil {
		s.t.Fatal(err)
	}
	s.now = s.now.Add(time.Second)
	object.SetCreationTimestamp(metav1.NewTime(s.now))
	*list = append(slices.DeleteFunc(slices.Clone(*list), func(old P) bool {
		same := old.GetNamespace() == object.GetNamespace() && old.GetName() == object.GetName()
		if same {
			object.SetCreationTimestamp(old.GetCreationTimestamp())
		}
		return same
	}), object)
}

func without[P metav1.Object](list []P, namespace string) []P {
	return slices.DeleteFunc(slices.Clone(list), func(each P) bool { return each.GetNamespace() == namespace })
}

func newSharedClaim(t *testing.T) *sharedClaim {
	s := &sharedClaim{t: t, resolver: resolve.NewResolver(namespace), now: time.Unix(1_000_000, 0)}
	w := &s.snap
	for _, name := range []string{"edge", "shop", "blog", "docs"} {
		store(s, &w.Namespaces, `{metadata: {name: %s}}`, name)
		store(s, &w.Services, `{metadata: {namespace: %s, name: app}, spec: {ports: [{port: 80}]}}`, name)
	}
	store(s, &w.Pools, `{metadata: {name: lan}, spec: {addresses: [192.0.2.1-192.0.2.9]}}`)
	store(s, &w.LoadBalancers, `{metadata: {name: loadbalancerclaim.edge.web, labels: {app.kubernetes.io/managed-by: berth}},
  spec: {addresses: [192.0.2.1], claimRef: {namespace: edge, name: web}}}`)
	store(s, &w.Claims, `{metadata: {namespace: edge, name: web}, spec: {ingressNamespaces: {}}}`)
	store(s, &w.GatewayAPI.Classes, `{metadata: {name: berth}, spec: {controllerName: berth.dev/gateway}}`)
	store(s, &w.GatewayAPI.Gateways, `{metadata: {namespace: edge, name: front}, spec: {gatewayClassName: berth,
  infrastructure: {parametersRef: {group: berth.dev, kind: LoadBalancerClaim, name: web}}, allowedListeners: {namespaces: {from: All}},
  listeners: [{name: http, protocol: HTTP, port: 80, allowedRoutes: {namespaces: {from: All}}}]}}`)
	s.class("")
	return s
}

func (s *sharedClaim) class(more string) {
	store(s, &s.snap.Classes, `{metadata: {name: builtin}, spec: {allowSharing: true, %s}}`, more)
	s.reconcile()
}

// ingress stores a namespace's only Ingress. Each URL is HOST/PATH, and more is extra YAML for the spec.
func (s *sharedClaim) ingress(namespace, annotations, more string, urls ...string) {
	var rules []string
	for _, url := range urls {
		host, path, _ := strings.Cut(url, "/")
		const rule = `{host: %q, http: {paths: [{path: /%s, backend: {service: {name: app, port: {number: 80}}}}]}}`
		rules = append(rules, fmt.Sprintf(rule, host, path))
	}
	store(s, &s.snap.Ingresses, `{metadata: {namespace: %s, name: web, annotations: {%s}},
  spec: {ingressClassName: edge.web, rules: [%s], %s}}`,
		namespace, annotations, strings.Join(rules, ","), more)
	s.reconcile()
}

func (s *sharedClaim) route(namespace, annotations, hostnames, path string) {
	store(s, &s.snap.GatewayAPI.HTTPRoutes, `{metadata: {namespace: %s, name: web, annotations: {%s}},
  spec: {parentRefs: [{namespace: edge, name: front}], hostnames: [%s],
  rules: [{matches: [{path: {value: %s}}], backendRefs: [{name: app, port: 80}]}]}}`, namespace, annotations, hostnames, path)
	s.reconcile()
}

func (s *sharedClaim) certificate(namespace string, names ...string) {
	made := certtest.NewCA(s.t, "a leaf", nil, func(template *x509.Certificate) { template.DNSNames = names })
	store(s, &s.snap.Secrets, `{metadata: {namespace: %s, name: tls}, stringData: {tls.crt: %q, tls.key: %q}}`,
		namespace, made.Certificate, made.Key)
	s.reconcile()
}

func (s *sharedClaim) remove(namespace string) {
	s.snap.Ingresses = without(s.snap.Ingresses, namespace)
	s.snap.GatewayAPI.HTTPRoutes = without(s.snap.GatewayAPI.HTTPRoutes, namespace)
	s.reconcile()
}

func (s *sharedClaim) wait(period time.Duration) {
	s.now = s.now.Add(period)
	s.reconcile()
}

// reconcile resolves the snapshot and stores the host record, until the record no longer changes.
// At each step it checks that the long-lived Resolver agrees with a new one.
func (s *sharedClaim) reconcile() {
	s.t.Helper()
	for range 4 {
		snap := s.snap
		s.last = s.resolver.Cluster(&snap, nil, s.now)
		fresh := resolve.Cluster(&snap, namespace, nil, s.now)
		got, want := s.last.Routes.Tables[sharedKey()].String(), fresh.Routes.Tables[sharedKey()].String()
		if got != want || !slices.Equal(s.last.Routes.Faults, fresh.Routes.Faults) {
			s.t.Fatalf("a running operator serves\n%s\nand a new one\n%s", got, want)
		}
		record, _ := s.last.HostRecord.Next(s.last.Routes.HostOwners, s.now)
		data, err := record.Data()
		if err != nil {
			s.t.Fatal(err)
		}
		if len(s.snap.ConfigMaps) > 0 && reflect.DeepEqual(s.snap.ConfigMaps[0].Data, data) {
			return
		}
		s.snap.ConfigMaps = []*corev1.ConfigMap{{ObjectMeta: metav1.ObjectMeta{Name: hosts.ConfigMapName}, Data: data}}
	}
	s.t.Fatal("the record keeps changing")
}

// expectServed takes pairs of a URL and the namespace that must get its requests. An empty namespace means a 404.
func (s *sharedClaim) expectServed(pairs ...string) {
	s.t.Helper()
	table := s.last.Routes.Tables[sharedKey()]
	router := match.Compile(table)
	for pair := range slices.Chunk(pairs, 2) {
		host, path, _ := strings.Cut(pair[0], "/")
		name, _ := router.Find(80, routing.HTTP, host).Match(host, "/"+path)
		if got := table.Routes[name].Owner; got != pair[1] {
			s.t.Errorf("%s goes to namespace %q, want %q", pair[0], got, pair[1])
		}
	}
}

// expectCertificates checks all of the table's certificates against sorted lines of the form "HOST SECRET".
func (s *sharedClaim) expectCertificates(want ...string) {
	s.t.Helper()
	var got []string
	for name, certificate := range s.last.Routes.Tables[sharedKey()].Certificates {
		for _, host := range certificate.Hosts {
			got = append(got, host+" "+name)
		}
	}
	slices.Sort(got)
	if !slices.Equal(got, want) {
		s.t.Errorf("the certificates are %q, want %q", got, want)
	}
}

// expectFaults checks all faults against sorted lines of the form "NAMESPACE REASON". No message may name another team.
func (s *sharedClaim) expectFaults(want ...string) {
	s.t.Helper()
	var got []string
	note := func(namespace, reason, message string) {
		got = append(got, namespace+" "+reason)
		for _, team := range []string{"shop", "blog", "docs"} {
			if team != namespace && strings.Contains(message, team) {
				s.t.Errorf("namespace %s is told of %s: %s", namespace, team, message)
			}
		}
	}
	for _, fault := range s.last.Routes.Faults {
		note(fault.Object.Namespace, fault.Reason, fault.Message())
	}
	for _, fault := range s.last.Gateways.Faults {
		note(fault.Object.Namespace, fault.Reason, fault.Message())
	}
	slices.Sort(got)
	if !slices.Equal(slices.Compact(got), want) {
		s.t.Errorf("the faults are %q, want %q", got, want)
	}
}

func TestAHostBelongsToTheNamespaceThatRoutedItFirst(t *testing.T) {
	const ownTLS, wildcardTLS = `tls: [{secretName: tls}]`, `tls: [{secretName: tls, hosts: ["*.x.test"]}]`
	stories := map[string]func(*sharedClaim){
		"another team cannot add a path": func(s *sharedClaim) {
			s.ingress("shop", "", "", "a.test/")
			s.ingress("blog", "", "", "a.test/login", "b.test/")
			s.expectServed("a.test/login", "shop", "b.test/", "blog")
			s.expectFaults("blog HostNotGranted")
		},
		"an older Ingress cannot be edited to take a host": func(s *sharedClaim) {
			s.ingress("blog", "", "", "b.test/")
			s.ingress("shop", "", "", "a.test/", "a.x.test/api")
			s.ingress("blog", "nginx.ingress.kubernetes.io/server-alias: a.x.test", "", "b.test/", "a.test/", "*.x.test/")
			s.expectServed("a.test/", "shop", "a.x.test/", "", "free.x.test/", "")
			s.expectFaults("blog HostNotGranted")
		},
		"a host is reserved while its owner re-applies its Ingress": func(s *sharedClaim) {
			s.ingress("shop", "", "", "a.test/", "a.x.test/")
			s.ingress("blog", "", "", "a.test/", "*.x.test/")
			s.remove("shop")
			s.wait(hosts.ReservationPeriod - time.Minute)
			s.expectServed("a.test/", "", "a.x.test/", "")
			s.ingress("shop", "", "", "a.test/", "a.x.test/")
			s.wait(hosts.ReservationPeriod)
			s.expectServed("a.test/", "shop", "a.x.test/", "shop")
			s.remove("shop")
			s.wait(hosts.ReservationPeriod)
			s.expectServed("a.test/", "blog", "a.x.test/", "blog")
			s.expectFaults()
		},
		"a wildcard reserves its names, unless it is the claim's": func(s *sharedClaim) {
			s.ingress("shop", "", "", "*.x.test/")
			s.ingress("edge", "", "", "*.y.test/")
			s.ingress("blog", "", "", "b.x.test/", "b.y.test/", "deep.b.x.test/")
			s.expectServed("b.x.test/", "shop", "b.y.test/", "blog", "deep.b.x.test/", "blog", "other.y.test/", "edge")
		},
		"the owner grants a host, and takes the grant back": func(s *sharedClaim) {
			s.ingress("shop", `berth.dev/share-hosts-with: "blog, wiki"`, "", "a.test/")
			s.ingress("blog", "berth.dev/share-hosts-with: docs", "", "a.test/news")
			s.ingress("docs", "", "", "a.test/manual")
			s.expectServed("a.test/news", "blog", "a.test/manual", "shop")
			s.ingress("shop", "", "", "a.test/")
			s.expectServed("a.test/news", "shop")
		},
		"a host moves to the namespace that it was granted to, with no gap": func(s *sharedClaim) {
			s.ingress("docs", "", "", "d.test/")
			s.ingress("shop", "berth.dev/share-hosts-with: blog", "", "a.test/")
			s.ingress("docs", "", "", "a.test/")
			s.ingress("blog", "", "", "a.test/")
			s.remove("shop")
			s.expectServed("a.test/", "blog")
			s.wait(hosts.ReservationPeriod)
			s.ingress("shop", "", "", "a.test/back")
			s.expectServed("a.test/", "blog", "a.test/back", "blog")
		},
		"an admin grants a host": func(s *sharedClaim) {
			s.ingress("shop", "", "", "a.test/", "*.x.test/")
			s.ingress("blog", "", "", "a.test/news", "a.test/", "b.x.test/")
			s.class(`hostGrants: [{host: a.test, namespaces: [blog]}, {host: "*.x.test", namespaces: [blog, docs]}]`)
			s.ingress("docs", "", "", "b.x.test/manual")
			s.expectServed("a.test/", "shop", "a.test/news", "blog", "b.x.test/manual", "blog")
			s.expectFaults("blog PathConflict", "docs HostNotGranted")
		},
		"an HTTPRoute cannot take an Ingress's host": func(s *sharedClaim) {
			s.ingress("shop", "", "", "a.test/", "*.x.test/")
			s.route("blog", "", `a.test, b.x.test, "*.test", b.test`, "/news")
			s.expectServed("a.test/", "shop", "a.test/news", "shop", "b.x.test/news", "shop", "b.test/news", "blog")
			s.expectFaults("blog HostNotGranted")
			for route := range s.last.Gateways.RefusedHosts() {
				if route.GetNamespace() == "blog" {
					return
				}
			}
			s.t.Error("the route gets no event")
		},
		"an HTTPRoute grants its host to an Ingress": func(s *sharedClaim) {
			s.route("shop", "berth.dev/share-hosts-with: blog", `"*.x.test"`, "/")
			s.ingress("blog", "", "", "b.x.test/")
			s.expectServed("b.x.test/", "blog", "a.x.test/", "shop")
		},
		"an Ingress cannot take an HTTPRoute's host": func(s *sharedClaim) {
			s.route("shop", "", `"*.x.test"`, "/")
			s.ingress("blog", "", "", "deep.b.x.test/")
			s.expectServed("deep.b.x.test/", "shop")
			s.expectFaults("blog HostNotGranted")
		},
		"a wildcard that moves to a Gateway does not grow over another team's": func(s *sharedClaim) {
			s.ingress("shop", "", "", "*.x.test/")
			s.ingress("blog", "", "", "*.b.x.test/")
			s.route("shop", "", `"*.x.test"`, "/")
			s.expectServed("a.b.x.test/", "blog", "a.x.test/", "shop")
		},
		"a route with no hostname leaves the claim's own catch-all alone": func(s *sharedClaim) {
			s.ingress("edge", "", "", "/")
			s.route("blog", "", "", "/news")
			s.expectServed("any.test/", "edge")
		},
		"a route with no hostname gets no request of a host that is reserved": func(s *sharedClaim) {
			s.ingress("shop", "", "", "a.test/")
			s.route("blog", "", "", "/login")
			s.remove("shop")
			s.expectServed("a.test/login", "")
			s.expectFaults("blog HostNotGranted")
			s.class(`hostGrants: [{host: "*", namespaces: [blog]}]`)
			s.expectServed("any.test/login", "blog")
		},
		"the owner moves its host to a Gateway, where routes merge": func(s *sharedClaim) {
			s.ingress("shop", "", "", "a.test/")
			s.route("shop", "", "a.test", "/")
			s.expectFaults()
			s.snap.Ingresses = nil
			s.route("blog", "", "a.test", "/news")
			s.expectServed("a.test/", "shop", "a.test/news", "blog")
			s.remove("shop")
			s.expectServed("a.test/news", "blog")
		},
		"an Ingress is told when a granted route takes its host": func(s *sharedClaim) {
			s.ingress("shop", "berth.dev/share-hosts-with: blog", "", "a.test/")
			s.route("blog", "", "a.test", "/news")
			s.expectServed("a.test/news", "blog")
			s.expectFaults("shop HostConflict")
		},
		"a certificate goes with its host": func(s *sharedClaim) {
			s.certificate("blog", "a.test")
			s.certificate("shop", "a.test")
			s.ingress("blog", "", `tls: [{secretName: tls, hosts: [a.test]}]`)
			s.ingress("shop", "", ownTLS, "a.test/")
			s.expectCertificates("a.test shop/tls")
			s.expectFaults("blog HostNotGranted")
		},
		"a team's wildcard certificate serves only its own hosts, and the claim's serves all": func(s *sharedClaim) {
			for _, team := range []string{"shop", "blog", "edge"} {
				s.certificate(team, "*.x.test")
			}
			s.ingress("shop", "", wildcardTLS, "s.x.test/")
			s.ingress("blog", "", wildcardTLS, "b.x.test/")
			s.ingress("docs", "", "", "d.x.test/")
			s.expectCertificates("b.x.test blog/tls", "s.x.test shop/tls")
			s.ingress("edge", "", wildcardTLS)
			s.expectCertificates("*.x.test edge/tls", "b.x.test blog/tls", "s.x.test shop/tls")
			s.expectFaults()
			s.remove("edge")
			s.class(`hostGrants: [{host: "*.x.test", namespaces: [shop]}]`)
			s.expectCertificates("*.x.test shop/tls", "b.x.test blog/tls")
		},
		"Traefik gets no certificate that names another team's host": func(s *sharedClaim) {
			s.class("provider: traefik")
			s.certificate("blog", "b.test")
			s.ingress("blog", "", ownTLS, "b.test/")
			s.ingress("shop", "", "", "a.x.test/")
			s.expectCertificates("b.test blog/tls")
			for _, name := range []string{"A.x.test", "*.x.test"} {
				s.certificate("blog", "b.test", name)
				s.expectCertificates()
				s.expectFaults("blog HostNotGranted")
			}
			// Traefik would keep the last good pair, whose names nobody could check.
			store(s, &s.snap.Secrets, `{metadata: {namespace: blog, name: tls}, stringData: {tls.crt: broken}}`)
			s.reconcile()
			s.expectCertificates("b.test default")
		},
		"Traefik gets no certificate that hides another team's host in an odd name": func(s *sharedClaim) {
			s.class("provider: traefik")
			s.ingress("shop", "", "", "a.x.test/")
			s.certificate("blog", "b.test")
			s.ingress("blog", "", ownTLS, "b.test/")
			for _, name := range []string{"b.test,a.x.test", "a.x.test..", "*.*.test"} {
				s.certificate("blog", "b.test", name)
				s.expectCertificates()
			}
			s.certificate("blog", "b.test", "Blog, Inc.")
			s.expectCertificates("b.test blog/tls")
		},
		"with Traefik, routing a spare name does not push out its certificate": func(s *sharedClaim) {
			s.class("provider: traefik")
			s.ingress("blog", "", "", "b.test/")
			s.certificate("shop", "a.test", "www.a.test")
			s.ingress("shop", "", ownTLS, "a.test/")
			s.ingress("blog", "", "", "www.a.test/")
			s.expectCertificates("a.test shop/tls")
			s.expectFaults("blog HostNotGranted")
		},
		"Traefik gets no ListenerSet's certificate that names another team's host": func(s *sharedClaim) {
			s.class("provider: traefik")
			s.ingress("shop", "", "", "a.test/")
			s.certificate("blog", "b.test")
			store(s, &s.snap.GatewayAPI.ListenerSets, `{metadata: {namespace: blog, name: own}, spec: {parentRef: {namespace: edge, name: front},
  listeners: [{name: tls, protocol: HTTPS, port: 443, hostname: b.test, tls: {certificateRefs: [{name: tls}]}}]}}`)
			s.reconcile()
			s.expectCertificates("b.test gateway/blog/tls")
			s.certificate("blog", "b.test", "a.test")
			s.expectCertificates()
			s.expectFaults("blog InvalidCertificateRef")
		},
	}
	for name, story := range stories {
		t.Run(name, func(t *testing.T) { story(newSharedClaim(t)) })
	}
}
