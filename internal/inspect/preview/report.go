// Package preview says how a team's files would be served, before they are applied. It runs the operator's translators,
// and does no I/O. `berth validate` calls it, and so does the operator for a team that cannot read the cluster.
//
// Start with Report in report.go. Offline in offline.go needs no cluster. Cluster.Preview in cluster.go puts the files'
// objects in the place of the live ones, and compare.go compares the routes before and after. excerpt.go picks the live
// objects that this needs, and query.go carries a team's objects to the operator.
package preview

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/base/objectref"
)

// Report says how some files would be served.
type Report struct {
	// Routes are the routes of the files' objects.
	Routes   []Route   `json:"routes"`
	Findings []Finding `json:"findings"`
	// NotChecked names each thing that could still be wrong.
	NotChecked []string `json:"notChecked"`
}

// Route is one path of one object.
type Route struct {
	Object objectref.Ref `json:"object"`
	// Match is the route's host, path and conditions, such as "shop.example.com Prefix /cart".
	Match string `json:"match"`
	// Closed is true if the route would answer every request with an error.
	Closed bool `json:"closed,omitempty"`
}

// Finding is a problem, which needs a fix, or a notice, which is only information.
type Finding struct {
	// Object may be a live object that is not in the files. It is zero if the object is another team's.
	Object objectref.Ref `json:"object,omitzero"`
	Reason string        `json:"reason"`
	Cause  string        `json:"cause"`
	Remedy string        `json:"remedy,omitempty"`
	Notice bool          `json:"notice,omitempty"`
}

// These fill Finding.Reason for the findings that are not a translator's faults. No event or condition ever has them.
const (
	findingClosesPaths     = "ClosesPaths"
	findingClosesHost      = "ClosesHost"
	findingRemovesPaths    = "RemovesPaths"
	findingHarmsOthers     = "HarmsOthers"
	findingNoParent        = "NoParent"
	findingOtherController = "OtherController"
)

func (r *Report) addProblem(object objectref.Ref, why *fault.Fault) {
	r.Findings = append(r.Findings, Finding{Object: object, Reason: why.Reason, Cause: why.Cause, Remedy: why.Remedy})
}

func (r *Report) addNotice(object objectref.Ref, why *fault.Fault) {
	r.Findings = append(r.Findings, Finding{Object: object, Reason: why.Reason, Cause: why.Cause, Remedy: why.Remedy, Notice: true})
}

func (r *Report) addNotChecked(format string, values ...any) {
	r.NotChecked = append(r.NotChecked, fmt.Sprintf(format, values...))
}

// Merge adds another report to this one. It sorts the result, and drops duplicates.
func (r *Report) Merge(other Report) {
	r.Routes = append(r.Routes, other.Routes...)
	r.Findings = append(r.Findings, other.Findings...)
	r.NotChecked = append(r.NotChecked, other.NotChecked...)
	r.tidy()
}

// tidy sorts the report, and drops duplicates. A match that is closed on one listener is shown as closed.
func (r *Report) tidy() {
	slices.SortFunc(r.Routes, func(x, y Route) int {
		return cmp.Or(objectref.Compare(x.Object, y.Object), cmp.Compare(x.Match, y.Match), trueFirst(x.Closed, y.Closed))
	})
	r.Routes = slices.CompactFunc(r.Routes, func(x, y Route) bool { return x.Object == y.Object && x.Match == y.Match })
	// The order of one object's findings is kept, so that a fault comes before its effects.
	seen := map[Finding]bool{}
	r.Findings = slices.DeleteFunc(r.Findings, func(each Finding) bool {
		isRepeated := seen[each]
		seen[each] = true
		return isRepeated
	})
	slices.SortStableFunc(r.Findings, func(x, y Finding) int { return objectref.Compare(x.Object, y.Object) })
	slices.Sort(r.NotChecked)
	r.NotChecked = slices.Compact(r.NotChecked)
}

func trueFirst(x, y bool) int {
	switch {
	case x == y:
		return 0
	case x:
		return -1
	}
	return 1
}

// listOf joins some names for a message, sorted and without duplicates. It cuts a long list off, and counts the rest.
func listOf(names []string) string {
	const maxListed = 10
	names = slices.Compact(slices.Sorted(slices.Values(names)))
	if len(names) > maxListed {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:maxListed], ", "), len(names)-maxListed)
	}
	return strings.Join(names, ", ")
}

// Truncated returns the report with at most this many routes and findings. It drops notices before problems.
func (r Report) Truncated(limit int) Report {
	if len(r.Routes) > limit || len(r.Findings) > limit {
		r.addNotChecked("routes and findings after the first %d; check fewer files at a time", limit)
		slices.SortStableFunc(r.Findings, func(x, y Finding) int { return trueFirst(y.Notice, x.Notice) })
	}
	r.Routes = r.Routes[:min(len(r.Routes), limit)]
	r.Findings = r.Findings[:min(len(r.Findings), limit)]
	return r
}
