package nginx

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/routing/message"
)

// This file renders redirects, path replacements, basic auth, CORS and response rewrites. The method filters in
// render_route.go calls these functions. A parameter called path is a reference to the nginx variable that holds the
// request's path after the earlier filters.

// expand turns a template into nginx text for use inside quotes. checkRoute has already closed any route that uses a
// variable which nginx lacks.
func expand(template routing.Template) string {
	text := ""
	for _, part := range template {
		text += escapeDollars(part.Text)
		switch part.Variable {
		case "":
		case routing.VarScheme:
			text += "${client_scheme}"
		case routing.VarClient:
			text += "${client}"
		default:
			text += "${" + string(part.Variable) + variableOf(part.Name) + "}"
		}
	}
	return text
}

func hasControl(text string) bool {
	return strings.ContainsFunc(text, func(c rune) bool { return c < ' ' && c != '\t' || c == 0x7f })
}

// checkSettings returns an error if a filter holds text that nginx would misread. The filter has already passed
// filter.Compile.
func checkSettings(f routing.Filter) error {
	var text []string
	for _, template := range f.Templates() {
		text = append(text, template.String())
	}
	switch {
	case f.Redirect != nil:
		if err := f.Redirect.Check(); err != nil {
			return err
		}
	case f.Affinity != nil:
		text = append(text, f.Affinity.Cookie, f.Affinity.Path, f.Affinity.Domain, f.Affinity.SameSite)
	case f.CORS != nil:
		text = slices.Concat(f.CORS.Methods, f.CORS.Headers, f.CORS.Expose)
	case f.Authentication != nil && f.Authentication.Basic != nil:
		text = append(text, f.Authentication.Basic.Realm)
		for user, hash := range f.Authentication.Basic.Users {
			// A colon would end the name in the password file. Turn it into a control character, so that the test below
			// finds it.
			text = append(text, strings.ReplaceAll(user, ":", "\n"), string(hash))
		}
	}
	if slices.ContainsFunc(text, hasControl) {
		return errors.New("a filter of the route has a control character, or a user name with a colon; remove that character")
	}
	return nil
}

// redirect returns the directives of a redirect. path is the variable that holds the path after the earlier filters.
func (r *renderer) redirect(name string, route routing.Route, to *routing.Redirect, path string) string {
	condition := "$dollar" // Always true.
	if to.OnlyPlain {
		condition = `$secure = ""`
	} else if to.OnlyPath != "" {
		expression, _ := anyEncoding(to.OnlyPath)
		condition = bare(r.variable(name, "map", "$path", quote("~^"+expression+"$")+" 1;"))
	}
	text := ""
	if to.Path != nil {
		path = r.replacePath(name, to.Path)
	} else if to.Prefix != nil {
		text = refuseHiddenDots
		path = r.replacePrefix(name, route, to.Prefix, path)
	}
	location := expand(to.Location)
	if len(to.Location) == 0 {
		location = to.Origin(cmp.Or(to.Host, "${host}")) + path + "${query}"
	}
	return text + fmt.Sprintf("if (%s) { return %d %s; }\n", condition, to.Status, quote(location))
}

// refuseHiddenDots answers 400 to a path with a hidden dot segment, such as /a/..;/b. Filters that replace a prefix
// need it, because a backend that resolves the segment would leave the new prefix.
const refuseHiddenDots = "if ($hides_dots) { return 400; }\n"

// escapedPath returns a path in its escaped form. checkRoute has already shown that the path is valid.
func escapedPath(path string) string {
	var target message.Request
	_ = target.SetTarget(http.MethodGet, "", path)
	return target.Path
}

// replacePrefix declares a variable with the path after the route's prefix has been replaced.
func (r *renderer) replacePrefix(name string, route routing.Route, change *routing.ReplacePrefix, path string) string {
	with := escapedPath(change.With)
	// The map's key skips as many segments as the route's prefix has, and captures the rest of the path. Its value is
	// the new prefix followed by that rest. The closing quote of the new prefix is cut off, to put the capture inside
	// the quotes.
	key := fmt.Sprintf(`"~^(?:/[^/]*+){%d}(?<%s_rest>/.*)" `, strings.Count(strings.TrimRight(route.Path.Value, "/"), "/"), namePlaceholder)
	openPrefix := strings.TrimSuffix(literal(strings.TrimSuffix(with, "/")), `"`)
	return r.variable(name, "map", bare(path), key+openPrefix+"${"+namePlaceholder+`_rest}";`+"\ndefault "+literal(with)+";")
}

// replacePath declares a variable that always holds the new path.
func (r *renderer) replacePath(name string, change *routing.ReplacePath) string {
	return r.variable(name, "map", "$nothing", "default "+literal(escapedPath(change.With))+";")
}

// basicAuth adds a password file, and returns the directives that ask for a password.
func (r *renderer) basicAuth(auth *routing.BasicAuth) string {
	var users []byte
	for _, user := range slices.Sorted(maps.Keys(auth.Users)) {
		users = fmt.Appendf(users, "%s:%s\n", user, []byte(auth.Users[user]))
	}
	realm := strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(auth.Realm)
	// To nginx, the realm "off" means that no password is needed. A client reads the escaped form as the same word.
	if realm == "off" {
		realm = `of\f`
	}
	return "auth_basic " + literal(realm) + ";\nauth_basic_user_file " + r.file("users", users) + ";\n"
}

// cors returns the directive that answers preflight requests, and the CORS response headers.
func (r *renderer) cors(route string, cors *routing.CORS) (text string, settings []headerSetting) {
	origin := "*"
	// conditions is empty if every origin is allowed. Otherwise it holds one variable, which is 1 for an allowed
	// origin.
	var conditions []string
	if !slices.Contains(cors.Origins, "*") {
		var entries []string
		for _, each := range cors.Origins {
			expression := strings.Replace(escapeRegex(each), escapeRegex("://*"), escapeRegex("://")+"[a-z0-9-]+", 1)
			entries = append(entries, quote("~*^"+expression+"$")+" 1;")
		}
		origin = "${http_origin}"
		conditions = []string{r.variable(route, "map", "$http_origin", strings.Join(entries, "\n"))}
	}
	add := func(name, value string, wanted bool) {
		if wanted && value != "" {
			settings = append(settings, headerSetting{name: "Access-Control-" + name, value: value, conditions: conditions})
		}
	}
	add("Allow-Origin", origin, true)
	add("Allow-Credentials", "true", cors.Credentials)
	add("Allow-Methods", escapeDollars(strings.Join(cors.Methods, ", ")), true)
	add("Allow-Headers", escapeDollars(strings.Join(cors.Headers, ", ")), true)
	add("Expose-Headers", escapeDollars(strings.Join(cors.Expose, ", ")), true)
	add("Max-Age", fmt.Sprint(int64(cors.MaxAge/time.Second)), true)
	if conditions != nil {
		settings = append(settings, headerSetting{name: "Vary", value: "Origin", appends: true})
	}
	// A preflight request is an OPTIONS request from an allowed origin.
	subject := quote(strings.Join(conditions, "") + ":${request_method}")
	allowedOptions := quote("~^" + strings.Repeat("1", len(conditions)) + ":OPTIONS$")
	preflight := r.variable(route, "map", subject, allowedOptions+" 1;")
	return "if (" + bare(preflight) + ") { return 204; }\n", settings
}

// responseRewrites returns the directives that rewrite a response's Location and cookies. nginx's gRPC module has no
// such directives.
func responseRewrites(route routing.Route) string {
	text := ""
	for _, each := range route.Filters {
		if each.ResponseRewrite == nil {
			continue
		}
		rewrite := each.ResponseRewrite
		directives := []string{"proxy_redirect ", "proxy_cookie_domain ", "proxy_cookie_path "}
		for i, change := range []*routing.Replacement{rewrite.Location, rewrite.CookieDomain, rewrite.CookiePath} {
			if change == nil || change.From.String() == "" {
				continue
			}
			from := expand(change.From)
			to := expand(change.To)
			if i == 1 { // nginx ignores a leading dot in a cookie's domain.
				from = strings.TrimPrefix(from, ".")
				to = strings.TrimPrefix(to, ".")
			}
			// The empty variable in front stops nginx from reading the text as a keyword or a regular expression.
			text += directives[i] + quote("${nothing}"+from) + " " + quote(to) + ";\n"
		}
	}
	return text
}
