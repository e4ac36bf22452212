package nginx

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/berth-lb/berth/internal/proxy/message"
	"github.com/berth-lb/berth/internal/routing"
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

// checkSettings finds what nginx would misread in a filter of the annotations.
func checkSettings(f routing.Filter) error {
	var text []string
	switch {
	case f.Redirect != nil:
		// With any other status, nginx would send the location as a body.
		if !slices.Contains([]int{301, 302, 303, 307, 308}, f.Redirect.Status) {
			return fmt.Errorf("nginx cannot redirect with status %d; use 301, 302, 303, 307 or 308", f.Redirect.Status)
		}
		text = append(text, f.Redirect.Location.String())
	case f.Relocate != nil && !f.Relocate.Sound():
		return errors.New("its redirect has an unusable status, scheme or host")
	case f.Affinity != nil:
		text = append(text, f.Affinity.Cookie, f.Affinity.Path, f.Affinity.Domain, f.Affinity.SameSite)
	case f.CORS != nil:
		text = append(text, f.CORS.Methods, f.CORS.Headers, f.CORS.Expose)
	case f.ResponseRewrite != nil:
		for _, each := range []*routing.Replacement{f.ResponseRewrite.Location, f.ResponseRewrite.CookieDomain, f.ResponseRewrite.CookiePath} {
			if each != nil {
				text = append(text, each.To.String())
			}
		}
	case f.TemplatedHeaders != nil:
		for _, header := range slices.Concat(f.TemplatedHeaders.Request, f.TemplatedHeaders.Response) {
			if err := routing.CheckHeader(header.Name, ""); err != nil {
				return err
			}
			text = append(text, header.Value.String())
		}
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

func (r *renderer) redirect(name string, redirect *routing.Redirect) string {
	condition := "$dollar" // Always true.
	if redirect.OnlyPath != "" {
		expression, _ := spellings(redirect.OnlyPath)
		condition = bare(r.variable(name, "map", "$path", quote("~^"+expression+"$")+" 1;"))
	}
	return fmt.Sprintf("if (%s) { return %d %s; }\n", condition, redirect.Status, quote(expand(redirect.Location)))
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

func (r *renderer) relocate(name string, route routing.Route, to *routing.Relocate, path string) string {
	text := ""
	if to.Path != nil {
		path = r.replacePath(name, to.Path)
	} else if to.Prefix != nil {
		text, path = refuseHiddenDots, r.replacePrefix(name, route, to.Prefix, path)
	}
	return text + fmt.Sprintf("if ($dollar) { return %d %s; }\n", to.Status, quote(to.Origin(cmp.Or(to.Host, "${host}"))+path+"${query}"))
}

func added(changes *routing.HeaderChanges) []setting {
	var settings []setting
	for _, header := range changes.Add {
		settings = append(settings, setting{name: header.Name, value: inert(header.Value), appends: true})
	}
	return settings
}

func (r *renderer) basicAuth(auth *routing.BasicAuth) string {
	var users []byte
	for _, user := range slices.Sorted(maps.Keys(auth.Users)) {
		users = fmt.Appendf(users, "%s:%s\n", user, []byte(auth.Users[user]))
	}
	file := "users-" + digest(string(users))
	r.files[file] = users
	realm := strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(auth.Realm)
	if realm == "off" { // To nginx that realm means that no password is needed.
		realm = `of\f`
	}
	return "auth_basic " + literal(realm) + ";\nauth_basic_user_file " + file + ";\n"
}

// setting is a header whose value is text for use inside quotes. It holds only while each of its conditions is 1.
type setting struct {
	name, value string
	conditions  []string
	appends     bool
}

func (r *renderer) templated(route string, headers []routing.TemplatedHeader, source string) []setting {
	var settings []setting
	for _, header := range headers {
		made := setting{name: header.Name, value: expand(header.Value), appends: header.Append}
		if header.OnlySecure {
			made.conditions = append(made.conditions, "${secure}")
		}
		if header.OnlySuccess && source != "http_" {
			made.conditions = append(made.conditions, r.variable(route, "map", "$status", `"~^(?:20[0146]|30[1-478])$" 1;`))
		}
		if header.IfAbsent {
			made.conditions = append(made.conditions, r.variable(route, "map", quote(received(source, header.Name)), `"" 1;`))
		}
		settings = append(settings, made)
	}
	return settings
}

// received is the variable with a header as it came. nginx has none for a name with other signs than dashes.
func received(source, name string) string {
	if strings.Trim(variableOf(name), "abcdefghijklmnopqrstuvwxyz0123456789_") != "" {
		return ""
	}
	return "${" + source + variableOf(name) + "}"
}

// settled applies settings to headers whose values are already words of the file.
func (r *renderer) settled(headers []routing.Header, settings []setting, source string) []routing.Header {
	for _, each := range settings {
		before, value := quote(received(source, each.name)), quote(each.value)
		if i := slices.IndexFunc(headers, func(h routing.Header) bool { return strings.EqualFold(h.Name, each.name) }); i >= 0 {
			before, headers = headers[i].Value, slices.Delete(headers, i, i+1)
		}
		if each.appends {
			earlier := r.variable("", "map", "$host", "default "+before+";")
			joined := r.variable("", "map", bare(earlier), `"" `+value+";\ndefault "+quote(earlier+", "+each.value)+";")
			value = quote(r.variable("", "map", quote("="+each.value), `"=" `+before+";\ndefault "+quote(joined)+";"))
		}
		headers = append(headers, routing.Header{Name: each.name, Value: r.when(each.conditions, value, before)})
	}
	return headers
}

func (r *renderer) when(conditions []string, value, otherwise string) string {
	if len(conditions) == 0 {
		return value
	}
	return quote(r.variable("", "map", quote(strings.Join(conditions, "")), strings.Repeat("1", len(conditions))+" "+value+";\ndefault "+otherwise+";"))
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
	add("Allow-Methods", inert(cors.Methods), true)
	add("Allow-Headers", inert(cors.Headers), true)
	add("Expose-Headers", inert(cors.Expose), true)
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

// delivery has a route's timeouts and retries, where idle is the silence that it would otherwise allow.
func delivery(route routing.Route, idle time.Duration) string {
	var timeouts routing.Timeouts
	var retries *routing.Retries
	for _, each := range route.Filters {
		if retries = cmp.Or(each.Retries, retries); each.Timeouts != nil {
			timeouts = *each.Timeouts
		}
	}
	ms := func(d time.Duration) int64 { return max(d.Milliseconds(), 1) }
	read := cmp.Or(timeouts.Read, idle)
	text := fmt.Sprintf("proxy_read_timeout %dms;\nproxy_send_timeout %dms;\nclient_body_timeout %dms;\nsend_timeout %[3]dms;\n", ms(read), ms(cmp.Or(timeouts.Send, idle)), ms(idle))
	if timeouts.Connect > 0 {
		text += fmt.Sprintf("proxy_connect_timeout %dms;\n", ms(timeouts.Connect))
	}
	if retries == nil {
		// The time for retries is no longer than the silence allowed, so a request that timed out is not sent again.
		return text + fmt.Sprintf("proxy_next_upstream_timeout %dms;\n", ms(min(read, 10*time.Second)))
	}
	causes := ""
	if retries.OnError {
		causes += " error invalid_header"
	}
	if retries.OnTimeout {
		causes += " timeout"
	}
	for _, status := range slices.Compact(slices.Sorted(slices.Values(retries.OnStatus))) {
		causes += fmt.Sprint(" http_", status)
	}
	if retries.NonIdempotent && causes != "" {
		causes += " non_idempotent"
	}
	return text + fmt.Sprintf("proxy_next_upstream%s;\nproxy_next_upstream_tries %d;\nproxy_next_upstream_timeout %dms;\n",
		cmp.Or(causes, " off"), retries.Tries, max(retries.Within.Milliseconds(), 0))
}

// identity has nginx show a backend a certificate. nginx fails as a whole on a pair that it cannot read.
func (r *renderer) identity(settings *routing.BackendTLS) (string, error) {
	if len(settings.Chain)+len(settings.Key) == 0 {
		return "", nil
	}
	if _, err := tls.X509KeyPair(settings.Chain, settings.Key); err != nil {
		return "", errors.New("the certificate to show it does not go with its key; put a PEM pair in tls.crt and tls.key")
	}
	pair := slices.Concat(settings.Chain, []byte("\n"), []byte(settings.Key))
	file := "pair-" + digest(string(pair))
	r.files[file] = pair
	// As a variable, the pair is read for each connection, so one that OpenSSL refuses fails only its own route.
	return fmt.Sprintf("proxy_ssl_certificate \"${nothing}%s\";\nproxy_ssl_certificate_key \"${nothing}%[1]s\";\n", file), nil
}
