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

// A policy cannot answer a request, so it leaves a status for this iRule, which runs after it.
const (
	answersName = "answers"
	answers     = `when HTTP_REQUEST {
  if { $berth_status == 404 } { HTTP::respond 404 content "Not Found" Content-Type text/plain }
  if { $berth_status == 503 } { HTTP::respond 503 content "Service Unavailable" Content-Type text/plain }
}`
)

// Most conditions and actions default to an event that never comes on these virtual servers.
const onRequest, onResponse = "request", "response"

func (r *rendering) policy(listener routing.Listener) string {
	scheme := strings.ToLower(string(listener.Protocol))
	key := "routes_" + scheme
	sites, own := remoteapi.SitesOn(r.table, listener)
	if own {
		key += fmt.Sprint("_", listener.Port)
	}
	made := policy{class: class{"Endpoint_Policy"}, Strategy: "first-match"}
	for _, site := range sites {
		for _, each := range site.Rules {
			// Restrict has dealt with paths.
			if !plainHost(site.Host) {
				r.Refuse(r.table.Routes[each.Route].Source, fault.Errorf("host %.80q is left out", site.Host).WithRemedy("give a DNS name"))
				continue
			}
			actions := r.actions(each.Route, scheme)
			for _, path := range pathConditions(each) {
				made.Rules = append(made.Rules, rule{fmt.Sprint("rule_", len(made.Rules)), append(hostConditions(site.Host), path...), actions})
			}
		}
	}
	r.items[key] = made
	return key
}

// mayBeKeyword says that AS3 could misread a text. It turns a condition or action into words and parses
// those again, so that setting a header to "http" becomes the action that enables HTTP.
func mayBeKeyword(text string) bool {
	return text != "" && text[0] >= 'a' && routing.IsPlain(text, "-") && text == strings.ToLower(text)
}

// isKeyword says that a header's whole value would be misread: AS3 takes these for another
// action or for a part of this one, and tmsh takes none for no value.
func isKeyword(value string) bool {
	return slices.Contains(strings.Fields(`
		asm avr bot-defense cache ce classification compress decompress forward http http-cookie http-header http-host
		http-referer http-reply http-set-cookie http-uri l7dos log ltm-policy pem persist request-adapt response-adapt
		server-ssl shutdown tcl tcp-nagle wam websocket
		insert name remove replace request response value none`), value)
}

func hostConditions(host string) []condition {
	if host == "" {
		return nil
	}
	operand := "equals"
	if mayBeKeyword(host) {
		host = strings.ToUpper(host)
	}
	if suffix, wild := strings.CutPrefix(host, "*"); wild {
		operand, host = "ends-with", suffix
	}
	return []condition{{Type: "httpHost", Event: onRequest, Host: &comparison{Operand: operand, Values: []string{host, host + "."}}}}
}

// pathConditions are alternatives. Each takes a rule, since a rule needs all of its conditions.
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

// answer is in every rule, with 0 for none, since a variable outlives its request on a kept connection.
func answer(status int) []action {
	return []action{{Type: "tcl", Event: onRequest, Variable: variable{"berth_status", strconv.Itoa(status)}}}
}

func (r *rendering) actions(name, scheme string) []action {
	route, found := r.table.Routes[name]
	if !found {
		return answer(http.StatusNotFound)
	}
	// Only Tcl can spell the keyword http. The scheme is Berth's own text: a tenant's is never sent as Tcl.
	changes := setHeader(onRequest, "X-Forwarded-Proto", "tcl:"+scheme)
	for _, filter := range route.Filters {
		switch to := filter.Redirect; {
		case to != nil && to.OnlyPlain && scheme != "http":
		case to != nil && len(to.Location) == 0 && to.Check() == nil:
			return append(answer(0), redirect(to))
		case filter.RequestHeaders != nil, filter.ResponseHeaders != nil:
			changes = slices.Concat(changes, changeHeaders(onRequest, filter.RequestHeaders), changeHeaders(onResponse, filter.ResponseHeaders))
		default:
			return r.close(route, remoteapi.CannotApply("f5", filter))
		}
	}
	for _, change := range changes {
		set := cmp.Or(change.Insert, change.Replace)
		if problem := unsettable(set.Value); set.Name != "" && problem != nil {
			return r.close(route, fault.Errorf("provider f5 cannot set header %s %w", set.Name, problem))
		}
	}
	shares := remoteapi.Shares(route, r.table)
	if len(shares) == 0 {
		return answer(http.StatusServiceUnavailable)
	}
	forward := action{Type: "forward", Event: onRequest, Select: selection{pointer{Use: r.pool(shares[0].Name, route.Source)}}}
	return append(append(answer(0), forward), changes...)
}

func (r *rendering) close(route routing.Route, why error) []action {
	r.Refuse(route.Source, fault.Errorf("the route %s%.80s is closed: %w", route.Host, route.Path.Value, why))
	return answer(http.StatusServiceUnavailable)
}

// unsettable says why a header cannot have a value.
func unsettable(value string) error {
	words := strings.Split(value, " ")
	if value == "" {
		return fault.Errorf("to nothing").WithRemedy("give it a value, or remove the header")
	}
	if isKeyword(value) {
		return fault.Errorf("to %q, which is a keyword to a BIG-IP", value).WithRemedy("write it with a capital, or give another value")
	}
	// AS3's quotes hide only the first and the last word. The others could spell an action, such as one that forwards to another team's pool.
	for i := 1; i < len(words)-1; i++ {
		if mayBeKeyword(words[i]) {
			return fault.Errorf("to a value with the word %.40q inside, which AS3 may take for a keyword", words[i]).
				WithRemedy("write it with a capital, or without a space beside it")
		}
	}
	return nil
}

// redirect takes one that has passed its Check, so its host holds nothing that Tcl would act on.
func redirect(to *routing.Redirect) action {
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

// setHeader removes and inserts, since replace changes only the last of a client's several.
func setHeader(event, name, value string) []action {
	if mayBeKeyword(name) {
		name = http.CanonicalHeaderKey(name)
	}
	if strings.EqualFold(name, "Host") {
		return []action{{Type: "httpHeader", Event: event, Replace: header{name, value}}}
	}
	return []action{{Type: "httpHeader", Event: event, Remove: header{Name: name}}, {Type: "httpHeader", Event: event, Insert: header{name, value}}}
}
