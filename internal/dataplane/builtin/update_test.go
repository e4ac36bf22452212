package builtin

import (
	"bufio"
	"crypto/tls"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"net/netip"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/berth-lb/berth/internal/base/objectref"
	"github.com/berth-lb/berth/internal/feed"
	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/test/certtest"
)

// feedCodec encodes and decodes tables as the operator and the proxy's pod do, with no network between them.
type feedCodec struct {
	encoder feed.TableEncoder
	decoder feed.TableDecoder
}

func (f *feedCodec) delta(table *routing.Table, edits routing.Edits) routing.Delta {
	return must(f.decoder.Decode(must(f.encoder.Encode(table, edits))))
}

func beginEdits(table *routing.Table) routing.Edits {
	return routing.Edits{
		Routes:       routing.BeginEdit(table.Routes),
		Backends:     routing.BeginEdit(table.Backends),
		Certificates: routing.BeginEdit(table.Certificates),
	}
}

func edited(table *routing.Table, edits routing.Edits) *routing.Table {
	next := *table
	next.Routes, next.Backends, next.Certificates = edits.Routes.After, edits.Backends.After, edits.Certificates.After
	return &next
}

// tableMutator changes tables at random. It uses so few names that the changes often affect each other.
type tableMutator struct {
	*rand.Rand
	endpoints []routing.Endpoint
	pairs     []routing.Certificate
	logins    []routing.Filter
}

func oneOf[T any](d tableMutator, choices ...T) T { return choices[d.IntN(len(choices))] }

func (d tableMutator) host() string    { return oneOf(d, "", "a.test", "b.test", "*.test") }
func (d tableMutator) backend() string { return fmt.Sprint("backend", d.IntN(4)) }
func (d tableMutator) pair() string    { return fmt.Sprint("pair", d.IntN(3)) }

func (d tableMutator) route(name string) routing.Route {
	route := routing.Route{
		Host: d.host(), Owner: oneOf(d, "shop", "shop", "blog"), VirtualHost: oneOf(d, "", "", "", "", "listener0", "listener1"),
		Backends: []routing.WeightedBackend{{Name: d.backend(), Weight: 1}},
		Path: routing.PathMatch{Value: oneOf(d, "/", "/x", "/x/y"), Type: oneOf(d,
			routing.PathPrefix, routing.PathPrefix, routing.PathPrefix,
			routing.PathExact, routing.PathRegex, routing.PathFallback, routing.PathPassthrough)},
		Filters: []routing.Filter{{ResponseHeaders: &routing.HeaderChanges{Set: []routing.Header{{Name: "Route", Value: name}}}}},
	}
	if d.IntN(2) == 0 {
		route.Filters = append(route.Filters, oneOf(d,
			oneOf(d, d.logins...), routing.Filter{},
			routing.Filter{SourceRanges: &routing.SourceRanges{Allow: []netip.Prefix{netip.MustParsePrefix("192.0.2.0/24")}}},
			routing.Filter{Canary: &routing.Canary{Backend: d.backend(), Weight: 1, Total: 1}},
			routing.Filter{ClientCertificate: &routing.ClientCertificate{CA: d.pairs[0].Chain, Optional: true}},
		))
	}
	return route
}

func (d tableMutator) next(table *routing.Table) (*routing.Table, routing.Edits) {
	edits, next := beginEdits(table), *table
	for range 1 + d.IntN(3) {
		switch route, listener := fmt.Sprint("route", d.IntN(10)), fmt.Sprint("listener", d.IntN(2)); d.IntN(16) {
		case 0, 1:
			edits.Routes.Delete(route)
		case 2:
			edits.Backends.Delete(d.backend())
		case 3, 4, 5:
			edits.Backends.Set(d.backend(), routing.Backend{Endpoints: []routing.Endpoint{oneOf(d, d.endpoints...)}})
		case 6:
			edits.Certificates.Delete(d.pair())
		case 7, 8:
			pair := oneOf(d, d.pairs...)
			pair.Hosts = []string{oneOf(d, "a.test", "b.test", "*.test")}
			edits.Certificates.Set(d.pair(), pair)
		case 9:
			host := oneOf(d, nil, &routing.VirtualHost{Port: 80, Protocol: routing.HTTP, Host: d.host()},
				&routing.VirtualHost{Port: 443, Protocol: routing.HTTPS, Host: d.host(), Certificates: []string{d.pair()}})
			next.VirtualHosts = routing.Patched(next.VirtualHosts, map[string]*routing.VirtualHost{listener: host})
		case 10:
			next.Frontend = frontend()
			next.IngressNginx, next.DefaultCertificates, next.Listeners[0].OnlyVirtualHosts = d.IntN(2) == 0, []string{d.pair()}, d.IntN(5) == 0
		default:
			edits.Routes.Set(route, d.route(route))
		}
	}
	return edited(&next, edits), oneOf(d, edits, edits, routing.Edits{})
}

// answers sends a fixed set of requests and handshakes, and returns everything that a client could observe of the table.
func (r *rig) answers() map[string]string {
	answers := map[string]string{}
	ask := func(conn net.Conn, host, path string) string {
		defer conn.Close()
		_, _ = fmt.Fprintf(conn, "GET %s HTTP/1.1\r\nHost: %s\r\n\r\n", path, host)
		got, err := readReply(http.ReadResponse(bufio.NewReader(conn), nil))
		return fmt.Sprint(got.status, got.header["Route"], got.echoed.Name, got.echoed.Target, err != nil)
	}
	dial := func(port uint16) net.Conn {
		conn := must(net.Dial("tcp", r.addresses[port]))
		_ = conn.SetDeadline(time.Now().Add(hangTimeout))
		return conn
	}
	for _, host := range []string{"a.test", "b.test", "c.test", "other"} {
		for _, path := range []string{"/", "/x", "/x/y/z", "//x", "/x;a/y", "/z/..;/x"} {
			answers[host+path] = ask(dial(80), host, path)
		}
		var asked bool
		secure := tls.Client(dial(443), &tls.Config{
			ServerName: host, InsecureSkipVerify: true, CurvePreferences: []tls.CurveID{tls.X25519},
			GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
				asked = true
				return &tls.Certificate{}, nil
			},
		})
		answer := ask(secure, host, "/x")
		for _, certificate := range secure.ConnectionState().PeerCertificates {
			answer += fmt.Sprint(certificate.DNSNames, asked)
		}
		answers["https://"+host] = answer
	}
	return answers
}

func TestAnUpdatedProxyAnswersAsAFreshOne(t *testing.T) {
	d := tableMutator{
		endpoints: []routing.Endpoint{echo(t, "one"), echo(t, "two"), echo(t, "three")},
		pairs:     []routing.Certificate{labelledCert(t, "one"), labelledCert(t, "two"), labelledCert(t, "three")},
		logins:    []routing.Filter{basicLogin("one"), basicLogin("two")},
	}
	for seed := range uint64(4) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			d.Rand = rand.New(rand.NewPCG(seed, 0))
			table, source := &routing.Table{Frontend: frontend()}, &feedCodec{}
			updated := newRig(t, table)
			for step := range 200 {
				var edits routing.Edits
				table, edits = d.next(table)
				if err := updated.Update(source.delta(table, edits)); err != nil {
					t.Fatal(err)
				}
				if step%5 == 4 && !t.Run(fmt.Sprint("step ", step), func(t *testing.T) { compareWithFresh(t, updated, table) }) {
					return
				}
			}
		})
	}
}

func compareWithFresh(t *testing.T, updated *rig, table *routing.Table) {
	fresh := newRig(t, table)
	if diff := cmp.Diff(fresh.answers(), updated.answers()); diff != "" {
		t.Errorf("fresh (-) and updated (+) differ:\n%s", diff)
	}
	totals := func(s *compiledTable) []any {
		return []any{
			s.compiledBytes, s.Router.Ingress.HostCount(), s.Router.IngressReadsServerName(),
			s.Routes.Len(), s.backends.Len(), s.certificates.byName.Len(),
		}
	}
	if diff := cmp.Diff(totals(fresh.table.Load()), totals(updated.table.Load())); diff != "" {
		t.Errorf("the totals have drifted: %s", diff)
	}
}

func TestACertificateFromTheFeedSurvivesGCAndABrokenSecret(t *testing.T) {
	r, source := newRig(t, &routing.Table{}), &feedCodec{}
	good := labelledCert(t, "good", "app.test")
	broken := good
	broken.Key = []byte("broken")
	moved := broken
	moved.Hosts = []string{"app.test", "other.test"}
	for i, pair := range []routing.Certificate{good, broken, moved, {Hosts: good.Hosts}, good} {
		table := &routing.Table{Frontend: frontend(), Certificates: map[string]routing.Certificate{"pair": pair}}
		if err := r.Update(source.delta(table, routing.Edits{})); err != nil {
			t.Fatal(err)
		}
		runtime.GC()
		if got := r.servedCert("app.test").DNSNames; !slices.Contains(got, "good") {
			t.Errorf("table %d serves a certificate for %v", i, got)
		}
	}
}

// largeTable returns a table with a host, a backend and optionally a certificate for each route. Nothing dials its endpoints.
func largeTable(t testing.TB, routes int, certificates bool) *routing.Table {
	table := &routing.Table{
		Frontend:     frontend(),
		Routes:       map[string]routing.Route{},
		Backends:     map[string]routing.Backend{},
		Certificates: map[string]routing.Certificate{},
	}
	chain, key := certtest.New(t, "app.test")
	for i := range routes {
		name := fmt.Sprint("shop/app-", i)
		route := routeTo("/", name)
		route.Host = fmt.Sprintf("app-%d.test", i)
		route.Source = objectref.Ref{Kind: objectref.Ingress, Namespace: "shop", Name: name}
		route.Owner = "shop"
		table.Routes[name], table.Backends[name] = route, backendOnPort(1)
		if certificates {
			table.Certificates[name] = routing.Certificate{Hosts: []string{route.Host}, Chain: chain, Key: key}
		}
	}
	return table
}

func backendOnPort(port int) routing.Backend {
	return routing.Backend{Endpoints: []routing.Endpoint{{Address: netip.AddrPortFrom(netip.MustParseAddr("127.0.0.1"), uint16(port))}}}
}

func TestALargeTableComesOutOfTheBudget(t *testing.T) {
	small, source := &routing.Table{Frontend: frontend()}, &feedCodec{}
	r := newRigWith(t, small, Options{MemoryLimit: 50 << 20})
	whole := r.budget.Size()
	sizeWith := func(table *routing.Table) int64 {
		if err := r.Update(source.delta(table, routing.Edits{})); err != nil {
			t.Fatal(err)
		}
		return r.budget.Size()
	}
	if some, more := sizeWith(largeTable(t, 2000, false)), sizeWith(largeTable(t, 2000, true)); some >= whole || more >= some {
		t.Errorf("a budget of %d became %d with routes, and %d with certificates too", whole, some, more)
	}
	if again := sizeWith(small); again != whole {
		t.Errorf("a budget of %d is %d once the routes have gone", whole, again)
	}
}

// BenchmarkOneChange times the operator's encoding, and the proxy's decoding and compiling, of one change.
func BenchmarkOneChange(b *testing.B) {
	changes := map[string]func(*routing.Edits, int){
		"endpoint": func(edits *routing.Edits, i int) { edits.Backends.Set("shop/app-7", backendOnPort(2+i%2)) },
		"ingress": func(edits *routing.Edits, i int) {
			if i%2 == 1 {
				edits.Routes.Delete("new")
				edits.Backends.Delete("new")
				edits.Certificates.Delete("new")
				return
			}
			pair := edits.Certificates.Before["shop/app-7"]
			pair.Hosts = []string{"app.test"}
			edits.Routes.Set("new", routeTo("/", "new"))
			edits.Backends.Set("new", backendOnPort(1))
			edits.Certificates.Set("new", pair)
		},
	}
	for _, routes := range []int{50, 5000} {
		for name, change := range changes {
			// There are three tables, of which the last two alternate.
			tables, edits := []*routing.Table{largeTable(b, routes, true)}, []routing.Edits{{}}
			for i := range 2 {
				edit := beginEdits(tables[i])
				change(&edit, i)
				tables, edits = append(tables, edited(tables[i], edit)), append(edits, edit)
			}
			back := edits[1]
			back.Routes.Before, back.Backends.Before, back.Certificates.Before = tables[2].Routes, tables[2].Backends, tables[2].Certificates
			edits[1] = back
			encode := func(encoder *feed.TableEncoder, i int) *feed.Edition {
				return must(encoder.Encode(tables[1+i%2], edits[1+i%2]))
			}

			b.Run(fmt.Sprintf("operator/%s/%d", name, routes), func(b *testing.B) {
				var encoder feed.TableEncoder
				encode(&encoder, 1)
				b.ReportAllocs()
				for i := 0; b.Loop(); i++ {
					encode(&encoder, i).Digest()
				}
			})
			b.Run(fmt.Sprintf("proxy/%s/%d", name, routes), func(b *testing.B) {
				r, source := newRig(b, &routing.Table{}), &feedCodec{}
				editions := []*feed.Edition{encode(&source.encoder, 0), encode(&source.encoder, 1)}
				update := func(i int) {
					if err := r.Update(must(source.decoder.Decode(editions[i%2]))); err != nil {
						b.Fatal(err)
					}
				}
				update(1)
				b.ReportAllocs()
				for i := 0; b.Loop(); i++ {
					update(i)
				}
			})
		}
	}
}
