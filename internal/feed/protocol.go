// Package feed carries state from the operator to speakers and proxies, and
// their reports back. It is JSON lines over TLS: a snapshot of a document, then
// deltas. Unknown fields and keys are ignored, which is what lets an old proxy
// work with a new operator.
package feed

import (
	"encoding/json"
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

	// version is raised only for a change that an older receiver would misread by ignoring it.
	version = 1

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
	// Sum is the Edition.Sum of what it has. It asks for sums in place of digests, which an older server ignores.
	Sum string `json:"sum,omitempty"`
	// ReadsSums is from a replica that understands a sum in the reports that are relayed to it.
	ReadsSums bool `json:"readsSums,omitempty"`
	// SharesFilters asks for a route table whose routes refer to their large filters. An older server ignores it.
	SharesFilters bool `json:"sharesFilters,omitempty"`
}

// update is a line from the server. One with no digest is a ping.
type update struct {
	Refusal string `json:"refusal,omitempty"`
	// Digest is the document's after this update, or its sum.
	Digest string `json:"digest,omitempty"`
	// Revision says how recent the server's knowledge is. Replicas' revisions compare.
	Revision uint64                     `json:"revision,omitempty"`
	Snapshot bool                       `json:"snapshot,omitempty"`
	Set      map[string]json.RawMessage `json:"set,omitempty"`
	Delete   []string                   `json:"delete,omitempty"`
	// AdminPolicy comes at the start of a session and when it changes. It is no part of the document,
	// so it reaches a proxy that cannot apply its table.
	AdminPolicy *adminauth.Policy `json:"adminPolicy,omitempty"`
	// After is only in a journal: the sum before this update.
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
	// Digest acknowledges the document that the receiver serves, in the form that its server uses.
	Digest string `json:"digest,omitempty"`
	// SharesFilters repeats the greeting's field, since Digest depends on it.
	SharesFilters bool `json:"sharesFilters,omitempty"`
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
