package bigip

import (
	"crypto/rand"
	"encoding/json"
	"net/http"
	"slices"
)

const (
	maxRecords = 25
	// A task's duration is counted in management requests and not in time, so that a test has the same steps on every
	// run.
	taskSteps, slowTaskSteps = 2, 12
)

// result is the outcome of a task for one tenant.
type result struct {
	Code     int      `json:"code"`
	Message  string   `json:"message"`
	Response string   `json:"response,omitempty"`
	Errors   []string `json:"errors,omitempty"`
	// Tenant is a JSON string, or an array if validation failed.
	Tenant json.RawMessage `json:"tenant,omitempty"`
}

func invalidResult(why string, tenants ...string) result {
	return result{
		Code:    http.StatusUnprocessableEntity,
		Message: "declaration is invalid",
		Errors:  []string{why},
		Tenant:  []byte(jsonReply(0, append([]string{}, tenants...)).text),
	}
}

func failedResult(tenant, why string) result {
	return result{
		Code:     http.StatusUnprocessableEntity,
		Message:  "declaration failed",
		Response: why,
		Tenant:   []byte(jsonReply(0, tenant).text),
	}
}

// record is what the API shows of a task.
type record struct {
	ID          string          `json:"id,omitempty"`
	Results     []result        `json:"results"`
	Declaration json.RawMessage `json:"declaration,omitempty"`
	SelfLink    string          `json:"selfLink,omitempty"`
}

type task struct {
	record
	names []string
	body  []byte
	age   int
	done  bool
}

// runningTask returns the unfinished task, or nil. AS3 runs only one task at a time.
func (d *Device) runningTask() *task {
	if i := slices.IndexFunc(d.tasks, func(each *task) bool { return !each.done }); i >= 0 {
		return d.tasks[i]
	}
	return nil
}

// submit starts a task, or fails it with 503 if another is running. An async request gets the task's ID at once. Any
// other request gets the task's results.
func (d *Device) submit(next *task, async bool) reply {
	next.ID = rand.Text()
	next.Results = []result{{Message: "in progress"}}
	if d.runningTask() != nil {
		next.done = true
		next.Results = []result{{Code: http.StatusServiceUnavailable, Message: lockMessage}}
	} else {
		d.writes++
	}
	d.tasks = append(d.tasks, next)
	if len(d.tasks) > maxRecords {
		oldest := slices.IndexFunc(d.tasks, func(each *task) bool { return each.done })
		d.tasks = slices.Delete(d.tasks, oldest, oldest+1)
	}
	if async {
		return jsonReply(http.StatusAccepted, record{
			ID: next.ID, Results: []result{{Message: "Declaration successfully submitted"}}, Declaration: []byte("{}"),
			SelfLink: "https://localhost/mgmt/shared/appsvcs/task/" + next.ID,
		})
	}
	if !next.done {
		d.finish(next)
	}
	first := next.Results[0]
	switch {
	case first.Errors != nil, first.Code == http.StatusServiceUnavailable:
		return jsonReply(first.Code, first)
	case slices.ContainsFunc(next.Results, func(each result) bool { return each.Code != first.Code }):
		return jsonReply(http.StatusMultiStatus, next.record)
	}
	return jsonReply(max(first.Code, http.StatusOK), next.record)
}

// tick advances the running task by one request, and finishes the task when its time is up.
func (d *Device) tick() {
	if running := d.runningTask(); running != nil {
		running.age++
		if running.age >= slowTaskSteps || running.age >= taskSteps && d.taskFault.Kind != Slow {
			d.finish(running)
		}
	}
}

// finish ends a task. It deploys the declaration, unless an injected fault prevents that, and records the results.
func (d *Device) finish(running *task) {
	fault := d.taskFault
	d.taskFault = Fault{}
	running.done = true
	if fault.Kind == "" || fault.Kind == Slow || fault.After {
		running.Results = d.deploy(running.names, running.body)
		if json.Valid(running.body) {
			running.Declaration = running.body
		}
	}
	switch fault.Kind {
	case Locked:
		running.Results = []result{{Code: http.StatusServiceUnavailable, Message: lockMessage}}
	case Cancelled:
		running.Results = []result{{Message: "task cancelled"}}
	case Forgotten:
		d.tasks = slices.DeleteFunc(d.tasks, func(each *task) bool { return each == running })
	case Invalid:
		running.Results = []result{invalidResult(d.secrets(running.body), running.names...)}
	case Failed:
		running.Results = []result{failedResult("", d.secrets(running.body))}
	}
}

// showTasks answers a GET for one task, or for all tasks if id is empty.
func (d *Device) showTasks(id string) reply {
	records := []record{}
	for _, each := range d.tasks {
		if each.ID == id {
			return jsonReply(http.StatusOK, each.record)
		}
		records = append(records, each.record)
	}
	if id != "" {
		return errorReply(http.StatusNotFound, "No record found with ID of "+id)
	}
	return jsonReply(http.StatusOK, map[string][]record{"items": records})
}

// Refusals returns the device's own error text for the failed tasks that it still has records of.
func (d *Device) Refusals() []string {
	defer d.lock()()
	var reasons []string
	for _, each := range d.tasks {
		for _, outcome := range each.Results {
			reasons = append(reasons, outcome.Errors...)
			if outcome.Response != "" {
				reasons = append(reasons, outcome.Response)
			}
		}
	}
	return reasons
}
