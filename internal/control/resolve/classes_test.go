package resolve_test

import (
	"strings"
	"testing"
	"time"

	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/control/resolve"
	"github.com/berth-lb/berth/internal/control/snapshot"
	"github.com/berth-lb/berth/internal/control/translate/ingress"
)

func TestOnlyANearMissOfAClassIsAFault(t *testing.T) {
	var w snapshot.Snapshot
	versions(t, &w.Classes, `{metadata: {name: builtin}}`)
	versions(t, &w.Classes, `{metadata: {name: nginx}, spec: {provider: nginx}}`)
	versions(t, &w.Pools, `{metadata: {name: lan}, spec: {addresses: [192.0.2.1-192.0.2.9]}}`)
	versions(t, &w.LoadBalancers, `{metadata: {name: loadbalancerclaim.shop.web, labels: {app.kubernetes.io/managed-by: berth}},
  spec: {addresses: [192.0.2.1], claimRef: {namespace: shop, name: web}}}`)
	versions(t, &w.Claims, `{metadata: {namespace: shop, name: web}, spec: {className: builtin}}`)
	versions(t, &w.Claims, `{metadata: {namespace: shop, name: web2}, spec: {className: absent}}`)
	versions(t, &w.IngressClasses, `{metadata: {name: shop.www}, spec: {controller: example.com/other}}`)
	resolver := resolve.NewResolver(namespace)
	faults := func() []fault.Fault {
		snap := w
		return resolver.Cluster(&snap, nil, time.Unix(1000, 0)).Routes.Faults
	}
	setIngress := func(namespace, class, status string) {
		w.Ingresses = nil
		versions(t, &w.Ingresses, `{metadata: {namespace: `+namespace+`, name: i, annotations: {kubernetes.io/ingress.class: "`+class+`"}},
  status: {loadBalancer: {ingress: [`+status+`]}}}`)
	}

	const rightName, ownClaim = "set annotation kubernetes.io/ingress.class to shop.web", "to blog.NAME after you create a claim"
	for _, test := range []struct{ namespace, class, remedy string }{
		{"shop", "shop.wbe", rightName}, {"shop", "Shop.Web", rightName}, {"shop", "shop/web", rightName},
		{"shop", "shop-web", rightName}, {"shop", "web", rightName}, {"shop", "web.shop", rightName},
		{"shop", "builtin", rightName}, {"shop", "berth", rightName}, {"shop", "shopweb", rightName},
		{"blog", "shop-web", ownClaim}, {"blog", "shop.wbe", ownClaim}, {"blog", "builtin", ownClaim},
		{"blog", "web", ""}, {"shop", "", ""}, {"shop", "nginx", ""}, {"shop", "alb", ""},
		{"shop", "shop.www", ""},  // This is another controller's IngressClass.
		{"shop", "shop.web2", ""}, // This claim has no load balancer yet.
	} {
		setIngress(test.namespace, test.class, "")
		got := faults()
		switch {
		case test.remedy == "" && len(got) == 0:
		case test.remedy == "" || len(got) != 1 || got[0].Reason != ingress.ReasonWrongClass || !strings.Contains(got[0].Remedy, test.remedy):
			t.Errorf("%+v: got %v", test, got)
		case test.namespace == "blog" && strings.Contains(got[0].Message(), "shop.web"):
			t.Errorf("%+v: the fault names a class that the namespace may not use: %v", test, got)
		}
	}

	setIngress("shop", "web", "{ip: 198.51.100.1}")
	if got := faults(); len(got) > 0 {
		t.Errorf("an Ingress that another controller has given an address has %v", got)
	}
	setIngress("shop", "web", "")
	before := faults()
	versions(t, &w.IngressClasses, `{metadata: {name: web}, spec: {controller: example.com/other}}`)
	if after := faults(); len(before) != 1 || len(after) > 0 {
		t.Errorf("got %v before the IngressClass existed, and %v afterwards", before, after)
	}
}

func TestAServiceThatNothingServesIsExplained(t *testing.T) {
	const (
		lan       = `{metadata: {name: lan}, spec: {addresses: [192.0.2.1-192.0.2.9]`
		byDefault = lan + `, defaultForServices: true`
		elsewhere = `, namespaceSelector: {matchLabels: {a: b}}`
		ours      = `}, spec: {type: LoadBalancer, ipFamilies: [IPv4], loadBalancerClass: berth.dev/berth}}`
		classless = `}, spec: {type: LoadBalancer, ipFamilies: [IPv4]}`
	)
	for _, test := range []struct{ pool, service, want string }{
		{"", classless + "}", "create one with defaultForServices"},
		{"", ours, "no AddressPool serves namespace shop"},
		{lan + "}}", classless + "}", "set defaultForServices: true on one of: lan"},
		{lan + ", autoAssign: false}}", ours, "name a pool"},
		{byDefault + ", autoAssign: false}}", classless + "}", "name a pool"},
		{byDefault + elsewhere + "}}", classless + "}", "add the namespace to the namespaceSelector"},
		{lan + "}}", strings.Replace(ours, "berth.dev/berth", "berth", 1), "create it with spec.loadBalancerClass: berth.dev/berth"},
		{lan + "}}", strings.Replace(ours, "berth.dev/berth", "lan", 1), `its loadBalancerClass is "lan"`},
		{lan + "}}", strings.Replace(ours, "berth.dev/berth", "metallb.io/metallb", 1), ""},
		{lan + "}}", classless + ", status: {loadBalancer: {ingress: [{hostname: lb.test}]}}}", ""},
		{lan + "}}", ", finalizers: [service.kubernetes.io/load-balancer-cleanup]" + classless + "}", ""},
		{byDefault + "}}", classless + "}", ""},
	} {
		var w snapshot.Snapshot
		versions(t, &w.Pools, test.pool)
		versions(t, &w.Services, `{metadata: {namespace: shop, name: db`+test.service)
		planned := resolve.Cluster(&w, namespace, nil, time.Unix(1000, 0)).Plan
		var got []string
		for _, each := range planned.IgnoredServices {
			got = append(got, each.Problem.Message())
		}
		for _, each := range planned.Services {
			if each.Problem != nil && !each.Problem.Waiting {
				got = append(got, each.Problem.Message())
			}
		}
		if len(got) != min(len(test.want), 1) || !strings.Contains(strings.Join(got, ""), test.want) {
			t.Errorf("%+v: got %q", test, got)
		}
	}

	var w snapshot.Snapshot
	versions(t, &w.Services, `{metadata: {namespace: shop, name: new`+classless+"}")
	versions(t, &w.Services, `{metadata: {namespace: shop, name: old`+classless+", status: {loadBalancer: {ingress: [{ip: 198.51.100.1}]}}}")
	if got := resolve.Cluster(&w, namespace, nil, time.Unix(1000, 0)).Plan.IgnoredServices; len(got) != 1 || !got[0].HasOtherController {
		t.Errorf("beside another controller, got %+v", got)
	}
}
