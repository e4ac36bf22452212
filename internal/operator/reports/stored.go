package reports

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"
)

// When a replica cannot reach the leader's pod, the replicas exchange their pods' reports through a ConfigMap. This
// file encodes and reads that ConfigMap's values. Package operator makes the API calls.

const (
	// ConfigMapName is the name of the ConfigMap through which replicas exchange reports while one of them cannot reach the leader.
	// Each replica's key is the name of its pod.
	ConfigMapName = "berth-reports"
	// storedTTL is how long a replica's stored reports count after they last changed. A running replica rewrites them every second.
	storedTTL = 3 * time.Second
	// maxPacked limits how many bytes one replica writes to etcd each second.
	maxPacked = 256 << 10
	// maxUnpacked limits the memory that decompressing one value can take.
	maxUnpacked = 64 << 20
)

// storedValue is one replica's value in the ConfigMap, which stores it as gzipped JSON.
type storedValue struct {
	// Written only makes each write differ from the last. Readers do not compare it with their own clocks.
	Written time.Time        `json:"written"`
	Entries map[string]Entry `json:"entries"`
}

// Pack encodes a replica's reports for the ConfigMap. It fails if the result is larger than maxPacked.
func Pack(entries map[string]Entry, now time.Time) ([]byte, error) {
	var packed bytes.Buffer
	zipper := gzip.NewWriter(&packed)
	encodeErr := json.NewEncoder(zipper).Encode(storedValue{Written: now, Entries: entries})
	err := errors.Join(encodeErr, zipper.Close())
	if err != nil {
		return nil, err
	}
	if packed.Len() > maxPacked {
		return nil, fmt.Errorf("the reports take more than %d KiB when compressed", maxPacked>>10)
	}
	return packed.Bytes(), nil
}

func unpack(packed []byte) (map[string]Entry, error) {
	unzipper, err := gzip.NewReader(bytes.NewReader(packed))
	if err != nil {
		return nil, err
	}
	var value storedValue
	err = json.NewDecoder(io.LimitReader(unzipper, maxUnpacked)).Decode(&value)
	return value.Entries, err
}

// StoredReader copies each replica's reports from the ConfigMap to a Tracker, for as long as that replica keeps writing them.
type StoredReader struct {
	tracker *Tracker
	// seen has each replica's value at the last Read. It is nil before the first Read.
	seen map[string]seenValue
}

// seenValue is a replica's last value in the ConfigMap.
type seenValue struct {
	packed []byte
	// at is when the reader first saw the value.
	at time.Time
	// live is true while the tracker has the value's reports.
	live bool
}

// NewStoredReader makes a reader that copies reports to the tracker.
func NewStoredReader(tracker *Tracker) *StoredReader { return &StoredReader{tracker: tracker} }

// Read updates the tracker from the ConfigMap's values, which are keyed by replica. It reports whether any replica is still writing.
//
// A value that is already there at the first call may come from a dead replica, so it counts only once it changes.
// A value that cannot be decoded is ignored.
func (r *StoredReader) Read(values map[string][]byte, now time.Time) (live bool) {
	next := make(map[string]seenValue, len(values))
	for replica, packed := range values {
		last := r.seen[replica]
		switch {
		case r.seen == nil:
			last = seenValue{packed: packed}
		case !bytes.Equal(packed, last.packed):
			entries, err := unpack(packed)
			last = seenValue{packed: packed, at: now, live: err == nil}
			if last.live {
				r.tracker.Relay(storedSource(replica), entries)
			}
		case now.Sub(last.at) >= storedTTL:
			last.live = false
		}
		next[replica] = last
		live = live || last.live
	}
	for replica, last := range r.seen {
		if last.live && !next[replica].live {
			r.tracker.Relay(storedSource(replica), nil)
		}
	}
	r.seen = next
	return live
}

// storedSource returns the name under which the tracker keeps a replica's reports from the ConfigMap. The name differs
// from the one for that replica's directly relayed reports, so that neither replaces the other.
func storedSource(replica string) string { return ConfigMapName + "/" + replica }
