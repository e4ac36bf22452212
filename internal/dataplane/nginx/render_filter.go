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

// expand writes a template for use inside quotes. The route was checked, so it has no rare variable.
func expand(template routing.Template) string {
	text := ""
	for _, part := range template {
		switch text += inert(part.Text); part.Variable {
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

// checkSettings finds what nginx would misread in a filter that filter.Compile has passed.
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
			text = append(text, strings.ReplaceAll(user, ":", "\n"), string(hash))
		}
	}
	if slices.ContainsFunc(text, hasControl) {
		return errors.New("one of its filters holds a control character, or a user's name a colon; remove it")
	}
	return nil
}

// redirect takes the variable with the path as the earlier filters have left it.
func (r *renderer) redirect(name string, route routing.Route, to *routing.Redirect, path string) string {
	condition := "$dollar" // Always true.
	if to.OnlyPlain {
		condition = `$secure = ""`
	} else if to.OnlyPath != "" {
		expression, _ := spellings(to.OnlyPath)
		condition = bare(r.variable(name, "map", "$path", quote("~^"+expression+"$")+" 1;"))
	}
	text := ""
	if to.Path != nil {
		path = r.replacePath(name, to.Path)
	} else if to.Prefix != nil {
		text, path = refuseHiddenDots, r.replacePrefix(name, route, to.Prefix, path)
	}
	location := expand(to.Location)
	if len(to.Location) == 0 {
		location = to.Origin(cmp.Or(to.Host, "${host}")) + path + "${query}"
	}
	return text + fmt.Sprintf("if (%s) { return %d %s; }\n", condition, to.Status, quote(location))
}

const refuseHiddenDots = "if ($hides_dots) { return 400; }\n"

// escapedPath takes one that was checked with its route.
func escapedPath(path string) string {
	var target message.Request
	_ = target.SetTarget(http.MethodGet, "", path)
	return target.Path
}

func (r *renderer) replacePrefix(name string, route routing.Route, change *routing.ReplacePrefix, path string) string {
	with := escapedPath(change.With)
	rest := fmt.Sprintf(`"~^(?:/[^/]*+){%d}(?<%s_rest>/.*)" `, strings.Count(strings.TrimRight(route.Path.Value, "/"), "/"), unnamed)
	stem := strings.TrimSuffix(literal(strings.TrimSuffix(with, "/")), `"`)
	return r.variable(name, "map", bare(path), rest+stem+"${"+unnamed+`_rest}";`+"\ndefault "+literal(with)+";")
}

func (r *renderer) replacePath(name string, change *routing.ReplacePath) string {
	return r.variable(name, "map", "$nothing", "default "+literal(escapedPath(change.With))+";")
}

func (r *renderer) basicAuth(auth *routing.BasicAuth) string {
	var users []byte
	for _, user := range slices.Sorted(maps.Keys(auth.Users)) {
		users = fmt.Appendf(users, "%s:%s\n", user, []byte(auth.Users[user]))
	}
	realm := strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(auth.Realm)
	if realm == "off" { // To nginx that realm means that no password is needed.
		realm = `of\f`
	}
	return "auth_basic " + literal(realm) + ";\nauth_basic_user_file " + r.file("users", users) + ";\n"
}

func (r *renderer) cors(route string, cors *routing.CORS) (text string, settings []setting) {
	origin, allowed := "*", []string(nil)
	if !slices.Contains(cors.Origins, "*") {
		var entries []string
		for _, each := range cors.Origins {
			entries = append(entries, quote("~*^"+strings.Replace(pattern(each), pattern("://*"), pattern("://")+"[a-z0-9-]+", 1)+"$")+" 1;")
		}
		origin, allowed = "${http_origin}", []string{r.variable(route, "map", "$http_origin", strings.Join(entries, "\n"))}
	}
	add := func(name, value string, wanted bool) {
		if wanted && value != "" {
			settings = append(settings, setting{name: "Access-Control-" + name, value: value, conditions: allowed})
		}
	}
	add("Allow-Origin", origin, true)
	add("Allow-Credentials", "true", cors.Credentials)
	add("Allow-Methods", inert(strings.Join(cors.Methods, ", ")), true)
	add("Allow-Headers", inert(strings.Join(cors.Headers, ", ")), true)
	add("Expose-Headers", inert(strings.Join(cors.Expose, ", ")), true)
	add("Max-Age", fmt.Sprint(int64(cors.MaxAge/time.Second)), true)
	if allowed != nil {
		settings = append(settings, setting{name: "Vary", value: "Origin", appends: true})
	}
	preflight := r.variable(route, "map", quote(strings.Join(allowed, "")+":${request_method}"), quote("~^"+strings.Repeat("1", len(allowed))+":OPTIONS$")+" 1;")
	return "if (" + bare(preflight) + ") { return 204; }\n", settings
}

// responseRewrites has directives that the gRPC module lacks.
func responseRewrites(route routing.Route) string {
	text := ""
	for _, each := range route.Filters {
		if each.ResponseRewrite == nil {
			continue
		}
		for i, change := range []*routing.Replacement{each.ResponseRewrite.Location, each.ResponseRewrite.CookieDomain, each.ResponseRewrite.CookiePath} {
			if change == nil || change.From.String() == "" {
				continue
			}
			from, to := expand(change.From), expand(change.To)
			if i == 1 { // nginx overlooks the dot before a cookie's domain.
				from, to = strings.TrimPrefix(from, "."), strings.TrimPrefix(to, ".")
			}
			// The empty variable keeps the text from being a keyword or an expression.
			text += []string{"proxy_redirect ", "proxy_cookie_domain ", "proxy_cookie_path "}[i] + quote("${nothing}"+from) + " " + quote(to) + ";\n"
		}
	}
	return text
}
