package reports

import (
	"crypto/rand"
	"encoding/hex"
	"testing"
	"time"

	"github.com/berth-lb/berth/internal/feed"
)

func packed(t testing.TB, report feed.Report, now time.Time) []byte {
	t.Helper()
	value, err := Pack(map[string]Entry{"proxy": {From: feed.Identity{Pod: "proxy"}, Report: report}}, now)
	if err != nil {
		t.Fatal(err)
	}
	return value
}

func TestStoredReportsCountOnlyWhileTheirReplicaWrites(t *testing.T) {
	tracker := NewTracker(func() {})
	reader, start := NewStoredReader(tracker), time.Unix(1000, 0)
	writtenAt := func(second time.Duration) map[string][]byte {
		return map[string][]byte{"follower": packed(t, feed.Report{Stamp: 1}, start.Add(second*time.Second))}
	}
	for _, step := range []struct {
		name   string
		second time.Duration
		values map[string][]byte
		want   bool
	}{
		{"a value that was there at the start", 0, writtenAt(0), false},
		{"the same value again", 1, writtenAt(0), false},
		{"the same reports, written again", 2, writtenAt(2), true},
		{"a late write", 4, writtenAt(2), true},
		{"a replica that has stopped writing", 5, writtenAt(2), false},
		{"a replica that writes again", 6, writtenAt(6), true},
		{"a deleted ConfigMap", 7, nil, false},
		{"a new ConfigMap", 8, writtenAt(8), true},
		{"a damaged value", 9, map[string][]byte{"follower": []byte("damaged")}, false},
	} {
		live := reader.Read(step.values, start.Add(step.second*time.Second))
		_, relayed := tracker.relayed[storedSource("follower")]["proxy"]
		if live != step.want || relayed != step.want {
			t.Errorf("%s: live is %t and relayed is %t, want %t", step.name, live, relayed, step.want)
		}
	}
}

func TestAStoredReportDoesNotHideANewerOne(t *testing.T) {
	tracker := NewTracker(func() {})
	reader, now := NewStoredReader(tracker), time.Unix(1000, 0)
	tracker.Record(&feed.Identity{Pod: "proxy"}, &feed.Report{Stamp: 2, Digest: "new"})
	reader.Read(nil, now)
	reader.Read(map[string][]byte{"follower": packed(t, feed.Report{Stamp: 1, Digest: "old"}, now)}, now)
	if got := tracker.All()["proxy"].Report.Digest; got != "new" {
		t.Errorf("the tracker has the report %q", got)
	}
}

func TestPackRefusesReportsThatWouldBurdenEtcd(t *testing.T) {
	noise := make([]byte, 2*maxPacked)
	_, _ = rand.Read(noise)
	_, err := Pack(map[string]Entry{"proxy": {Report: feed.Report{Error: hex.EncodeToString(noise)}}}, time.Now())
	if err == nil {
		t.Error("oversized reports were packed")
	}
}
