package operator

import (
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/control/status"
)

// When an operator has just started or regained the API server, speakers and proxies need a few seconds to reconnect to it.
// During that grace period, the lack of a report does not show that anything is broken.

// isAwaitingReports reports whether a status would stop being ready or serving only for lack of reports during the grace period.
// The caller then keeps the earlier status.
func (r *reconciliation) isAwaitingReports(earlier, next berthv1.CommonStatus, generation int64) bool {
	ready := meta.FindStatusCondition(next.Conditions, berthv1.ConditionReady)
	lacksReports := ready.Reason == status.ReasonNoHolder || ready.Reason == status.ReasonRoutesPending
	stopsBeingReady := lacksReports && status.IsReady(earlier, generation)
	stopsServing := earlier.ObservedGeneration == generation && losesHolder(berthv1.ConditionServing, earlier.Conditions, next.Conditions)
	return (stopsBeingReady || stopsServing) && r.inReportGrace()
}

// losesHolder reports whether a condition turns from true to false because no speaker reports that it holds the address.
func losesHolder(conditionType string, earlier, next []metav1.Condition) bool {
	after := meta.FindStatusCondition(next, conditionType)
	return meta.IsStatusConditionTrue(earlier, conditionType) && after != nil && after.Reason == status.ReasonNoHolder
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
