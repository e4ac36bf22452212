package election

import (
	"fmt"
	"net/netip"
	"strings"
	"time"

	"github.com/berth-lb/berth/internal/feed/reachapi"
)

// MAC is an Ethernet address.
type MAC [6]byte

func (m MAC) String() string { return strings.ReplaceAll(fmt.Sprintf("% x", m[:]), " ", ":") }

// Reason is why a node is not eligible. The values travel in heartbeats and must
// not be renumbered; one that a build does not know still means "not eligible".
type Reason uint8

// The reasons.
const (
	Eligible Reason = iota
	Starting
	Stopping
	Unlisted
	OffNetwork
	LinkDown
	NoProxy
	NoRules
	// OnInterface means that something else put the address on one of the node's interfaces.
	OnInterface
	// FewerBackends means that another node reaches clearly more of the backends.
	FewerBackends
	// Deaf means that the node receives nothing on the address's network, or no IP.
	Deaf
	// Overruled means that the operator has chosen a holder that this node does not hear.
	Overruled
)

func (r Reason) offLAN() bool { return r == OffNetwork || r == LinkDown }

// Stance is where one speaker stands on one address.
type Stance struct {
	Address netip.Addr
	// Term is that of the speaker's takeover if it is holding, else the highest it knows.
	Term uint64
	// MAC is the speaker's own, on the address's network.
	MAC MAC
	// Answerer, unless zero, answers for the address and is not a holder that the speaker hears.
	Answerer MAC
	Reason   Reason
	// Reach says how many of the backends the speaker's node reaches. A speaker of release 0.1 sends neither that nor a Rating.
	Reach  reachapi.Figure
	Rating Rating
	// Takeovers counts the speaker's, and wraps. It shows one that began and ended unheard.
	Takeovers uint8
	Holding   bool
	// Tentative marks an address taken by a node that may have been cut off from the rest.
	Tentative bool
	// Foreign says that Answerer keeps answering and is no speaker of this cluster.
	Foreign bool
	// Withdrawn says that the speaker has no more to do with the address.
	Withdrawn bool
}

// StancesPerMessage keeps a heartbeat within the smallest IPv6 MTU.
const StancesPerMessage = 17

// Message is a heartbeat. It carries only the stances that its recipient has not
// acknowledged, so an idle one is the same size for any number of addresses.
type Message struct {
	Node string
	// Incarnation is random for each process.
	Incarnation uint64
	// Sequence grows with each message of an incarnation.
	Sequence uint64
	// Clock is the sender's running time. EchoIncarnation and EchoClock repeat the
	// recipient's own, which proves that the message is no replay.
	Clock           time.Duration
	EchoIncarnation uint64
	EchoClock       time.Duration

	// Version is the end of the sender's journal, and Floor its start.
	Version, Floor uint64
	// Ack is how much of the recipient's journal the sender has.
	Ack uint64
	// Stances are the sender's journal after After, up to and including Through.
	After, Through uint64
	Stances        []Stance

	// Wanted says that the sender's config gives it an address in common with the recipient.
	Wanted bool
	// Reply marks the answer to a message that was not fresh. It is not answered in kind.
	Reply bool
	// Gone is a speaker's last word.
	Gone bool
}

// Datagram is a message to send.
type Datagram struct {
	// To is the zero address for the other speakers on this node.
	To      netip.Addr
	Message Message
}
