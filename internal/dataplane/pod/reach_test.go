package pod

import (
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"testing"

	"github.com/berth-lb/berth/internal/feed/reachapi"
	"github.com/berth-lb/berth/internal/routing"
)

func TestAProxyDialsOnlyItsOwnEndpoints(t *testing.T) {
	own, other := httptest.NewServer(http.NotFoundHandler()), httptest.NewServer(http.NotFoundHandler())
	defer own.Close()
	defer other.Close()
	// A client's port refuses connections, and no other program can listen there.
	client, err := net.Dial("tcp", own.Listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	places := []string{own.Listener.Addr().String(), client.LocalAddr().String(), other.Listener.Addr().String()}
	index := newEndpointIndex()
	h := newReachHandler(index)
	index.update(routing.Delta{Backends: map[string]*routing.Backend{"app": {Endpoints: []routing.Endpoint{
		{Address: netip.MustParseAddrPort(places[0])}, {Address: netip.MustParseAddrPort(places[1])},
	}}}})
	for query, want := range map[string]string{
		"": "[]\n",
		"?endpoint=" + strings.Join(places, "&endpoint="): `["Connected","Refused","Unknown"]` + "\n",
	} {
		answer := httptest.NewRecorder()
		h.wrap(nil).ServeHTTP(answer, httptest.NewRequest(http.MethodGet, reachapi.Path+query, nil))
		if answer.Body.String() != want {
			t.Errorf("%s: got %q, want %q", query, answer.Body, want)
		}
	}
}
