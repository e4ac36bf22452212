package operator

import (
	"time"

	"k8s.io/apimachinery/pkg/api/meta"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/control/status"
)

// awaitsReports holds back a status that would turn unready only because this
// operator has just started, or regained the API server, and not heard from everyone yet.
func (p *pass) awaitsReports(earlier, next berthv1.Observed, generation int64) bool {
	ready := meta.FindStatusCondition(next.Conditions, berthv1.ConditionReady)
	unheard := ready.Reason == status.ReasonNoHolder || ready.Reason == status.ReasonRoutesPending
	return unheard && status.IsReady(earlier, generation) && p.justInTouch()
}

// awaitsSpeaker says that a speaker which reported to the last leader may still be on its way to this one.
func (p *pass) awaitsSpeaker() bool {
	if !p.justInTouch() {
		return false
	}
	for node, record := range p.nodeRecords {
		if _, heard := p.evidence.hosts[node]; record.Reporting && !heard {
			return true
		}
	}
	return false
}

func (p *pass) justInTouch() bool {
	left := p.options.ReportGrace - p.inTouchFor()
	if left > 0 {
		p.againIn(left)
	}
	return left > 0
}

// inTouchFor is zero while the view may be stale.
func (o *Operator) inTouchFor() time.Duration {
	if current := o.current.Load(); current != nil {
		return time.Since(current.since)
	}
	return 0
}
