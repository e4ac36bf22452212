package gce

import (
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/google/uuid"
)

// An operation that nobody waits for ends after this many calls. Until then its resource is not ready.
const operationCalls = 14

type operation struct {
	path, target string
	problem      *problem
	// early makes the next wait return before the end.
	early  bool
	endsAt int
}

func (p *Project) serve(w http.ResponseWriter, r *http.Request) {
	var text []byte
	if r.URL.Path != tokenPath {
		var err error
		if text, err = io.ReadAll(r.Body); err != nil {
			return
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.unreachable {
		panic(http.ErrAbortHandler)
	}
	status, reply := p.answer(r, text)
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(reply)
}

func (p *Project) answer(r *http.Request, text []byte) (int, Resource) {
	if r.URL.Path == tokenPath {
		return p.grant(r)
	}
	token := strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")
	if !p.tokens[token] {
		return Unauthorized.problem().reply()
	}
	m, body, err := p.spec.check(r.Method, r.URL, text)
	if err != nil {
		return invalid("%v", err).reply()
	}
	target, ours := strings.CutPrefix(r.URL.Path, "/compute/v1/projects/"+ProjectID+"/")
	if !ours {
		return notFound(r.URL.Path).reply()
	}
	action := path.Ext(m.ID)[1:]
	target = strings.TrimSuffix(target, "/"+action)
	if strings.HasPrefix(target, "targetHttp") { // Some of their methods have no scope in the path.
		target = "global/" + target
	}
	if action == "insert" {
		target += "/" + word(body, "name")
	}
	call := Call{ID: m.ID, Method: r.Method, Path: r.URL.Path, Target: target, Body: text}
	call.Write = m.Response != nil && m.Response.Ref == "Operation" && !strings.Contains(m.ID, "Operations.")
	if op := p.operations[target]; op != nil {
		call.Target = op.target
	}
	p.calls = append(p.calls, call)
	var fault Fault
	if p.faults != nil {
		fault = p.faults(call)
	}
	if fault.Reply != nil {
		return http.StatusOK, fault.Reply
	}
	injected := fault.Failure.problem()
	if injected != nil { // Google quotes values, so a client must not pass a message on.
		injected.message += fmt.Sprintf(" [%s %s]", token, text)
	}
	var reply Resource
	var failed *problem
	switch {
	case call.Write && fault.InOperation && injected != nil:
		if fault.After {
			_ = p.write(action, target, body) // The injected error takes its place.
		}
		return http.StatusOK, p.begin(target, r.URL.Query().Get("requestId"), injected).describe("PENDING")
	case fault.Failure != "" && !fault.After:
	case call.Write:
		reply, failed = p.change(action, target, body, r.URL.Query().Get("requestId"))
	default:
		reply, failed = p.read(action, target, body, r.URL.Query())
	}
	switch {
	case fault.Failure == Dropped:
		panic(http.ErrAbortHandler)
	case injected != nil:
		return injected.reply()
	case failed != nil:
		return failed.reply()
	}
	return http.StatusOK, reply
}

func (p *Project) change(action, target string, body Resource, requestID string) (Resource, *problem) {
	if id, err := uuid.Parse(requestID); requestID != "" && (err != nil || id == uuid.Nil) {
		return nil, invalid("requestId %q is not a UUID other than zero", requestID)
	}
	if op := p.byRequestID[requestID]; op != nil {
		return op.describe("RUNNING"), nil
	}
	for _, needed := range append(references(body), target) {
		if op := p.busy[needed]; op != nil && op.endsAt > len(p.calls) {
			return nil, NotReady.problem()
		}
	}
	failed := p.write(action, target, body)
	if failed != nil && failed.reason != "quotaExceeded" { // A quota shows only in the operation.
		return nil, failed
	}
	return p.begin(target, requestID, failed).describe("PENDING"), nil
}

func (p *Project) begin(target, requestID string, failed *problem) *operation {
	p.serial++
	op := &operation{
		path:   fmt.Sprintf("%s/operations/operation-%d", path.Dir(path.Dir(target)), p.serial),
		target: target, problem: failed, early: len(p.operations)%3 == 0, endsAt: len(p.calls) + operationCalls,
	}
	if p.operations[op.path], p.busy[target] = op, op; requestID != "" {
		p.byRequestID[requestID] = op
	}
	return op
}

func (op *operation) describe(status string) Resource {
	described := Resource{"kind": "compute#operation", "name": path.Base(op.path), "selfLink": links + op.path, "targetLink": links + op.target, "status": status}
	if strings.HasPrefix(op.path, "zones/") {
		described["zone"] = links + path.Dir(path.Dir(op.path))
	}
	if status == "DONE" && op.problem != nil {
		described["httpErrorStatusCode"] = op.problem.status
		described["error"] = Resource{"errors": []Resource{{"code": op.problem.code, "message": op.problem.message}}}
	}
	return described
}

func (p *Project) read(action, target string, body Resource, query url.Values) (Resource, *problem) {
	switch op := p.operations[target]; {
	case action == "list" || action == "aggregatedList":
		return p.list(target, query)
	case action == "wait" && op != nil && op.early:
		op.early = false
		return op.describe("RUNNING"), nil
	case action == "wait" && op != nil:
		op.endsAt = 0
		return op.describe("DONE"), nil
	case p.resources[target] == nil:
		return nil, notFound(target)
	case action == "get":
		return p.resources[target], nil
	case action == "listNetworkEndpoints":
		all := p.endpoints[target]
		some, reply := page(all, max(2, len(all)/4), query)
		var items []Resource
		for _, each := range some {
			item := Resource{"networkEndpoint": each}
			if body["healthStatus"] == "SHOW" {
				item["healths"] = p.traffic.healths(links+target, each)
			}
			items = append(items, item)
		}
		reply["items"] = items
		return reply, nil
	}
	return nil, invalid("%s is not modelled", action)
}

func (p *Project) list(collection string, query url.Values) (Resource, *problem) {
	pattern, byName := strings.CutPrefix(query.Get("filter"), "name eq ")
	if !byName && pattern != "" {
		return nil, invalid("filter %q is not modelled", pattern)
	}
	aggregated := path.Dir(collection) == "aggregated"
	found := slices.DeleteFunc(slices.Sorted(maps.Keys(p.resources)), func(each string) bool {
		return path.Dir(each) != collection && (!aggregated || collectionOf(each) != path.Base(collection)) ||
			byName && !matches(strings.Trim(pattern, `"'`), path.Base(each))
	})
	some, reply := page(found, max(2, len(found)/4), query)
	var items []Resource
	scopes := map[string]map[string][]Resource{"zones/us-east1-b": {}}
	for _, each := range some {
		scope := path.Dir(path.Dir(each))
		items = append(items, p.resources[each])
		scopes[scope] = map[string][]Resource{collectionOf(each): append(scopes[scope][collectionOf(each)], p.resources[each])}
	}
	// Google names the resource in the singular here.
	reply["kind"], reply["items"] = "compute#"+path.Base(collection)+"List", items
	if aggregated {
		reply["items"] = scopes
	}
	return reply, nil
}

// page is far shorter than Google's, so that a client that reads only the first shows.
func page[T any](all []T, size int, query url.Values) ([]T, Resource) {
	start, _ := strconv.Atoi(query.Get("pageToken")) // None is the start.
	start = max(0, min(start, len(all)))
	if end := start + size; end < len(all) {
		return all[start:end], Resource{"nextPageToken": strconv.Itoa(end)}
	}
	return all[start:], Resource{}
}

func collectionOf(resource string) string { return path.Base(path.Dir(resource)) }

func word(resource Resource, field string) string {
	text, _ := resource[field].(string)
	return text
}
