package routing

import (
	"cmp"
	"net/url"
	"slices"
	"strings"

	"github.com/berth-lb/berth/internal/base/cowmap"
)

// Doors finds the virtual host of a connection or request. It is safe for concurrent use.
type Doors struct {
	ports map[portKey]*port
	// plain has the routes of no virtual host.
	plain *Matcher
	// sites has the routes of each virtual host that one names, whether or not the table has it.
	sites cowmap.Map[*names[doorSite]]
}

type portKey struct {
	number uint16
	udp    bool
}

type port struct {
	doors     names[Door]
	exclusive bool
}

// Door is a virtual host with its routes.
type Door struct {
	Name string
	VirtualHost
	sites *names[doorSite]
}

// doorSite is the routes of one host. Each list is in the order of precedence.
type doorSite struct {
	exact, prefix  map[string][]*candidate
	longestPrefix  int
	regex, streams []*candidate
	// guarded are the routes that serve nobody, or not everybody.
	guarded []*candidate
	// takesAll says that a route matches every request, so none goes on to a wider host.
	takesAll bool
	// expressions are those of its routes, by their text.
	expressions expressions
}

type candidate struct {
	name, order, method string
	path                *Expression
	headers, query      []valueTest
	// ranged means that the route admits only some addresses. shut also stands for any other access rule.
	shut, ranged bool
}

type valueTest struct {
	name, value string
	pattern     *Expression
}

// Request is what the routes of a virtual host can ask about.
type Request struct {
	// Path is from PathKey. Query is as it came, with its question mark.
	Host, Path, Query, Method string
	Header                    Headers
	// Budget bounds the work of matching. Once it is exhausted, no route matches.
	Budget *Budget
}

// Headers gives the values under a name, joined by commas.
type Headers interface {
	Lookup(name string) (value string, found bool)
}

// Has says whether a port has virtual hosts, or was opened for some.
func (d *Doors) Has(number uint16, protocol Protocol) bool {
	return len(d.ports) > 0 && d.ports[portKey{number, protocol == UDP}] != nil
}

// Find gives the virtual host for a Host header or server name. With none, plain says whether the routes of no virtual host have it.
//
// On a port that has both, a host goes whole to the side whose routes name it more closely, and on a tie to the virtual host.
func (d *Doors) Find(number uint16, protocol Protocol, authority string) (door *Door, plain bool) {
	if !d.Has(number, protocol) {
		return nil, true
	}
	on, host := d.ports[portKey{number, protocol == UDP}], hostKey(authority)
	_, door = on.doors.closest(host)
	if door == nil || on.exclusive || protocol == TCP || protocol == UDP {
		return door, door == nil && !on.exclusive
	}
	if fit, _ := door.sites.closest(host); fit < d.plain.fit(host) {
		return nil, true
	}
	return door, false
}

// Match names the route for a request: of the closest host that has one, by Gateway API's precedence.
func (d *Door) Match(request *Request) (name string, ok bool) {
	if found := d.match(request); found != nil {
		return found.name, true
	}
	return "", false
}

func (d *Door) match(request *Request) *candidate {
	for _, site := range d.sites.fitting(hostKey(request.Host)) {
		found := cmp.Or(first(site.exact[request.Path], request), first(site.regex, request))
		for end := min(len(request.Path), site.longestPrefix); found == nil && end >= 0; end-- {
			if end == len(request.Path) || request.Path[end] == '/' {
				found = first(site.prefix[request.Path[:end]], request)
			}
		}
		if request.Budget.Exhausted() {
			return nil
		}
		if found != nil {
			return found
		}
	}
	return nil
}

// Evades reports whether a backend might take the request's path for that of another route, as it might //admin
// for /admin, and that route would keep the client out. Admits reports whether a route's ranges let the client in.
// It is also true if the request's budget runs out.
func (d *Door) Evades(request Request, matched string, admits func(route string) bool) bool {
	readings, known := LooseReadings(request.Path)
	if known && len(readings) == 0 {
		return false
	}
	refuses := func(c *candidate) bool {
		return c != nil && c.name != matched && (c.shut || c.ranged && !admits(c.name))
	}
	for _, site := range d.sites.fitting(hostKey(request.Host)) {
		if slices.ContainsFunc(site.guarded, refuses) {
			return !known || slices.ContainsFunc(readings, func(reading string) bool {
				request.Path = reading
				return refuses(d.match(&request)) || request.Budget.Exhausted()
			})
		}
		if site.takesAll {
			break
		}
	}
	return false
}

// Stream names the route for a connection's server name, which TCP and UDP lack.
func (d *Door) Stream(serverName string) (name string, ok bool) {
	for _, site := range d.sites.fitting(hostKey(serverName)) {
		if len(site.streams) > 0 {
			return site.streams[0].name, true
		}
	}
	return "", false
}

// StreamOf names the route that a virtual host has for a TCP or UDP listener.
func (d *Doors) StreamOf(listener Listener) (name string, ok bool) {
	door, _ := d.Find(listener.Port, listener.Protocol, "")
	if door == nil || door.Protocol != listener.Protocol {
		return "", false
	}
	return door.Stream("")
}

// compileCandidate is nil for what no translator lets through.
func compileCandidate(name string, route *Route, compile func(string) (*Expression, error)) *candidate {
	c := &candidate{name: name, order: route.Order, method: route.When.Method, shut: route.Shut()}
	for _, f := range route.Filters {
		ranged := f.SourceRanges != nil || f.DenyRanges != nil
		c.ranged, c.shut = c.ranged || ranged, c.shut || !ranged && f.Guards()
	}
	var err error
	test := func(matches []ValueMatch) (tests []valueTest) {
		for _, match := range matches {
			each := valueTest{name: match.Name, value: match.Value}
			if match.Regex && err == nil {
				each.pattern, err = compile(match.Value)
			}
			tests = append(tests, each)
		}
		return tests
	}
	if c.headers, c.query = test(route.When.Headers), test(route.When.Query); err == nil && route.Path.Type == PathWholeRegex {
		c.path, err = compile(route.Path.Value)
	}
	if err != nil {
		return nil
	}
	return c
}

func wholeExpression(value string) (*Expression, error) {
	compiled, err := CompileWhole(value)
	if err != nil {
		return nil, err
	}
	return NewExpression(compiled), nil
}

func (site *doorSite) add(c *candidate, route *Route) {
	if c.shut || c.ranged {
		site.guarded = append(site.guarded, c)
	}
	if site.exact == nil {
		site.exact, site.prefix = map[string][]*candidate{}, map[string][]*candidate{}
	}
	switch path := route.Path.Value; route.Path.Type {
	case PathExact:
		site.exact[path] = ranked(site.exact[path], c)
	case PathPrefix:
		path = strings.TrimRight(path, "/")
		site.prefix[path], site.longestPrefix = ranked(site.prefix[path], c), max(site.longestPrefix, len(path))
		site.takesAll = site.takesAll || path == "" && c.method == "" && len(c.headers)+len(c.query) == 0
	case PathWholeRegex:
		site.regex = ranked(site.regex, c)
	case PathStream:
		site.streams = ranked(site.streams, c)
	default:
	}
}

func ranked(list []*candidate, added *candidate) []*candidate {
	i, _ := slices.BinarySearchFunc(list, added, func(x, y *candidate) int {
		return cmp.Or(min(len(y.method), 1)-min(len(x.method), 1), len(y.headers)-len(x.headers), len(y.query)-len(x.query),
			cmp.Compare(x.order, y.order), cmp.Compare(x.name, y.name))
	})
	return slices.Insert(list, i, added)
}

func first(list []*candidate, request *Request) *candidate {
	for _, c := range list {
		if !request.Budget.spend(1) {
			return nil
		}
		if (c.method == "" || c.method == request.Method) && (c.path == nil || c.path.Matches(request.Path, request.Budget)) &&
			request.hasHeaders(c.headers) && request.hasParameters(c.query) {
			return c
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
