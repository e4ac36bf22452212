// Package feed carries state from the operator to speakers and proxies, and their reports back.
// It is JSON lines over TLS: a snapshot of a document, then deltas. Unknown fields and keys are ignored.
// An operator refuses a pod that speaks another version of the feed. Such a pod is simply not connected, and keeps its last state.
package feed

import (
	"net/netip"
	"time"

	"github.com/berth-lb/berth/internal/base/secret"
	"github.com/berth-lb/berth/internal/feed/adminauth"
	"github.com/berth-lb/berth/internal/feed/speakerapi"
)

const (
	// Port is where every operator replica serves the feed.
	Port = 9443
	// ServerName is the name in the feed's certificate. It is never looked up, so no cluster DNS is needed.
	ServerName = "berth-feed"

	// version covers the messages, the documents and the state file. Raise it for a change that a pod would misread by ignoring it.
	version = 2

	pingInterval = time.Second
	// serverSilence is short, because endpoint updates wait while a receiver listens to a dead replica.
	serverSilence = 3 * time.Second
	// receiverSilence is long, because an overloaded proxy is slow, not gone.
	receiverSilence = 10 * time.Second

	maxHello  = 16 << 10
	maxReport = 8 << 20
)

// hello is a receiver's first line.
type hello struct {
	Version int          `json:"version"`
	Token   secret.Bytes `json:"token"`
	// Digest is what the receiver has, so that a redial costs no snapshot.
	Digest string `json:"digest,omitempty"`
}

// update is a line from the server. One with no digest is a ping.
type update struct {
	Refusal string `json:"refusal,omitempty"`
	// Digest is the document's after this update.
	Digest string `json:"digest,omitempty"`
	// Revision says how recent the server's knowledge is. Replicas' revisions compare.
	Revision uint64   `json:"revision,omitempty"`
	Snapshot bool     `json:"snapshot,omitempty"`
	Set      Document `json:"set,omitempty"`
	Delete   []string `json:"delete,omitempty"`
	// AdminPolicy comes at the start of a session and when it changes. It is no part of the document,
	// so it reaches a proxy that cannot apply its table.
	AdminPolicy *adminauth.Policy `json:"adminPolicy,omitempty"`
	// After is only in a journal: the digest before this update.
	After string `json:"after,omitempty"`
}

// size is about that of the line.
func (u update) size() int64 {
	size := 128
	for key, value := range u.Set {
		size += len(key) + len(value)
	}
	for _, key := range u.Delete {
		size += len(key)
	}
	return int64(size)
}

// Report is a line from a receiver. One with no stamp is a ping.
type Report struct {
	// Stamp orders one receiver's reports when they come by two replicas.
	Stamp int64 `json:"stamp,omitempty"`
	// Digest acknowledges the document that the receiver serves.
	Digest string `json:"digest,omitempty"`
	// Error is why it could not apply the latest one.
	Error string `json:"error,omitempty"`
	// TakenPorts are those that a proxy cannot open because another program has them, such as 80/TCP.
	TakenPorts []string `json:"takenPorts,omitempty"`
	// PodIPs are those that the kubelet gave a proxy at its start.
	PodIPs  []netip.Addr       `json:"podIPs,omitempty"`
	Speaker *speakerapi.Report `json:"speaker,omitempty"`
	Host    *speakerapi.Host   `json:"host,omitempty"`
	Keys    Keys               `json:"keys,omitzero"`
}
