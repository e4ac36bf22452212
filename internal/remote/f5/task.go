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

const (
	taskPath = "/mgmt/shared/appsvcs/task"
	attempts = 5
	maxPoll  = 2 * time.Second
)

// outcome is a task, one of its results, or an error: AS3 puts each in the place of the others.
type outcome struct {
	ID       string          `json:"id"`
	Code     int             `json:"code"`
	Message  string          `json:"message"`
	Response json.RawMessage `json:"response"`
	Errors   []string        `json:"errors"`
	Results  []outcome       `json:"results"`
}

func (o outcome) cancelled() bool { return o.Code == 0 && strings.Contains(o.Message, "cancelled") }

func (o outcome) running() bool {
	return slices.ContainsFunc(o.Results, func(result outcome) bool { return result.Code == 0 && !result.cancelled() })
}

// forgotten stands for a task that the device has no record of. It keeps 25.
func forgotten() outcome { return outcome{Results: []outcome{{Message: "task cancelled"}}} }

func write(t tenant, content application, syncToGroup string) (path string, body []byte, err error) {
	if path, err = t.path(); err != nil {
		return "", nil, err
	}
	return path + "?async=true", encode(t, content, syncToGroup), nil
}

// deploy returns once the device has applied the tenant. Sending one twice does no harm.
func (d *Driver) deploy(ctx context.Context, t tenant, content application) error {
	path, body, err := write(t, content, d.syncToGroup)
	if err != nil {
		return err
	}
	for attempt := range attempts {
		if attempt > 0 {
			if err := d.wait(ctx, d.Pace.Retry<<(attempt-1)); err != nil {
				return err
			}
			// Whoever had the lock may have made a tenant of this name.
			if _, err := d.owns(ctx, t); err != nil {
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
		if failed := results[i]; !failed.cancelled() && failed.Code != http.StatusServiceUnavailable {
			return d.client.refusal(t, content, failed)
		}
	}
	return d.client.busy("was busy with another change, or dropped this one, %d times", attempts).
		WithRemedy("if it lasts, see what else uses AS3 there")
}

// post gives at least one result.
func (d *Driver) post(ctx context.Context, path string, body []byte) ([]outcome, error) {
	got, err := d.call(ctx, http.MethodPost, path, body)
	if err != nil {
		return nil, err
	}
	var task outcome
	if json.Unmarshal(got.body, &task) != nil || got.status == http.StatusNotFound {
		return nil, d.client.unexpected(got)
	}
	if got.status == http.StatusAccepted && task.ID != "" {
		if task, err = d.await(ctx, task.ID); err != nil {
			return nil, err
		}
	}
	switch {
	case len(task.Results) > 0 && !task.running():
		return task.Results, nil
	case task.Code >= http.StatusBadRequest:
		return []outcome{task}, nil
	}
	return nil, d.client.unexpected(got)
}

// await builds the task's URL itself, since its selfLink names localhost.
func (d *Driver) await(ctx context.Context, id string) (outcome, error) {
	for pause := d.Pace.Poll; ; pause = min(2*pause, maxPoll) {
		if err := d.wait(ctx, pause); err != nil {
			return outcome{}, err
		}
		got, err := d.call(ctx, http.MethodGet, taskPath+"/"+url.PathEscape(id), nil)
		if err != nil {
			return outcome{}, err
		}
		if got.status == http.StatusNotFound {
			return forgotten(), d.checkAS3(ctx)
		}
		var task outcome
		if got.status != http.StatusOK || json.Unmarshal(got.body, &task) != nil {
			return outcome{}, d.client.unexpected(got)
		}
		if !task.running() {
			return task, nil
		}
	}
}

// awaitOthers waits for the tasks that are running now. Their records do not say which tenant they are for.
// Only the list of tasks proves that one has ended, since a request for a single task can get a 404 for other reasons.
func (d *Driver) awaitOthers(ctx context.Context) error {
	awaited, err := d.runningTasks(ctx)
	for err == nil && len(awaited) > 0 {
		_, err = d.await(ctx, awaited[0])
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
		return nil, d.client.unexpected(got)
	}
	var running []string
	for _, task := range tasks.Items {
		if task.running() {
			running = append(running, task.ID)
		}
	}
	return running, nil
}

func (d *Driver) wait(ctx context.Context, pause time.Duration) error {
	if !wait.For(ctx, pause) {
		return d.client.busy("has not finished a change in time")
	}
	return nil
}
