package gateway

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"
	"k8s.io/utils/ptr"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/routing"
)

// This file turns the rules of one route into entries. An entry is the table route for one match of one rule, with no
// host yet. attach.go copies each entry to every host. A rule's action is its filters and backends.

// ruleSet translates the rules of one route for one listener, and collects the outcome.
type ruleSet struct {
	*translation
	route   *route
	gateway *gatewayState
	// listener is nil if the route is refused, in which case only its references are checked.
	listener *listener
	// table is where the rules' backends are added.
	table *routing.Table
	// hasAccessRule is true if the route itself has an access annotation.
	hasAccessRule bool

	entries []entry
	// validEntries counts the entries whose rule and match are valid. An unresolved reference does not make an entry invalid.
	validEntries int
	// invalid is the first fault in a rule.
	// unresolved is the first reference that cannot be resolved.
	invalid, unresolved *fault.Fault
}

// entry is the table route for one match of one rule. It has no host yet.
type entry struct {
	routing.Route
	// rule and match are indexes into the route's spec.
	rule, match int
}

// readRules translates a route's rules for one listener, which may be nil. It adds the rules' backends to the given table.
func (t *translation) readRules(r *route, g *gatewayState, l *listener, table *routing.Table) *ruleSet {
	set := &ruleSet{translation: t, route: r, gateway: g, listener: l, table: table}
	var access accessRules
	if l != nil {
		access = accessRulesOf(r, g, l.parent)
		set.hasAccessRule = r.access.Restricts()
	}
	for i, rule := range r.rules() {
		set.addRule(i, rule)
	}
	set.applyAccessRules(access)
	return set
}

// matchesOf returns a rule's matches. A rule with no matches gets one that matches every request.
func matchesOf(rule gatewayv1.HTTPRouteRule) []gatewayv1.HTTPRouteMatch {
	if len(rule.Matches) == 0 {
		return []gatewayv1.HTTPRouteMatch{{}}
	}
	return rule.Matches
}

// addRule adds an entry for each match of a rule. If the rule is faulty, its entries have no backend, so their requests get an error.
func (r *ruleSet) addRule(index int, rule gatewayv1.HTTPRouteRule) {
	markInvalid := func(err error, effect string) {
		// Gateway API requires the message to start with "Dropped Rule".
		dropped := fault.New(gatewayv1.RouteReasonUnsupportedValue, "Dropped Rule spec.rules[%d], %s: %w", index, effect, err)
		r.invalid = cmp.Or(r.invalid, dropped)
	}
	action, err := r.readAction(rule)
	actionIsValid := err == nil || errors.Is(err, errUnresolved)
	if !actionIsValid {
		markInvalid(err, "whose requests get an error")
	}
	if r.listener == nil {
		// No memory limit counts a route that has no listener, so its regular expressions must not be parsed.
		return
	}
	for i, match := range matchesOf(rule) {
		each := entry{Route: action, rule: index, match: i}
		var matchErr error
		if protocolOf(r.route) == routing.HTTP {
			each.Path, each.When, matchErr = readMatch(match)
		} else {
			each.Path.Type = routing.PathStream
		}
		switch {
		case matchErr != nil && r.hasAccessRule:
			// If the match were left out, its requests would reach a broader route that lacks the access rule.
			markInvalid(matchErr, fmt.Sprintf("so requests that might fit its matches[%d] get an error", i))
			each.Route = routing.Route{}
			each.Path, each.When = widenMatch(match)
		case matchErr != nil:
			markInvalid(matchErr, fmt.Sprintf("but only its matches[%d] is dropped", i))
			continue
		case each.Path.Type != routing.PathPrefix && replacesPrefix(each.Route):
			cause := fault.Errorf("ReplacePrefixMatch needs a match of type PathPrefix").
				WithRemedy("change the match to PathPrefix, or use ReplaceFullPath")
			markInvalid(cause, "whose requests get an error")
			each.Backends, each.Filters = nil, nil
		case actionIsValid:
			r.validEntries++
		}
		r.entries = append(r.entries, each)
	}
}

// readAction returns a table route that has only a rule's filters and backends. If it returns an error, the route is empty.
// It resolves every backend even after an error, so that the condition ResolvedRefs is complete.
func (r *ruleSet) readAction(rule gatewayv1.HTTPRouteRule) (routing.Route, error) {
	filters, filtersErr := r.readFilters(rule.Filters)
	timing, timingErr := readTimeoutsAndRetries(rule)
	action := routing.Route{Filters: append(filters, timing...)}
	err := cmp.Or(filtersErr, timingErr)
	for _, ref := range rule.BackendRefs {
		backend := routing.WeightedBackend{
			Name:   r.addBackend(ref.BackendObjectReference),
			Weight: uint32(max(ptr.Deref(ref.Weight, 1), 0)), //nolint:gosec // It is not negative.
		}
		backend.Filters, filtersErr = r.readFilters(ref.Filters)
		err = cmp.Or(err, filtersErr)
		if backend.Weight > 0 {
			action.Backends = append(action.Backends, backend)
		}
	}
	if err != nil {
		return routing.Route{}, err
	}
	return action, nil
}

// replacesPrefix reports whether a route, or one of its backends, has a rewrite or a redirect with ReplacePrefixMatch.
func replacesPrefix(route routing.Route) bool {
	replaces := func(f routing.Filter) bool {
		return f.ReplacePrefix != nil || f.Redirect != nil && f.Redirect.Prefix != nil
	}
	backendReplaces := func(backend routing.WeightedBackend) bool { return slices.ContainsFunc(backend.Filters, replaces) }
	return slices.ContainsFunc(route.Filters, replaces) || slices.ContainsFunc(route.Backends, backendReplaces)
}

// readTimeoutsAndRetries converts a rule's timeouts and retry to filters. It refuses sessionPersistence, which Berth does not support.
func readTimeoutsAndRetries(rule gatewayv1.HTTPRouteRule) (filters []routing.Filter, err error) {
	// duration parses an optional field, and sets err if the field is invalid.
	duration := func(field string, text *gatewayv1.Duration) *time.Duration {
		if text == nil {
			return nil
		}
		parsed, failure := time.ParseDuration(string(*text))
		if failure != nil || parsed < 0 {
			err = fault.Errorf("%s is %.64q", field, *text).WithRemedy("write a time such as 500ms or 30s")
		}
		return &parsed
	}
	if rule.SessionPersistence != nil {
		return nil, fault.Errorf("sessionPersistence is not supported").
			WithRemedy("remove it, or set berth.dev/balance: consistent-hash on the Service")
	}
	if timeouts := rule.Timeouts; timeouts != nil && (timeouts.Request != nil || timeouts.BackendRequest != nil) {
		filters = append(filters, routing.Filter{Timeouts: &routing.Timeouts{
			Request: duration("timeouts.request", timeouts.Request),
			Backend: duration("timeouts.backendRequest", timeouts.BackendRequest),
		}})
	}
	if retry := rule.Retry; retry != nil {
		const maxRetries = 31 // The proxy never retries more often than this.
		filters = append(filters, routing.Filter{Retries: &routing.Retries{
			Tries:        1 + uint32(min(max(ptr.Deref(retry.Attempts, 1), 0), maxRetries)), //nolint:gosec // It is bounded.
			OnError:      true,
			OnTimeout:    true,
			SameEndpoint: true,
			Backoff:      ptr.Deref(duration("retry.backoff", retry.Backoff), 0),
			OnStatus:     mapSlice(retry.Codes, func(code gatewayv1.HTTPRouteRetryStatusCode) int { return int(code) }),
		}})
	}
	return filters, err
}

// readMatch converts a match to the table's form. With an error, it still returns the method, the headers and the
// query parameters, which widenMatch needs.
func readMatch(match gatewayv1.HTTPRouteMatch) (path routing.PathMatch, when routing.Conditions, err error) {
	path, err = readPath(ptr.Deref(match.Path, gatewayv1.HTTPPathMatch{}))
	when.Method = string(ptr.Deref(match.Method, ""))
	// add appends the match for one header or query parameter, and sets err if that match is invalid.
	add := func(list []routing.ValueMatch, kind, name, value string) []routing.ValueMatch {
		// If a name is repeated, only its first match counts.
		if slices.ContainsFunc(list, func(earlier routing.ValueMatch) bool { return earlier.Name == name }) {
			return list
		}
		regex := kind == string(gatewayv1.HeaderMatchRegularExpression)
		knownKind := regex || kind == string(gatewayv1.HeaderMatchExact)
		if !knownKind || !httpguts.ValidHeaderFieldName(name) {
			err = cmp.Or[error](err, fault.Errorf("the match of type %.64q for %.64q is unusable", kind, name).
				WithRemedy("write Exact or RegularExpression, and a name of letters, digits and dashes"))
		}
		if regex {
			if failure := routing.CheckAnchored(value); failure != nil {
				err = cmp.Or(err, fmt.Errorf("the match for %.64q is unusable: %w", name, failure))
			}
		}
		return append(list, routing.ValueMatch{Name: name, Value: value, Regex: regex})
	}
	for _, header := range match.Headers {
		kind := ptr.Deref(header.Type, gatewayv1.HeaderMatchExact)
		when.Headers = add(when.Headers, string(kind), strings.ToLower(string(header.Name)), header.Value)
	}
	for _, parameter := range match.QueryParams {
		kind := ptr.Deref(parameter.Type, gatewayv1.QueryParamMatchExact)
		when.Query = add(when.Query, string(kind), string(parameter.Name), parameter.Value)
	}
	return path, when, err
}

// readPath checks a path match, and converts it to the table's form. The default is the prefix /.
func readPath(match gatewayv1.HTTPPathMatch) (routing.PathMatch, error) {
	kind := ptr.Deref(match.Type, gatewayv1.PathMatchPathPrefix)
	value := ptr.Deref(match.Value, "/")
	switch {
	case kind == gatewayv1.PathMatchRegularExpression:
		if err := routing.CheckAnchored(value); err != nil {
			return routing.PathMatch{}, fmt.Errorf("path %.300q is unusable: %w", value, err)
		}
		return routing.PathMatch{Type: routing.PathWholeRegex, Value: value}, nil
	case !isPlainPath(value):
		return routing.PathMatch{}, fault.Errorf("path %.300q can match no request", value).
			WithRemedy(`begin it with /, and remove any "." or ".." segment, query or fragment`)
	case kind == gatewayv1.PathMatchExact:
		return routing.PathMatch{Type: routing.PathExact, Value: routing.PathKey(value)}, nil
	case kind == gatewayv1.PathMatchPathPrefix:
		return routing.PathMatch{Type: routing.PathPrefix, Value: cmp.Or(strings.TrimRight(routing.PathKey(value), "/"), "/")}, nil
	}
	return routing.PathMatch{}, fault.Errorf("path %.300q has type %.64q", value, kind).
		WithRemedy("write Exact, PathPrefix or RegularExpression")
}

// isPlainPath reports whether a path starts with a slash and has no dot segment, query or fragment.
func isPlainPath(path string) bool {
	return strings.HasPrefix(path, "/") && routing.ResolveDots(path) == path && !strings.ContainsAny(path, "?#")
}
