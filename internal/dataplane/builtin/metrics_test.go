package builtin

import (
	"crypto/tls"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/berth-lb/berth/internal/base/objectref"
	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/routing/dispatch"
)

func TestMetrics(t *testing.T) {
	table := editRoute(tableTo(echo(t, "app")), func(route *routing.Route) {
		route.Source = objectref.Ref{Kind: objectref.Ingress, Namespace: "a", Name: "b"}
	})
	pair := labelledCert(t, "app", "app.test")
	table.Certificates = map[string]routing.Certificate{"a/tls": pair}
	r := newRig(t, table)
	for i := range 3 {
		r.get(fmt.Sprintf("https://app.test/unbounded%d", i))
		r.get(fmt.Sprintf("http://unbounded%d.test/", i))
		r.apply(table)
	}
	r.awaitMetric(`berth_proxy_requests_total{code="2xx",route="all",source="Ingress a/b"} 3`)
	r.awaitMetric(`berth_proxy_request_duration_seconds_bucket{route="all",source="Ingress a/b",le="60"} 3`)
	r.awaitMetric(`berth_proxy_requests_total{code="4xx",route="none",source=""} 3`)
	expiry := must(tls.X509KeyPair(pair.Chain, pair.Key)).Leaf.NotAfter.Unix()
	r.awaitMetric(fmt.Sprintf(`berth_proxy_certificate_expiry_timestamp_seconds{certificate="a/tls"} %g`, float64(expiry)))
	if strings.Contains(r.metrics(), "unbounded") {
		t.Error("a label came from a request")
	}
	r.apply(&routing.Table{Frontend: frontend()})
	if strings.Contains(r.metrics(), "Ingress a/b") {
		t.Error("a route's series outlived it")
	}
}

func TestAccessLog(t *testing.T) {
	endpoint := echo(t, "app")
	table := tableTo(endpoint)
	r := newRig(t, table)
	r.get("http://app.test/unlogged")
	table.AccessLog = true
	r.apply(table)
	const request = "GET /a?token=secret HTTP/1.1\r\nHost: app.test\r\nX-Request-ID: theirs\r\nUser-Agent: \"}\r\n\r\n"
	got := r.send(request).reply()
	eventually(t, "a line is logged", func() bool { return r.access.String() != "" })
	var line struct {
		ID, Client, Path, Route, Endpoint, UserAgent string
		Status, BytesSent                            int
	}
	if err := json.Unmarshal([]byte(r.access.String()), &line); err != nil {
		t.Fatalf("%v in %s", err, r.access.String())
	}
	id := got.header.Get(dispatch.RequestIDHeader)
	want := fmt.Sprintf(`{%s 127.0.0.1 /a all %s "} 200 %d}`, id, endpoint.Address, len(got.text))
	if len(id) != 32 || got.echoed.Header.Get(dispatch.RequestIDHeader) != id || fmt.Sprint(line) != want ||
		strings.Contains(r.access.String(), "secret") {
		t.Errorf("the client got ID %q and the backend %v; logged %s", id, got.echoed.Header, r.access.String())
	}
	table.TrustedProxies = loopback()
	r.apply(table)
	if got := r.send(request).reply(); got.echoed.Header.Get(dispatch.RequestIDHeader) != "theirs" {
		t.Errorf("a trusted proxy's ID became %q", got.echoed.Header.Get(dispatch.RequestIDHeader))
	}
}

func TestTheAdminPortIsNotServedThroughARoute(t *testing.T) {
	r := newRig(t, tableTo())
	admin := httptest.NewServer(r.AdminHandler())
	defer admin.Close()
	r.apply(tableTo(endpointAt(admin.Listener.Addr())))
	if got := r.get("http://app.test/metrics"); got.status != http.StatusForbidden {
		t.Errorf("got %d", got.status)
	}
}
