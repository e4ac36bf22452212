package dashboard

import (
	"context"
	"errors"
	"math"
	"slices"
	"sync/atomic"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/inspect/doctor"
	"github.com/berth-lb/berth/internal/inspect/overview"
	"github.com/berth-lb/berth/internal/operator/routehealth"
	"github.com/berth-lb/berth/internal/standalone"
)

var errStarting = errors.New("the files have not been read yet")

// Files supplies the dashboard with the latest status of `berth run`. The zero value is ready to use.
type Files struct {
	status atomic.Pointer[standalone.Status]
}

// SetStatus stores a new status. Pass it as standalone.Options.OnStatus.
func (f *Files) SetStatus(status standalone.Status) { f.status.Store(&status) }

// Source returns a source that shows the status that was stored last.
func (f *Files) Source() Source { return Source{Name: "berth run", Read: f.read} }

// read makes the overview of the files, with the findings of `berth run` and of the doctor.
func (f *Files) read(context.Context) (State, error) {
	status := f.status.Load()
	if status == nil {
		return State{}, errStarting
	}
	objects, resolution := status.Objects()
	live := overview.Live{Now: time.Now(), Traffic: status.Traffic(), Running: map[types.NamespacedName]overview.RunState{}}
	for _, claim := range status.Claims {
		live.Running[claim.Key] = runStateOf(claim, status.Findings)
	}
	return State{
		Name:     "files on this machine",
		Overview: overview.Build(objects, resolution, live),
		Findings: combineFindings(status.Findings, doctor.ExamineObjects(objects, resolution, live)),
	}, nil
}

// combineFindings lists each fault once. Both `berth run` and the doctor report the faults of the files, and `berth run`
// also knows their lines. So the doctor adds only the checks that `berth run` lacks.
func combineFindings(ofRun []standalone.Finding, ofDoctor []doctor.Finding) []doctor.Finding {
	var combined []doctor.Finding
	hasProblem := map[string]bool{}
	reportsTraffic := false
	for _, finding := range mergeSharedRoutes(ofDoctor) {
		switch finding.Check {
		case doctor.RequestsFailing:
			reportsTraffic = true
			combined = append(combined, finding)
		case doctor.CertificateExpiring, doctor.CertificateNotVerified, doctor.ExternalIPInUse:
			combined = append(combined, finding)
		default:
			hasProblem[finding.Object] = hasProblem[finding.Object] || finding.Severity == doctor.Problem
		}
	}
	for _, each := range ofRun {
		if each.Reason == routehealth.ReasonEndpointUnhealthy && reportsTraffic {
			continue // The doctor reports a failed health check, together with the routes that it affects.
		}
		finding := doctor.Finding{
			Check: "Run", Severity: doctor.Problem, Object: each.Subject,
			Summary:  each.Cause,
			Evidence: []string{each.At.String()},
			Remedy:   each.Remedy,
		}
		// A Service with no endpoint is only a notice to `berth run`, but its routes fail.
		if each.Notice && !hasProblem[each.Subject] {
			finding.Severity = doctor.Warning
		}
		combined = append(combined, finding)
	}
	return combined
}

// runStateOf builds the status that an operator would write for a claim, from what `berth run` knows about the claim.
func runStateOf(claim standalone.Claim, findings []standalone.Finding) overview.RunState {
	status := berthv1.LoadBalancerClaimStatus{}
	status.ClassName = claim.ClassName
	status.IngressClassName = claim.IngressClass
	// A manifest that was saved from a cluster has a generation. The claim must not look as if that generation were still unseen.
	status.ObservedGeneration = math.MaxInt64
	for _, address := range claim.Addresses {
		status.Addresses = append(status.Addresses, address.String())
		status.Holders = append(status.Holders, berthv1.Holder{Address: address.String(), Node: claim.Holders[address]})
	}
	// The claim is served if this host serves it at some URL, or if another host of the group holds one of its addresses.
	isServed := len(claim.URLs) > 0 || len(claim.HeldByPeers) > 0
	if len(claim.Ports) > 0 {
		status.Proxies = []berthv1.Proxy{{Name: "berth run", Node: standalone.ThisHost, Serving: isServed}}
	}
	ready := metav1.Condition{Type: berthv1.ConditionReady, Status: metav1.ConditionTrue, Reason: "Serving"}
	if !isServed {
		ready.Status = metav1.ConditionFalse
		ready.Reason = "NotServing"
		ready.Message = "no host holds its address yet"
		if i := slices.IndexFunc(findings, func(f standalone.Finding) bool { return f.Subject == claim.Title }); i >= 0 {
			ready.Message = findings[i].Message()
		}
	}
	status.Conditions = []metav1.Condition{ready}
	return overview.RunState{Status: status, Ports: claim.Ports, ClosedListeners: claim.ClosedListeners}
}
