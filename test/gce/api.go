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

// operationCalls is the number of API calls after which an operation ends if no client waits for it. Until then, its
// resource is not ready.
const operationCalls = 14

// operation is the record of an asynchronous write. The write itself takes effect at once.
type operation struct {
	path, target string
	problem      *apiError
	// returnsEarly makes the next wait return before the operation ends, as Google's may.
	returnsEarly bool
	endsAt       int
}

func (p *Project) serve(w http.ResponseWriter, r *http.Request) {
	var text []byte
	if r.URL.Path != tokenPath {
		var err error
		text, err = io.ReadAll(r.Body)
		if err != nil {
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

// answer authenticates and validates a request, records the call, applies any injected fault, and returns the reply.
func (p *Project) answer(r *http.Request, text []byte) (int, Resource) {
	if r.URL.Path == tokenPath {
		return p.issueToken(r)
	}
	token := strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")
	if !p.tokens[token] {
		return Unauthorized.toAPIError().reply()
	}
	m, body, err := p.spec.check(r.Method, r.URL, text)
	if err != nil {
		return invalid("%v", err).reply()
	}
	target, inProject := strings.CutPrefix(r.URL.Path, "/compute/v1/projects/"+ProjectID+"/")
	if !inProject {
		return notFound(r.URL.Path).reply()
	}
	action := path.Ext(m.ID)[1:]
	target = strings.TrimSuffix(target, "/"+action)
	if strings.HasPrefix(target, "targetHttp") { // Some methods of target proxies have no "global/" in their path.
		target = "global/" + target
	}
	if action == "insert" {
		target += "/" + stringField(body, "name")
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
	injected := fault.Failure.toAPIError()
	if injected != nil { // Google's messages may quote the request. Add secrets, so that tests catch a client that passes a message on.
		injected.message += fmt.Sprintf(" [%s %s]", token, text)
	}
	var reply Resource
	var failed *apiError
	switch {
	case call.Write && fault.InOperation && injected != nil:
		if fault.After {
			_ = p.write(action, target, body) // The injected error replaces this write's own result.
		}
		return http.StatusOK, p.startOperation(target, r.URL.Query().Get("requestId"), injected).describe("PENDING")
	case fault.Failure != "" && !fault.After:
	case call.Write:
		reply, failed = p.handleWrite(action, target, body, r.URL.Query().Get("requestId"))
	default:
		reply, failed = p.handleRead(action, target, body, r.URL.Query())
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

// handleWrite performs a write and returns its operation. A repeated request ID returns the first operation again.
func (p *Project) handleWrite(action, target string, body Resource, requestID string) (Resource, *apiError) {
	if id, err := uuid.Parse(requestID); requestID != "" && (err != nil || id == uuid.Nil) {
		return nil, invalid("requestId %q is not a UUID other than zero", requestID)
	}
	if op := p.byRequestID[requestID]; op != nil {
		return op.describe("RUNNING"), nil
	}
	for _, needed := range append(references(body), target) {
		if op := p.busy[needed]; op != nil && op.endsAt > len(p.calls) {
			return nil, NotReady.toAPIError()
		}
	}
	failed := p.write(action, target, body)
	if failed != nil && failed.reason != "quotaExceeded" { // Google reports an exhausted quota only in the operation.
		return nil, failed
	}
	return p.startOperation(target, requestID, failed).describe("PENDING"), nil
}

// startOperation records a new operation on target. Every third operation returns early from its first wait.
func (p *Project) startOperation(target, requestID string, failed *apiError) *operation {
	p.serial++
	op := &operation{
		path:         fmt.Sprintf("%s/operations/operation-%d", path.Dir(path.Dir(target)), p.serial),
		target:       target,
		problem:      failed,
		returnsEarly: len(p.operations)%3 == 0,
		endsAt:       len(p.calls) + operationCalls,
	}
	p.operations[op.path] = op
	p.busy[target] = op
	if requestID != "" {
		p.byRequestID[requestID] = op
	}
	return op
}

// describe returns the operation as the API shows it, with the given status.
func (op *operation) describe(status string) Resource {
	described := Resource{
		"kind":       "compute#operation",
		"name":       path.Base(op.path),
		"selfLink":   linkPrefix + op.path,
		"targetLink": linkPrefix + op.target,
		"status":     status,
	}
	if strings.HasPrefix(op.path, "zones/") {
		described["zone"] = linkPrefix + path.Dir(path.Dir(op.path))
	}
	if status == "DONE" && op.problem != nil {
		described["httpErrorStatusCode"] = op.problem.status
		described["error"] = Resource{"errors": []Resource{{"code": op.problem.code, "message": op.problem.message}}}
	}
	return described
}

// handleRead answers a call that changes no resource: a list, a get, or a wait for an operation.
func (p *Project) handleRead(action, target string, body Resource, query url.Values) (Resource, *apiError) {
	switch op := p.operations[target]; {
	case action == "list" || action == "aggregatedList":
		return p.list(target, query)
	case action == "wait" && op != nil && op.returnsEarly:
		op.returnsEarly = false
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
		onPage, reply := page(all, max(2, len(all)/4), query)
		var items []Resource
		for _, each := range onPage {
			item := Resource{"networkEndpoint": each}
			if body["healthStatus"] == "SHOW" {
				item["healths"] = p.traffic.healthStates(linkPrefix+target, each)
			}
			items = append(items, item)
		}
		reply["items"] = items
		return reply, nil
	}
	return nil, invalid("%s is not modelled", action)
}

// list answers a list or an aggregated list. The only filter that is modelled is "name eq PATTERN".
func (p *Project) list(collection string, query url.Values) (Resource, *apiError) {
	pattern, byName := strings.CutPrefix(query.Get("filter"), "name eq ")
	if !byName && pattern != "" {
		return nil, invalid("filter %q is not modelled", pattern)
	}
	aggregated := path.Dir(collection) == "aggregated"
	found := slices.DeleteFunc(slices.Sorted(maps.Keys(p.resources)), func(each string) bool {
		inCollection := path.Dir(each) == collection || (aggregated && collectionOf(each) == path.Base(collection))
		return !inCollection || (byName && !matches(strings.Trim(pattern, `"'`), path.Base(each)))
	})
	onPage, reply := page(found, max(2, len(found)/4), query)
	var items []Resource
	scopes := map[string]map[string][]Resource{"zones/us-east1-b": {}}
	for _, each := range onPage {
		scope := path.Dir(path.Dir(each))
		items = append(items, p.resources[each])
		scopes[scope] = map[string][]Resource{collectionOf(each): append(scopes[scope][collectionOf(each)], p.resources[each])}
	}
	// The real kind is singular, as in compute#urlMapList. The simulator does not model that.
	reply["kind"] = "compute#" + path.Base(collection) + "List"
	reply["items"] = items
	if aggregated {
		reply["items"] = scopes
	}
	return reply, nil
}

// page returns one page of a list, and a reply with the next page's token. Callers use far smaller pages than Google
// does, so that tests catch a client that reads only the first.
func page[T any](all []T, size int, query url.Values) ([]T, Resource) {
	start, _ := strconv.Atoi(query.Get("pageToken")) // No token means the first page.
	start = max(0, min(start, len(all)))
	if end := start + size; end < len(all) {
		return all[start:end], Resource{"nextPageToken": strconv.Itoa(end)}
	}
	return all[start:], Resource{}
}

func collectionOf(resource string) string { return path.Base(path.Dir(resource)) }

// stringField returns a field of a resource, or "" if the field is missing or not a string.
func stringField(resource Resource, field string) string {
	text, _ := resource[field].(string)
	return text
}
