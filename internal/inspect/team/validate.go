package team

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"runtime/debug"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/berth-lb/berth/internal/inspect/preview"
)

// This file checks a team's files against what is being served. The operator stores nothing of them.

const (
	validatePath = "/validate"
	// uploadTimeout keeps a stalled client from blocking the other checks of its namespace.
	uploadTimeout = 30 * time.Second
	// maxAnswerItems limits the routes, and the findings, in one answer.
	maxAnswerItems = 2000
)

// validator answers `berth validate`.
type validator struct {
	*server
	// uploads has a *semaphore.Weighted for each namespace, which may have one query in the operator's memory at a time.
	uploads sync.Map
}

func (v *validator) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	report, err := v.validate(w, r)
	if err != nil {
		refuse(w, err)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(report) // An error means that the client has disconnected.
}

func (v *validator) validate(w http.ResponseWriter, r *http.Request) (preview.Report, error) {
	namespace, err := v.authenticate(r)
	if err != nil {
		return preview.Report{}, err
	}
	stored, _ := v.uploads.LoadOrStore(namespace, semaphore.NewWeighted(1))
	upload := stored.(*semaphore.Weighted)
	if err := upload.Acquire(r.Context(), 1); err != nil {
		return preview.Report{}, err
	}
	defer upload.Release(1)
	deadlines := http.NewResponseController(w)
	_ = deadlines.SetReadDeadline(time.Now().Add(uploadTimeout)) // Only a test's ResponseWriter has no deadlines.
	query, err := io.ReadAll(http.MaxBytesReader(w, r.Body, preview.MaxQueryBytes))
	_ = deadlines.SetReadDeadline(time.Time{})
	if err != nil {
		return preview.Report{}, fmt.Errorf("cannot read the request, which may have at most %d KiB: %w", preview.MaxQueryBytes>>10, err)
	}
	return compute(v.server, r, namespace, func(r request) (preview.Report, error) { return v.preview(r, query) })
}

// preview decodes a query and answers it. Both steps run in the namespace's turn, because both take memory.
func (v *validator) preview(r request, query []byte) (report preview.Report, err error) {
	// The translators were written for objects that an API server has accepted.
	defer func() {
		if cause := recover(); cause != nil {
			slog.Error("cannot check a team's files", "namespace", r.namespace, "panic", cause, "stack", string(debug.Stack()))
			err = errors.New("the operator failed on these files; check them with `kubectl apply --dry-run=server`")
		}
	}()
	files, err := preview.Decode(query, r.namespace)
	if err != nil {
		return report, err
	}
	// The request's View lacks the other teams' objects. Package preview keeps them out of its report.
	objects, resolved, err := v.operator.Cluster()
	if err != nil {
		return report, refusal{http.StatusServiceUnavailable, err}
	}
	cluster := preview.Cluster{Objects: objects, Resolved: resolved, Has: v.operator.HasObject, Now: time.Now()}
	return cluster.Preview(files).Truncated(maxAnswerItems), nil
}

// Validate asks how the namespace's objects in some files would be served. It sends only the names of Secrets and ConfigMaps.
func (c *Client) Validate(ctx context.Context, files preview.Files) (preview.Report, error) {
	query, err := preview.Encode(files, c.namespace)
	if err != nil {
		return preview.Report{}, err
	}
	return ask[json.RawMessage, preview.Report](ctx, c, validatePath, new(json.RawMessage(query)))
}
