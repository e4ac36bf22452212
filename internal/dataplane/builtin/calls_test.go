package builtin

import (
	"context"
	"net/http"
	"net/netip"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/berth-lb/berth/internal/routing"
)

// callee is a server that the name callee.test resolves to. It counts the requests for /shop apart from all others.
type callee struct {
	address                  netip.AddrPort
	fromShop, fromAnyoneElse atomic.Int32
}

func newCallee(t *testing.T) *callee {
	c := &callee{}
	c.address = endpointOf(t, func(_ http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/shop" {
			c.fromShop.Add(1)
		} else {
			c.fromAnyoneElse.Add(1)
		}
	}).Address
	return c
}

func (c *callee) options() Options {
	return Options{Resolve: func(context.Context, string) ([]netip.Addr, error) { return []netip.Addr{c.address.Addr()}, nil }}
}

func (c *callee) name(caller string) *routing.ExternalName {
	return &routing.ExternalName{Host: "callee.test", Port: c.address.Port(), Caller: caller}
}

// inCluster returns a copy of the table in which the callee's address is inside the cluster, and is granted to these namespaces.
func (c *callee) inCluster(table *routing.Table, granted ...string) *routing.Table {
	next := *table
	next.Cluster = &routing.Cluster{Addresses: routing.AddressSet{}, TCP: map[string][]netip.AddrPort{}}
	next.Cluster.Addresses.Set(c.address.Addr(), true)
	for _, namespace := range granted {
		next.Cluster.TCP[namespace] = []netip.AddrPort{c.address}
	}
	return &next
}

func TestAnExternalNameLeadsIntoTheClusterOnlyByAGrant(t *testing.T) {
	c := newCallee(t)
	table := editBackend(tableTo(), func(b *routing.Backend) {
		b.External, b.Check = c.name("shop"), &routing.HealthCheck{Path: "/health", Interval: time.Millisecond}
	})
	r := newRigWith(t, c.inCluster(table, "blog"), c.options())
	eventually(t, "the log says why", func() bool {
		return r.get("http://app.test/shop").status == 503 && strings.Contains(r.logs.String(), "that namespace shop may not call")
	})
	if got := c.fromShop.Load() + c.fromAnyoneElse.Load(); got != 0 {
		t.Fatalf("%d requests or health checks arrived with no grant", got)
	}
	outside := *table
	outside.Cluster = &routing.Cluster{}
	for _, step := range []struct {
		name  string
		table *routing.Table
		want  int
	}{
		{"granted", c.inCluster(table, "shop"), 200},
		{"the grant is taken back", c.inCluster(table), 503},
		{"granted to all", c.inCluster(table, routing.AnyCaller), 200},
		{"outside the cluster", &outside, 200},
		{"a pod takes the address", c.inCluster(table), 503},
	} {
		r.apply(step.table)
		if got := r.get("http://app.test/shop").status; got != step.want {
			t.Errorf("%s: got %d, want %d", step.name, got, step.want)
		}
	}
}

func TestNamespacesThatShareAURLDoNotShareItsGrant(t *testing.T) {
	host := routing.Literal("callee.test")
	for name, test := range map[string]struct {
		filter  func(caller string) routing.Filter
		refused int
	}{
		"auth": {func(caller string) routing.Filter {
			auth := &routing.ExternalAuth{Backend: "url", Caller: caller, Host: host, Target: routing.Literal("/" + caller)}
			return routing.Filter{Authentication: &routing.Authentication{External: auth}}
		}, 500},
		"mirror": {func(caller string) routing.Filter {
			return routing.Filter{Mirror: &routing.Mirror{Backend: "url", Caller: caller, Host: host, Target: routing.Literal("/" + caller)}}
		}, 200},
	} {
		t.Run(name, func(t *testing.T) {
			c, table := newCallee(t), tableTo(echo(t, "app"))
			table.Backends["url"] = routing.Backend{External: c.name("")}
			for _, caller := range []string{"shop", "blog"} {
				route := routeTo("/"+caller, "app")
				route.Filters = []routing.Filter{test.filter(caller)}
				table.Routes[caller] = route
			}
			r := newRigWith(t, c.inCluster(table, "shop"), c.options())
			eventually(t, "the granted namespace has called 20 times", func() bool {
				if got := r.get("http://app.test/blog").status; got != test.refused {
					t.Fatalf("the namespace with no grant got %d", got)
				}
				return r.get("http://app.test/shop").status == 200 && c.fromShop.Load() >= 20
			})
			if got := c.fromAnyoneElse.Load(); got != 0 {
				t.Errorf("%d calls arrived with no grant", got)
			}
		})
	}
}
