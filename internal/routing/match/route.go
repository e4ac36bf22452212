package match

import (
	"crypto/sha256"
	"encoding/json"
	"net/url"
	"strings"

	"github.com/berth-lb/berth/internal/routing"
)

// This file compiles one route, and tests a request against its regular expression and conditions. The tests are
// charged to the request's Budget, which limits the work of matching. A login is an access rule that checks a password,
// a client certificate or an auth service's reply. bypass.go compares the logins of two routes.

// Route is one of the table's routes, compiled for matching.
type Route struct {
	// Name is the route's key in the table.
	Name string
	*routing.Route
	// expression is nil unless the path is a regular expression.
	expression     *Expression
	headers, query []valueTest
	logins         []loginDigest
	// invalid is true if one of the route's expressions does not compile. Such a route matches nothing.
	// The translators refuse these routes, so a table should never have one.
	invalid bool
	// closed is true if the route answers only with errors, or if its filters do not compile.
	closed bool
	// hasAddressRule is true if the route has allowed or denied source ranges.
	hasAddressRule bool
	// rewrites and replacesPrefix are true if the route has a Rewrite or a ReplacePrefix filter.
	rewrites, replacesPrefix bool
}

// valueTest is a compiled condition on a header or a query parameter.
type valueTest struct {
	name, value string
	// pattern is nil if the condition asks for an exact value.
	pattern *Expression
}

// loginDigest is the hash of a login filter's settings.
// A client that passes a login on one route would also pass a login with the same digest on another route.
type loginDigest [sha256.Size]byte

// compiler compiles the routes of one update. It caches expressions and login digests, so that routes which share an
// expression or a password file pay for it once.
type compiler struct {
	expressions map[routing.PathMatch]*Expression
	logins      map[routing.FilterID]loginDigest
}

func (c compiler) compile(change Change) *Route {
	spec := change.After
	route := &Route{Name: change.Name, Route: spec, closed: change.Closed || spec.IsClosed()}
	for _, f := range spec.Filters {
		route.rewrites = route.rewrites || f.Rewrite != nil
		route.replacesPrefix = route.replacesPrefix || f.ReplacePrefix != nil
		route.hasAddressRule = route.hasAddressRule || f.Role() == routing.AddressRule
		if f.Role() == routing.Login {
			route.logins = append(route.logins, c.digestLogin(f))
		}
	}
	if spec.Path.Type == routing.PathRegex || spec.Path.Type == routing.PathWholeRegex {
		route.expression = c.compileExpression(route, spec.Path)
	}
	route.headers = c.compileTests(route, spec.When.Headers)
	route.query = c.compileTests(route, spec.When.Query)
	return route
}

func (c compiler) digestLogin(f routing.Filter) loginDigest {
	id := f.ID()
	if _, known := c.logins[id]; !known {
		text, _ := json.Marshal(f) // This cannot fail, since the feed carries the filter as JSON.
		c.logins[id] = sha256.Sum256(text)
	}
	return c.logins[id]
}

func (c compiler) compileTests(route *Route, matches []routing.ValueMatch) (tests []valueTest) {
	for _, match := range matches {
		test := valueTest{name: match.Name, value: match.Value}
		if match.Regex {
			test.pattern = c.compileExpression(route, routing.PathMatch{Type: routing.PathWholeRegex, Value: match.Value})
		}
		tests = append(tests, test)
	}
	return tests
}

// compileExpression compiles a PathRegex or a PathWholeRegex.
// If that fails, it marks the route as invalid and returns nil.
func (c compiler) compileExpression(route *Route, source routing.PathMatch) *Expression {
	if c.expressions[source] != nil {
		return c.expressions[source]
	}
	compile := routing.CompileWhole
	if source.Type == routing.PathRegex {
		compile = routing.CompilePath
	}
	compiled, err := compile(source.Value)
	if err != nil {
		route.invalid = true
		return nil
	}
	c.expressions[source] = NewExpression(compiled)
	return c.expressions[source]
}

// matchesPattern reports whether a path matches a route of type PathBegins or PathRegex.
func (r *Route) matchesPattern(path string, budget *Budget) bool {
	if r.expression == nil {
		return budget.spend(1) && strings.HasPrefix(path, r.Path.Value)
	}
	return r.expression.Matches(path, budget)
}

// firstMatch returns the first route whose expression and conditions match the request.
// It returns nil if there is none, or if the budget runs out.
func firstMatch(routes []*Route, request *Request, path string) *Route {
	for _, route := range routes {
		if !request.Budget.spend(1) {
			return nil
		}
		if route.When.Method != "" && route.When.Method != request.Method {
			continue
		}
		if route.expression != nil && !route.expression.Matches(path, request.Budget) {
			continue
		}
		if request.hasHeaders(route.headers) && request.hasParameters(route.query) {
			return route
		}
	}
	return nil
}

// hasHeaders reports whether the request's headers pass all the tests. It charges the request's budget.
func (r *Request) hasHeaders(tests []valueTest) bool {
	// A lookup scans all the request's header fields, so it is charged for the most fields that a request may have.
	const lookupSteps = 256
	for _, test := range tests {
		value, found := r.header(test.name)
		if r.Budget.spend(lookupSteps+len(value)) && found && test.matches(value, r.Budget) {
			continue
		}
		if r.Budget.Exhausted() {
			r.Budget.exhaustedByHeader = true
		}
		return false
	}
	return true
}

// hasParameters reports whether the request's query passes all the tests. It charges the request's budget.
func (r *Request) hasParameters(tests []valueTest) bool {
	for _, test := range tests {
		value, found := r.parameter(test.name)
		if !r.Budget.spend(len(r.Query)) || !found || !test.matches(value, r.Budget) {
			return false
		}
	}
	return true
}

func (t valueTest) matches(value string, budget *Budget) bool {
	if t.pattern == nil {
		return value == t.value
	}
	return t.pattern.Matches(value, budget)
}

// header returns the value of a header whose name is in lower case.
func (r *Request) header(name string) (string, bool) {
	if name == "host" {
		return r.Host, true
	}
	if r.Header == nil {
		return "", false
	}
	return r.Header.Lookup(name)
}

// parameter returns the unescaped value of the first query parameter with a name.
func (r *Request) parameter(name string) (string, bool) {
	unescaped := func(text string) string {
		if plain, err := url.QueryUnescape(text); err == nil {
			return plain
		}
		return text
	}
	for pair := range strings.SplitSeq(strings.TrimPrefix(r.Query, "?"), "&") {
		if key, value, _ := strings.Cut(pair, "="); unescaped(key) == name {
			return unescaped(value), true
		}
	}
	return "", false
}
