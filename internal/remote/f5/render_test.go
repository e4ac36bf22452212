package f5

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rsa"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"math/big"
	"net/netip"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/control/remoteapi"
	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/test/certtest"
)

// withEveryItem returns a load balancer that needs every class of AS3 item that the driver uses.
func withEveryItem(t *testing.T) remoteapi.Desired {
	desired := shop(newPair(t), "*.shop.test")
	desired.Addresses = append([]netip.Addr{netip.MustParseAddr("2001:db8::1")}, desired.Addresses...)
	table := desired.Table
	table.Listeners = append(table.Listeners,
		routing.Listener{Name: "http", Protocol: routing.HTTP, Port: 80},
		routing.Listener{Name: "db", Protocol: routing.TCP, Port: 5432, Backend: "db"},
		routing.Listener{Name: "closed", Protocol: routing.TCP, Port: 22},
		routing.Listener{Name: "dns", Protocol: routing.UDP, Port: 53})
	table.Backends["db"] = routing.Backend{
		Endpoints: []routing.Endpoint{{Address: netip.MustParseAddrPort("[2001:db8::2]:30432")}},
		Check:     &routing.HealthCheck{Path: "/healthz", Interval: 2 * time.Second},
	}
	for name, route := range table.Routes {
		route.Path.Value = "/cart"
		route.Filters = []routing.Filter{{Redirect: routing.ToHTTPS(443)}}
		table.Routes[name] = route
	}
	pair := newPair(t)
	pair.Hosts = []string{"*.shop.test"}
	table.Certificates["shop/tls"] = pair
	return desired
}

// To accept a change, run the test with BERTH_UPDATE_GOLDEN=1.
func TestDryRunMatchesTheGolden(t *testing.T) {
	const path = "testdata/declaration.golden"
	requests, refusals, err := DryRun(berthv1.F5{URL: "https://bigip.test/"}, withEveryItem(t))
	must(t, err)
	checkEqual(t, "requests and refusals", fmt.Sprint(len(requests), refusals), "1 []")
	checkEqual(t, "the body is JSON", json.Valid(requests[0].Body), true)
	// Mask the certificates, which differ on each run. Start a new line at each item and rule, to keep diffs readable.
	body := regexp.MustCompile(`-----BEGIN CERT[^"]*`).ReplaceAll(requests[0].Body, []byte("PEM"))
	body = regexp.MustCompile(`("cert_\w+_)[0-9a-f]{16}`).ReplaceAll(body, []byte("${1}HASH"))
	body = regexp.MustCompile(`"[\w.]+":\{"class"|\{"name":"rule_`).ReplaceAll(body, []byte("\n$0"))
	got := fmt.Sprintf("%s %s\n%s\n", requests[0].Method, requests[0].URL, body)
	if os.Getenv("BERTH_UPDATE_GOLDEN") != "" {
		must(t, os.WriteFile(path, []byte(got), 0o644))
	}
	want, err := os.ReadFile(path)
	must(t, err)
	if diff := cmp.Diff(string(want), got); diff != "" || strings.Contains(got, "PRIVATE") {
		t.Errorf("the dry run has a key, or differs (-want +got):\n%s", diff)
	}
}

func TestWhatTheDeviceCannotTakeIsLeftOutByName(t *testing.T) {
	edwards := routing.Certificate{Hosts: []string{"ed.test"}}
	edwards.Chain, edwards.Key = certtest.New(t, edwards.Hosts...)
	web := []routing.WeightedBackend{{Name: "web", Weight: 1}}
	for absent, edit := range map[string]func(*routing.Table){
		"edwards": func(table *routing.Table) { table.Certificates["edwards"] = edwards },
		"`T`":     func(table *routing.Table) { table.Backends["db"].Check.Path = "/`T`" },
		"torn": func(table *routing.Table) {
			pair := newPair(t)
			pair.Hosts = []string{"chain.test"}
			pair.Chain = append(pair.Chain, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: []byte("no DER")})...)
			table.Certificates["torn"] = pair
		},
		"a}b": func(table *routing.Table) {
			table.Routes["odd"] = routing.Route{Host: "a}b", Path: routing.PathMatch{Type: routing.PathFallback}, Backends: web}
		},
		"shutdown": func(table *routing.Table) {
			filters := []routing.Filter{
				{ResponseHeaders: &routing.HeaderChanges{Set: []routing.Header{{Name: "X-Words", Value: "a shutdown b"}}}},
			}
			table.Routes["odd"] = routing.Route{Path: routing.PathMatch{Type: routing.PathFallback}, Backends: web, Filters: filters}
		},
		"X-Empty": func(table *routing.Table) {
			filters := []routing.Filter{{RequestHeaders: &routing.HeaderChanges{Set: []routing.Header{{Name: "X-Empty"}}}}}
			table.Routes["odd"] = routing.Route{Path: routing.PathMatch{Type: routing.PathFallback}, Backends: web, Filters: filters}
		},
	} {
		desired := withEveryItem(t)
		edit(desired.Table)
		requests, refusals, err := DryRun(berthv1.F5{URL: "https://bigip.test"}, desired)
		must(t, err)
		if len(refusals) != 1 || !strings.Contains(refusals[0].Message(), absent) ||
			bytes.Contains(requests[0].Body, []byte(absent)) {
			t.Errorf("%s is sent, or not refused once by name: %v", absent, refusals)
		} else if refusals[0].Remedy == "" {
			t.Errorf("the refusal %q has no remedy apart from its cause", refusals[0].Cause)
		}
	}
	_, _, err := DryRun(berthv1.F5{URL: "https://bigip.test"}, shop(edwards, "shop.test"))
	checkFault(t, err, remoteapi.ReasonRefused, "default certificate")
}

func TestAHeaderValueIsSentAsItIsOrRefused(t *testing.T) {
	for value, sent := range map[string]bool{
		"nosniff":  true,
		"no-store": true,
		"Forward":  true,
		"forward":  false,
		"http":     false,
		"remove":   false,
		"none":     false,
	} {
		desired := withEveryItem(t)
		desired.Table.Routes["words"] = routing.Route{
			Path: routing.PathMatch{Type: routing.PathFallback}, Backends: []routing.WeightedBackend{{Name: "db", Weight: 1}},
			Filters: []routing.Filter{
				{ResponseHeaders: &routing.HeaderChanges{Set: []routing.Header{{Name: "X-Word", Value: value}}}},
			},
		}
		requests, refusals, err := DryRun(berthv1.F5{URL: "https://bigip.test"}, desired)
		must(t, err)
		checkEqual(t, value+" is sent as it is", bytes.Contains(requests[0].Body, []byte(`"X-Word","value":"`+value+`"`)), sent)
		checkEqual(t, value+" is sent at all", bytes.Contains(requests[0].Body, []byte("X-Word")), sent)
		checkEqual(t, value+" is refused by name",
			len(refusals) == 1 && strings.Contains(refusals[0].Message(), `X-Word to "`+value+`"`), !sent)
	}
}

func TestKeySizes(t *testing.T) {
	for bits, usable := range map[uint]bool{2048: true, 4096: true, 8192: false} {
		key := &rsa.PublicKey{N: new(big.Int).Lsh(big.NewInt(1), bits-1)}
		checkEqual(t, fmt.Sprint("RSA ", bits), hasSupportedKey(&x509.Certificate{PublicKey: key}), usable)
	}
	for curve, usable := range map[elliptic.Curve]bool{elliptic.P224(): false, elliptic.P256(): true, elliptic.P521(): true} {
		checkEqual(t, curve.Params().Name, hasSupportedKey(&x509.Certificate{PublicKey: &ecdsa.PublicKey{Curve: curve}}), usable)
	}
}

func TestAFilterThatTheDriverDoesNotKnowClosesItsRoute(t *testing.T) {
	desired := shop(newPair(t), "shop.test")
	for name, route := range desired.Table.Routes {
		route.Filters = []routing.Filter{{Authentication: &routing.Authentication{Basic: &routing.BasicAuth{}}}}
		desired.Table.Routes[name] = route
	}
	requests, refusals, err := DryRun(berthv1.F5{URL: "https://bigip.test/"}, desired)
	must(t, err)
	if len(refusals) != 1 || !refusals[0].Closes || strings.Contains(string(requests[0].Body), `"forward"`) {
		t.Errorf("got refusals %v and the declaration %s", refusals, requests[0].Body)
	}
}
