package bigip

import (
	"crypto/rand"
	"encoding/json"
	"net/http"
	"slices"
)

const (
	maxRecords = 25
	// A task lasts a number of management requests, not a time, so that a test has the same steps on every run.
	taskSteps, slowTaskSteps = 2, 12
)

type result struct {
	Code     int      `json:"code"`
	Message  string   `json:"message"`
	Response string   `json:"response,omitempty"`
	Errors   []string `json:"errors,omitempty"`
	// Tenant is a string, but an array where validation has failed.
	Tenant json.RawMessage `json:"tenant,omitempty"`
}

func invalid(why string, tenants ...string) result {
	return result{Code: http.StatusUnprocessableEntity, Message: "declaration is invalid", Errors: []string{why}, Tenant: []byte(encode(0, append([]string{}, tenants...)).text)}
}

func failed(tenant, why string) result {
	return result{Code: http.StatusUnprocessableEntity, Message: "declaration failed", Response: why, Tenant: []byte(encode(0, tenant).text)}
}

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

// runningTask holds the device's one lock.
func (d *Device) runningTask() *task {
	if i := slices.IndexFunc(d.tasks, func(each *task) bool { return !each.done }); i >= 0 {
		return d.tasks[i]
	}
	return nil
}

func (d *Device) submit(next *task, async bool) reply {
	next.ID, next.Results = rand.Text(), []result{{Message: "in progress"}}
	if d.runningTask() != nil {
		next.done, next.Results = true, []result{{Code: http.StatusServiceUnavailable, Message: lockMessage}}
	} else {
		d.writes++
	}
	if d.tasks = append(d.tasks, next); len(d.tasks) > maxRecords {
		oldest := slices.IndexFunc(d.tasks, func(each *task) bool { return each.done })
		d.tasks = slices.Delete(d.tasks, oldest, oldest+1)
	}
	if async {
		return encode(http.StatusAccepted, record{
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
		return encode(first.Code, first)
	case slices.ContainsFunc(next.Results, func(each result) bool { return each.Code != first.Code }):
		return encode(http.StatusMultiStatus, next.record)
	}
	return encode(max(first.Code, http.StatusOK), next.record)
}

func (d *Device) tick() {
	if running := d.runningTask(); running != nil {
		if running.age++; running.age >= slowTaskSteps || running.age >= taskSteps && d.doom.Kind != Slow {
			d.finish(running)
		}
	}
}

func (d *Device) finish(running *task) {
	doom := d.doom
	d.doom, running.done = Fault{}, true
	if doom.Kind == "" || doom.Kind == Slow || doom.After {
		if running.Results = d.deploy(running.names, running.body); json.Valid(running.body) {
			running.Declaration = running.body
		}
	}
	switch doom.Kind {
	case Locked:
		running.Results = []result{{Code: http.StatusServiceUnavailable, Message: lockMessage}}
	case Cancelled:
		running.Results = []result{{Message: "task cancelled"}}
	case Forgotten:
		d.tasks = slices.DeleteFunc(d.tasks, func(each *task) bool { return each == running })
	case Invalid:
		running.Results = []result{invalid(d.secrets(running.body), running.names...)}
	case Failed:
		running.Results = []result{failed("", d.secrets(running.body))}
	}
}

func (d *Device) showTasks(id string) reply {
	records := []record{}
	for _, each := range d.tasks {
		if each.ID == id {
			return encode(http.StatusOK, each.record)
		}
		records = append(records, each.record)
	}
	if id != "" {
		return failure(http.StatusNotFound, "No record found with ID of "+id)
	}
	return encode(http.StatusOK, map[string][]record{"items": records})
}

// Refusals are the reasons, in the device's own words, of the failed tasks that it still has records of.
func (d *Device) Refusals() []string {
	defer d.lock()()
	var reasons []string
	for _, each := range d.tasks {
		for _, outcome := range each.Results {
			if reasons = append(reasons, outcome.Errors...); outcome.Response != "" {
				reasons = append(reasons, outcome.Response)
			}
		}
	}
	return reasons
}
