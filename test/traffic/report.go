package traffic

import (
	"fmt"
	"maps"
	"net/netip"
	"strings"
	"time"
)

type outcome struct {
	sent, ended time.Time
	keepAlive   bool
	err         error
}

// Failure is a request that got no complete HTTP 200.
type Failure struct {
	Sent      time.Time
	KeepAlive bool
	Err       error
}

// Report is what the clients saw over some time.
type Report struct {
	To netip.AddrPort
	// Sent counts the requests that have ended, whether they succeeded or failed.
	Sent     int
	Failures []Failure
	// Streak counts the requests that have succeeded since the last one failed.
	Streak int
	// Redials counts the connections that keep-alive clients opened after their first.
	Redials int
	// LongestGap is the longest time in which no HTTP 200 arrived, and began at GapStart.
	// It includes the time before the first and after the last.
	LongestGap time.Duration
	GapStart   time.Time
}

// Since reports on the requests sent from a time on, and on the gaps between then and now. The run goes on.
func (r *Run) Since(from time.Time) Report {
	r.mu.Lock()
	defer r.mu.Unlock()
	until := r.stopped
	if until.IsZero() {
		until = time.Now()
	}
	report := summarize(r.outcomes, from, until)
	report.To = r.options.To
	for _, at := range r.redials {
		if !at.Before(from) {
			report.Redials++
		}
	}
	return report
}

// Drained waits for the requests in flight to end, and then reports like Since. A request that hangs is thus counted as
// a failure.
func (r *Run) Drained(from time.Time) Report {
	r.mu.Lock()
	for o := range maps.Clone(r.inFlight) {
		for r.inFlight[o] {
			r.ended.Wait()
		}
	}
	r.mu.Unlock()
	return r.Since(from)
}

func summarize(outcomes []outcome, from, until time.Time) Report {
	var report Report
	lastAnswer := from
	endGap := func(at time.Time) {
		if gap := at.Sub(lastAnswer); gap > report.LongestGap {
			report.LongestGap, report.GapStart = gap, lastAnswer
		}
		lastAnswer = at
	}
	for _, o := range outcomes {
		if o.err == nil && o.ended.After(from) {
			endGap(o.ended)
		}
		if o.sent.Before(from) {
			continue
		}
		report.Sent++
		report.Streak++
		if o.err != nil {
			report.Streak = 0
			report.Failures = append(report.Failures, Failure{Sent: o.sent, KeepAlive: o.keepAlive, Err: o.err})
		}
	}
	endGap(until)
	return report
}

// Err is nil if requests were sent and none failed. Otherwise it lists the first failures.
func (r Report) Err() error {
	if r.Sent > 0 && len(r.Failures) == 0 {
		return nil
	}
	var list strings.Builder
	for _, failure := range r.Failures[:min(len(r.Failures), 10)] {
		client := "new connection"
		if failure.KeepAlive {
			client = "keep-alive"
		}
		fmt.Fprintf(&list, "\n%s %s: %v", failure.Sent.Format("15:04:05.000"), client, failure.Err)
	}
	return fmt.Errorf("%s%s", r, &list)
}

func (r Report) String() string {
	return fmt.Sprintf("%s: %d requests, %d failed, %d redials, longest gap %s from %s",
		r.To, r.Sent, len(r.Failures), r.Redials, r.LongestGap.Round(time.Millisecond), r.GapStart.Format("15:04:05.000"))
}
