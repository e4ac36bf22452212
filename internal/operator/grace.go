package operator

import (
	"time"

	"k8s.io/apimachinery/pkg/api/meta"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/control/status"
)

// When an operator has just started or regained the API server, speakers and proxies need a few seconds to reconnect to it.
// During that grace period, the lack of a report does not show that anything is broken.

// isAwaitingReports reports whether a ready status would turn unready only for lack of reports during the grace period.
// The caller then keeps the earlier status.
func (r *reconciliation) isAwaitingReports(earlier, next berthv1.CommonStatus, generation int64) bool {
	ready := meta.FindStatusCondition(next.Conditions, berthv1.ConditionReady)
	lacksReports := ready.Reason == status.ReasonNoHolder || ready.Reason == status.ReasonRoutesPending
	return lacksReports && status.IsReady(earlier, generation) && r.inReportGrace()
}

// isAwaitingSpeaker reports whether, during the grace period, a speaker that reported to the previous leader has not reported yet.
func (r *reconciliation) isAwaitingSpeaker() bool {
	if !r.inReportGrace() {
		return false
	}
	for node, record := range r.nodeRecords {
		_, reported := r.reports.nodeSetups[node]
		if record.Reporting && !reported {
			return true
		}
	}
	return false
}

// inReportGrace reports whether the grace period is still running. If so, it schedules a reconcile for the period's end.
func (r *reconciliation) inReportGrace() bool {
	left := r.options.ReportGrace - r.cacheAge()
	if left > 0 {
		r.requeueAfter(left)
	}
	return left > 0
}

// cacheAge returns how long this replica has been publishing from its current cache. It returns zero while the view may be stale.
func (o *Operator) cacheAge() time.Duration {
	if synced := o.syncedCache.Load(); synced != nil {
		return time.Since(synced.firstSnapshotTime)
	}
	return 0
}
