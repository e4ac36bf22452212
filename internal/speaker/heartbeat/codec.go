// Package heartbeat is the wire form of the election's messages, and the socket that carries them.
//
// A packet is, in network byte order:
//
//	version  1 byte
//	header   2 bytes of length; flags, ten 8-byte numbers, the node's name after 1 byte of length
//	stances  each 1 byte of length; flags, reason, takeovers, term, two MACs, the address after 1 byte of length,
//	         and for a node that checks its backends, 4 bytes of its reach and 4 that name the node that it rates
//	tag      the first 16 bytes of HMAC-SHA256 over all of the above
//
// A later build may add flags, and fields at the end of the header or of a stance:
// a reader skips what it does not know. The version changes only if that will not do.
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
	version    = 1
	tagSize    = 16
	checksSize = 8
	// MaxNodeName is the longest name that Kubernetes gives a node.
	MaxNodeName = 253
)

// Why a packet is refused.
var (
	ErrUnauthentic = errors.New("not signed with this cluster's ID and key")
	ErrVersion     = errors.New("from a speaker with another heartbeat version")
	ErrMalformed   = errors.New("malformed")
)

// Codec signs and checks one cluster's heartbeats. It is not safe for concurrent use.
type Codec struct {
	mac hash.Hash
	// other checks heartbeats that are signed with the cluster's OtherKey. It is nil outside a rotation.
	other hash.Hash
	sum   [sha256.Size]byte
}

// NewCodec signs with the cluster's Key, and accepts its OtherKey too.
func NewCodec(cluster speakerapi.Cluster) *Codec {
	codec := &Codec{mac: newMAC(cluster.ID, cluster.Key)}
	if len(cluster.OtherKey) > 0 {
		codec.other = newMAC(cluster.ID, cluster.OtherKey)
	}
	return codec
}

// newMAC binds the key to the cluster's ID, so that a cloned cluster with a new ID is a stranger.
func newMAC(clusterID string, key []byte) hash.Hash {
	derive := hmac.New(sha256.New, key)
	derive.Write([]byte("berth heartbeat\x00" + clusterID))
	return hmac.New(sha256.New, derive.Sum(nil))
}

func (c *Codec) tag(body []byte) []byte { return c.tagWith(c.mac, body) }

func (c *Codec) tagWith(mac hash.Hash, body []byte) []byte {
	mac.Reset()
	mac.Write(body)
	return mac.Sum(c.sum[:0])[:tagSize]
}

func (c *Codec) isAuthentic(body, tag []byte) bool {
	return hmac.Equal(tag, c.tag(body)) || c.other != nil && hmac.Equal(tag, c.tagWith(c.other, body))
}

// Encode returns a signed packet, built in buffer's storage.
func (c *Codec) Encode(buffer []byte, m election.Message) []byte {
	b := append(buffer[:0], version, 0, 0, pack(m.Wanted, m.Reply, m.Gone))
	for _, n := range [...]uint64{
		m.Incarnation, m.Sequence, uint64(m.Clock), m.EchoIncarnation, uint64(m.EchoClock),
		m.Version, m.Floor, m.Ack, m.After, m.Through,
	} {
		b = binary.BigEndian.AppendUint64(b, n)
	}
	b = append(append(b, byte(len(m.Node))), m.Node...)
	binary.BigEndian.PutUint16(b[1:], uint16(len(b)-3))
	for _, s := range m.Stances {
		start := len(b)
		flags := pack(s.Holding, s.Tentative, s.Foreign, s.Withdrawn, s.Rating.Passage == election.Open, s.Rating.Passage == election.Closed)
		b = append(b, 0, flags, byte(s.Reason), s.Takeovers)
		b = binary.BigEndian.AppendUint64(b, s.Term)
		b = append(append(b, s.MAC[:]...), s.Answerer[:]...)
		b = append(append(b, byte(s.Address.BitLen()/8)), s.Address.AsSlice()...)
		if s.Reach != (reachapi.Figure{}) || s.Rating.Node != 0 {
			b = append(b, s.Reach.Teams, s.Reach.AtLeast, s.Reach.AtMost, s.Reach.Sample)
			b = binary.BigEndian.AppendUint32(b, s.Rating.Node)
		}
		b[start] = byte(len(b) - start - 1)
	}
	return append(b, c.tag(b)...)
}

// Decode checks a packet's signature before it reads anything else.
func (c *Codec) Decode(packet []byte) (election.Message, error) {
	end := len(packet) - tagSize
	if end < 1 || !c.isAuthentic(packet[:end], packet[end:]) {
		return election.Message{}, ErrUnauthentic
	}
	if packet[0] != version {
		return election.Message{}, ErrVersion
	}
	body := reader{rest: packet[1:end]}
	header := reader{rest: body.take(int(binary.BigEndian.Uint16(body.take(2))))}
	var m election.Message
	unpack(header.byte(), &m.Wanted, &m.Reply, &m.Gone)
	m.Incarnation, m.Sequence, m.Clock = header.uint64(), header.uint64(), time.Duration(header.uint64())
	m.EchoIncarnation, m.EchoClock = header.uint64(), time.Duration(header.uint64())
	m.Version, m.Floor, m.Ack = header.uint64(), header.uint64(), header.uint64()
	m.After, m.Through = header.uint64(), header.uint64()
	m.Node = string(header.counted())
	for len(body.rest) > 0 {
		stance, ok := decodeStance(body.counted())
		if !ok {
			return election.Message{}, ErrMalformed
		}
		m.Stances = append(m.Stances, stance)
	}
	if body.short || header.short || m.Node == "" || m.Incarnation == 0 {
		return election.Message{}, ErrMalformed
	}
	return m, nil
}

func decodeStance(b []byte) (s election.Stance, ok bool) {
	r := reader{rest: b}
	var open, closed bool
	unpack(r.byte(), &s.Holding, &s.Tentative, &s.Foreign, &s.Withdrawn, &open, &closed)
	switch {
	case open:
		s.Rating.Passage = election.Open
	case closed:
		s.Rating.Passage = election.Closed
	}
	s.Reason, s.Takeovers, s.Term = election.Reason(r.byte()), r.byte(), r.uint64()
	s.MAC, s.Answerer = election.MAC(r.take(6)), election.MAC(r.take(6))
	s.Address, ok = netip.AddrFromSlice(r.counted())
	if len(r.rest) >= checksSize {
		s.Reach = reachapi.Figure{Teams: r.byte(), AtLeast: r.byte(), AtMost: r.byte(), Sample: r.byte()}
		s.Rating.Node = binary.BigEndian.Uint32(r.take(4))
	}
	return s, ok && !r.short
}

// reader gives zeros once it runs short, so that one check at the end is enough.
type reader struct {
	rest  []byte
	short bool
}

func (r *reader) take(n int) []byte {
	if n > len(r.rest) {
		r.rest, r.short = nil, true
		return make([]byte, n)
	}
	taken := r.rest[:n]
	r.rest = r.rest[n:]
	return taken
}

func (r *reader) byte() byte      { return r.take(1)[0] }
func (r *reader) uint64() uint64  { return binary.BigEndian.Uint64(r.take(8)) }
func (r *reader) counted() []byte { return r.take(int(r.byte())) }

func pack(flags ...bool) (b byte) {
	for i, set := range flags {
		if set {
			b |= 1 << i
		}
	}
	return b
}

func unpack(b byte, flags ...*bool) {
	for i, flag := range flags {
		*flag = b&(1<<i) != 0
	}
}
