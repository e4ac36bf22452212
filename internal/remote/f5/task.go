package f5

import (
	"context"
	"encoding/json"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/berth-lb/berth/internal/base/wait"
)

// This file sends a declaration, the document with a tenant's whole content, and waits for the result. AS3 applies each
// declaration in the background, as a task that the driver polls.

const (
	taskPath     = "/mgmt/shared/appsvcs/task"
	maxAttempts  = 5
	maxPollDelay = 2 * time.Second
)

// outcome is an AS3 task, one of a task's results, or an error. One type decodes all three, because AS3 may send any
// of them where another is expected.
type outcome struct {
	ID       string          `json:"id"`
	Code     int             `json:"code"`
	Message  string          `json:"message"`
	Response json.RawMessage `json:"response"`
	Errors   []string        `json:"errors"`
	Results  []outcome       `json:"results"`
}

func (o outcome) isCancelled() bool { return o.Code == 0 && strings.Contains(o.Message, "cancelled") }

// isRunning reports whether the task has a result that is neither finished nor cancelled. An unfinished result has
// code 0.
func (o outcome) isRunning() bool {
	return slices.ContainsFunc(o.Results, func(result outcome) bool { return result.Code == 0 && !result.isCancelled() })
}

// lostTask returns the outcome to assume for a task that the device has no record of. The device keeps only 25
// records. A lost task counts as cancelled, so its declaration is sent again.
func lostTask() outcome { return outcome{Results: []outcome{{Message: "task cancelled"}}} }

// declarationRequest returns the path and body of the POST that gives a tenant this content.
func declarationRequest(t tenant, content application, syncToGroup string) (path string, body []byte, err error) {
	path, err = t.path()
	if err != nil {
		return "", nil, err
	}
	return path + "?async=true", encodeDeclaration(t, content, syncToGroup), nil
}

// deploy posts the tenant and returns once the device has applied it. It retries if the device is busy or cancels the
// task, which is safe because a declaration is idempotent.
func (d *Driver) deploy(ctx context.Context, t tenant, content application) error {
	path, body, err := declarationRequest(t, content, d.syncToGroup)
	if err != nil {
		return err
	}
	for attempt := range maxAttempts {
		if attempt > 0 {
			if err := d.sleep(ctx, d.Pace.Retry<<(attempt-1)); err != nil {
				return err
			}
			// Another AS3 client kept the device busy, and may have created a tenant with this name meanwhile.
			if _, err := d.checkTenant(ctx, t); err != nil {
				return err
			}
		}
		results, err := d.post(ctx, path, body)
		if err != nil {
			return err
		}
		i := slices.IndexFunc(results, func(result outcome) bool { return result.Code != http.StatusOK })
		if i < 0 {
			return nil
		}
		if failed := results[i]; !failed.isCancelled() && failed.Code != http.StatusServiceUnavailable {
			return d.client.declarationFault(t, content, failed)
		}
	}
	return d.client.busyFault("did not apply the change in %d attempts, because it was busy or cancelled the task", maxAttempts).
		WithRemedy("if the device stays busy, look for another AS3 client that uses the device")
}

// post sends a declaration and waits for its task. Unless it fails, it returns at least one result.
func (d *Driver) post(ctx context.Context, path string, body []byte) ([]outcome, error) {
	got, err := d.call(ctx, http.MethodPost, path, body)
	if err != nil {
		return nil, err
	}
	var task outcome
	if json.Unmarshal(got.body, &task) != nil || got.status == http.StatusNotFound {
		return nil, d.client.replyFault(got)
	}
	if got.status == http.StatusAccepted && task.ID != "" {
		task, err = d.awaitTask(ctx, task.ID)
		if err != nil {
			return nil, err
		}
		if len(task.Results) == 0 && task.Code < http.StatusBadRequest {
			return nil, d.client.busyFault("accepted the change, but its AS3 task reported no result")
		}
	}
	switch {
	case len(task.Results) > 0 && !task.isRunning():
		return task.Results, nil
	case task.Code >= http.StatusBadRequest:
		return []outcome{task}, nil
	}
	return nil, d.client.replyFault(got)
}

// awaitTask polls a task until it ends. It builds the task's URL from the ID, since the task's selfLink names
// localhost.
func (d *Driver) awaitTask(ctx context.Context, id string) (outcome, error) {
	for pause := d.Pace.Poll; ; pause = min(2*pause, maxPollDelay) {
		if err := d.sleep(ctx, pause); err != nil {
			return outcome{}, err
		}
		got, err := d.call(ctx, http.MethodGet, taskPath+"/"+url.PathEscape(id), nil)
		if err != nil {
			return outcome{}, err
		}
		if got.status == http.StatusNotFound {
			// The device answers 404 if it has dropped the task's record, and also if AS3 is not running. Only the first
			// case is a lost task. In the second, checkAS3 returns an error.
			return lostTask(), d.checkAS3(ctx)
		}
		var task outcome
		if got.status != http.StatusOK || json.Unmarshal(got.body, &task) != nil {
			return outcome{}, d.client.replyFault(got)
		}
		if !task.isRunning() {
			return task, nil
		}
	}
}

// awaitRunningTasks waits for all tasks that are running now. The caller cares only about the tasks of one tenant, but a
// task's record does not name its tenant. Only the list of tasks proves that a task has ended: a request for one task can
// get a 404 for other reasons.
func (d *Driver) awaitRunningTasks(ctx context.Context) error {
	awaited, err := d.runningTasks(ctx)
	for err == nil && len(awaited) > 0 {
		_, err = d.awaitTask(ctx, awaited[0])
		if err != nil {
			return err
		}
		var running []string
		running, err = d.runningTasks(ctx)
		awaited = slices.DeleteFunc(awaited, func(id string) bool { return !slices.Contains(running, id) })
	}
	return err
}

// runningTasks lists the IDs of the tasks that have not ended.
func (d *Driver) runningTasks(ctx context.Context) ([]string, error) {
	got, err := d.call(ctx, http.MethodGet, taskPath, nil)
	if err != nil {
		return nil, err
	}
	var tasks struct{ Items []outcome }
	if got.status != http.StatusOK || json.Unmarshal(got.body, &tasks) != nil {
		return nil, d.client.replyFault(got)
	}
	var running []string
	for _, task := range tasks.Items {
		if task.isRunning() {
			running = append(running, task.ID)
		}
	}
	return running, nil
}

// sleep waits for the given time, and returns a fault if ctx ends first.
func (d *Driver) sleep(ctx context.Context, pause time.Duration) error {
	if !wait.For(ctx, pause) {
		return d.client.busyFault("has not finished a change in time")
	}
	return nil
}
