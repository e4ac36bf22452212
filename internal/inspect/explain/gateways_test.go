package explain

import (
	"crypto/ed25519"
	cryptorand "crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"testing"

	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/routing/message"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func selfSigned() routing.Certificate {
	key, template := ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize)), &x509.Certificate{DNSNames: []string{"a.test"}}
	der := must(x509.CreateCertificate(cryptorand.Reader, template, template, key.Public(), key))
	return routing.Certificate{
		Chain: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}),
		Key:   pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: must(x509.MarshalPKCS8PrivateKey(key))}),
	}
}

// addGateways adds random Gateway listeners and routes to a table of Ingress routes.
func addGateways(random *rand.Rand, table *routing.Table) {
	table.VirtualHosts, table.Certificates = map[string]routing.VirtualHost{}, map[string]routing.Certificate{"pair": selfSigned()}
	exclusive := random.IntN(3) == 0
	for i, listener := range table.Listeners {
		table.Listeners[i].OnlyVirtualHosts = exclusive
		for _, host := range []string{pick(random, "", "*.test"), pick(random, "a.test", "*.a.test")} {
			virtualHost := listener.Name + host
			table.VirtualHosts[virtualHost] = routing.VirtualHost{
				Port: listener.Port, Protocol: listener.Protocol, Host: host,
				Certificates: []string{pick(random, "pair", "pair", "pair", "none")},
			}
			for n := range 6 {
				name := fmt.Sprint(virtualHost, n)
				route := routing.Route{VirtualHost: virtualHost, Host: pick(random, host, host, "b.a.test"), Order: fmt.Sprint(random.IntN(9))}
				route.Path = routing.PathMatch{
					Type:  pick(random, routing.PathExact, routing.PathPrefix, routing.PathPrefix, routing.PathWholeRegex),
					Value: pick(random, "/", "/a", "/a/b"),
				}
				route.When = pick(random, routing.Conditions{}, routing.Conditions{}, routing.Conditions{Method: "POST"},
					routing.Conditions{Headers: []routing.ValueMatch{{Name: "x-forwarded-proto", Value: "https"}}},
					routing.Conditions{Headers: []routing.ValueMatch{{Name: "x_under", Value: "1"}}},
					routing.Conditions{Headers: []routing.ValueMatch{{Name: "x-v", Value: "1"}}},
					routing.Conditions{Query: []routing.ValueMatch{{Name: "q", Value: "[0-9]", Regex: true}}})
				route.Filters = []routing.Filter{{RequestHeaders: &routing.HeaderChanges{Set: []routing.Header{{Name: "X-Route", Value: name}}}}}
				more := pick(random, nil, nil,
					[]routing.Filter{{ReplacePath: &routing.ReplacePath{With: "/new"}}},
					[]routing.Filter{{CORS: &routing.CORS{Origins: []string{"*"}}}},
					[]routing.Filter{{Redirect: &routing.Redirect{Status: 301, Scheme: "https", Port: 8443}}})
				route.Backends = []routing.WeightedBackend{{
					Name:   pick(random, "up", "up", "up", "empty", ""),
					Weight: pick[uint32](random, 1, 1, 1, 0),
				}}
				if random.IntN(3) == 0 {
					route.Backends[0].Filters = more
				} else {
					route.Filters = append(route.Filters, more...)
				}
				table.Routes[name] = route
			}
		}
	}
}

func TestGatewayPredictionsHoldOnTheRealProxy(t *testing.T) {
	served, endpoint, transport := realProxy(t)
	transport.DisableKeepAlives = true // A prediction is for a new connection.
	seen := map[int]int{}
	for seed := range uint64(40) {
		random := rand.New(rand.NewPCG(seed, 1))
		table := randomTable(random, endpoint)
		addGateways(random, table)
		addHeaderRules(random, table)
		if err := served.Apply(table); err != nil {
			t.Fatal(err)
		}
		for range 50 {
			listener, hosts := pick(random, table.Listeners...), []string{"a.test", "A.test", "b.a.test", "d.c.a.test", "c.test", "other"}
			url := listener.Name + "://" + pick(random, hosts...) +
				pick(random, "", "/a", "/a/", "/ab", "/a/b/c", "/%61/b", "//a", "/a?q=1", "/?q=x")
			header := pick(random, nil, message.Header{{Name: "X-V", Value: "1"}},
				message.Header{{Name: "Origin", Value: "http://o.test"}, {Name: "Access-Control-Request-Method", Value: "PUT"}})
			header = append(header, randomHeader(random)...)
			request := must(ParseRequest(url, pick(random, "", "", "", pick(random, hosts...))))
			request = must(request.WithMethodAndHeader(pick(random, "GET", "POST", "OPTIONS"), header))
			request.Client = endpoint.Addr()
			predicted := predict(table, listener, request)
			want := fmt.Sprint(predicted.answer.Status, " ", predicted.answer.Location)
			if predicted.answer.Outcome == Forwarded && predicted.gatewayOnly {
				want = "200 " + predicted.routeName + " as " + predicted.answer.Target
			} else if predicted.answer.Outcome == Forwarded {
				want = "200 " + predicted.route.Key() + " as " + predicted.answer.Target
			}
			sent := must(http.NewRequestWithContext(t.Context(), request.Method, url, nil))
			sent.Host = request.Authority
			header.CopyTo(sent.Header)
			sent.SetBasicAuth("user", "right")
			got, status := "0 ", 0
			if response, err := transport.RoundTrip(sent); err == nil {
				response.Body.Close()
				got, status = fmt.Sprint(response.StatusCode, " ", response.Header.Get("Location"), response.Header.Get("X-Seen")), response.StatusCode
			}
			if got != want {
				t.Fatalf("seed %d, %+v: the proxy answers %q, predicted %q (%s)\n%s", seed, request, got, want, predicted.answer.Summary, table)
			}
			if predicted.gatewayOnly {
				seen[status]++
			}
			if slices.ContainsFunc(gatewayMisses(table, listener, predicted, request), func(miss NearMiss) bool { return miss.Why == "" }) {
				t.Fatalf("seed %d, %s: a near miss has no cause", seed, url)
			}
		}
	}
	for _, status := range []int{0, 200, 204, 301, 403, 404, 421, 500, 503} {
		if seen[status] == 0 {
			t.Errorf("no request for a Gateway got %d: %v", status, seen)
		}
	}
}
