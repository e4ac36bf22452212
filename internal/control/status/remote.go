package status

import (
	"cmp"
	"errors"
	"fmt"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/control/plan"
	"github.com/berth-lb/berth/internal/control/remoteapi"
)

// ReasonCleaningUp is for a load balancer that waits for its objects at a provider to be removed.
const ReasonCleaningUp = "CleaningUp"

// RemoteObservation is how things stand with a provider outside the cluster.
type RemoteObservation struct {
	Remote *plan.Remote
	// Earlier are the addresses in the stored status.
	Earlier  []string
	WasReady bool
	Paused   bool
	// Result and Err are those of the last attempt, and Current says that it was at what should be served now.
	Result       remoteapi.Result
	Err          error
	Current      bool
	ChildProblem *plan.Problem
}

// JudgeRemote reads an observation. A ready load balancer stays so while a change is
// on its way, or every new endpoint would write Ready false and then true.
func JudgeRemote(o RemoteObservation) Health {
	health := Health{Provider: o.Remote.Provider, Addresses: o.Earlier, Problem: o.ChildProblem}
	if len(o.Result.Addresses) > 0 {
		health.Addresses = nil
		for _, address := range o.Result.Addresses {
			health.Addresses = append(health.Addresses, address.String())
		}
	}
	switch {
	case o.Paused:
		health.Problem = Paused(health.Provider)
	case o.Err != nil:
		health.Problem = problemOf(o.Err)
		health.Problem.Message = fmt.Sprintf("provider %s: %s", health.Provider, health.Problem.Message)
	case !o.Current && !o.WasReady:
		health.Problem = cmp.Or(health.Problem, waiting(ReasonProvisioning, "the load balancer is being set up at provider %s", health.Provider))
	}
	return health
}

// Paused says why a provider is left as it is during a restore.
func Paused(provider berthv1.Provider) *plan.Problem {
	return waiting(plan.ReasonPaused, "nothing is sent to provider %s while Berth's namespace has the annotation %s; remove it once the restore is complete", provider, berthv1.AnnotationPauseAllocation)
}

// CleaningUp says what a load balancer waits for. The error is that of the last attempt.
func CleaningUp(balancer string, leftover berthv1.Footprint, err error) *plan.Problem {
	if err == nil {
		return waiting(ReasonCleaningUp, "its objects at provider %s are being removed", leftover.Provider)
	}
	problem := problemOf(err)
	problem.Message = fmt.Sprintf("its objects at provider %s cannot be removed yet: %.600s. To leave them there, an admin can run: kubectl annotate loadbalancer %s %s=true",
		leftover.Provider, problem.Message, balancer, berthv1.AnnotationAbandon)
	return problem
}

func problemOf(err error) *plan.Problem {
	if failure, known := errors.AsType[*remoteapi.Error](err); known {
		return &plan.Problem{Reason: failure.Reason, Message: failure.Message, Waiting: failure.Passing()}
	}
	return &plan.Problem{Reason: remoteapi.ReasonRefused, Message: err.Error()}
}
