package match

import (
	"crypto/sha256"
	"encoding/json"
	"net/url"
	"strings"

	"github.com/berth-lb/berth/internal/routing"
)

// Route is one of the table's routes, compiled for matching.
type Route struct {
	Name string
	*routing.Route
	// expression is nil unless the path is one.
	expression     *Expression
	headers, query []valueTest
	logins         []login
	// invalid means that an expression does not compile, so the route matches nothing. No translator lets that through.
	invalid bool
	// shut is also true of a route whose filters do not compile. ranged means that it admits only some addresses.
	shut, ranged             bool
	rewrites, replacesPrefix bool
}

type valueTest struct {
	name, value string
	pattern     *Expression
}

// login is the digest of a filter that asks who the client is. A client that passes one passes its equal on another route.
type login [sha256.Size]byte

// compiler remembers what the routes of one update share, so that it compiles an expression or reads a password file once.
type compiler struct {
	expressions map[routing.PathMatch]*Expression
	logins      map[routing.FilterID]login
}

func (c compiler) compile(change Change) *Route {
	spec := change.After
	route := &Route{Name: change.Name, Route: spec, shut: change.Closed || spec.Shut()}
	for _, f := range spec.Filters {
		route.rewrites = route.rewrites || f.Rewrite != nil
		route.replacesPrefix = route.replacesPrefix || f.ReplacePrefix != nil
		route.ranged = route.ranged || f.Role() == routing.AddressRule
		if f.Role() == routing.Login {
			route.logins = append(route.logins, c.login(f))
		}
	}
	if spec.Path.Type == routing.PathRegex || spec.Path.Type == routing.PathWholeRegex {
		route.expression = c.expression(route, spec.Path)
	}
	route.headers, route.query = c.tests(route, spec.When.Headers), c.tests(route, spec.When.Query)
	return route
}

func (c compiler) login(f routing.Filter) login {
	id := f.ID()
	if _, known := c.logins[id]; !known {
		text, _ := json.Marshal(f) // It crosses the feed in this form.
		c.logins[id] = sha256.Sum256(text)
	}
	return c.logins[id]
}

func (c compiler) tests(route *Route, matches []routing.ValueMatch) (tests []valueTest) {
	for _, match := range matches {
		test := valueTest{name: match.Name, value: match.Value}
		if match.Regex {
			test.pattern = c.expression(route, routing.PathMatch{Type: routing.PathWholeRegex, Value: match.Value})
		}
		tests = append(tests, test)
	}
	return tests
}

// expression marks the route as invalid if the expression does not compile.
func (c compiler) expression(route *Route, source routing.PathMatch) *Expression {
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

// matchesPattern is for a PathBegins or a PathRegex.
func (r *Route) matchesPattern(path string, budget *Budget) bool {
	if r.expression == nil {
		return budget.spend(1) && strings.HasPrefix(path, r.Path.Value)
	}
	return r.expression.Matches(path, budget)
}

// firstMatch returns the first route whose expression and conditions hold.
func firstMatch(routes []*Route, request *Request, path string) *Route {
	for _, route := range routes {
		if !request.Budget.spend(1) {
			return nil
		}
		if (route.When.Method == "" || route.When.Method == request.Method) &&
			(route.expression == nil || route.expression.Matches(path, request.Budget)) &&
			request.hasHeaders(route.headers) && request.hasParameters(route.query) {
			return route
		}
	}
	return nil
}

func (r *Request) hasHeaders(tests []valueTest) bool {
	// A lookup goes through all of the request's fields, of which there may be this many.
	const lookupSteps = 256
	for _, test := range tests {
		value, found := r.header(test.name)
		if r.Budget.spend(lookupSteps+len(value)) && found && test.holds(value, r.Budget) {
			continue
		}
		if r.Budget.Exhausted() {
			r.Budget.inHeader = true
		}
		return false
	}
	return true
}

func (r *Request) hasParameters(tests []valueTest) bool {
	for _, test := range tests {
		value, found := r.parameter(test.name)
		if !r.Budget.spend(len(r.Query)) || !found || !test.holds(value, r.Budget) {
			return false
		}
	}
	return true
}

func (t valueTest) holds(value string, budget *Budget) bool {
	if t.pattern == nil {
		return value == t.value
	}
	return t.pattern.Matches(value, budget)
}

func (r *Request) header(name string) (string, bool) {
	if name == "host" {
		return r.Host, true
	}
	if r.Header == nil {
		return "", false
	}
	return r.Header.Lookup(name)
}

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
