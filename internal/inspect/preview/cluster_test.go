package preview

import (
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"
	"sigs.k8s.io/yaml"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/objectref"
	"github.com/berth-lb/berth/internal/control/resolve"
	"github.com/berth-lb/berth/internal/control/translate/cost"
	"github.com/berth-lb/berth/internal/control/translate/hosts"
	"github.com/berth-lb/berth/internal/control/translate/ingress"
)

// sharedClaim is the claim edge/public. It serves the class nginx and a Gateway to every namespace but outsider.
const sharedClaim = `
kind: LoadBalancerClass
metadata: {name: company}
spec: {allowSharing: true, ingressClassGrants: [{name: nginx, claimRef: {namespace: edge, name: public}}]}
---
{kind: AddressPool, metadata: {name: lan}, spec: {addresses: [192.0.2.1-192.0.2.9]}}
---
kind: LoadBalancer
metadata: {name: loadbalancerclaim.edge.public, labels: {app.kubernetes.io/managed-by: berth}}
spec: {addresses: [192.0.2.1], claimRef: {namespace: edge, name: public}}
---
kind: LoadBalancerClaim
metadata: {namespace: edge, name: public}
spec:
  className: company
  ingressNamespaces: {matchExpressions: [{key: kubernetes.io/metadata.name, operator: NotIn, values: [outsider]}]}
---
{kind: IngressClass, metadata: {name: alb}, spec: {controller: example.com/alb}}
---
{kind: GatewayClass, metadata: {name: berth}, spec: {controllerName: berth.dev/gateway}}
---
kind: Gateway
metadata: {namespace: edge, name: gw}
spec:
  gatewayClassName: berth
  infrastructure: {parametersRef: {group: berth.dev, kind: LoadBalancerClaim, name: public}}
  listeners:
  - {name: http, protocol: HTTP, port: 80, allowedRoutes: {namespaces: {from: All}}}
  - {name: private, protocol: HTTP, port: 8080}
`

const snippet = `nginx.ingress.kubernetes.io/server-snippet: "gzip on;"`

func ingressOf(key, host, path, annotations string) string {
	namespace, name, _ := strings.Cut(key, "/")
	return fmt.Sprintf(`
---
kind: Ingress
metadata: {namespace: %s, name: %s, annotations: {%s}}
spec:
  ingressClassName: nginx
  rules: [{host: %q, http: {paths: [{path: %s, pathType: Prefix, backend: {service: {name: app, port: {number: 80}}}}]}}]
`, namespace, name, annotations, host, path)
}

func routeOf(key, host, path string) string {
	namespace, name, _ := strings.Cut(key, "/")
	return fmt.Sprintf(`
---
kind: HTTPRoute
metadata: {namespace: %s, name: %s}
spec:
  parentRefs: [{namespace: edge, name: gw, sectionName: http}]
  hostnames: [%q]
  rules: [{matches: [{path: {type: PathPrefix, value: %s}}], backendRefs: [{name: app, port: 80}]}]
`, namespace, name, host, path)
}

func teamOf(namespace string) string {
	return fmt.Sprintf(`
---
{kind: Namespace, metadata: {name: %[1]s, labels: {kubernetes.io/metadata.name: %[1]s}}}
---
{kind: Service, metadata: {namespace: %[1]s, name: app}, spec: {ports: [{port: 80}]}}
`, namespace)
}

// parse decodes manifests. Each object is a second younger than the one before it, and a later one replaces an earlier one.
func parse(t testing.TB, manifests string) objectSet {
	t.Helper()
	others := map[string]func() metav1.Object{
		"LoadBalancerClass": func() metav1.Object { return &berthv1.LoadBalancerClass{} },
		"LoadBalancerClaim": func() metav1.Object { return &berthv1.LoadBalancerClaim{} },
		"LoadBalancer":      func() metav1.Object { return &berthv1.LoadBalancer{} },
		"AddressPool":       func() metav1.Object { return &berthv1.AddressPool{} },
		"IngressClass":      func() metav1.Object { return &networkingv1.IngressClass{} },
		"GatewayClass":      func() metav1.Object { return &gatewayv1.GatewayClass{} },
		"Namespace":         func() metav1.Object { return &corev1.Namespace{} },
		"Pod":               func() metav1.Object { return &corev1.Pod{} },
	}
	for _, k := range kinds() {
		others[k.name] = k.empty
	}
	set := objectSet{}
	for i, text := range strings.Split(manifests, "\n---\n") {
		var header metav1.TypeMeta
		if err := yaml.Unmarshal([]byte(text), &header); err != nil {
			t.Fatal(err)
		}
		if header.Kind == "" {
			continue
		}
		object := others[header.Kind]()
		if err := yaml.UnmarshalStrict([]byte(text), object); err != nil {
			t.Fatal(err)
		}
		object.SetCreationTimestamp(metav1.Unix(int64(1000+i), 0))
		set[objectref.Of(header.Kind, object)] = object
	}
	return set
}

// serve resolves objects as the operator does, with the stored owners of hosts.
func serve(t testing.TB, set objectSet, record hosts.Record) Cluster {
	t.Helper()
	objects := set.snapshot()
	for _, object := range set {
		switch typed := object.(type) {
		case *berthv1.LoadBalancerClass:
			objects.Classes = append(objects.Classes, typed)
		case *berthv1.LoadBalancerClaim:
			objects.Claims = append(objects.Claims, typed)
		case *berthv1.LoadBalancer:
			objects.LoadBalancers = append(objects.LoadBalancers, typed)
		case *berthv1.AddressPool:
			objects.Pools = append(objects.Pools, typed)
		case *networkingv1.IngressClass:
			objects.IngressClasses = append(objects.IngressClasses, typed)
		case *gatewayv1.GatewayClass:
			objects.GatewayAPI.Classes = append(objects.GatewayAPI.Classes, typed)
		case *corev1.Namespace:
			objects.Namespaces = append(objects.Namespaces, typed)
		case *corev1.Pod:
			objects.PodAddresses = append(objects.PodAddresses, typed)
		}
	}
	data, err := record.Data()
	if err != nil {
		t.Fatal(err)
	}
	objects.ConfigMaps = []*corev1.ConfigMap{{ObjectMeta: metav1.ObjectMeta{Name: hosts.ConfigMapName}, Data: data}}
	now := time.Unix(1_000_000, 0)
	c := Cluster{Objects: objects, Resolved: resolve.Cluster(objects, "berth-system", nil, now), Now: now}
	if len(c.Resolved.Routes.Tables) == 0 {
		t.Fatalf("the claim does not serve: %v", c.Resolved.Plan.Claims[0].Problem)
	}
	return c
}

// ask previews manifests as the operator does for a team.
func ask(t testing.TB, c Cluster, namespace, manifests string) Report {
	t.Helper()
	query, err := Encode(Files{Objects: parse(t, manifests)}, namespace)
	if err != nil {
		t.Fatal(err)
	}
	files, err := Decode(query, namespace)
	if err != nil {
		t.Fatal(err)
	}
	return c.Preview(files)
}

// expect checks that a report has one finding for each pattern, in order.
func expect(t *testing.T, r Report, patterns ...string) {
	t.Helper()
	var lines []string
	for _, each := range r.Findings {
		line := fmt.Sprintf("%s: %s: %s; %s", each.Object, each.Reason, each.Cause, each.Remedy)
		if each.Notice {
			line = "notice " + line
		}
		lines = append(lines, line)
	}
	matches := func(line, pattern string) bool { return regexp.MustCompile("^" + pattern).MatchString(line) }
	if !slices.EqualFunc(lines, patterns, matches) {
		t.Errorf("got:\n%s\nwant:\n%s", strings.Join(lines, "\n"), strings.Join(patterns, "\n"))
	}
}

func twoTeams(t testing.TB) Cluster {
	c := serve(t, parse(t, sharedClaim+teamOf("edge")+teamOf("blog")+teamOf("rival")+teamOf("outsider")+
		ingressOf("blog/main", "blog.test", "/", "")+
		ingressOf("blog/lender", "lent.test", "/", "berth.dev/share-hosts-with: rival")+
		ingressOf("rival/hidden-borrower", "lent.test", "/borrowed", "")+
		ingressOf("rival/hidden-main", "taken.test", "/", "")+
		ingressOf("rival/hidden-lender", "both.test", "/", "berth.dev/share-hosts-with: blog")+
		routeOf("rival/hidden-route", "merged.test", "/")+`
---
{kind: Pod, metadata: {namespace: rival, name: hidden-pod}, status: {podIP: 10.1.0.7}}
---
kind: Service
metadata: {namespace: rival, name: hidden-db}
spec: {clusterIP: 10.96.0.9, clusterIPs: [10.96.0.9], ports: [{port: 80}]}
---
kind: Service
metadata: {namespace: edge, name: sso, annotations: {berth.dev/allow-calls-from: blog}}
spec: {clusterIP: 10.96.0.8, clusterIPs: [10.96.0.8], ports: [{port: 80}]}`), nil)
	c.Has = func(object objectref.Ref) bool { return object.Name == "unused" }
	return c
}

func TestATeamsFilesAreCheckedAgainstWhatIsServed(t *testing.T) {
	c := twoTeams(t)
	fresh := ingressOf("blog/new", "new.test", "/", "")
	route := routeOf("blog/new", "new.test", "/")
	edit := func(text, old, new string) string { return strings.Replace(text, old, new, 1) }
	withAuth := func(url string) string {
		return ingressOf("blog/new", "new.test", "/", fmt.Sprintf("nginx.ingress.kubernetes.io/auth-url: %q", url))
	}
	const claim = "---\n{kind: LoadBalancerClaim, metadata: {namespace: blog, name: web}}"
	const secret = "---\n{kind: Secret, metadata: {namespace: blog, name: tls}}"
	for name, test := range map[string]struct {
		files string
		want  []string
	}{
		"a new host":         {fresh + route, nil},
		"an unchanged file":  {ingressOf("blog/main", "blog.test", "/", ""), nil},
		"a granted host":     {ingressOf("blog/new", "both.test", "/mine", ""), nil},
		"another's host":     {ingressOf("blog/new", "taken.test", "/x", ""), []string{"Ingress blog/new: HostNotGranted"}},
		"a wildcard over it": {ingressOf("blog/new", "*.test", "/", ""), []string{"Ingress blog/new: HostNotGranted"}},
		"a route on it":      {routeOf("blog/new", "taken.test", "/x"), []string{"HTTPRoute blog/new: HostNotGranted"}},
		"an own path":        {ingressOf("blog/new", "blog.test", "/", ""), []string{"Ingress blog/new: PathConflict.*older Ingress blog/main"}},
		"another's path":     {ingressOf("blog/new", "both.test", "/", ""), []string{"Ingress blog/new: PathConflict.*another namespace"}},
		"another's match":    {routeOf("blog/new", "merged.test", "/"), []string{"HTTPRoute blog/new: PathConflict.*another namespace"}},
		"a snippet": {ingressOf("blog/new", "blog.test", "/static", snippet), []string{
			"Ingress blog/main: .*with these files applied", "Ingress blog/main: ClosesPaths.*blog.test Prefix /", "Ingress blog/new: .*snippet",
		}},
		"a moved path":      {ingressOf("blog/main", "blog.test", "/v2", ""), []string{"notice Ingress blog/main: RemovesPaths.*Prefix /;"}},
		"a withdrawn grant": {ingressOf("blog/lender", "lent.test", "/", ""), []string{": HarmsOthers"}},
		"a missing Service": {edit(fresh, "name: app", "name: gone"), []string{"Ingress blog/new: ServiceNotFound"}},
		"a missing port":    {edit(route, "app, port: 80", "app, port: 81"), []string{"HTTPRoute blog/new: BackendNotFound.*port 81"}},
		"a changed Service": {edit(teamOf("blog"), "port: 80", "port: 81"), []string{
			"Ingress blog/lender: ServicePortNotFound", "Ingress blog/lender: ClosesPaths",
			"Ingress blog/main: ServicePortNotFound", "Ingress blog/main: ClosesPaths",
		}},
		"a missing Secret":          {fresh + "  tls: [{hosts: [new.test], secretName: tls}]\n", []string{"Ingress blog/new: SecretNotFound"}},
		"a Secret in the files":     {fresh + "  tls: [{hosts: [new.test], secretName: tls}]\n" + secret, nil},
		"a Secret known by name":    {fresh + "  tls: [{hosts: [new.test], secretName: unused}]\n", nil},
		"a ConfigMap known by name": {ingressOf("blog/new", "new.test", "/", "nginx.ingress.kubernetes.io/custom-headers: unused"), nil},
		"a granted call":            {withAuth("http://sso.edge.svc.cluster.local/"), nil},
		"a call by name":            {withAuth("http://sso.rival.svc/"), []string{"Ingress blog/new: CallNotGranted"}},
		"a call to a pod":           {withAuth("http://10.1.0.7:80/"), []string{"Ingress blog/new: CallNotGranted"}},
		"a call to a cluster IP":    {withAuth("http://10.96.0.9/"), []string{"Ingress blog/new: CallNotGranted"}},
		"a mistyped class":          {edit(fresh, "nginx", "ngnix"), []string{"Ingress blog/new: WrongClass.* to nginx$"}},
		"an unknown class":          {edit(fresh, "nginx", "other"), []string{"Ingress blog/new: WrongClass.* to edge.public or nginx$"}},
		"another controller":        {edit(fresh, "nginx", "alb"), []string{"notice Ingress blog/new: OtherController"}},
		"a claim in the files":      {edit(fresh, "nginx", "blog.web") + claim, nil},
		"a missing Gateway":         {edit(route, "name: gw", "name: wg"), []string{"HTTPRoute blog/new: NoParent"}},
		"a private listener":        {edit(route, "Name: http", "Name: private"), []string{"HTTPRoute blog/new: NotAllowedByListeners"}},
	} {
		t.Run(name, func(t *testing.T) {
			report := ask(t, c, "blog", test.files)
			expect(t, report, test.want...)
			text := fmt.Sprint(report)
			if strings.Contains(text, "hidden") || !strings.Contains(test.files, "rival") && strings.Contains(text, "rival") {
				t.Errorf("the report names another team: %s", text)
			}
		})
	}
	expect(t, ask(t, c, "outsider", ingressOf("outsider/new", "new.test", "/", "")), "Ingress outsider/new: NamespaceNotAllowed")

	c.ForAdmin = true
	expect(t, c.Preview(Files{Objects: parse(t, ingressOf("blog/lender", "lent.test", "/", ""))}),
		"Ingress rival/hidden-borrower: HostNotGranted", "Ingress rival/hidden-borrower: RemovesPaths")
}

func TestLimitsCountTheRoutesThatAreNotTranslated(t *testing.T) {
	many := func(namespace string, count int) (manifests string) {
		for i := range count {
			manifests += ingressOf(fmt.Sprint(namespace, "/i", i), fmt.Sprint("h", i, ".", namespace, ".test"), "/", "")
		}
		return manifests
	}
	c := serve(t, parse(t, sharedClaim+teamOf("blog")+teamOf("edge")+many("edge", 100)), nil)
	claim := types.NamespacedName{Namespace: "edge", Name: "public"}
	used := c.Resolved.Routes.Requests[claim]["edge"].Bytes
	isOverLimit := func(count int) bool {
		return slices.ContainsFunc(ask(t, c, "blog", many("blog", count)).Findings, func(f Finding) bool { return f.Reason == cost.Reason })
	}
	c.Resolved.RoutesInput.Limits.Capacities[claim] = cost.Capacity{Bytes: used * 3 / 2, MemoryLimit: 64 << 20}
	if isOverLimit(20) || !isOverLimit(80) {
		t.Error("beside 100 Ingresses, 20 more must fit in a capacity for 150, and 80 more must not")
	}
	c.Resolved.RoutesInput.Limits = cost.Limits{Namespaces: map[string]int64{"blog": used / 10}}
	if !isOverLimit(20) {
		t.Error("the namespace's limit is not applied")
	}
}

func TestOtherTeamsRoutesAreNotTranslated(t *testing.T) {
	allocations := func(others int) float64 {
		var manifests strings.Builder
		for i := range others {
			manifests.WriteString(ingressOf(fmt.Sprint("rival/i", i), fmt.Sprint("h", i, ".test"), "/", ""))
			manifests.WriteString(routeOf(fmt.Sprint("rival/r", i), fmt.Sprint("r", i, ".test"), "/"))
		}
		c := serve(t, parse(t, sharedClaim+teamOf("blog")+teamOf("rival")+manifests.String()), nil)
		files := Files{Objects: parse(t, ingressOf("blog/a", "blog.test", "/", "")+routeOf("blog/b", "api.test", "/"))}
		return testing.AllocsPerRun(3, func() { c.Preview(files) })
	}
	if few, many := allocations(5), allocations(500); many > few*1.2 {
		t.Errorf("a preview makes %.0f allocations beside 10 routes, and %.0f beside 1,000", few, many)
	}
}

// The operator's answer comes from an excerpt of the cluster. It must equal what happens once the files are applied.
func TestAPreviewAgreesWithApplyingTheFiles(t *testing.T) {
	random := rand.New(rand.NewPCG(20, 1))
	pick := func(choices ...string) string { return choices[random.IntN(len(choices))] }
	object := func(namespace string) string {
		key := namespace + "/" + pick("a", "b", "c")
		host, path := pick("a.test", "www.a.test", "b.a.test", "*.a.test", "c.test", "*.test", "d.x"), pick("/", "/x")
		if random.IntN(4) == 0 {
			return routeOf(key, host, path)
		}
		const prefix = "nginx.ingress.kubernetes.io/"
		return ingressOf(key, host, path, pick("", "", "", snippet, `berth.dev/share-hosts-with: "blog,one,two"`,
			prefix+"server-alias: c.test", prefix+`from-to-www-redirect: "true"`, prefix+`canary: "true"`))
	}
	reasons := map[string]bool{}
	for round := range 300 {
		live := sharedClaim + teamOf("edge") + teamOf("blog") + teamOf("one") + teamOf("two")
		for range 8 {
			live += object(pick("edge", "blog", "one", "two"))
		}
		set := parse(t, live)
		c := serve(t, set, nil)
		record, _ := hosts.Record{}.Next(c.Resolved.Routes.HostOwners, c.Now)
		c = serve(t, set, record)
		written := object("blog") + object("blog")
		files := Files{Objects: parse(t, written)}
		report := c.Preview(files)

		for ref, each := range files.Objects {
			set[ref] = c.asApplied(each, set[ref])
		}
		applied := serve(t, set, record).Resolved
		var got, want []string
		for _, each := range slices.Concat(applied.Routes.Faults, applied.Gateways.Faults) {
			if files.has(each.Object) {
				want = append(want, fmt.Sprint(each.Object, each.Cause))
				reasons[each.Reason] = true
			}
		}
		for _, each := range report.Findings {
			isShadowed := each.Object.IsGatewayRoute() && each.Reason == ingress.ReasonPathConflict
			if files.has(each.Object) && each.Reason != findingClosesPaths && each.Reason != findingRemovesPaths && !isShadowed {
				got = append(got, fmt.Sprint(each.Object, each.Cause))
			}
		}
		if listOf(got) != listOf(want) {
			t.Fatalf("round %d: got %q\nwant %q\nfiles: %s\nlive: %s", round, got, want, written, strings.TrimPrefix(live, sharedClaim))
		}
	}
	if len(reasons) < 5 {
		t.Errorf("the rounds caused only these faults: %v", reasons)
	}
}
