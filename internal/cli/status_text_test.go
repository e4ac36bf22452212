package cli

import (
	"strings"
	"testing"

	"github.com/berth-lb/berth/internal/inspect/doctor"
	"github.com/berth-lb/berth/internal/inspect/explain"
	"github.com/berth-lb/berth/internal/inspect/overview"
)

func TestARouteWithNoBackendRedirectsUnlessItIsDown(t *testing.T) {
	routes := []overview.Route{
		{Host: "www.shop.test", Path: "/", PathType: "Prefix", Health: overview.Healthy, RedirectTo: "301 to https://shop.test"},
		{Host: "shop.test", Path: "/", PathType: "Prefix", Health: overview.Down},
	}
	var out strings.Builder
	printStatus(&out, overview.Overview{LoadBalancers: []overview.LoadBalancer{{Ingresses: []overview.Ingress{{Routes: routes}}}}})
	for _, want := range []string{
		" www.shop.test/ (Prefix): redirects, 301 to https://shop.test\n", " shop.test/ (Prefix): no backend, answers 503\n",
	} {
		if !strings.Contains(out.String(), want) {
			t.Errorf("want %q in\n%s", want, &out)
		}
	}
}

func TestLongListsAreCutOffWithACount(t *testing.T) {
	var out strings.Builder
	expect := func(want string, maxLines int) {
		t.Helper()
		if !strings.Contains(out.String(), want) || strings.Count(out.String(), "\n") > maxLines {
			t.Errorf("want %q in at most %d lines, got\n%s", want, maxLines, &out)
		}
		out.Reset()
	}

	printProblems(&out, make([]string, 1000))
	expect("and 900 more\n", 101)

	var node statusNode
	newRouteLines(overview.LoadBalancer{Backends: []overview.Backend{{Endpoints: make([]overview.Endpoint, 1000)}}}).addEndpoints(&node, "")
	node.print(&out, "", "")
	expect("and 950 more; -o json lists all", 52)

	node = statusNode{}
	node.addFaults(make([]overview.Fault, 1000))
	node.print(&out, "", "")
	expect("and 950 more; -o json lists all", 52)

	explainPrinter{out: &out}.printBackend(explain.Backend{Endpoints: make([]explain.Endpoint, 1000)}, false)
	expect("and 950 more; -o json lists all", 52)

	printDoctorText(&out, doctor.Report{Findings: make([]doctor.Finding, 1000)})
	expect("and 900 more; -o json lists all\n\nProblems: 0. Warnings: 1000.", 403)
}
