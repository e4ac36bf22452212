package gateway

import (
	"fmt"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/types"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/berth-lb/berth/internal/base/objectref"
	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/routing/match"
)

const everyListener = `Gateway shop/web {metadata: {annotations: {%s}}, spec: {gatewayClassName: berth, infrastructure: {annotations: {%s}},
  allowedListeners: {namespaces: {from: Same}}, listeners: [
  {name: http, port: 80, protocol: HTTP}, {name: tls, port: 443, protocol: TLS, tls: {mode: Passthrough}},
  {name: tcp, port: 5432, protocol: TCP}, {name: udp, port: 53, protocol: UDP}]}}
`

func translated(t *testing.T, objects string) (Result, *routing.Table) {
	t.Helper()
	result, _ := mustLoad(t, objects, certificateReplacer(t)).translate()
	return result, result.Tables[types.NamespacedName{Namespace: "shop", Name: "web"}]
}

func TestAnAccessAnnotationIsAppliedOrClosesEveryKindOfRoute(t *testing.T) {
	const ranges = "berth.dev/source-ranges: 192.0.2.0/24"
	for kind, port := range map[string]int{
		objectref.HTTPRoute: 80, objectref.GRPCRoute: 80, objectref.TLSRoute: 80, objectref.TCPRoute: 80, objectref.UDPRoute: 53,
	} {
		for annotation, applied := range map[string]bool{
			ranges:                                  true,
			"berth.dev/source-ranges: 192.0.2.1/24": false,
			"berth.dev/source-range: 192.0.2.0/24":  false,
			"berth.io/source-ranges: 192.0.2.0/24":  false,
			"nginx.ingress.kubernetes.io/whitelist-source-range: 192.0.2.0/24":     false,
			"nginx.ingress.kubernetes.io/auth-url: http://auth":                    false,
			"service.beta.kubernetes.io/load-balancer-source-ranges: 192.0.2.0/24": false,
		} {
			for _, on := range [][3]string{{annotation, "", ""}, {"", annotation, ""}, {"", "", annotation}} {
				objects := fmt.Sprintf(everyListener+"%s shop/store {metadata: {annotations: {%s}}, spec: {parentRefs: [{name: web}], "+
					"rules: [{backendRefs: [{name: app, port: %d}]}]}}", on[0], on[1], kind, on[2], port)
				result, table := translated(t, objects)
				if len(table.Routes) != 1 {
					t.Fatalf("%s\ngives\n%s", objects, table)
				}
				for _, route := range table.Routes {
					protected := len(route.Filters) == 1 && route.Filters[0].SourceRanges != nil
					if protected != applied || route.IsClosed() == applied {
						t.Errorf("%s\ngives\n%s", objects, table)
					}
				}
				key, _, _ := strings.Cut(annotation, ":")
				told := len(result.Faults) == 1 && result.Faults[0].Closes && strings.Contains(result.Faults[0].Message(), key)
				if told == applied {
					t.Errorf("%s\nhas faults %v", objects, result.Faults)
				}
			}
		}
	}
}

func TestTheStatusSaysWhatBecameOfARoutesAnnotations(t *testing.T) {
	const objects = everyListener + `ListenerSet shop/more {metadata: {annotations: {berth.dev/source-ranges: 10.0.0.0/8}},
  spec: {parentRef: {name: web}, listeners: [{name: more, port: 81, protocol: HTTP}]}}
HTTPRoute shop/store {metadata: {annotations: {%s}},
  spec: {parentRefs: [{kind: ListenerSet, name: more}], rules: [{backendRefs: [{name: app, port: 80}]}]}}`
	for annotations, want := range map[string]string{
		`berth.dev/source-ranges: 10.1.0.0/16, nginx.ingress.kubernetes.io/limit-rps: "1", example.com/other: a`: "True: " +
			"the route is attached; it admits only the clients in annotation berth.dev/source-ranges of the HTTPRoute and of the ListenerSet; " +
			"these annotations have no effect on the route: nginx.ingress.kubernetes.io/limit-rps",
		`berth.dev/source-range: 10.1.0.0/16`: `False: the HTTPRoute's annotation "berth.dev/source-range" cannot be applied, ` +
			"so no traffic is let through: the key looks like an access rule, but Berth has no annotation of that name; " +
			"use berth.dev/source-ranges instead, or remove the annotation",
	} {
		result, _ := translated(t, fmt.Sprintf(objects, "", "", annotations))
		got := ""
		for _, update := range result.StatusUpdates(nil, now()) {
			if route, is := update.Next.(*gatewayv1.HTTPRoute); is {
				condition := meta.FindStatusCondition(route.Status.Parents[0].Conditions, accepted)
				got = string(condition.Status) + ": " + condition.Message
			}
		}
		if got != want {
			t.Errorf("got  %s\nwant %s", got, want)
		}
	}
}

func TestAProtectedRoutesUnusableMatchLeavesNothingToAnOpenRoute(t *testing.T) {
	for _, condition := range []string{
		`{path: {type: RegularExpression, value: "/admin/(?!public).*"}}`,
		`{path: {value: "/admin/users?debug"}}`,
		`{path: {value: /}, headers: [{type: RegularExpression, name: role, value: "(?=admin)"}]}`,
	} {
		_, table := translated(t, fmt.Sprintf(everyListener, "", "")+`
HTTPRoute shop/open {spec: {parentRefs: [{name: web}], rules: [{backendRefs: [{name: app, port: 80}]}]}}
HTTPRoute shop/admin {metadata: {annotations: {berth.dev/source-ranges: 192.0.2.0/24}},
  spec: {parentRefs: [{name: web}], rules: [{matches: [`+condition+`], backendRefs: [{name: app, port: 80}]}]}}`)
		listener := match.Compile(table).Find(80, routing.HTTP, "shop.test")
		meant := listener.MatchRequest(&match.Request{Path: "/admin/users", Header: everyHeader("admin")}).Route
		other, _ := listener.Match("", "/shop")
		if meant == nil || !meant.IsClosed() || table.Routes[other].IsClosed() {
			t.Errorf("%s gives\n%s", condition, table)
		}
	}
}

func TestAProtectedRouteWithTooManyCombinationsLeavesNothingToAnOpenRoute(t *testing.T) {
	var hostnames []string
	for i := range 65 {
		hostnames = append(hostnames, fmt.Sprintf("h%d.test", i))
	}
	_, table := translated(t, fmt.Sprintf(everyListener, "", "")+`
HTTPRoute shop/open {spec: {parentRefs: [{name: web}], rules: [{backendRefs: [{name: app, port: 80}]}]}}
HTTPRoute shop/admin {metadata: {annotations: {berth.dev/source-ranges: 192.0.2.0/24}}, spec: {parentRefs: [{name: web}],
  hostnames: [`+strings.Join(hostnames, ",")+`], rules: [{matches: [`+strings.Repeat("{path: {value: /admin}},", 64)+`]}]}}`)
	listener := match.Compile(table).Find(80, routing.HTTP, "h1.test")
	protected, _ := listener.Match("h1.test", "/admin")
	other, _ := listener.Match("other.test", "/admin")
	if !table.Routes[protected].IsClosed() || table.Routes[other].IsClosed() {
		t.Errorf("the protected host goes to %q, and another host to %q", protected, other)
	}
}

type everyHeader string

func (h everyHeader) Lookup(string) (string, bool) { return string(h), true }
