package standalone

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"k8s.io/apimachinery/pkg/types"

	"github.com/berth-lb/berth/internal/standalone/manifest"
)

// tcpClaimYAML returns a claim with one TCP listener on 127.0.0.9, and a health-checked Service with these endpoints.
func tcpClaimYAML(listenerPort, backendPort int, addressType string, endpoints ...string) string {
	return fmt.Sprintf(`---
{apiVersion: berth.dev/v1, kind: LoadBalancerClaim, metadata: {name: api}, spec: {addresses: [127.0.0.9],
  listeners: [{name: api, protocol: TCP, port: %d, backend: {service: {name: api, port: {number: 1}}}}]}}
---
{apiVersion: v1, kind: Service, metadata: {name: api, annotations: {berth.dev/health-check: "http:/"}}, spec: {ports: [{port: 1}]}}
---
{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, metadata: {name: api, labels: {kubernetes.io/service-name: api}},
  addressType: %s, ports: [{port: %d}], endpoints: [{addresses: [%s]}]}
`, listenerPort, addressType, backendPort, strings.Join(endpoints, ", "))
}

func TestEndpointNamesFollowDNSAndSurviveItsOutage(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.state = t.TempDir()
	var record atomic.Value
	record.Store("")
	r.lookUp = func(context.Context, string) ([]netip.Addr, error) {
		address, err := netip.ParseAddr(record.Load().(string))
		return []netip.Addr{address}, err
	}
	port := startTextBackend(t, "api")
	files := tcpClaimYAML(80, port, "FQDN", "cp.test")
	r.write("api.yaml", files)
	r.start()
	r.expect("claim default/api: serving on tcp://127.0.0.9:80",
		"cannot resolve cp.test: DNS does not answer; fix the name or DNS (until then, the endpoint is left out)")

	// Nothing listens on the first address.
	record.Store("127.0.0.77")
	r.expect("fixed: api.yaml:7: EndpointSlice default/api",
		fmt.Sprintf("endpoint 127.0.0.77:%d of default/api:1/TCP fails its health check", port))
	record.Store("127.0.0.1")
	r.expect("fixed: api.yaml:2: claim default/api")
	r.wantAnswer("127.0.0.9:80", "a.test", "200 api")
	r.stop()

	// A start with the file broken must not forget the name.
	record.Store("")
	r.write("api.yaml", "[")
	r.start()
	r.expect("leaving out api.yaml")
	r.write("api.yaml", files)
	r.expect("Berth keeps using 127.0.0.1")
	r.wantAnswer("127.0.0.9:80", "a.test", "200 api")

	r.write("api.yaml", tcpClaimYAML(80, port, "IPv4", "127.0.0.1"))
	r.expect("read api.yaml")
	if state, err := os.ReadFile(filepath.Join(r.state, stateFileName)); err != nil || strings.Contains(string(state), "cp.test") {
		t.Errorf("a name that no file uses was kept (%v): %s", err, state)
	}
}

func TestALookupGivesUsableAddressesOrAFailure(t *testing.T) {
	for _, c := range []struct {
		found []string
		err   error
		want  string
	}{
		{found: []string{"192.0.2.2", "::ffff:192.0.2.1", "fe80::1%eth0", "192.0.2.2"}, want: "192.0.2.1, 192.0.2.2"},
		{found: []string{"0.0.0.0", "224.0.0.1"}, want: "the name has only link-local, multicast or unspecified addresses"},
		{err: &net.DNSError{IsNotFound: true}, want: "DNS has no such name"},
		{err: errors.New("read udp 192.0.2.1:40123: timeout"), want: "DNS does not answer"},
	} {
		r := dnsResolver{lookUp: func(context.Context, string) ([]netip.Addr, error) { return addresses(c.found...), c.err }}
		if a := r.query(t.Context(), "cp.test"); joinAddresses(a.addresses)+a.failure != c.want {
			t.Errorf("%v, %v gave %+v, want %s", c.found, c.err, a, c.want)
		}
	}
}

func TestATableFromFilesListsNoClusterAddresses(t *testing.T) {
	const text = `
{apiVersion: berth.dev/v1, kind: LoadBalancerClass, metadata: {name: builtin}, spec: {provider: builtin, allowExternalName: true}}
---
{apiVersion: berth.dev/v1, kind: LoadBalancerClaim, metadata: {name: web, namespace: shop}, spec: {addresses: [127.0.0.1]}}
---
{apiVersion: v1, kind: Service, metadata: {name: ext, namespace: shop}, spec: {type: ExternalName, externalName: db.example.net}}
---
{apiVersion: v1, kind: Service, metadata: {name: db, namespace: other}, spec: {clusterIP: 10.96.0.7, ports: [{port: 80}]}}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: store, namespace: shop}
spec: {ingressClassName: shop.web, defaultBackend: {service: {name: ext, port: {number: 80}}}}
`
	set, err := manifest.Load([]string{"-"}, strings.NewReader(text))
	if err != nil {
		t.Fatal(err)
	}
	_, resolved := Resolve(set)
	table := resolved.Routes.Tables[types.NamespacedName{Namespace: "shop", Name: "web"}]
	if table == nil || table.Backends["shop/ext:80"].External == nil || table.Cluster != nil {
		t.Errorf("want an external backend and no cluster, got %+v", table)
	}
}
