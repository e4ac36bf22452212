package heartbeat

import (
	"encoding/binary"
	"encoding/hex"
	"errors"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/berth-lb/berth/internal/feed/reachapi"
	"github.com/berth-lb/berth/internal/feed/speakerapi"
	"github.com/berth-lb/berth/internal/speaker/election"
)

func testCodec() *Codec { return NewCodec(speakerapi.Cluster{ID: "one", Key: []byte("key")}) }

func sample() election.Message {
	return election.Message{
		Node: "n", Incarnation: 1, Sequence: 2, Clock: 3, EchoIncarnation: 4, EchoClock: 5,
		Version: 6, Floor: 7, Ack: 8, After: 9, Through: 10, Wanted: true, Gone: true,
		Records: []election.Record{{
			Address: netip.MustParseAddr("198.18.0.100"), Term: 11, Takeovers: 12, Reason: election.NoProxy,
			MAC: election.MAC{2, 5: 1}, Answerer: election.MAC{2, 5: 2}, Holding: true, Foreign: true,
		}},
	}
}

// sampleBody is sample() in version 1 of the format, field by field. Every later release must be able to read it.
const sampleBody = "01 0053 05" +
	" 0000000000000001 0000000000000002 0000000000000003 0000000000000004 0000000000000005" +
	" 0000000000000006 0000000000000007 0000000000000008 0000000000000009 000000000000000a 01 6e" +
	" 1c 05 06 0c 000000000000000b 020000000001 020000000002 04 c6120064"

func body(t testing.TB) []byte {
	b, err := hex.DecodeString(strings.ReplaceAll(sampleBody, " ", ""))
	if err != nil {
		t.Fatal(err)
	}
	return b
}

func sign(body []byte) []byte { return append(slices.Clone(body), testCodec().tag(body)...) }

func TestWireFormIsFixed(t *testing.T) {
	// The tag was computed outside this package, with another HMAC implementation.
	const tag = "1b6e74751da3a0bc34ba21b340a3ee92"
	if got, want := hex.EncodeToString(testCodec().Encode(nil, sample())), hex.EncodeToString(body(t))+tag; got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

func TestReadsALaterBuildsAdditions(t *testing.T) {
	const headerEnd = 3 + 0x53
	b := append(body(t), 0xee)
	b[headerEnd]++
	b[headerEnd+1] |= 0x80
	b = slices.Insert(b, headerEnd, 0xee, 0xee)
	binary.BigEndian.PutUint16(b[1:], 0x53+2)
	b[3] |= 0x80
	if got, err := testCodec().Decode(sign(b)); err != nil || !reflect.DeepEqual(got, sample()) {
		t.Errorf("got %+v, %v", got, err)
	}
}

// Release 0.1 skips what follows the address in a record, and sends nothing there.
func TestReachFollowsTheFieldsOfTheFirstRelease(t *testing.T) {
	const recordStart = 3 + 0x53
	m := sample()
	m.Records[0].Reach = reachapi.Score{Teams: 2, AtLeast: 30, AtMost: 45, Sample: 7}
	m.Records[0].PeerCheck = election.EncodedPeerCheck{NodeChecksum: 0x01020304, Forwarding: election.ForwardingBroken}
	want := append(body(t), 2, 30, 45, 7, 1, 2, 3, 4)
	want[recordStart] += checksSize
	want[recordStart+1] |= 0x20
	if got := testCodec().Encode(nil, m); !slices.Equal(got, sign(want)) {
		t.Errorf("got  %x\nwant %x", got, sign(want))
	}
	if got, err := testCodec().Decode(sign(want)); err != nil || !reflect.DeepEqual(got, m) {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestRefusals(t *testing.T) {
	packet := sign(body(t))
	refuses := func(codec *Codec, packet []byte, want error) {
		t.Helper()
		if _, err := codec.Decode(packet); !errors.Is(err, want) {
			t.Errorf("%x: got %v, want %v", packet, err, want)
		}
	}
	refuses(NewCodec(speakerapi.Cluster{ID: "two", Key: []byte("key")}), packet, ErrUnauthentic)
	refuses(NewCodec(speakerapi.Cluster{ID: "one", Key: []byte("other")}), packet, ErrUnauthentic)
	for i := range packet {
		changed := slices.Clone(packet)
		changed[i] ^= 1
		refuses(testCodec(), changed, ErrUnauthentic)
		refuses(testCodec(), packet[:i], ErrUnauthentic)
	}
	refuses(testCodec(), sign([]byte{2}), ErrVersion)
	refuses(testCodec(), sign(body(t)[:40]), ErrMalformed)
	refuses(testCodec(), sign(body(t)[:100]), ErrMalformed)
}

func TestLargestMessageFitsTheSmallestMTU(t *testing.T) {
	m := sample()
	m.Node = strings.Repeat("n", MaxNodeName)
	largest := election.Record{Address: netip.MustParseAddr("fd18::1"), Reach: reachapi.Score{Teams: 1}}
	m.Records = slices.Repeat([]election.Record{largest}, election.MaxRecordsPerMessage)
	if got := len(testCodec().Encode(nil, m)); got > 1280-40-8 {
		t.Errorf("%d bytes", got)
	}
}

// FuzzDecode signs its input, or it would never get past the signature.
func FuzzDecode(f *testing.F) {
	f.Add(body(f))
	f.Add([]byte{1})
	withReach := append(body(f), 1, 2, 3, 4, 5, 6, 7, 8)
	withReach[3+0x53] += checksSize
	f.Add(withReach)
	f.Fuzz(func(t *testing.T, body []byte) {
		codec := testCodec()
		m, err := codec.Decode(sign(body))
		if err != nil {
			return
		}
		if again, err := codec.Decode(codec.Encode(nil, m)); err != nil || !reflect.DeepEqual(again, m) {
			t.Errorf("%+v came back as %+v, %v", m, again, err)
		}
	})
}

func TestSpeakersOneStageApartAcceptEachOthersHeartbeats(t *testing.T) {
	oldKey, newKey := []byte("old"), []byte("new")
	stages := []speakerapi.Cluster{{Key: oldKey}, {Key: oldKey, OtherKey: newKey}, {Key: newKey, OtherKey: oldKey}, {Key: newKey}}
	accepts := func(receiver, sender speakerapi.Cluster) bool {
		_, err := NewCodec(receiver).Decode(NewCodec(sender).Encode(nil, sample()))
		return err == nil
	}
	for i, later := range stages[1:] {
		if earlier := stages[i]; !accepts(earlier, later) || !accepts(later, earlier) {
			t.Errorf("speakers at stages %d and %d do not accept each other's heartbeats", i, i+1)
		}
	}
	if accepts(stages[3], stages[0]) || accepts(stages[3], speakerapi.Cluster{}) {
		t.Error("after the rotation, the old key or an empty one is accepted")
	}
}
