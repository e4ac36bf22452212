package feed

import (
	"bytes"
	"crypto/sha256"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"
)

// older is one end of a connection, and speaks as the releases before sums do.
type older struct {
	t       *testing.T
	conn    net.Conn
	decoder *json.Decoder
	has     Document
}

// olderLine has the fields of every message of those releases.
type olderLine struct {
	Version  int      `json:"version,omitempty"`
	Token    []byte   `json:"token,omitempty"`
	Stamp    int64    `json:"stamp,omitempty"`
	Digest   string   `json:"digest,omitempty"`
	Snapshot bool     `json:"snapshot,omitempty"`
	Set      Document `json:"set,omitempty"`
	Delete   []string `json:"delete,omitempty"`
}

func olderDigest(d Document) string {
	var text []byte
	for _, key := range slices.Sorted(maps.Keys(d)) {
		text = fmt.Appendf(text, "%d:%s%d:%s", len(key), key, len(d[key]), []byte(d[key]))
	}
	return fmt.Sprintf("%.16x", sha256.Sum256(text))
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newOlder(t *testing.T, conn net.Conn, err error) *older {
	check(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	check(t, conn.SetDeadline(time.Now().Add(time.Minute)))
	return &older{t: t, conn: conn, decoder: json.NewDecoder(conn), has: Document{}}
}

func dialAsOlder(t *testing.T, source Source) *older {
	conn, err := tls.Dial("tcp", source.Address, &tls.Config{RootCAs: source.CA, ServerName: ServerName})
	o := newOlder(t, conn, err)
	o.say(olderLine{Version: 1, Token: source.Token})
	return o
}

func (o *older) say(line olderLine) { check(o.t, json.NewEncoder(o.conn).Encode(line)) }

// hear skips what has no digest.
func (o *older) hear() (line olderLine) {
	for line.Digest == "" {
		check(o.t, o.decoder.Decode(&line))
	}
	return line
}

func (o *older) expect(want Document) {
	o.t.Helper()
	line := o.hear()
	maps.Copy(o.has, line.Set)
	for _, key := range line.Delete {
		delete(o.has, key)
	}
	if line.Digest != olderDigest(o.has) || line.Digest != olderDigest(want) {
		o.t.Fatalf("got %s with digest %s, want %s", o.has, line.Digest, want)
	}
}

// summing follows as a proxy does.
func summing(t *testing.T, source *atomic.Pointer[Source], have *atomic.Pointer[Edition]) {
	background(t, NewReceiver(ReceiverOptions{
		Logger:       slog.New(slog.DiscardHandler),
		Source:       func() (Source, error) { return *source.Load(), nil },
		ApplyEdition: func(edition *Edition) error { have.Store(edition); return nil },
	}).Run)
}

func TestAnOlderProxyFollowsAndIsBelieved(t *testing.T) {
	server, edition := startReplica(t), &Edition{}
	proxy := dialAsOlder(t, server.source)
	for _, next := range []Document{document("a=1", "b=1"), document("a=2", "c=1")} {
		outdated := Report{Digest: olderDigest(proxy.has)}
		edition = edition.replacedBy(next)
		server.PublishEdition("mine", edition, 1)
		proxy.expect(next)
		if !server.Acknowledges(Report{Digest: olderDigest(next)}, "mine", edition.Sum()) || server.Acknowledges(outdated, "mine", edition.Sum()) {
			t.Errorf("the server cannot tell who has %s", next)
		}
	}
}

func TestAProxyUsesSumsOnlyWithAServerThatKnowsThem(t *testing.T) {
	server, first, second := startReplica(t), document("a=1", "b=1"), document("a=2")
	edition := new(Edition).replacedBy(first)
	server.PublishEdition("mine", edition, 0)
	var source atomic.Pointer[Source]
	var have atomic.Pointer[Edition]
	source.Store(&server.source)
	summing(t, &source, &have)
	acknowledged := func() bool { report := server.report.Load(); return report != nil && report.Digest == edition.Sum() }
	eventually(t, "a sum", acknowledged)
	if edition.whole.digest != "" {
		t.Error("the server read the whole document for a digest that nobody wanted")
	}

	listener, olderSource := listen(t)
	defer listener.Close()
	source.Store(&olderSource)
	server.Disconnect()
	conn, err := listener.Accept()
	operator := newOlder(t, conn, err)
	if greeting, report := operator.hear(), operator.hear(); greeting.Version != 1 || greeting.Digest != olderDigest(first) || report.Digest != greeting.Digest {
		t.Fatalf("an older operator got %+v and %+v, want digest %s", greeting, report, olderDigest(first))
	}
	operator.say(olderLine{Digest: olderDigest(second), Set: second, Delete: []string{"b"}})
	if report := operator.hear(); report.Digest != olderDigest(second) || have.Load().Digest() != report.Digest {
		t.Fatalf("it got %+v, want digest %s", report, olderDigest(second))
	}

	// It has the document already, and only restates that.
	edition = edition.replacedBy(second)
	server.PublishEdition("mine", edition, 0)
	source.Store(&server.source)
	check(t, conn.Close())
	eventually(t, "a sum again", acknowledged)
}

func TestAnOlderReplicaGetsReportsWithoutSums(t *testing.T) {
	server, table := startReplica(t), new(Edition).replacedBy(document("a=1"))
	server.PublishEdition("table", table, 1)
	server.PublishReports("mine", document("pod="+table.Sum()), func() Document { return document("pod=" + server.DigestOf("table", table.Sum())) })
	dialAsOlder(t, server.source).expect(document("pod=" + olderDigest(document("a=1"))))
	eventually(t, "the sum at a newer replica", follow(t, server.source, ReceiverOptions{ReadsSums: true}).has(document("pod="+table.Sum())))
}

func TestStateFilesOpenInBothReleases(t *testing.T) {
	type olderState struct {
		Format   int      `json:"format"`
		Revision uint64   `json:"revision"`
		Document Document `json:"document"`
	}
	path, want := filepath.Join(t.TempDir(), "state.json"), document("a=1", `"<b>=2`)
	text, err := json.Marshal(olderState{1, 7, want})
	check(t, err)
	check(t, os.WriteFile(path, text, 0o600))
	saved, err := readState(path)
	check(t, err)
	check(t, writeState(path, saved))
	text, err = os.ReadFile(path)
	check(t, err)
	var got olderState
	if check(t, json.Unmarshal(text, &got)); got.Format != 1 || got.Revision != 7 || olderDigest(got.Document) != olderDigest(want) {
		t.Errorf("got %s", text)
	}
}

func TestTheJournalIsReplayedAsFarAsItIsWhole(t *testing.T) {
	files := saver{path: filepath.Join(t.TempDir(), "state.json")}
	good := state{Edition: new(Edition).replacedBy(document("large=" + strings.Repeat("x", 8000)))}
	expect := func(want state) {
		t.Helper()
		if got, err := readState(files.path); err != nil || got.Digest() != want.Digest() || got.revision != want.revision {
			t.Fatalf("got revision %d, want %d: %v", got.revision, want.revision, err)
		}
	}
	var journals int
	for i := range 20 {
		earlier := good
		good = state{good.with(update{Set: document(fmt.Sprint(i, "=1")), Delete: []string{fmt.Sprint(i - 2)}}), uint64(i)}
		check(t, files.save(good))
		expect(good)
		journal, err := os.ReadFile(files.path + journalSuffix)
		if err != nil {
			continue
		}
		journals++
		check(t, os.WriteFile(files.path+journalSuffix, journal[:len(journal)-5], 0o600))
		expect(earlier)
		check(t, os.WriteFile(files.path+journalSuffix, journal, 0o600))
	}
	if journals < 10 || journals > 18 {
		t.Errorf("%d of 20 saves went to the journal; want most, but not all after the first", journals)
	}
}

func FuzzReadUpdate(f *testing.F) {
	for _, seed := range []string{`{}`, `null`, `[]`, `{"set":null}`, `{"set":{"a":{"b": 1},"c":null},"digest":"x","delete":["d"],"new":1}`, `{"set":{"a"`} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, line []byte) {
		message, err := readUpdate(json.NewDecoder(bytes.NewReader(line)), &Edition{})
		if err != nil {
			return
		}
		var written bytes.Buffer
		check(t, writeUpdate(&written, message))
		var again update
		check(t, json.Unmarshal(written.Bytes(), &again))
		if again.Digest != message.Digest || olderDigest(again.Set) != olderDigest(message.Set) || !slices.Equal(again.Delete, message.Delete) {
			t.Errorf("%s came back as %s", line, &written)
		}
	})
}
