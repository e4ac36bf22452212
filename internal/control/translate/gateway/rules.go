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

// rules are a route's, as one listener serves them.
type rules struct {
	*translation
	route  *route
	served *served
	// listener is nil for a route that has none. part takes the backends.
	listener *listener
	part     *routing.Table

	// guarded says that the route has an access annotation of its own.
	guarded bool

	entries []entry
	// sound counts the entries that are not invalid.
	sound               int
	invalid, unresolved *fault.Fault
}

// entry is one match of one rule, with no host yet.
type entry struct {
	routing.Route
	rule, match int
}

func (t *translation) readRules(r *route, s *served, l *listener, part *routing.Table) *rules {
	read := &rules{translation: t, route: r, served: s, listener: l, part: part}
	var g guard
	if l != nil {
		g = guardOf(r, s, l.parent)
		read.guarded = r.access.Restricts()
	}
	for i, rule := range r.rules() {
		read.addRule(i, rule)
	}
	read.applyGuard(g)
	return read
}

func (r *rules) addRule(index int, rule gatewayv1.HTTPRouteRule) {
	note := func(err error, fate string) {
		// Gateway API fixes the first two words.
		r.invalid = cmp.Or(r.invalid, fault.New(gatewayv1.RouteReasonUnsupportedValue, "Dropped Rule spec.rules[%d], %s: %w", index, fate, err))
	}
	action, err := r.action(rule)
	if err != nil && !errors.Is(err, errUnresolved) {
		note(err, "whose requests get an error")
	}
	if r.listener == nil {
		return // Only its references are judged. No limit counts a route with no listener, so its expressions are not parsed.
	}
	matches := rule.Matches
	if len(matches) == 0 {
		matches = []gatewayv1.HTTPRouteMatch{{}}
	}
	for i, match := range matches {
		each := entry{action, index, i}
		var unmatchable error
		if each.Path.Type = routing.PathStream; protocolOf(r.route) == routing.HTTP {
			each.Path, each.When, unmatchable = readMatch(match)
		}
		switch {
		case unmatchable != nil && r.guarded:
			// Left out, its requests would reach a broader route that lacks the access rule.
			note(unmatchable, fmt.Sprintf("so every request that matches[%d] may be meant for gets an error", i))
			each.Route = routing.Route{}
			each.Path, each.When = widened(match)
		case unmatchable != nil:
			note(unmatchable, fmt.Sprintf("as far as matches[%d] goes", i))
			continue
		case each.Path.Type != routing.PathPrefix && replacesPrefix(each.Route):
			note(fault.Errorf("ReplacePrefixMatch needs a match of type PathPrefix").WithRemedy("use that, or ReplaceFullPath"), "whose requests get an error")
			each.Backends, each.Filters = nil, nil
		case err == nil || errors.Is(err, errUnresolved):
			r.sound++
		}
		r.entries = append(r.entries, each)
	}
}

// action is a rule's filters and backends. With an error it has neither.
func (r *rules) action(rule gatewayv1.HTTPRouteRule) (routing.Route, error) {
	filters, filtersErr := r.filters(rule.Filters)
	delivery, deliveryErr := readDelivery(rule)
	action, err := routing.Route{Filters: append(filters, delivery...)}, cmp.Or(filtersErr, deliveryErr)
	for _, ref := range rule.BackendRefs {
		share := routing.WeightedBackend{Name: r.backend(ref.BackendObjectReference), Weight: uint32(max(ptr.Deref(ref.Weight, 1), 0))} //nolint:gosec // It is not negative.
		share.Filters, filtersErr = r.filters(ref.Filters)
		if err = cmp.Or(err, filtersErr); share.Weight > 0 {
			action.Backends = append(action.Backends, share)
		}
	}
	if err != nil {
		return routing.Route{}, err
	}
	return action, nil
}

func replacesPrefix(route routing.Route) bool {
	replaces := func(f routing.Filter) bool {
		return f.ReplacePrefix != nil || f.Redirect != nil && f.Redirect.Prefix != nil
	}
	return slices.ContainsFunc(route.Filters, replaces) ||
		slices.ContainsFunc(route.Backends, func(share routing.WeightedBackend) bool { return slices.ContainsFunc(share.Filters, replaces) })
}

func readDelivery(rule gatewayv1.HTTPRouteRule) (filters []routing.Filter, err error) {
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
		return nil, fault.Errorf("sessionPersistence is not supported").WithRemedy("remove it, or set berth.dev/balance: consistent-hash on the Service")
	}
	if timeouts := rule.Timeouts; timeouts != nil && (timeouts.Request != nil || timeouts.BackendRequest != nil) {
		deadlines := routing.Timeouts{Request: duration("timeouts.request", timeouts.Request), Backend: duration("timeouts.backendRequest", timeouts.BackendRequest)}
		filters = append(filters, routing.Filter{Timeouts: &deadlines})
	}
	if retry := rule.Retry; retry != nil {
		const mostRetries = 31 // The proxy makes no more.
		filters = append(filters, routing.Filter{Retries: &routing.Retries{
			Tries:   1 + uint32(min(max(ptr.Deref(retry.Attempts, 1), 0), mostRetries)), //nolint:gosec // It is bounded.
			OnError: true, OnTimeout: true, SameEndpoint: true, Backoff: ptr.Deref(duration("retry.backoff", retry.Backoff), 0),
			OnStatus: converted(retry.Codes, func(code gatewayv1.HTTPRouteRetryStatusCode) int { return int(code) }),
		}})
	}
	return filters, err
}

func readMatch(match gatewayv1.HTTPRouteMatch) (path routing.PathMatch, when routing.Conditions, err error) {
	path, err = readPath(ptr.Deref(match.Path, gatewayv1.HTTPPathMatch{}))
	when.Method = string(ptr.Deref(match.Method, ""))
	// Of two entries for one name, the first counts.
	add := func(list []routing.ValueMatch, kind, name, value string) []routing.ValueMatch {
		if slices.ContainsFunc(list, func(earlier routing.ValueMatch) bool { return earlier.Name == name }) {
			return list
		}
		regex := kind == string(gatewayv1.HeaderMatchRegularExpression)
		if !regex && kind != string(gatewayv1.HeaderMatchExact) || !httpguts.ValidHeaderFieldName(name) {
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
		when.Headers = add(when.Headers, string(ptr.Deref(header.Type, gatewayv1.HeaderMatchExact)), strings.ToLower(string(header.Name)), header.Value)
	}
	for _, parameter := range match.QueryParams {
		when.Query = add(when.Query, string(ptr.Deref(parameter.Type, gatewayv1.QueryParamMatchExact)), string(parameter.Name), parameter.Value)
	}
	return path, when, err
}

func readPath(match gatewayv1.HTTPPathMatch) (routing.PathMatch, error) {
	kind, value := ptr.Deref(match.Type, gatewayv1.PathMatchPathPrefix), ptr.Deref(match.Value, "/")
	switch {
	case kind == gatewayv1.PathMatchRegularExpression:
		if err := routing.CheckAnchored(value); err != nil {
			return routing.PathMatch{}, fmt.Errorf("path %.300q is unusable: %w", value, err)
		}
		return routing.PathMatch{Type: routing.PathWholeRegex, Value: value}, nil
	case !strings.HasPrefix(value, "/") || routing.ResolveDots(value) != value || strings.ContainsAny(value, "?#"):
		return routing.PathMatch{}, fault.Errorf("path %.300q can match no request", value).
			WithRemedy(`begin it with /, and remove any "." or ".." segment, query or fragment`)
	case kind == gatewayv1.PathMatchExact:
		return routing.PathMatch{Type: routing.PathExact, Value: routing.PathKey(value)}, nil
	case kind == gatewayv1.PathMatchPathPrefix:
		return routing.PathMatch{Type: routing.PathPrefix, Value: cmp.Or(strings.TrimRight(routing.PathKey(value), "/"), "/")}, nil
	}
	return routing.PathMatch{}, fault.Errorf("path %.300q has type %.64q", value, kind).WithRemedy("write Exact, PathPrefix or RegularExpression")
}
