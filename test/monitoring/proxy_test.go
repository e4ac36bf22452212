package monitoring

import (
	"context"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"testing"
	"time"

	"github.com/berth-lb/berth/internal/base/objectref"
	"github.com/berth-lb/berth/internal/dataplane/builtin"
	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/test/certtest"
	"github.com/berth-lb/berth/test/monitoring/catalogue"
)

func TestProxyExportsWhatTheDocsList(t *testing.T) {
	backend := httptest.NewServer(http.NotFoundHandler())
	defer backend.Close()
	socket := must(net.Listen("tcp", "127.0.0.1:0"))
	engine := builtin.New(builtin.Options{
		Logger: slog.New(slog.DiscardHandler),
		Listen: func(routing.Listener) ([]net.Listener, error) { return []net.Listener{socket}, nil },
	})
	defer func() { _ = engine.Shutdown(context.Background()) }()
	endpoint := routing.Endpoint{Address: netip.MustParseAddrPort(backend.Listener.Addr().String())}
	table := &routing.Table{
		Frontend: routing.Frontend{Listeners: []routing.Listener{{Name: "http", Protocol: routing.HTTP, Port: 80}}},
		Routes:   map[string]routing.Route{},
		Backends: map[string]routing.Backend{"up": {Endpoints: []routing.Endpoint{endpoint}}, "empty": {}},
	}
	chain, key := certtest.New(t, "shop.test")
	table.Certificates = map[string]routing.Certificate{"shop/tls": {Hosts: []string{"shop.test"}, Chain: chain, Key: key}}
	for name := range table.Backends {
		table.Routes[name] = routing.Route{
			Path:     routing.PathMatch{Type: routing.PathPrefix, Value: "/" + name},
			Backends: []routing.WeightedBackend{{Name: name, Weight: 1}},
			Source:   objectref.Ref{Kind: objectref.Ingress, Namespace: "shop", Name: "store"},
		}
	}
	if err := engine.Apply(table); err != nil {
		t.Fatal(err)
	}
	for name := range table.Backends {
		response, err := backend.Client().Get("http://" + socket.Addr().String() + "/" + name)
		if err != nil {
			t.Fatal(err)
		}
		response.Body.Close()
	}
	// A request may be counted just after its reply is sent.
	listed := catalogue.Read(t, "Proxy")
	for deadline := time.Now().Add(30 * time.Second); ; time.Sleep(10 * time.Millisecond) {
		differences := listed.Differences(catalogue.Scrape(t, engine.AdminHandler()))
		if len(differences) == 0 {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("%q", differences)
		}
	}
}
