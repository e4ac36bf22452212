package election

import (
	"fmt"
	"net/netip"
	"strings"
	"time"

	"github.com/berth-lb/berth/internal/feed/reachapi"
)

// This file defines the heartbeat, which package heartbeat encodes. A takeover is a speaker becoming the holder of an
// address. A journal is a speaker's numbered log of changes to its records. The hold-down is the time after a start, or
// after a link returns, in which a node takes no address.

// MAC is an Ethernet address.
type MAC [6]byte

func (m MAC) String() string { return strings.ReplaceAll(fmt.Sprintf("% x", m[:]), " ", ":") }

// Reason is why a node is not eligible for an address, or Eligible. The values are sent in heartbeats, so they must not
// be renumbered. A speaker treats a value that it does not know as "not eligible".
type Reason uint8

// The reasons.
const (
	Eligible Reason = iota
	// Starting means that the speaker has no check results yet, or is in the hold-down after its start or a link's return.
	Starting
	// Stopping means that the speaker has been told to stop.
	Stopping
	// Unlisted means that the config no longer lists the node for the address.
	Unlisted
	// OffNetwork means that no interface is on the address's network.
	OffNetwork
	// LinkDown means that the interface is down or has no carrier, or refuses an IPv6 address because IPv6 is disabled.
	LinkDown
	// NoProxy means that none of the load balancer's proxies on the node is serving.
	NoProxy
	// NoRules means that kube-proxy's rules on the node do not lead to a ready pod.
	NoRules
	// OnInterface means that something else put the address on one of the node's interfaces.
	OnInterface
	// FewerBackends means that another node reaches clearly more of the backends.
	FewerBackends
	// CannotReceive means that the node receives no frames on the address's network, or no IP packets.
	CannotReceive
	// Yielding means that the operator has chosen another holder, with which this node cannot exchange heartbeats.
	Yielding
)

func (r Reason) isOffLAN() bool { return r == OffNetwork || r == LinkDown }

// Record is what one speaker tells the other speakers about one address.
type Record struct {
	Address netip.Addr
	// Term grows by one with each takeover of the address. A holder sends the term of its own takeover. Any other
	// speaker sends the highest term that it knows.
	Term uint64
	// MAC is the speaker's own MAC on the address's network.
	MAC MAC
	// Answerer is a machine that answers for the address although no heartbeat shows it as the holder. Zero means none.
	Answerer MAC
	Reason   Reason
	// Reach says how many of the backends the speaker's node reaches. PeerCheck says whether one other node forwards
	// the speaker's connections to the Service. Release 0.1 sends neither.
	Reach     reachapi.Score
	PeerCheck EncodedPeerCheck
	// Takeovers counts how often this speaker has taken the address, and wraps around. A change shows a member that it
	// missed a takeover which has already ended.
	Takeovers uint8
	Holding   bool
	// Tentative is true if the node may have been cut off when it took the address. It then loses to any other holder.
	Tentative bool
	// Foreign is true if Answerer has kept answering, and is not a speaker of this cluster.
	Foreign bool
	// Withdrawn is true if the speaker no longer takes part in the election for the address.
	Withdrawn bool
}

// MaxRecordsPerMessage keeps a heartbeat within the smallest IPv6 MTU.
const MaxRecordsPerMessage = 17

// Message is a heartbeat. It carries only the records that its recipient has not acknowledged. So while nothing
// changes, its size does not depend on the number of addresses.
type Message struct {
	Node string
	// Incarnation is a random number that identifies the sender's process.
	Incarnation uint64
	// Sequence grows with each message of an incarnation.
	Sequence uint64
	// Clock is the sender's running time.
	Clock time.Duration
	// EchoIncarnation and EchoClock repeat values from the recipient's last message. They prove that this message is
	// not a replay.
	EchoIncarnation uint64
	EchoClock       time.Duration

	// Version is the end of the sender's journal, and Floor its start.
	Version, Floor uint64
	// Ack is the number up to which the sender has received the recipient's journal.
	Ack uint64
	// Records has the sender's journal from the entry that follows After, up to and including Through.
	After, Through uint64
	Records        []Record

	// Wanted is true if the recipient is a peer in the sender's config. The recipient then sends heartbeats back,
	// whatever its own config says.
	Wanted bool
	// Reply is true in the answer to a message that was not fresh. A reply never gets another reply.
	Reply bool
	// Gone is true in a speaker's last message before it exits.
	Gone bool
}

// Datagram is a message and its destination.
type Datagram struct {
	// To is the recipient's IP. The zero address means the other speakers on this node.
	To      netip.Addr
	Message Message
}
