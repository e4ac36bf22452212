package dashboard

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/inspect/doctor"
	"github.com/berth-lb/berth/internal/inspect/overview"
	"github.com/berth-lb/berth/internal/standalone"
)

var errStarting = errors.New("the files have not been read yet")

// Files follows a `berth run`.
type Files struct {
	status atomic.Pointer[standalone.Status]
}

// Take is for standalone.Options.OnStatus.
func (f *Files) Take(status standalone.Status) { f.status.Store(&status) }

// Source shows the last status taken.
func (f *Files) Source() Source { return Source{Read: f.read, Examine: f.examine} }

func (f *Files) read(context.Context) (State, error) {
	status := f.status.Load()
	if status == nil {
		return State{}, errStarting
	}
	world, resolution := status.Objects()
	live := map[types.NamespacedName]overview.Live{}
	for _, claim := range status.Claims {
		live[claim.Key] = liveOf(claim, status.Findings)
	}
	state := State{Name: "files on this machine", Overview: overview.Build(world, resolution, live)}
	for _, own := range status.Findings {
		finding := doctor.Finding{Check: "Run", Severity: doctor.Problem, Object: own.Subject, Summary: own.Cause, Evidence: []string{own.At.String()}, Remedy: own.Remedy}
		if own.Notice {
			finding.Severity = doctor.Warning
		}
		state.Findings = append(state.Findings, finding)
	}
	return state, nil
}

func (f *Files) examine(context.Context) (doctor.Report, error) {
	status := f.status.Load()
	if status == nil {
		return doctor.Report{}, errStarting
	}
	world, resolution := status.Objects()
	return doctor.Report{Findings: doctor.FromObjects(world, resolution, time.Now())}, nil
}

func liveOf(claim standalone.Claim, findings []standalone.Finding) overview.Live {
	live := overview.Live{Ports: claim.Ports, Failing: claim.Failing}
	status := &live.Status
	status.ClassName, status.IngressClassName = claim.ClassName, claim.IngressClass
	// A manifest saved from a cluster has a generation, and every edit is seen here at once.
	status.ObservedGeneration = 1<<63 - 1
	for _, address := range claim.Addresses {
		status.Addresses = append(status.Addresses, address.String())
		status.Holders = append(status.Holders, berthv1.Holder{Address: address.String(), Node: claim.Holders[address]})
	}
	if len(claim.Ports) > 0 {
		status.Proxies = []berthv1.Proxy{{Name: "berth run", Node: standalone.ThisHost, Serving: len(claim.URLs)+len(claim.Elsewhere) > 0}}
	}
	ready := metav1.Condition{Type: berthv1.ConditionReady, Status: metav1.ConditionTrue, Reason: "Serving"}
	if len(claim.URLs)+len(claim.Elsewhere) == 0 {
		ready.Status, ready.Reason, ready.Message = metav1.ConditionFalse, "NotServing", "no host holds its address yet"
		if i := slices.IndexFunc(findings, func(f standalone.Finding) bool { return f.Subject == claim.Title }); i >= 0 {
			ready.Message = findings[i].Message()
		}
	}
	status.Conditions = []metav1.Condition{ready}
	return live
}
