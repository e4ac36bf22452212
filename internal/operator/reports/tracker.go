// Package reports keeps the latest report of every speaker and proxy, whichever operator replica the pod is connected to.
// Package operator fills it from the feed and from the other replicas, and reads it to write status and metrics.
//
// A report is the state that a pod sends on the feed. A session is one connection to the feed. A relayed report is one
// that another replica has passed on. Of two reports from one pod, the one with the higher Stamp is newer.
//
// Start with Tracker in tracker.go. The file stored.go passes reports through a ConfigMap when replicas cannot reach each other.
package reports

import (
	"sync"
	"time"

	"github.com/berth-lb/berth/internal/feed"
)

// retention is how long a report still counts after its session has ended.
// That gives the pod time to connect to another replica, so that the loss of a replica changes no status.
const retention = 5 * time.Second

// Entry is a pod's latest report.
type Entry struct {
	From   feed.Identity `json:"from"`
	Report feed.Report   `json:"report"`
}

// Tracker keeps the latest report of every pod. It is safe for concurrent use.
type Tracker struct {
	onChange func()

	mu sync.Mutex
	// sessions has the report of each of this replica's feed sessions. A pod that reconnects can briefly have two sessions.
	sessions map[*feed.Identity]Entry
	// relayed has the reports of the other replicas' sessions, by replica and then by pod.
	relayed map[string]map[string]Entry
	// ended has the last report of each pod whose session has ended recently.
	ended map[string]endedEntry
}

type endedEntry struct {
	Entry
	at time.Time
}

// NewTracker makes a tracker that calls onChange after each change. onChange must not block.
func NewTracker(onChange func()) *Tracker {
	return &Tracker{
		onChange: onChange,
		sessions: map[*feed.Identity]Entry{},
		relayed:  map[string]map[string]Entry{},
		ended:    map[string]endedEntry{},
	}
}

// Record stores a report from one of this replica's feed sessions. A nil report means that the session has ended.
func (t *Tracker) Record(session *feed.Identity, report *feed.Report) {
	if session.Pod == "" {
		return // The session is another replica's.
	}
	defer t.onChange()
	t.mu.Lock()
	defer t.mu.Unlock()
	if report != nil {
		t.sessions[session] = Entry{From: *session, Report: *report}
	} else if last, reported := t.sessions[session]; reported {
		t.markEnded(last)
		delete(t.sessions, session)
	}
}

// Relay replaces all the reports that come from another replica. Nil entries mean that the replica is gone.
func (t *Tracker) Relay(replica string, entries map[string]Entry) {
	defer t.onChange()
	t.mu.Lock()
	defer t.mu.Unlock()
	for pod, last := range t.relayed[replica] {
		if _, kept := entries[pod]; !kept {
			t.markEnded(last)
		}
	}
	t.relayed[replica] = entries
	if entries == nil {
		delete(t.relayed, replica)
	}
}

// markEnded keeps the last report of an ended session until Expire drops it, unless a newer report of that pod is kept already.
func (t *Tracker) markEnded(last Entry) {
	if last.Report.Stamp >= t.ended[last.From.Pod].Report.Stamp {
		t.ended[last.From.Pod] = endedEntry{last, time.Now()}
	}
}

// Expire drops the reports whose sessions ended more than the retention time ago. The caller must call it periodically.
func (t *Tracker) Expire() {
	t.mu.Lock()
	defer t.mu.Unlock()
	for pod, entry := range t.ended {
		if time.Since(entry.at) >= retention {
			delete(t.ended, pod)
			t.onChange()
		}
	}
}

// Local returns the latest report of each pod that is connected to this replica, by the pod's name.
func (t *Tracker) Local() map[string]Entry {
	t.mu.Lock()
	defer t.mu.Unlock()
	latest := map[string]Entry{}
	for _, entry := range t.sessions {
		keepLatest(latest, entry)
	}
	return latest
}

// All returns the latest report of every pod, by the pod's name. It includes relayed reports and those of recently ended sessions.
func (t *Tracker) All() map[string]Entry {
	latest := t.Local()
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, entries := range t.relayed {
		for _, entry := range entries {
			keepLatest(latest, entry)
		}
	}
	for _, entry := range t.ended {
		keepLatest(latest, entry.Entry)
	}
	return latest
}

// keepLatest stores an entry in the map, unless the map has an entry for the same pod that is at least as new.
func keepLatest(latest map[string]Entry, entry Entry) {
	if entry.Report.Stamp > latest[entry.From.Pod].Report.Stamp {
		latest[entry.From.Pod] = entry
	}
}
