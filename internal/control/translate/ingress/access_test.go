package ingress

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/routing/match"
)

// shopInput has an Ingress with no access rule for all of shop.test, and a newer Ingress for one path.
// The newer Ingress has the annotations, which are written in YAML. NGINX/ in them means ingress-nginx's prefix.
func shopInput(t *testing.T, annotations, path string) Input {
	const manifests = `{kind: Target, metadata: {namespace: a, name: web}, classless: true, defaultBackend: {name: app, port: {number: 80}},
  listeners: [{name: https, protocol: HTTPS, port: 443}, {name: db, protocol: TCP, port: 5432}],
  listenerBackends: {db: {name: app, port: {number: 80}}}}
---
{kind: Service, metadata: {namespace: a, name: app}, spec: {ports: [{port: 80}]}}
---
{kind: Ingress, metadata: {namespace: a, name: first}, spec: {rules: [{host: shop.test, http: {paths: [
  {path: /, backend: {service: {name: app, port: {number: 80}}}}, {path: /twin, backend: {service: {name: app, port: {number: 80}}}}]}}]}}
---
{kind: Ingress, metadata: {namespace: a, name: second, annotations: {%s}}, spec: {rules: [{host: shop.test, http: {paths: [
  {path: %q, backend: {service: {name: app, port: {number: 80}}}}]}}]}}`
	return load(t, fmt.Sprintf(manifests, strings.ReplaceAll(annotations, "NGINX/", "nginx.ingress.kubernetes.io/"), path))
}

// stateOfPath reports whether the route for a request to shop.test is open, protected or closed.
func stateOfPath(in Input, result Result, path string) string {
	routes := result.Tables[in.Targets[0].Claim].Routes
	name, _ := match.CompileIngress(routes).Match("shop.test", path)
	return stateOfRoute(routes[name])
}

func stateOfRoute(route routing.Route) string {
	switch {
	case len(route.Backends) == 0:
		return "closed"
	case slices.ContainsFunc(route.Filters, routing.Filter.IsAccessRule):
		return "protected"
	}
	return "open"
}

func hasClosingFault(result Result, reason string) bool {
	return slices.ContainsFunc(result.Faults, func(f fault.Fault) bool { return f.Reason == reason && f.Closes })
}

func TestAMisspeltAccessAnnotationCloses(t *testing.T) {
	for _, key := range []string{
		"berth.dev/source-range", "berth.dev/sourceRanges", "berth.dev/source_ranges", "berth.dev/sourec-ranges", "berth.dev/allowlist",
		"berth.dev/whitelist-source-range", "berth.dev/allowed-cidrs", "berth.dev/auth-url", "berth.dev/basic-auth",
		"berth.io/source-ranges", "breth.dev/source-ranges", "berth/source-ranges", "ingress.berth.dev/source-ranges", "Berth.dev/source-ranges",
		"berth.dev.source-ranges", "berth.dev-source-ranges", "source-ranges", "bert.dev/source-range",
	} {
		in := shopInput(t, key+": 192.0.2.0/24", "/admin")
		result := Translate(in)
		got := stateOfPath(in, result, "/admin")
		if got != "closed" || !hasClosingFault(result, ReasonMisspeltAccessRule) || len(result.Faults) != 1 {
			t.Errorf("%s: the route is %s, with faults %v", key, got, result.Faults)
		}
		access := ReadAccess(RouteAnnotations(map[string]string{key: "192.0.2.0/24"}))
		if access.Fault == nil || !strings.Contains(access.Fault.Message(), key) {
			t.Errorf("%s: another kind of route has the fault %q", key, access.Fault)
		}
	}
	in := shopInput(t, `berth.dev/tls-passthrough: "true", berth.dev/source-range: 192.0.2.0/24`, "/")
	if got := stateOfRoute(Translate(in).Tables[in.Targets[0].Claim].Routes["shop.test Passthrough"]); got != "closed" {
		t.Errorf("the passthrough route is %s", got)
	}
}

func TestOtherAnnotationsCloseNothing(t *testing.T) {
	for key, value := range map[string]string{
		"berth.dev/idle-timout": "1s", "berth.dev/allow-calls-from": "a", "berth.dev/auth-url-ca-secret": "ca", "berth.dev/resources": "a",
		"haproxy.org/allowlist": "a", "north.dev/author": "a", "description": "a", "example.com/source-ranges": "a",
		"nginx.ingress.kubernetes.io/backend-protocol": "HTTP", "nginx.ingress.kubernetes.io/enable-modsecurity": "false",
		"nginx.ingress.kubernetes.io/configuration-snippet": "", "nginx.ingress.kubernetes.io/limit-rps": "1",
	} {
		if access := ReadAccess(map[string]string{key: value}); access.Restricts() {
			t.Errorf("%s is taken for an access rule: %+v", key, access)
		}
	}
}

func TestAProtectedPathsRequestsReachNoOpenRoute(t *testing.T) {
	const accessRule = "berth.dev/source-ranges: 192.0.2.0/24, "
	for _, test := range []struct{ annotations, path, request string }{
		{`NGINX/use-regexp: "true"`, "/admin/.*", "/admin/users"},
		{`NGINX/use_regex: "true"`, "/admin", "/Administrators"},
		{`NGINX/enable-regex: "true"`, "/v./admin", "/v1/admin"},
		{`nginx.ingress.kubernetes.oi/use-regex: "true"`, "/admin", "/ADMIN"},
		{`NGINX/use-regex: "ture"`, "/admin", "/admin-panel"},
		{`NGINX/use-regex: ""`, "/(admin|ops)", "/ops"},
		{`NGINX/use-regex: "true", berth.dev/replace-prefix: /`, "/admin/.+", "/admin/users"},
		{`NGINX/rewrite-targt: /$2`, "/admin(/|$)(.*)", "/admin/users"},
		{``, "/admin/*", "/admin/users"},
		{``, "/admin/(?!public)", "/admin/users"},
		{``, "/admin/?(.*)", "/admin"},
		{``, "/admin?debug=1", "/admin"},
		{``, "/x/../admin", "/admin"},
		{``, "admin", "/admin"},
		{`NGINX/use-regex: "true"`, "^/admin", "/admin"},
		{`NGINX/use-regex: "true"`, "/admin(?!x)|(/ops)", "/ops"},
		{``, "/twin", "/twin"},
	} {
		in := shopInput(t, accessRule+test.annotations, test.path)
		result := Translate(in)
		reported := hasClosingFault(result, ReasonGuardedPathClosed) || hasClosingFault(result, ReasonInvalidPath)
		if got := stateOfPath(in, result, test.request); got != "closed" || !reported {
			t.Errorf("%+v: the request's route is %s, with faults %v", test, got, result.Faults)
		}
		in = shopInput(t, test.annotations, test.path)
		if got := stateOfPath(in, Translate(in), test.request); got != "open" {
			t.Errorf("%+v: without the access rule, the request's route is %s", test, got)
		}
	}
}

func TestALiteralProtectedPathIsStillServed(t *testing.T) {
	const accessRule = "berth.dev/source-ranges: 192.0.2.0/24, "
	for annotations, other := range map[string]string{``: "closed", `NGINX/use-regex: "false"`: "open"} {
		in := shopInput(t, accessRule+annotations, "/items(1)")
		result := Translate(in)
		got := []string{stateOfPath(in, result, "/items(1)"), stateOfPath(in, result, "/items1"), stateOfPath(in, result, "/shop")}
		if !slices.Equal(got, []string{"protected", other, "open"}) || (len(result.Faults) == 0) != (other == "open") {
			t.Errorf("with %q the routes are %v, with faults %v", annotations, got, result.Faults)
		}
	}
}

func TestAClaimsAccessAnnotationAppliesToAllItsRoutesAndListeners(t *testing.T) {
	for key, want := range map[string]string{"berth.dev/source-ranges": "protected", "berth.dev/source-range": "closed"} {
		in := shopInput(t, "", "/admin")
		in.Targets[0].Access = ReadAccess(map[string]string{key: "192.0.2.0/24"})
		result := Translate(in)
		table := result.Tables[in.Targets[0].Claim]
		for name, route := range table.Routes {
			if got := stateOfRoute(route); got != want {
				t.Errorf("%s: route %q is %s", key, name, got)
			}
		}
		if len(table.Routes) != 4 || table.Listeners[1].Backend != "" || !hasClosingFault(result, ReasonInvalidAccessRule) {
			t.Errorf("%s: got faults %v and table\n%s", key, result.Faults, table)
		}
	}
}

func FuzzCoveringRegexMatchesAllThatThePathDoes(f *testing.F) {
	for _, seed := range [][2]string{{"/admin/?(.*)", "/admin"}, {"/a|(/b)", "/b"}, {"/a[(]|/b", "/b"}, {"/é*", "/"}, {"/a{0}b", "/b"}} {
		f.Add(seed[0], seed[1])
	}
	f.Fuzz(func(t *testing.T, path, request string) {
		cover, err := routing.CompilePath(coveringRegex(path))
		if err != nil {
			t.Fatalf("the cover of %q: %v", path, err)
		}
		expression, err := routing.CompilePath(path)
		if err == nil && strings.HasPrefix(request, "/") && expression.MatchString(request) && !cover.MatchString(request) {
			t.Errorf("%q matches %q, and its cover %q does not", path, request, cover)
		}
	})
}
