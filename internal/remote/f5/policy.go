package f5

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/control/remoteapi"
	"github.com/berth-lb/berth/internal/routing"
)

// This file turns routes into an endpoint policy, which is a BIG-IP's ordered list of rules for HTTP requests. Each
// rule has conditions and actions. An iRule is a Tcl script that the device runs on each request.

// An endpoint policy cannot send a response itself. Each rule therefore sets the variable berth_status, and this
// iRule, which runs after the policy, sends the 404 or 503.
const (
	statusIRuleName = "answers"
	statusIRule     = `when HTTP_REQUEST {
  if { $berth_status == 404 } { HTTP::respond 404 content "Not Found" Content-Type text/plain }
  if { $berth_status == 503 } { HTTP::respond 503 content "Service Unavailable" Content-Type text/plain }
}`
)

// Every condition and action names its event, because most of AS3's default events never fire on these virtual
// servers.
const onRequest, onResponse = "request", "response"

// addPolicy adds the endpoint policy that routes a listener's requests, and returns the policy's name. Listeners that
// no Gateway uses serve the same Ingress routes, so they share one policy for each scheme.
func (r *renderer) addPolicy(listener routing.Listener) string {
	scheme := strings.ToLower(string(listener.Protocol))
	key := "routes_" + scheme
	hostRules, perListener := remoteapi.ListenerHostRules(r.table, listener)
	if perListener {
		key += fmt.Sprint("_", listener.Port)
	}
	rendered := policy{class: class{"Endpoint_Policy"}, Strategy: "first-match"}
	for _, entry := range hostRules {
		for _, each := range entry.Rules {
			// Only the host needs a check here. The operator has already removed the paths that a BIG-IP cannot take;
			// see package capability.
			if !isSafeHost(entry.Host) {
				r.Refuse(r.table.Routes[each.Route].Source, fault.Errorf("host %.80q is left out because it is not a DNS name", entry.Host).
					WithRemedy("give a DNS name"))
				continue
			}
			actions := r.routeActions(each.Route, scheme)
			for _, path := range pathConditions(each) {
				rendered.Rules = append(rendered.Rules, rule{
					Name:       fmt.Sprint("rule_", len(rendered.Rules)),
					Conditions: append(hostConditions(entry.Host), path...),
					Actions:    actions,
				})
			}
		}
	}
	r.items[key] = rendered
	return key
}

// mayBeKeyword reports whether text is a lower-case word, which AS3 could mistake for a keyword. AS3 turns a condition
// or action into words and parses them again. Setting a header to "http" then becomes the action that enables HTTP.
func mayBeKeyword(text string) bool {
	return text != "" && text[0] >= 'a' && routing.IsPlain(text, "-") && text == strings.ToLower(text)
}

// isKeyword reports whether a header's whole value is a known keyword. AS3 reads these words as another action or as
// part of the header action. The device's shell, tmsh, reads "none" as no value.
func isKeyword(value string) bool {
	return slices.Contains(strings.Fields(`
		asm avr bot-defense cache ce classification compress decompress forward http http-cookie http-header http-host
		http-referer http-reply http-set-cookie http-uri l7dos log ltm-policy pem persist request-adapt response-adapt
		server-ssl shutdown tcl tcp-nagle wam websocket
		insert name remove replace request response value none`), value)
}

// hostConditions returns the condition that matches a host, with or without a final dot. An empty host needs none. The
// comparison ignores case, so a host that looks like a keyword is sent in upper case.
func hostConditions(host string) []condition {
	if host == "" {
		return nil
	}
	operand := "equals"
	if mayBeKeyword(host) {
		host = strings.ToUpper(host)
	}
	if suffix, isWildcard := strings.CutPrefix(host, "*"); isWildcard {
		operand, host = "ends-with", suffix
	}
	return []condition{
		{Type: "httpHost", Event: onRequest, Host: &comparison{Operand: operand, Values: []string{host, host + "."}}},
	}
}

// pathConditions returns the alternative ways in which a request can match a path. Each alternative needs its own
// policy rule, since a rule matches only if all its conditions do.
func pathConditions(each remoteapi.Rule) [][]condition {
	path := func(operand, value string) []condition {
		return []condition{{Type: "httpUri", Event: onRequest, Path: &comparison{operand, []string{value}, true}}}
	}
	switch {
	case each.Exact:
		return [][]condition{path("equals", each.Path)}
	case each.Path == "":
		return [][]condition{nil}
	}
	return [][]condition{path("equals", each.Path), path("starts-with", each.Path+"/")}
}

// setStatus returns the action that tells the iRule which status to send, where 0 means none. Every rule must set the
// variable, since its value carries over to the next request on a keep-alive connection.
func setStatus(status int) []action {
	return []action{{Type: "tcl", Event: onRequest, Variable: variable{"berth_status", strconv.Itoa(status)}}}
}

// routeActions returns the policy actions for the named route: a fixed status, a redirect, or a forward with header
// changes.
func (r *renderer) routeActions(name, scheme string) []action {
	route, found := r.table.Routes[name]
	if !found {
		return setStatus(http.StatusNotFound)
	}
	// The word http is an AS3 keyword, so the scheme is sent as Tcl. Only Berth's own text is ever sent as Tcl, never
	// a team's.
	changes := setHeader(onRequest, "X-Forwarded-Proto", "tcl:"+scheme)
	for _, filter := range route.Filters {
		switch to := filter.Redirect; {
		case to != nil && to.OnlyPlain && scheme != "http": // This request is already HTTPS, so the redirect does not apply.
		case to != nil && len(to.Location) == 0 && to.Check() == nil:
			return append(setStatus(0), redirectAction(to))
		case filter.RequestHeaders != nil, filter.ResponseHeaders != nil:
			changes = slices.Concat(changes, changeHeaders(onRequest, filter.RequestHeaders),
				changeHeaders(onResponse, filter.ResponseHeaders))
		default:
			return r.closeRoute(route, remoteapi.UnsupportedFilter("f5", filter))
		}
	}
	for _, change := range changes {
		set := cmp.Or(change.Insert, change.Replace)
		if problem := checkHeaderValue(set.Value); set.Name != "" && problem != nil {
			return r.closeRoute(route, fault.Errorf("provider f5 cannot set header %s %w", set.Name, problem))
		}
	}
	backends := remoteapi.UsableBackends(route, r.table)
	if len(backends) == 0 {
		return setStatus(http.StatusServiceUnavailable)
	}
	forward := action{
		Type:   "forward",
		Event:  onRequest,
		Select: selection{pointer{Use: r.addPool(backends[0].Name, route.Source)}},
	}
	return append(append(setStatus(0), forward), changes...)
}

// closeRoute records why a route cannot be served, and returns the actions that answer its requests with 503.
func (r *renderer) closeRoute(route routing.Route, cause error) []action {
	r.Refuse(route.Source, fault.Errorf("the route %s%.80s is closed: %w", route.Host, route.Path.Value, cause))
	return setStatus(http.StatusServiceUnavailable)
}

// checkHeaderValue returns an error if AS3 cannot safely set a header to value. The error's text continues the phrase
// "cannot set header NAME".
func checkHeaderValue(value string) error {
	words := strings.Split(value, " ")
	if value == "" {
		return fault.Errorf("to an empty value").WithRemedy("give it a value, or remove the header")
	}
	if isKeyword(value) {
		return fault.Errorf("to %q, which is a keyword to a BIG-IP", value).
			WithRemedy("capitalise the value, or give another value")
	}
	// AS3's quoting protects only the first and last words. The words between them could spell an action, such as a
	// forward to another team's pool.
	for i := 1; i < len(words)-1; i++ {
		if mayBeKeyword(words[i]) {
			return fault.Errorf("to a value with the word %.40q inside, which AS3 may take for a keyword", words[i]).
				WithRemedy("capitalise that word, or remove a space beside it")
		}
	}
	return nil
}

// redirectAction returns the action for a redirect. The redirect must have passed its Check, which ensures that its
// host has no characters that Tcl would interpret.
func redirectAction(to *routing.Redirect) action {
	// If the redirect names no host, the Tcl takes the request's Host header without its port.
	location := "tcl:" + to.Origin(cmp.Or(to.Host, "[getfield [HTTP::host] : 1]")) + "[HTTP::uri]"
	return action{Type: "httpRedirect", Event: onRequest, Code: to.Status, Location: location}
}

func changeHeaders(event string, changes *routing.HeaderChanges) []action {
	if changes == nil {
		return nil
	}
	var actions []action
	for _, name := range changes.Remove {
		actions = append(actions, action{Type: "httpHeader", Event: event, Remove: header{Name: http.CanonicalHeaderKey(name)}})
	}
	for _, each := range changes.Set {
		actions = append(actions, setHeader(event, each.Name, each.Value)...)
	}
	return actions
}

// setHeader returns the actions that set a header. It removes the header and inserts it again, because replace changes
// only the last value when a client sends several. Only Host is replaced.
func setHeader(event, name, value string) []action {
	if mayBeKeyword(name) {
		name = http.CanonicalHeaderKey(name)
	}
	if strings.EqualFold(name, "Host") {
		return []action{{Type: "httpHeader", Event: event, Replace: header{name, value}}}
	}
	return []action{
		{Type: "httpHeader", Event: event, Remove: header{Name: name}},
		{Type: "httpHeader", Event: event, Insert: header{name, value}},
	}
}
