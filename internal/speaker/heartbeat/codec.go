// Package heartbeat encodes and signs the election's messages, and sends them over UDP. The loop in package speaker
// calls it. Start with codec.go, which has the format. socket_linux.go has the socket.
//
// A packet has these parts, with all numbers in network byte order:
//
//	version     1 byte
//	header      2 bytes of length, then:
//	              flags                   1 byte: Wanted, Reply, Gone, from the lowest bit
//	              ten numbers             8 bytes each, in the order that Encode lists them
//	              node name               1 byte of length, then the name
//	each record 1 byte of length, then:
//	              flags                   1 byte: Holding, Tentative, Foreign, Withdrawn, forwarding works, is broken
//	              Reason, Takeovers       1 byte each
//	              Term                    8 bytes
//	              MAC, Answerer           6 bytes each
//	              Address                 1 byte of length, then the IP
//	              Reach, checked node     4 bytes each, only from a node that checks backends
//	tag         the first 16 bytes of an HMAC-SHA256 over all of the above
//
// election.Message and election.Record explain the fields. The tag is the packet's signature.
//
// A later release may add flags, and may add fields at the end of the header or of a record. A reader skips what it
// does not know. The version changes only if skipping would be wrong.
package heartbeat

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"hash"
	"net/netip"
	"time"

	"github.com/berth-lb/berth/internal/feed/reachapi"
	"github.com/berth-lb/berth/internal/feed/speakerapi"
	"github.com/berth-lb/berth/internal/speaker/election"
)

const (
	version = 1
	tagSize = 16
	// checksSize is the length of the optional end of a record: Record.Reach, and the checksum of the checked node's
	// name.
	checksSize = 8
	// MaxNodeName is the longest name that Kubernetes gives a node.
	MaxNodeName = 253
)

// Decode returns these errors.
var (
	ErrUnauthentic = errors.New("the heartbeat is not signed with this cluster's ID and key")
	ErrVersion     = errors.New("the sender uses another version of the heartbeat protocol")
	ErrMalformed   = errors.New("the heartbeat is correctly signed, but malformed")
)

// Codec signs and checks one cluster's heartbeats. It is not safe for concurrent use.
type Codec struct {
	signer hash.Hash
	// otherSigner checks heartbeats that are signed with the cluster's OtherKey. It is nil unless the keys are being
	// rotated.
	otherSigner hash.Hash
	sum         [sha256.Size]byte
}

// NewCodec returns a codec that signs with the cluster's Key. It accepts packets that are signed with Key or OtherKey.
func NewCodec(cluster speakerapi.Cluster) *Codec {
	codec := &Codec{signer: newSigner(cluster.ID, cluster.Key)}
	if len(cluster.OtherKey) > 0 {
		codec.otherSigner = newSigner(cluster.ID, cluster.OtherKey)
	}
	return codec
}

// newSigner derives the signing key from the key and the cluster's ID. So a cloned cluster with a new ID does not accept
// the original's heartbeats.
func newSigner(clusterID string, key []byte) hash.Hash {
	derive := hmac.New(sha256.New, key)
	derive.Write([]byte("berth heartbeat\x00" + clusterID))
	return hmac.New(sha256.New, derive.Sum(nil))
}

func (c *Codec) tag(body []byte) []byte { return c.tagWith(c.signer, body) }

// tagWith returns the signature of body. The result is valid only until the next call.
func (c *Codec) tagWith(mac hash.Hash, body []byte) []byte {
	mac.Reset()
	mac.Write(body)
	return mac.Sum(c.sum[:0])[:tagSize]
}

func (c *Codec) isAuthentic(body, tag []byte) bool {
	if hmac.Equal(tag, c.tag(body)) {
		return true
	}
	return c.otherSigner != nil && hmac.Equal(tag, c.tagWith(c.otherSigner, body))
}

// Encode returns a signed packet. It reuses the memory of buffer.
func (c *Codec) Encode(buffer []byte, m election.Message) []byte {
	const headerStart = 3 // The version and the header's length come first. The length is filled in below.
	b := append(buffer[:0], version, 0, 0, packFlags(m.Wanted, m.Reply, m.Gone))
	for _, n := range [...]uint64{
		m.Incarnation, m.Sequence, uint64(m.Clock), m.EchoIncarnation, uint64(m.EchoClock),
		m.Version, m.Floor, m.Ack, m.After, m.Through,
	} {
		b = binary.BigEndian.AppendUint64(b, n)
	}
	b = append(b, byte(len(m.Node)))
	b = append(b, m.Node...)
	binary.BigEndian.PutUint16(b[1:], uint16(len(b)-headerStart))
	for _, record := range m.Records {
		b = appendRecord(b, record)
	}
	return append(b, c.tag(b)...)
}

// appendRecord appends a record, preceded by its length.
func appendRecord(b []byte, record election.Record) []byte {
	works := record.PeerCheck.Forwarding == election.ForwardingWorks
	broken := record.PeerCheck.Forwarding == election.ForwardingBroken
	flags := packFlags(record.Holding, record.Tentative, record.Foreign, record.Withdrawn, works, broken)

	lengthAt := len(b)
	b = append(b, 0, flags, byte(record.Reason), record.Takeovers)
	b = binary.BigEndian.AppendUint64(b, record.Term)
	b = append(b, record.MAC[:]...)
	b = append(b, record.Answerer[:]...)
	b = append(b, byte(record.Address.BitLen()/8))
	b = append(b, record.Address.AsSlice()...)
	if record.Reach != (reachapi.Score{}) || record.PeerCheck.NodeChecksum != 0 {
		b = append(b, record.Reach.Teams, record.Reach.AtLeast, record.Reach.AtMost, record.Reach.Sample)
		b = binary.BigEndian.AppendUint32(b, record.PeerCheck.NodeChecksum)
	}
	b[lengthAt] = byte(len(b) - lengthAt - 1)
	return b
}

// Decode returns the message in a packet. It checks the signature before it reads anything else.
func (c *Codec) Decode(packet []byte) (election.Message, error) {
	end := len(packet) - tagSize
	if end < 1 || !c.isAuthentic(packet[:end], packet[end:]) {
		return election.Message{}, ErrUnauthentic
	}
	if packet[0] != version {
		return election.Message{}, ErrVersion
	}
	body := reader{rest: packet[1:end]}
	headerLength := int(binary.BigEndian.Uint16(body.take(2)))
	header := reader{rest: body.take(headerLength)}
	var m election.Message
	unpackFlags(header.byte(), &m.Wanted, &m.Reply, &m.Gone)
	m.Incarnation = header.uint64()
	m.Sequence = header.uint64()
	m.Clock = time.Duration(header.uint64())
	m.EchoIncarnation = header.uint64()
	m.EchoClock = time.Duration(header.uint64())
	m.Version = header.uint64()
	m.Floor = header.uint64()
	m.Ack = header.uint64()
	m.After = header.uint64()
	m.Through = header.uint64()
	m.Node = string(header.lengthPrefixed())
	for len(body.rest) > 0 {
		record, ok := decodeRecord(body.lengthPrefixed())
		if !ok {
			return election.Message{}, ErrMalformed
		}
		m.Records = append(m.Records, record)
	}
	if body.short || header.short || m.Node == "" || m.Incarnation == 0 {
		return election.Message{}, ErrMalformed
	}
	return m, nil
}

// decodeRecord reads one record without its length. ok is false if the record is too short or has no valid address.
func decodeRecord(b []byte) (record election.Record, ok bool) {
	r := reader{rest: b}
	var works, broken bool
	unpackFlags(r.byte(), &record.Holding, &record.Tentative, &record.Foreign, &record.Withdrawn, &works, &broken)
	switch {
	case works:
		record.PeerCheck.Forwarding = election.ForwardingWorks
	case broken:
		record.PeerCheck.Forwarding = election.ForwardingBroken
	}
	record.Reason = election.Reason(r.byte())
	record.Takeovers = r.byte()
	record.Term = r.uint64()
	record.MAC = election.MAC(r.take(6))
	record.Answerer = election.MAC(r.take(6))
	record.Address, ok = netip.AddrFromSlice(r.lengthPrefixed())
	if len(r.rest) >= checksSize {
		record.Reach = reachapi.Score{Teams: r.byte(), AtLeast: r.byte(), AtMost: r.byte(), Sample: r.byte()}
		record.PeerCheck.NodeChecksum = binary.BigEndian.Uint32(r.take(4))
	}
	return record, ok && !r.short
}

// reader reads fields from a byte slice. If the bytes run out, it returns zeros.
type reader struct {
	rest []byte
	// short is true once the bytes have run out. The caller needs to check it only once, after the last read.
	short bool
}

func (r *reader) take(n int) []byte {
	if n > len(r.rest) {
		r.rest = nil
		r.short = true
		return make([]byte, n)
	}
	taken := r.rest[:n]
	r.rest = r.rest[n:]
	return taken
}

func (r *reader) byte() byte             { return r.take(1)[0] }
func (r *reader) uint64() uint64         { return binary.BigEndian.Uint64(r.take(8)) }
func (r *reader) lengthPrefixed() []byte { return r.take(int(r.byte())) }

// packFlags puts up to eight flags in one byte, the first in the lowest bit.
func packFlags(flags ...bool) (b byte) {
	for i, set := range flags {
		if set {
			b |= 1 << i
		}
	}
	return b
}

func unpackFlags(b byte, flags ...*bool) {
	for i, flag := range flags {
		*flag = b&(1<<i) != 0
	}
}
