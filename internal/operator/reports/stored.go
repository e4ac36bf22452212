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

const (
	// ConfigMapName names the ConfigMap in which the leader and the replicas that cannot reach it store their reports.
	// Each replica's key is its pod's name.
	ConfigMapName = "berth-reports"
	// storedLife is how long a replica's stored reports count after they last changed. A live replica writes every second.
	storedLife = 3 * time.Second
	// maxPacked bounds what one replica writes to etcd each second.
	maxPacked   = 256 << 10
	maxUnpacked = 64 << 20
)

// stored is one replica's value in the ConfigMap, as gzipped JSON.
type stored struct {
	// Written makes each write differ from the last. No reader compares it with its own clock.
	Written time.Time        `json:"written"`
	Entries map[string]Entry `json:"entries"`
}

// Pack encodes a replica's reports for the ConfigMap.
func Pack(entries map[string]Entry, now time.Time) ([]byte, error) {
	var packed bytes.Buffer
	zipper := gzip.NewWriter(&packed)
	err := errors.Join(json.NewEncoder(zipper).Encode(stored{Written: now, Entries: entries}), zipper.Close())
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
	var value stored
	err = json.NewDecoder(io.LimitReader(unzipper, maxUnpacked)).Decode(&value)
	return value.Entries, err
}

// StoredReader puts the ConfigMap's reports on a board for as long as their replica keeps writing them.
type StoredReader struct {
	board *Board
	// seen is nil before the first Read.
	seen map[string]sighting
}

// sighting is a replica's last value, and when it appeared.
type sighting struct {
	packed  []byte
	at      time.Time
	onBoard bool
}

// NewStoredReader makes a reader that has seen nothing yet.
func NewStoredReader(board *Board) *StoredReader { return &StoredReader{board: board} }

// Read takes the ConfigMap's values, by replica, and says whether any replica still writes.
// A value that is there at the first call may be a dead replica's, so it counts only once it changes. A damaged value is left out.
func (r *StoredReader) Read(values map[string][]byte, now time.Time) (live bool) {
	next := make(map[string]sighting, len(values))
	for replica, packed := range values {
		last := r.seen[replica]
		switch {
		case r.seen == nil:
			last = sighting{packed: packed}
		case !bytes.Equal(packed, last.packed):
			entries, err := unpack(packed)
			last = sighting{packed: packed, at: now, onBoard: err == nil}
			if last.onBoard {
				r.board.Relay(storedSource(replica), entries)
			}
		case now.Sub(last.at) >= storedLife:
			last.onBoard = false
		}
		next[replica] = last
		live = live || last.onBoard
	}
	for replica, last := range r.seen {
		if last.onBoard && !next[replica].onBoard {
			r.board.Relay(storedSource(replica), nil)
		}
	}
	r.seen = next
	return live
}

// storedSource keeps a replica's stored reports apart from those that it relays directly.
func storedSource(replica string) string { return ConfigMapName + "/" + replica }
