package feed

import (
	"net/netip"
	"time"

	"github.com/berth-lb/berth/internal/base/secret"
	"github.com/berth-lb/berth/internal/feed/adminauth"
	"github.com/berth-lb/berth/internal/feed/speakerapi"
	"github.com/berth-lb/berth/internal/feed/trafficapi"
)

// This file has the feed's three messages. A receiver (a speaker or proxy) sends a hello, and then Reports. The server
// (an operator replica) sends updates of one document, which is a map from keys to JSON values. A digest is a hash of a
// document, and a session is one connection.

const (
	// Port is where every operator replica serves the feed.
	Port = 9443
	// ServerName is the name in the feed's certificate. It is never looked up, so no cluster DNS is needed.
	ServerName = "berth-feed"

	// version is the version of the messages, the documents and the state file. Raise it for any change that an older
	// pod cannot safely ignore.
	version = 2

	// pingInterval is how often each side sends a message, even if it has nothing new.
	pingInterval = time.Second
	// serverIdleTimeout is how long a receiver waits for data before it redials. It is short, because a proxy gets no
	// endpoint updates while it is connected to a dead replica.
	serverIdleTimeout = 3 * time.Second
	// receiverIdleTimeout is how long the server waits for data before it ends a session. It is long, because an
	// overloaded proxy is slow but still alive.
	receiverIdleTimeout = 10 * time.Second

	maxHelloBytes  = 16 << 10
	maxReportBytes = 8 << 20
)

// hello is the first message that a receiver sends.
type hello struct {
	Version int          `json:"version"`
	Token   secret.Bytes `json:"token"`
	// Digest identifies the document that the receiver already has. If that document is current, the server sends no
	// snapshot.
	Digest string `json:"digest,omitempty"`
}

// update is a message from the server. An update with no digest leaves the document as it is, and serves as a ping.
type update struct {
	// Refusal says why the server does not accept the receiver. The server then closes the connection.
	Refusal string `json:"refusal,omitempty"`
	// Digest is the digest that the document has once this update is applied.
	Digest string `json:"digest,omitempty"`
	// Revision says how recent the server's view of the cluster is. Revisions from different replicas are comparable.
	Revision uint64 `json:"revision,omitempty"`
	// Snapshot is true if Set is the whole document. Otherwise Set and Delete are the changes since the last update.
	Snapshot bool     `json:"snapshot,omitempty"`
	Set      Document `json:"set,omitempty"`
	Delete   []string `json:"delete,omitempty"`
	// AdminPolicy says who may read a proxy's admin port. It is sent at the start of a session and whenever it changes.
	// It is not part of the document, so it reaches even a proxy that cannot apply its route table.
	AdminPolicy *adminauth.Policy `json:"adminPolicy,omitempty"`
	// After is the digest of the document that this update applies to. It is set only in the journal, the file in which
	// a receiver saves updates; see state.go.
	After string `json:"after,omitempty"`
}

// estimatedBytes returns roughly the length of the update as JSON.
func (u update) estimatedBytes() int64 {
	size := 128 // This allows for the digests and the other small fields.
	for key, value := range u.Set {
		size += len(key) + len(value)
	}
	for _, key := range u.Delete {
		size += len(key)
	}
	return int64(size)
}

// Report is a message from a receiver. A report with no stamp is only a ping, or carries Traffic.
type Report struct {
	// Stamp grows with each change of the report. If one receiver's reports arrive through two operator replicas, the
	// stamp shows which report is newer.
	Stamp int64 `json:"stamp,omitempty"`
	// Digest acknowledges the document that the receiver has applied.
	Digest string `json:"digest,omitempty"`
	// Error says why the receiver could not apply the latest document.
	Error string `json:"error,omitempty"`
	// TakenPorts lists the ports that a proxy cannot open because another program uses them, such as 80/TCP.
	TakenPorts []string `json:"takenPorts,omitempty"`
	// PodIPs lists the IPs that the kubelet gave a proxy when it started.
	PodIPs []netip.Addr `json:"podIPs,omitempty"`
	// Speaker and Host are sent only by speakers.
	Speaker *speakerapi.Report `json:"speaker,omitempty"`
	Host    *speakerapi.Host   `json:"host,omitempty"`
	// Keys says which certificates, heartbeat keys and tokens the pod has loaded.
	Keys Keys `json:"keys,omitzero"`
	// Traffic is a proxy's latest traffic. It comes in a message of its own with no stamp, so it changes no status.
	Traffic *trafficapi.Report `json:"traffic,omitempty"`
}
