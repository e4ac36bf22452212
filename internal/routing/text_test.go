package routing

import (
	"net/netip"
	"testing"

	"github.com/berth-lb/berth/internal/base/objectref"
)

func TestTableString(t *testing.T) {
	table := &Table{
		Frontend: Frontend{Listeners: []Listener{
			{Name: "web", Protocol: HTTP, Port: 80, ProxyProtocol: true}, {Name: "dns", Protocol: UDP, Port: 53},
		}, DefaultCertificateNames: []string{"192.0.2.1"}},
		Routes: map[string]Route{
			"1": {
				Host:     "h",
				Path:     PathMatch{PathExact, "/a\nb"},
				Backends: []WeightedBackend{{Name: "x", Weight: 3}, {Name: "y", Weight: 1}},
				Source:   objectref.Ref{Kind: objectref.Ingress, Namespace: "a", Name: "b"},
			},
			"2": {Path: PathMatch{Type: PathFallback}, Filters: []Filter{{RequestHeaders: &HeaderChanges{Set: []Header{{"Token", "secret"}}}}, {}}},
		},
		Backends:     map[string]Backend{"x": {Endpoints: []Endpoint{{netip.MustParseAddrPort("192.0.2.2:80"), true}}}},
		Certificates: map[string]Certificate{"good": {[]string{"h"}, []byte("CHAIN"), []byte("KEY")}, "bad": {Hosts: []string{"i"}}},
	}
	const want = `listener web HTTP 80 [proxy protocol]
listener dns UDP 53 -> none
default names 192.0.2.1
route h Exact "/a\nb" -> x*3 y (Ingress a/b)
route * Fallback -> requestHeaders[+Token] -> unknown -> none
backend x -> 192.0.2.2:80(last resort)
certificate bad for i (broken)
certificate good for h
`
	if got := table.String(); got != want {
		t.Errorf("got\n%swant\n%s", got, want)
	}
}
