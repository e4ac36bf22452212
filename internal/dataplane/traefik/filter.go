package traefik

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/berth-lb/berth/internal/routing"
)

// This file turns a route's filters into Traefik's middlewares.

// requestKind is a subset of a route's requests that needs its own router.
type requestKind struct {
	// rule matches these requests, and suffix ends the router's name.
	rule, suffix string
	// relayed is true for requests from a trusted proxy, which names the client in X-Forwarded-For.
	relayed bool
	// plain is true for requests that the client did not send over HTTPS. Only these get Traefik's HTTPS redirect,
	// because that middleware would also redirect an HTTPS request that came to a different port.
	plain bool
	// upgrade is true for requests that open a WebSocket, which Traefik cannot do over h2c.
	upgrade bool
	side    side
}

// checkFilters returns the reason why a route must be closed, or nil.
func (r *renderer) checkFilters(route routing.Route) error {
	if err := r.capabilities.Check(route, r.table); err != nil {
		return err
	}
	if route.Path.Type == routing.PathRegex {
		if _, err := re2().Path(route.Path); err != nil {
			return err
		}
	}
	for _, filter := range route.Filters {
		if _, _, err := r.middlewares(route.Path, filter, requestKind{}); err != nil {
			return err
		}
	}
	return nil
}

func checkHeaders(changes *routing.HeaderChanges) error {
	var err error
	for _, name := range changes.Remove {
		err = errors.Join(err, routing.CheckHeader(name, ""))
	}
	for _, header := range slices.Concat(changes.Set, changes.Add) {
		err = errors.Join(err, routing.CheckHeader(header.Name, header.Value))
	}
	return err
}

// filters adds the middlewares of a route that has passed checkFilters, and returns their names in order.
func (r *renderer) filters(route routing.Route, kind requestKind) []string {
	var names, responses []string
	for _, filter := range route.Filters {
		purpose, result, _ := r.middlewares(route.Path, filter, kind)
		var filterNames []string
		for _, each := range result {
			filterNames = append(filterNames, r.addMiddleware(purpose, each))
		}
		if filter.ResponseHeaders != nil { // A response passes the middlewares from last to first.
			responses = append(filterNames, responses...)
		} else {
			names = append(names, filterNames...)
		}
	}
	return append(responses, names...)
}

// middlewares translates a filter for one kind of request. purpose is the prefix for the middlewares' names. After an
// error the route must be closed.
func (r *renderer) middlewares(
	path routing.PathMatch, filter routing.Filter, kind requestKind,
) (purpose string, result []middleware, err error) {
	switch {
	case filter.Canary != nil: // The route's service applies it.
		return "", nil, nil
	case filter.Authentication != nil && filter.Authentication.Basic != nil:
		users, err := basicAuthFor(filter.Authentication.Basic)
		return "login", []middleware{{BasicAuth: users}}, err
	case filter.Role() == routing.AddressRule:
		list := allowList(filter)
		if kind.relayed {
			// Check the last address in X-Forwarded-For that is not a trusted proxy's, in place of the peer's address.
			list.IPStrategy.ExcludedIPs = r.trusted
		}
		return "allow", []middleware{{IPAllowList: list}}, nil
	case filter.Rewrite != nil:
		result, err = rewrite(path, filter.Rewrite)
		return "rewrite", result, err
	case filter.ReplacePrefix != nil:
		replace, err := replacePrefix(path.Value, filter.ReplacePrefix.With)
		return "rewrite", []middleware{{ReplacePathRegex: replace}}, err
	case filter.ReplacePath != nil:
		with, err := replacement(filter.ReplacePath.With)
		return "rewrite", []middleware{{ReplacePathRegex: &replacePathRegex{Regex: "(?s)^.*$", Replacement: with}}}, err
	case filter.Redirect != nil:
		redirect, err := redirectTo(path.Value, filter.Redirect)
		if !filter.Redirect.OnlyPlain {
			result = []middleware{{RedirectRegex: redirect}}
		} else if kind.plain {
			result = []middleware{
				{RedirectScheme: &redirectScheme{Scheme: "https", Port: strconv.Itoa(int(filter.Redirect.Port)), Permanent: true}},
			}
		}
		return "redirect", result, err
	case filter.RequestHeaders != nil:
		return "headers", headerChanges(filter.RequestHeaders, false), checkHeaders(filter.RequestHeaders)
	case filter.ResponseHeaders != nil:
		return "headers", headerChanges(filter.ResponseHeaders, true), checkHeaders(filter.ResponseHeaders)
	}
	return "", nil, fmt.Errorf("provider traefik cannot apply filter %s; use another provider", filter)
}

// headerChanges returns the middlewares that change the headers of a request, or of a response if isResponse is set.
func headerChanges(changes *routing.HeaderChanges, isResponse bool) (result []middleware) {
	// The headers middleware removes a header whose value is empty, so setting an empty value needs a headerModifier.
	values := map[string]string{}
	empty := map[string]string{}
	for _, name := range changes.Remove {
		values[http.CanonicalHeaderKey(name)] = ""
	}
	for _, header := range changes.Set {
		name := http.CanonicalHeaderKey(header.Name)
		delete(empty, name)
		values[name] = header.Value
		if header.Value == "" {
			empty[name] = ""
		}
	}
	maps.DeleteFunc(values, func(name, _ string) bool {
		_, isEmpty := empty[name]
		return isEmpty
	})
	setOrRemove := middleware{Headers: &headers{Request: values}}
	setEmpty := middleware{RequestModifier: &headerModifier{Set: empty}}
	if isResponse {
		setOrRemove = middleware{Headers: &headers{Response: values}}
		setEmpty = middleware{ResponseModifier: &headerModifier{Set: empty}}
	}
	if len(values) > 0 {
		result = append(result, setOrRemove)
	}
	if len(empty) > 0 {
		result = append(result, setEmpty)
	}
	for _, header := range changes.Add {
		add := &headerModifier{Add: map[string]string{header.Name: header.Value}}
		if isResponse { // A response passes the middlewares from last to first.
			result = slices.Insert(result, 0, middleware{ResponseModifier: add})
		} else {
			result = append(result, middleware{RequestModifier: add})
		}
	}
	return result
}

// replacement checks a new path, and escapes it for use as the replacement text of a regular expression.
func replacement(with string) (string, error) {
	target, err := url.ParseRequestURI(routing.ResolveDots(with))
	if err != nil || !strings.HasPrefix(with, "/") || strings.ContainsAny(with, "?# ") {
		return "", fmt.Errorf("the replacement prefix or path %.64q is not an escaped, absolute path; write one such as /v2", with)
	}
	return strings.ReplaceAll(target.EscapedPath(), "$", "$$"), nil
}

// countSegments returns the number of segments in a route's prefix. The regular expressions below skip that many
// segments, so they never have to contain a tenant's text.
func countSegments(prefix string) int { return strings.Count(strings.TrimRight(prefix, "/"), "/") }

// replacePrefix returns the middleware that replaces a route's prefix. If the new prefix ends in a slash, the captured
// rest leaves out its own first slash, so that the slash is not doubled.
func replacePrefix(prefix, newPrefix string) (*replacePathRegex, error) {
	path, err := replacement(newPrefix)
	rest := "(/.*)?$"
	if strings.HasSuffix(path, "/") {
		rest = "(?:/(.*))?$"
	}
	return &replacePathRegex{Regex: fmt.Sprintf("^(?:/[^/]*){%d}%s", countSegments(prefix), rest), Replacement: path + "${1}"}, err
}

// redirectTo translates a redirect. Its expression captures the host, the part of the path that is kept, and the query.
func redirectTo(prefix string, to *routing.Redirect) (_ *redirectRegex, err error) {
	if err := to.Check(); err != nil {
		return nil, err
	}
	path := ""
	kept := `([^?]*)`
	if to.Path != nil {
		path, err = replacement(to.Path.With)
		kept = `[^?]*()` // Nothing is kept. The empty group keeps the query at ${3}.
	} else if to.Prefix != nil {
		rest := `(/[^?]*)?`
		path, err = replacement(to.Prefix.With)
		if strings.HasSuffix(path, "/") {
			rest = `(?:/([^?]*))?`
		}
		kept = fmt.Sprintf(`(?:/[^/?]*){%d}%s`, countSegments(prefix), rest)
	}
	return &redirectRegex{
		replacePathRegex: replacePathRegex{
			Regex:       `^https?://(\[[^\]]*\]|[^/:?]*)(?::\d*)?` + kept + `(\?.*)?$`,
			Replacement: to.Origin(cmp.Or(to.Host, "${1}")) + path + "${2}${3}",
		},
		Permanent: to.Status == http.StatusMovedPermanently || to.Status == http.StatusPermanentRedirect,
	}, err
}

// addMiddleware adds a middleware and returns its name. The name is derived from the content, so routes share equal
// middlewares.
func (r *renderer) addMiddleware(purpose string, m middleware) string {
	name := contentName(purpose, m)
	r.out.HTTP.Middlewares[name] = m
	return name
}

// contentName returns a name for a Traefik object that is made of a prefix and a digest of the object's content.
func contentName[T middleware | transport | streamTransport | weighted](prefix string, content T) string {
	text, _ := json.Marshal(content) // These types always encode.
	return prefix + "-" + digest(string(text))
}
