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

// requestKind is a subset of a route's requests that needs its own router.
type requestKind struct {
	// rule matches these requests, and suffix ends the router's name.
	rule, suffix string
	// relayed requests come from a trusted proxy that names the client.
	relayed bool
	// plain requests did not begin as HTTPS. Only they may meet Traefik's HTTPS redirect, which would also redirect
	// HTTPS requests to its own port.
	plain bool
	// upgrade requests open a WebSocket, which Traefik cannot do over h2c.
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

func headerChanges(changes *routing.HeaderChanges, response bool) (result []middleware) {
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
	usual := middleware{Headers: &headers{Request: values}}
	other := middleware{RequestModifier: &headerModifier{Set: empty}}
	if response {
		usual = middleware{Headers: &headers{Response: values}}
		other = middleware{ResponseModifier: &headerModifier{Set: empty}}
	}
	if len(values) > 0 {
		result = append(result, usual)
	}
	if len(empty) > 0 {
		result = append(result, other)
	}
	for _, header := range changes.Add {
		add := &headerModifier{Add: map[string]string{header.Name: header.Value}}
		if response { // It passes the middlewares from last to first.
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
		return "", fmt.Errorf("its new prefix or path %.64q is not an escaped, absolute path; write one such as /v2", with)
	}
	return strings.ReplaceAll(target.EscapedPath(), "$", "$$"), nil
}

// countSegments returns the number of segments in a prefix. Expressions match the prefix by that count, so its text
// never enters them.
func countSegments(matched string) int { return strings.Count(strings.TrimRight(matched, "/"), "/") }

func replacePrefix(matched, with string) (*replacePathRegex, error) {
	path, err := replacement(with)
	rest := "(/.*)?$"
	if strings.HasSuffix(path, "/") {
		rest = "(?:/(.*))?$"
	}
	return &replacePathRegex{Regex: fmt.Sprintf("^(?:/[^/]*){%d}%s", countSegments(matched), rest), Replacement: path + "${1}"}, err
}

// redirectTo translates a redirect. Its expression captures the host, the part of the path that is kept, and the query.
func redirectTo(matched string, to *routing.Redirect) (_ *redirectRegex, err error) {
	if err := to.Check(); err != nil {
		return nil, err
	}
	path := ""
	kept := `([^?]*)`
	if to.Path != nil {
		path, err = replacement(to.Path.With)
		kept = `[^?]*()`
	} else if to.Prefix != nil {
		rest := `(/[^?]*)?`
		path, err = replacement(to.Prefix.With)
		if strings.HasSuffix(path, "/") {
			rest = `(?:/([^?]*))?`
		}
		kept = fmt.Sprintf(`(?:/[^/?]*){%d}%s`, countSegments(matched), rest)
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
func (r *renderer) addMiddleware(kind string, m middleware) string {
	name := contentName(kind, m)
	r.out.HTTP.Middlewares[name] = m
	return name
}

func contentName[T middleware | transport | streamTransport | weighted](kind string, content T) string {
	text, _ := json.Marshal(content) // These types always encode.
	return kind + "-" + digest(string(text))
}
