// Package rotation replaces a running cluster's keys for `berth rotate-keys`. Package clusterkeys has the rules,
// and this package reads and writes the cluster. Start with Run in rotation.go. evidence.go finds out which keys the pods have.
//
// All state is in the Secret berth-feed, so a rotation can be interrupted at any time and continued from any machine.
//
// Terms:
//   - The keys are the speakers' heartbeat key, the feed's key and the metrics token.
//   - The ring is the content of that Secret: the keys in use, the stage and, during a rotation, a second set of keys.
//   - A stage is how far the rotation has come. From Idle, pods first trust the new keys, then use them, and then drop
//     the old keys. A stage begins only when every pod has finished the stage before.
//   - A scraper is a program, such as Prometheus, that reads metrics with the metrics token.
package rotation

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth-lb/berth/internal/base/wait"
	"github.com/berth-lb/berth/internal/control/children"
	"github.com/berth-lb/berth/internal/feed/adminauth"
	"github.com/berth-lb/berth/internal/operator/clusterkeys"
)

const (
	pollInterval = time.Second
	// maxListed bounds the pods and nodes that an error names.
	maxListed = 20
)

// Rotation is one run of `berth rotate-keys`.
type Rotation struct {
	API client.Client
	// Ask sends a GET request to a pod, and returns the body. The command passes probe.Prober.Get.
	Ask func(ctx context.Context, pod *corev1.Pod, port int32, path, token string) ([]byte, error)
	// Namespace is the namespace that Berth is installed in.
	Namespace string
	// WithoutNodes are nodes whose pods are not waited for.
	WithoutNodes []string
	// ScraperGrace is how long the old metrics token stays valid after the new one is published.
	ScraperGrace time.Duration
	// Report is called with each result. Progress is called with what the rotation is waiting for.
	Report, Progress func(line string)

	// stage is the last stage that was read or written.
	stage clusterkeys.Stage
	// started is false until a stage has been recorded.
	started bool
	// graceEnds is zero until the new metrics token is published and accepted everywhere.
	graceEnds time.Time
	// waits lists the pods and nodes that the last step waited for. otherWait describes anything else that the step
	// waited for, such as the API server. Its text completes the phrase "waiting for".
	waits     []clusterkeys.Wait
	otherWait string
	// leftBehind has the nodes of WithoutNodes that lacked the keys at the last step.
	leftBehind []string
}

// fatalError is a failure that waiting cannot fix.
type fatalError struct{ error }

// Run rotates the keys. It returns nil once every pod has shown that it refuses the old keys, and an error if the
// context ends first.
func (r *Rotation) Run(ctx context.Context) error {
	for _, node := range r.WithoutNodes {
		r.Report(fmt.Sprintf("warning: not waiting for node %s. If it is running but cut off, it keeps the old heartbeat key, "+
			"and may answer for addresses that other nodes hold when it is reconnected. Power it off, or reboot it before you reconnect it.", node))
	}
	for {
		done, err := r.step(ctx)
		fatal, isFatal := errors.AsType[fatalError](err)
		switch {
		case done:
			r.reportEnd()
			return nil
		case isFatal:
			return fatal.error
		case apierrors.IsForbidden(err) || apierrors.IsUnauthorized(err):
			return fmt.Errorf("%w; run this as a cluster admin", err)
		case err != nil && ctx.Err() == nil:
			r.waits = nil
			r.otherWait = "the API server: " + err.Error()
		}
		r.reportProgress()
		if !wait.For(ctx, pollInterval) {
			return r.unfinishedError()
		}
	}
}

// step stores the next stage if every pod has the keys of the current stage. It reports whether the rotation is
// finished.
func (r *Rotation) step(ctx context.Context) (done bool, err error) {
	stored, ring, err := r.readRing(ctx)
	if err != nil {
		return false, err
	}
	if ring.Stage == clusterkeys.Idle && (r.stage == clusterkeys.Use || r.stage == clusterkeys.Drop) {
		return true, nil // Another run has finished the rotation, or the answer to the last write was lost.
	}
	r.enterStage(ring.Stage)
	ready, err := r.mayAdvance(ctx, ring)
	if err != nil || !ready {
		return false, err
	}
	next, err := ring.Advance()
	if err != nil {
		return false, fatalError{fmt.Errorf("cannot make new keys: %w", err)}
	}
	// The update is conditional on the version that was read, so it cannot advance a stage that was not checked.
	stored.Data = next.Data()
	if err := r.API.Update(ctx, stored); err != nil {
		return false, err
	}
	// The stage after Drop is Idle again.
	if next.Stage == clusterkeys.Idle {
		return true, nil
	}
	r.enterStage(next.Stage)
	return false, nil
}

// readRing reads the Secret berth-feed, and parses the keys and the stage in it.
func (r *Rotation) readRing(ctx context.Context) (*corev1.Secret, clusterkeys.Ring, error) {
	stored := &corev1.Secret{}
	key := client.ObjectKey{Namespace: r.Namespace, Name: children.FeedName}
	err := r.API.Get(ctx, key, stored)
	if apierrors.IsNotFound(err) && !r.started {
		err = fatalError{fmt.Errorf("there is no Secret %s, so Berth has not run there; check --context and --berth-namespace", key)}
	}
	if err != nil {
		return nil, clusterkeys.Ring{}, err
	}
	ring, err := clusterkeys.Parse(stored.Data)
	if err != nil {
		return nil, ring, fatalError{fmt.Errorf("the Secret %s is damaged: %w; delete it, and a running operator puts it back", key, err)}
	}
	return stored, ring, nil
}

// mayAdvance reports whether the current stage is complete. If it is not, r.waits and r.otherWait say why.
func (r *Rotation) mayAdvance(ctx context.Context, ring clusterkeys.Ring) (bool, error) {
	published, err := r.isPublished(ctx, ring)
	if err != nil {
		return false, err
	}
	evidence, err := r.gatherEvidence(ctx, ring)
	if err != nil {
		return false, err
	}
	r.waits = nil
	r.otherWait = ""
	r.leftBehind = nil
	for _, wait := range evidence.Waits(ring) {
		if slices.Contains(r.WithoutNodes, wait.Node) {
			r.leftBehind = append(r.leftBehind, wait.Node)
		} else {
			r.waits = append(r.waits, wait)
		}
	}
	if !published || len(evidence.Reports) == 0 {
		r.otherWait = fmt.Sprintf("an operator to answer, and to write the ConfigMap %s and the Secret %s",
			children.FeedName, adminauth.SecretName)
		return false, nil
	}
	r.refreshMounts(ctx, ring, evidence.Pods)
	// The stage after Use drops the old metrics token, so Use must also wait for the scrapers.
	return len(r.waits) == 0 && (ring.Stage != clusterkeys.Use || r.graceIsOver()), nil
}

// graceIsOver reports whether scrapers have had ScraperGrace to load the new metrics token. The first call starts
// that period. The wait is a fixed time, because Berth cannot ask scrapers which token they have.
func (r *Rotation) graceIsOver() bool {
	if r.graceEnds.IsZero() {
		r.graceEnds = time.Now().Add(r.ScraperGrace)
		r.Report(fmt.Sprintf("the Secret %s/%s has the new metrics token; update any copy of it, because the old one is dropped in %s",
			r.Namespace, adminauth.SecretName, r.ScraperGrace))
	}
	r.otherWait = "scrapers to load the new metrics token"
	return !time.Now().Before(r.graceEnds)
}

// enterStage records the current stage. If the stage is new, it reports the stage and forgets the earlier waits.
func (r *Rotation) enterStage(stage clusterkeys.Stage) {
	if r.started && stage == r.stage {
		return
	}
	if !r.started && stage != clusterkeys.Idle {
		r.Report("continuing a rotation that was begun earlier")
	}
	r.started = true
	r.stage = stage
	r.waits = nil
	r.otherWait = ""
	r.graceEnds = time.Time{}
	r.Report(describe(stage))
}

func describe(stage clusterkeys.Stage) string {
	switch stage {
	case clusterkeys.Trust:
		return "stage 1 of 3: trust the new keys"
	case clusterkeys.Use:
		return "stage 2 of 3: use the new keys"
	case clusterkeys.Drop:
		return "stage 3 of 3: drop the old keys"
	}
	return "checking that every operator, speaker and proxy is connected"
}

func (r *Rotation) reportProgress() {
	// An unreachable pod is named first, because the other pods usually catch up by themselves.
	first := max(0, slices.IndexFunc(r.waits, clusterkeys.Wait.IsUnreachable))
	switch {
	case len(r.waits) > 1:
		r.Progress(fmt.Sprintf("waiting: %s (and %d more)", r.waits[first], len(r.waits)-1))
	case len(r.waits) == 1:
		r.Progress("waiting: " + r.waits[0].String())
	case r.otherWait != "":
		r.Progress("waiting for " + r.otherWait)
	}
}

func (r *Rotation) reportEnd() {
	r.Report("the heartbeat key, the feed's key and the metrics token are replaced, and the old ones are refused")
	for _, node := range slices.Compact(r.leftBehind) {
		r.Report(fmt.Sprintf("warning: node %s was left out, and may still use the old keys; reboot it before you reconnect it", node))
	}
}

// unfinishedError says at which stage the rotation stopped, what it waited for, and what the admin can do.
func (r *Rotation) unfinishedError() error {
	lines := []string{"the rotation has not begun, and no key was changed"}
	if r.stage != clusterkeys.Idle {
		lines[0] = fmt.Sprintf("the rotation stopped at %q; traffic is not affected, but the old keys may still be accepted",
			describe(r.stage))
	}
	if r.otherWait != "" {
		lines = append(lines, "  it waited for "+r.otherWait)
	}
	var unreachable []string
	for i, wait := range r.waits {
		if i < maxListed {
			lines = append(lines, "  "+wait.String())
		}
		if wait.IsUnreachable() {
			unreachable = append(unreachable, wait.Node)
		}
	}
	if len(r.waits) > maxListed {
		lines = append(lines, fmt.Sprintf("  and %d more", len(r.waits)-maxListed))
	}
	if len(unreachable) > 0 {
		lines = append(lines,
			"If Berth is being upgraded, finish that first: an operator gets no reports from the pods of another release.",
			"A node that is cut off keeps the old heartbeat key. If that key were dropped, the node could become a second holder of its addresses.",
			"Bring the node back; `berth doctor` may say what is wrong. Or power it off, and pass --without-node "+
				strings.Join(slices.Compact(unreachable), ",")+".")
	}
	return errors.New(strings.Join(append(lines, "Run `berth rotate-keys` again to continue."), "\n"))
}
