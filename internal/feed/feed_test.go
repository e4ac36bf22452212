package feed

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"log/slog"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/berth-lb/berth/internal/base/secret"
	"github.com/berth-lb/berth/internal/feed/speakerapi"
	"github.com/berth-lb/berth/internal/routing"
)

// replica is a feed server for tests. It treats each token as the name of a topic, and refuses the token "forged".
type replica struct {
	*Server
	source   Source
	admitted atomic.Int32
	report   atomic.Pointer[Report]
}

// listen opens a TLS port with a new certificate. It also returns a Source that trusts the certificate.
func listen(t *testing.T) (net.Listener, Source) {
	t.Helper()
	chain, key, err := NewCertificate()
	check(t, err)
	pair, err := tls.X509KeyPair(chain, key)
	check(t, err)
	listener, err := tls.Listen("tcp", "127.0.0.1:0", ServerTLS(func() *tls.Certificate { return &pair }))
	check(t, err)
	source := Source{Address: listener.Addr().String(), CA: x509.NewCertPool(), Token: secret.Bytes("mine")}
	source.CA.AddCert(pair.Leaf)
	return listener, source
}

func startReplica(t *testing.T) *replica {
	t.Helper()
	listener, source := listen(t)
	r := &replica{source: source}
	r.Server = NewServer(ServerOptions{
		Logger: slog.New(slog.DiscardHandler),
		Authenticate: func(_ context.Context, token secret.Bytes) (Identity, error) {
			if string(token) == "forged" {
				return Identity{}, errors.New("who are you")
			}
			r.admitted.Add(1)
			return Identity{Topic: string(token)}, nil
		},
		OnReport: func(_ *Identity, report *Report) { r.report.Store(report) },
	})
	background(t, func(ctx context.Context) { r.Serve(ctx, listener) })
	return r
}

// background calls run on a goroutine, until stop is called or the test ends.
func background(t *testing.T, run func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { run(ctx) })
	stop = func() {
		cancel()
		running.Wait()
	}
	t.Cleanup(stop)
	return stop
}

// follower is a running receiver whose source can be replaced, and whose Apply can be made to fail.
type follower struct {
	*Receiver
	source  atomic.Pointer[Source]
	have    atomic.Pointer[Edition]
	failing atomic.Bool
	stop    func()
}

func follow(t *testing.T, source Source, options ReceiverOptions) *follower {
	f := &follower{}
	f.source.Store(&source)
	options.Logger = slog.New(slog.DiscardHandler)
	options.Source = func() (Source, error) { return *f.source.Load(), nil }
	options.Apply = func(edition *Edition) error {
		if f.failing.Load() {
			return errors.New("port busy")
		}
		f.have.Store(edition)
		return nil
	}
	f.Receiver = NewReceiver(options)
	f.stop = background(t, f.Run)
	return f
}

func (f *follower) has(want *Edition) func() bool {
	return func() bool { return f.have.Load() != nil && cmp.Equal(f.have.Load().Document(), want.Document()) }
}

func eventually(t *testing.T, what string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !condition(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("never saw %s", what)
		}
	}
}

// document builds a Document from arguments of the form key=value. Each value gets characters that JSON must escape.
func document(keys ...string) Document {
	d := Document{}
	for _, key := range keys {
		name, value, _ := strings.Cut(key, "=")
		d[name], _ = json.Marshal(value + " <&>")
	}
	return d
}

func edition(keys ...string) *Edition { return new(Edition).withUpdate(update{Set: document(keys...)}) }

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestReceiverFollowsOnlyItsTopicAndAcknowledges(t *testing.T) {
	server := startReplica(t)
	server.Publish("theirs", edition("key=private"), 1)
	f := follow(t, server.source, ReceiverOptions{})
	for i, next := range []*Edition{edition("a=1", "b=1"), edition("a=2", "c=1"), edition(), edition("a=1", "b=1")} {
		server.Publish("mine", next, uint64(i))
		digest := next.Digest()
		eventually(t, "the document", f.has(next))
		eventually(t, "its acknowledgement", func() bool { return server.report.Load() != nil && server.report.Load().Digest == digest })
	}
	f.ReportSpeaker(speakerapi.Report{Silent: []string{"node2"}})
	eventually(t, "the speaker's report", func() bool { return server.report.Load().Speaker != nil })
}

func TestASnapshotRemovesWhatItLacks(t *testing.T) {
	got, want := edition("a=1", "b=1").withUpdate(update{Snapshot: true, Set: document("a=1", "c=1")}), edition("c=1", "a=1")
	if !cmp.Equal(got.Document(), want.Document()) || got.Digest() != want.Digest() {
		t.Errorf("got %s with digest %s, want digest %s", got.Document(), got.Digest(), want.Digest())
	}
}

func TestDeltaHoldsOnlyTheChange(t *testing.T) {
	delta := edition("a=1", "b=2", "d=1").updateFrom(edition("a=1", "b=1", "c=1"))
	if diff := cmp.Diff(update{Set: document("b=2", "d=1"), Delete: []string{"c"}}, delta); diff != "" {
		t.Error(diff)
	}
}

func TestFailedApplyIsReportedAndRetried(t *testing.T) {
	server := startReplica(t)
	f := follow(t, server.source, ReceiverOptions{})
	f.failing.Store(true)
	server.Publish("mine", edition("a=1"), 1)
	digest := edition("a=1").Digest()
	eventually(t, "the error", func() bool { return server.report.Load() != nil && server.report.Load().Error == "port busy" })
	if server.report.Load().Digest != "" {
		t.Error("a document that failed was acknowledged")
	}
	f.failing.Store(false)
	eventually(t, "the acknowledgement", func() bool { return server.report.Load().Digest == digest && server.report.Load().Error == "" })
}

func TestOlderSnapshotIsRefusedUntilItsReplicaCatchesUp(t *testing.T) {
	fresh, behind := startReplica(t), startReplica(t)
	fresh.Publish("mine", edition("a=new"), 20)
	behind.Publish("mine", edition("a=old"), 10)
	f := follow(t, fresh.source, ReceiverOptions{RefuseOlderFor: time.Hour})
	eventually(t, "the new document", f.has(edition("a=new")))

	f.source.Store(&behind.source)
	fresh.Disconnect()
	eventually(t, "a redial after the refusal", func() bool { return behind.admitted.Load() >= 2 })
	if !f.has(edition("a=new"))() {
		t.Fatal("the receiver went back to an older document")
	}
	behind.Publish("mine", edition("a=newer"), 21)
	eventually(t, "the newer document", f.has(edition("a=newer")))
}

func TestRestartServesTheSavedStateAndOutlivesARestoreOfEtcd(t *testing.T) {
	server, path := startReplica(t), filepath.Join(t.TempDir(), "state.json")
	server.Publish("mine", edition("a=1"), 500)
	first := follow(t, server.source, ReceiverOptions{StateFile: path})
	eventually(t, "the saved file", func() bool {
		_, err := os.Stat(path)
		return err == nil
	})
	first.stop()

	refused := server.source
	refused.Token = secret.Bytes("forged")
	second := follow(t, refused, ReceiverOptions{StateFile: path, RefuseOlderFor: time.Millisecond})
	eventually(t, "the saved document", second.has(edition("a=1")))

	server.Publish("mine", edition("a=restored"), 7)
	second.source.Store(&server.source)
	eventually(t, "the restored cluster's document", second.has(edition("a=restored")))
}

func TestUntrustedReceiversAndServersGetNothing(t *testing.T) {
	server, impostor := startReplica(t), startReplica(t)
	server.Publish("forged", edition("a=1"), 1)
	forged, untrusted := server.source, server.source
	forged.Token, untrusted.Address = secret.Bytes("forged"), impostor.source.Address
	for want, source := range map[string]Source{"refused: who are you": forged, "certificate": untrusted} {
		err := NewReceiver(ReceiverOptions{
			Source: func() (Source, error) { return source, nil },
			Apply: func(*Edition) error {
				t.Error("got a document")
				return nil
			},
		}).RunOnce(t.Context())
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	if impostor.admitted.Load() != 0 {
		t.Error("the token was sent to a server with another certificate")
	}
}

func TestOverlongMessageIsCutOff(t *testing.T) {
	near, far := net.Pipe()
	defer near.Close()
	background(t, func(context.Context) { _, _ = far.Write([]byte(`{"token":"` + strings.Repeat("A", 2*maxHelloBytes))) })
	if _, err := receive[hello](newWire(near, time.Minute), maxHelloBytes); !errors.Is(err, errTooLong) {
		t.Errorf("got %v, want %v", err, errTooLong)
	}
}

func TestDocumentsRoundTripAndIgnoreWhatIsNew(t *testing.T) {
	ip := netip.MustParseAddr("2001:db8::1")
	byValue := cmpopts.EquateComparable(netip.Addr{}, netip.AddrPort{}, netip.Prefix{})
	table := &routing.Table{
		Frontend:     routing.Frontend{Listeners: []routing.Listener{{Name: "http", Protocol: routing.HTTP, Port: 80}}},
		Routes:       map[string]routing.Route{"a/b": {Host: "a", Owner: "shop", Backends: []routing.WeightedBackend{{Name: "b", Weight: 1}}}},
		Backends:     map[string]routing.Backend{"b": {Endpoints: []routing.Endpoint{{Address: netip.AddrPortFrom(ip, 80), LastResort: true}}}},
		Certificates: map[string]routing.Certificate{"c": {Hosts: []string{"a"}, Chain: []byte("chain"), Key: secret.Bytes("key")}},
	}
	ranges := []netip.Prefix{netip.PrefixFrom(ip, 128)}
	table.TrustedProxies, table.AccessLog = ranges, true
	table.Listeners = append(table.Listeners, routing.Listener{
		Name: "db", Protocol: routing.TCP, Port: 5432, ProxyProtocol: true, Backend: "b",
	})
	table.Routes["filtered"] = routing.Route{IdleTimeout: time.Minute, Filters: []routing.Filter{
		{SourceRanges: &routing.SourceRanges{Allow: ranges}},
		{Redirect: routing.ToHTTPS(443)},
		{ReplacePrefix: &routing.ReplacePrefix{With: "/"}},
		{RequestHeaders: &routing.HeaderChanges{Set: []routing.Header{{Name: "A", Value: "b"}}}},
		{ResponseHeaders: &routing.HeaderChanges{Remove: []string{"Server"}}},
	}}
	table.Backends["unverified"] = routing.Backend{TLS: &routing.BackendTLS{}, ProxyProtocol: 2}
	table.Backends["external"] = routing.Backend{
		External: &routing.ExternalName{Host: "a.test", Port: 443}, HTTP2: true, TLS: &routing.BackendTLS{ServerName: "a.test", CA: []byte("ca")},
		Balance: routing.ConsistentHash, HashBy: routing.HashKey{Source: routing.HashCookie, Name: "id"},
	}
	encoded, err := EncodeTable(table)
	encoded = encoded.withUpdate(update{Set: Document{
		"from-a-later-release/a": json.RawMessage(`[1]`),
		"filter/unused":          json.RawMessage(`[1]`),
	}})
	decodedTable, decodeErr := DecodeTable(encoded)
	if diff := cmp.Diff(table, decodedTable, byValue); diff != "" || errors.Join(err, decodeErr) != nil {
		t.Error(diff, err, decodeErr)
	}

	config := speakerapi.Config{
		Cluster:   speakerapi.Cluster{ID: "one", Key: secret.Bytes("key")},
		Nodes:     map[string]speakerapi.Node{"n": {IPs: []netip.Addr{ip}}},
		Addresses: map[netip.Addr]speakerapi.Address{ip: {Owner: "o", Nodes: []string{"n"}, HealthCheckPort: 30000}},
	}
	encoded, err = EncodeConfig(config)
	decodedConfig, decodeErr := DecodeConfig(encoded)
	if diff := cmp.Diff(config, decodedConfig, byValue); diff != "" || errors.Join(err, decodeErr) != nil {
		t.Error(diff, err, decodeErr)
	}
}
