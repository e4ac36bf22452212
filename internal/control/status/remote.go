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

// ReasonCleaningUp means that a load balancer is waiting for its objects at a remote provider to be removed.
const ReasonCleaningUp = "CleaningUp"

// RemoteObservation is what the operator knows about one load balancer at a remote provider.
type RemoteObservation struct {
	Remote *plan.Remote
	// Earlier has the addresses in the stored status.
	Earlier []string
	// WasReady is true if the stored status shows the load balancer as ready.
	WasReady bool
	// Paused is true while nothing may be sent to providers, as during a restore.
	Paused bool
	// Result and Err are the outcome of the last attempt to program the provider.
	Result remoteapi.Result
	Err    error
	// Current is true if that attempt used the configuration that is wanted now.
	Current bool
	// ChildProblem is set until the operator has written every child successfully.
	ChildProblem *fault.Fault
}

// EvaluateRemote computes the Health of a load balancer at a remote provider. A ready load balancer stays ready while
// a change is being applied. Otherwise every new endpoint would turn Ready false and then true again.
func EvaluateRemote(o RemoteObservation) Health {
	health := Health{Provider: o.Remote.Provider, Addresses: o.Earlier, Problem: o.ChildProblem}
	if len(o.Result.Addresses) > 0 {
		health.Addresses = plan.FormatAddresses(o.Result.Addresses)
	}
	switch {
	case o.Paused:
		health.Problem = Paused(health.Provider)
	case o.Err != nil:
		health.Problem = remoteFault(o.Err)
		health.Problem.Cause = fmt.Sprintf("provider %s: %s", health.Provider, health.Problem.Cause)
	case !o.Current && !o.WasReady:
		settingUp := fault.Waitingf(ReasonProvisioning, "the load balancer is being set up at provider %s", health.Provider)
		health.Problem = cmp.Or(health.Problem, settingUp)
	}
	return health
}

// Paused returns the fault that explains why nothing is sent to a provider during a restore.
func Paused(provider berthv1.Provider) *fault.Fault {
	return fault.Waitingf(plan.ReasonPaused, "nothing is sent to provider %s while Berth's namespace has the annotation %s",
		provider, berthv1.AnnotationPauseAllocation).WithRemedy("remove the annotation once the restore is complete")
}

// CleaningUp returns the fault of a load balancer whose objects at a remote provider are not removed yet.
// The argument leftover is the device or project that has the objects. The error is from the last attempt to remove
// them, and may be nil.
func CleaningUp(balancer string, leftover berthv1.RemoteTarget, err error) *fault.Fault {
	if err == nil {
		return fault.Waitingf(ReasonCleaningUp, "the load balancer's objects at provider %s are being removed", leftover.Provider)
	}
	problem := remoteFault(err)
	problem.Cause = fmt.Sprintf("the load balancer's objects at provider %s cannot be removed yet: %.600s",
		leftover.Provider, problem.Message())
	problem.Remedy = fmt.Sprintf("to leave them there, an admin can run: kubectl annotate loadbalancer %s %s=true",
		balancer, berthv1.AnnotationAbandon)
	return problem
}

// AddCleanup adds the progress of a pending cleanup to the load balancer's problem. The message describes both.
// The load balancer's own problem comes first and gives the reason, unless only the cleanup needs a person.
func (h *Health) AddCleanup(cleanup *fault.Fault) {
	// A remote provider is not set up until the cleanup has ended, so Provisioning would add nothing.
	if h.Problem == nil || h.Provider != "" && h.Problem.Reason == ReasonProvisioning {
		h.Problem = cleanup
		return
	}
	first, second := h.Problem, cleanup
	if first.Waiting && !second.Waiting {
		first, second = second, first
	}
	h.Problem = withNote(first, ". Also, "+second.Message())
}

// remoteFault converts a driver's error to a new fault that the caller may modify. Waiting is set if a retry may succeed.
func remoteFault(err error) *fault.Fault {
	if failure, known := errors.AsType[*fault.Fault](err); known {
		return &fault.Fault{Reason: failure.Reason, Cause: failure.Cause, Remedy: failure.Remedy, Waiting: remoteapi.IsTransient(failure)}
	}
	return fault.New(remoteapi.ReasonRefused, "%w", err)
}
