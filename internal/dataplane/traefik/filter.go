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

// request is what a router knows of its requests.
type request struct {
	// rule picks them, and suffix ends the router's name.
	rule, suffix string
	// relayed ones come from a trusted proxy that names the client.
	relayed bool
	// plain ones did not begin as HTTPS. Traefik's redirect would also move the others, to its port.
	plain bool
	// upgrade ones open a WebSocket, which Traefik cannot send to an h2c backend as such.
	upgrade bool
	side    side
}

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
		if _, _, err := r.middlewares(route.Path, filter, request{}); err != nil {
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

// filters names the middlewares for a route that has passed checkFilters.
func (r *renderer) filters(route routing.Route, kind request) []string {
	var names, responses []string
	for _, filter := range route.Filters {
		purpose, made, _ := r.middlewares(route.Path, filter, kind)
		var own []string
		for _, each := range made {
			own = append(own, r.use(purpose, each))
		}
		if filter.ResponseHeaders != nil { // A response passes the middlewares from last to first.
			responses = append(own, responses...)
		} else {
			names = append(names, own...)
		}
	}
	return append(responses, names...)
}

// middlewares translates a filter for one kind of request. The purpose starts their names. After an error the route must be closed.
func (r *renderer) middlewares(path routing.PathMatch, filter routing.Filter, kind request) (purpose string, made []middleware, err error) {
	switch {
	case filter.Canary != nil: // The route's service applies it.
		return "", nil, nil
	case filter.Authentication != nil && filter.Authentication.Basic != nil:
		users, err := login(filter.Authentication.Basic)
		return "login", []middleware{{BasicAuth: users}}, err
	case filter.Role() == routing.AddressRule:
		list := allowList(filter)
		if kind.relayed {
			list.IPStrategy.ExcludedIPs = r.trusted
		}
		return "allow", []middleware{{IPAllowList: list}}, nil
	case filter.Rewrite != nil:
		made, err = rewrite(path, filter.Rewrite)
		return "rewrite", made, err
	case filter.ReplacePrefix != nil:
		replace, err := replacePrefix(path.Value, filter.ReplacePrefix.With)
		return "rewrite", []middleware{{ReplacePathRegex: replace}}, err
	case filter.ReplacePath != nil:
		with, err := replacement(filter.ReplacePath.With)
		return "rewrite", []middleware{{ReplacePathRegex: &replacePathRegex{Regex: "(?s)^.*$", Replacement: with}}}, err
	case filter.Redirect != nil:
		redirect, err := redirectTo(path.Value, filter.Redirect)
		if !filter.Redirect.OnlyPlain {
			made = []middleware{{RedirectRegex: redirect}}
		} else if kind.plain {
			made = []middleware{{RedirectScheme: &redirectScheme{Scheme: "https", Port: strconv.Itoa(int(filter.Redirect.Port)), Permanent: true}}}
		}
		return "redirect", made, err
	case filter.RequestHeaders != nil:
		return "headers", headerChanges(filter.RequestHeaders, false), checkHeaders(filter.RequestHeaders)
	case filter.ResponseHeaders != nil:
		return "headers", headerChanges(filter.ResponseHeaders, true), checkHeaders(filter.ResponseHeaders)
	}
	return "", nil, fmt.Errorf("provider traefik cannot apply filter %s; use another provider", filter)
}

func headerChanges(changes *routing.HeaderChanges, response bool) (made []middleware) {
	// To the usual middleware an empty value means removal, so those take another.
	values, empty := map[string]string{}, map[string]string{}
	for _, name := range changes.Remove {
		values[http.CanonicalHeaderKey(name)] = ""
	}
	for _, header := range changes.Set {
		name := http.CanonicalHeaderKey(header.Name)
		delete(empty, name)
		if values[name] = header.Value; header.Value == "" {
			empty[name] = ""
		}
	}
	maps.DeleteFunc(values, func(name, _ string) bool { _, isEmpty := empty[name]; return isEmpty })
	usual, other := middleware{Headers: &headers{Request: values}}, middleware{RequestModifier: &headerModifier{Set: empty}}
	if response {
		usual, other = middleware{Headers: &headers{Response: values}}, middleware{ResponseModifier: &headerModifier{Set: empty}}
	}
	if len(values) > 0 {
		made = append(made, usual)
	}
	if len(empty) > 0 {
		made = append(made, other)
	}
	for _, header := range changes.Add {
		add := &headerModifier{Add: map[string]string{header.Name: header.Value}}
		if response { // It passes the middlewares from last to first.
			made = slices.Insert(made, 0, middleware{ResponseModifier: add})
		} else {
			made = append(made, middleware{RequestModifier: add})
		}
	}
	return made
}

// replacement checks a new path, and makes it fit to replace what an expression has matched.
func replacement(with string) (string, error) {
	target, err := url.ParseRequestURI(routing.ResolveDots(with))
	if err != nil || !strings.HasPrefix(with, "/") || strings.ContainsAny(with, "?# ") {
		return "", fmt.Errorf("its new prefix or path %.64q is not an escaped, absolute path; write one such as /v2", with)
	}
	return strings.ReplaceAll(target.EscapedPath(), "$", "$$"), nil
}

// segments counts those of a matched prefix, so that their text is no part of an expression.
func segments(matched string) int { return strings.Count(strings.TrimRight(matched, "/"), "/") }

func replacePrefix(matched, with string) (*replacePathRegex, error) {
	path, err := replacement(with)
	rest := "(/.*)?$"
	if strings.HasSuffix(path, "/") {
		rest = "(?:/(.*))?$"
	}
	return &replacePathRegex{Regex: fmt.Sprintf("^(?:/[^/]*){%d}%s", segments(matched), rest), Replacement: path + "${1}"}, err
}

// redirectTo captures the host, the part of the path that stays, and the query.
func redirectTo(matched string, to *routing.Redirect) (_ *redirectRegex, err error) {
	if err := to.Check(); err != nil {
		return nil, err
	}
	path, kept := "", `([^?]*)`
	if to.Path != nil {
		path, err = replacement(to.Path.With)
		kept = `[^?]*()`
	} else if to.Prefix != nil {
		rest := `(/[^?]*)?`
		if path, err = replacement(to.Prefix.With); strings.HasSuffix(path, "/") {
			rest = `(?:/([^?]*))?`
		}
		kept = fmt.Sprintf(`(?:/[^/?]*){%d}%s`, segments(matched), rest)
	}
	return &redirectRegex{
		replacePathRegex: replacePathRegex{
			Regex:       `^https?://(\[[^\]]*\]|[^/:?]*)(?::\d*)?` + kept + `(\?.*)?$`,
			Replacement: to.Origin(cmp.Or(to.Host, "${1}")) + path + "${2}${3}",
		},
		Permanent: to.Status == http.StatusMovedPermanently || to.Status == http.StatusPermanentRedirect,
	}, err
}

// use adds a middleware, named for its content so that routes share it.
func (r *renderer) use(kind string, m middleware) string {
	name := contentName(kind, m)
	r.out.HTTP.Middlewares[name] = m
	return name
}

func contentName[T middleware | transport | streamTransport | weighted](kind string, content T) string {
	text, _ := json.Marshal(content) // These types always encode.
	return kind + "-" + digest(string(text))
}
