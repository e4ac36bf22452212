package status

import (
	"cmp"
	"errors"
	"fmt"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/fault"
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
	ChildProblem *fault.Fault
}

// JudgeRemote reads an observation. A ready load balancer stays so while a change is
// on its way, or every new endpoint would write Ready false and then true.
func JudgeRemote(o RemoteObservation) Health {
	health := Health{Provider: o.Remote.Provider, Addresses: o.Earlier, Problem: o.ChildProblem}
	if len(o.Result.Addresses) > 0 {
		health.Addresses = plan.FormatAddresses(o.Result.Addresses)
	}
	switch {
	case o.Paused:
		health.Problem = Paused(health.Provider)
	case o.Err != nil:
		health.Problem = problemOf(o.Err)
		health.Problem.Cause = fmt.Sprintf("provider %s: %s", health.Provider, health.Problem.Cause)
	case !o.Current && !o.WasReady:
		health.Problem = cmp.Or(health.Problem, fault.Waitingf(ReasonProvisioning, "the load balancer is being set up at provider %s", health.Provider))
	}
	return health
}

// Paused says why a provider is left as it is during a restore.
func Paused(provider berthv1.Provider) *fault.Fault {
	return fault.Waitingf(plan.ReasonPaused, "nothing is sent to provider %s while Berth's namespace has the annotation %s",
		provider, berthv1.AnnotationPauseAllocation).WithRemedy("remove it once the restore is complete")
}

// CleaningUp says what a load balancer waits for. The error is that of the last attempt.
func CleaningUp(balancer string, leftover berthv1.Footprint, err error) *fault.Fault {
	if err == nil {
		return fault.Waitingf(ReasonCleaningUp, "its objects at provider %s are being removed", leftover.Provider)
	}
	problem := problemOf(err)
	problem.Cause = fmt.Sprintf("its objects at provider %s cannot be removed yet: %.600s", leftover.Provider, problem.Message())
	problem.Remedy = fmt.Sprintf("to leave them there, an admin can run: kubectl annotate loadbalancer %s %s=true", balancer, berthv1.AnnotationAbandon)
	return problem
}

func problemOf(err error) *fault.Fault {
	if failure, known := errors.AsType[*fault.Fault](err); known {
		return &fault.Fault{Reason: failure.Reason, Cause: failure.Cause, Remedy: failure.Remedy, Waiting: remoteapi.Passing(failure)}
	}
	return fault.New(remoteapi.ReasonRefused, "%w", err)
}
