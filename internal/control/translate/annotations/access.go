package annotations

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/base/htpasswd"
	"github.com/berth-lb/berth/internal/base/secret"
	"github.com/berth-lb/berth/internal/routing"
)

func (r *reader) readAccess() {
	s := r.s
	s.deny = parsed(r, "denylist-source-range", parseRanges)
	s.satisfyAny = r.choice("satisfy", "all", "any") == "any"
	switch r.choice("auth-type", "", "basic", "digest") {
	case "basic":
		r.readBasic()
	case "digest":
		r.refuse("auth-type", true, fault.Errorf("digest authentication rests on MD5").WithRemedy("use basic over HTTPS, or auth-url"))
	}
	r.readExternal()
	limit := routing.RateLimit{
		Zone: r.Namespace + "/" + r.Name, PerSecond: r.number("limit-rps", 0, 0, 1e6), PerMinute: r.number("limit-rpm", 0, 0, 1e6),
		Concurrent: r.number("limit-connections", 0, 0, 1e6), Burst: cmp.Or(r.number("limit-burst-multiplier", 5, 0, 1000), 5),
		Exempt: parsed(r, "limit-allowlist", parseRanges),
	}
	if limit.PerSecond+limit.PerMinute+limit.Concurrent > 0 {
		s.limit = &limit
	}
}

func (r *reader) secret(text string) (data map[string][]byte, unread bool, _ error) {
	name, err := r.local(text)
	if err != nil {
		return nil, false, err
	}
	data, presence := r.Objects.Secret(name)
	if presence == Missing {
		return nil, false, fault.Errorf("no such Secret is in namespace %s", r.Namespace).WithRemedy("create it, or correct the name")
	}
	return data, presence == Unread, nil
}

func (r *reader) readBasic() {
	if !r.has("auth-secret") {
		r.bad("auth-type", fault.Errorf("it needs auth-secret").WithRemedy("name a Secret of password hashes there"))
	}
	perUser := r.choice("auth-secret-type", "auth-file", "auth-map") == "auth-map"
	r.s.basic = &routing.BasicAuth{Realm: parsed(r, "auth-realm", plainText), Users: parsed(r, "auth-secret", func(text string) (map[string]secret.Bytes, error) {
		data, unread, err := r.secret(text)
		if err != nil || unread {
			return nil, err
		}
		file := data["auth"]
		if perUser {
			file = nil
			for _, user := range slices.Sorted(maps.Keys(data)) {
				file = fmt.Appendf(file, "%s:%s\n", user, strings.TrimSpace(string(data[user])))
			}
		}
		if len(file) == 0 {
			return nil, fault.Errorf("that Secret has no users").WithRemedy("put an htpasswd file in its key auth, or with auth-map a hash in each user's key")
		}
		return htpasswd.Parse(file)
	})}
	r.checkHashes(r.s.basic.Users)
}

// checkHashes tells of users who cannot log in. It names none, since a line in the wrong order has the password there.
func (r *reader) checkHashes(users map[string]secret.Bytes) {
	var first error
	count := 0
	for _, user := range slices.Sorted(maps.Keys(users)) {
		if err := htpasswd.Check(users[user]); err != nil {
			first, count = cmp.Or(first, err), count+1
		}
	}
	switch {
	case first == nil:
	case count == len(users):
		r.bad("auth-secret", fault.Errorf("no user can log in, since %s", first.Error()))
	default:
		r.note(ReasonInvalid, false, fmt.Sprintf("the password of %d of the %d users in %s", count, len(users), r.subject("auth-secret")), first)
	}
}

func (r *reader) readExternal() {
	own, global := r.values["auth-url"].key != "", r.flag("enable-global-auth", true)
	// The defaults describe one auth service, and must not reach another.
	if own || !global {
		maps.DeleteFunc(r.values, func(name string, v value) bool {
			return v.key == "" && strings.HasPrefix(name, "auth-") && name != "auth-realm" && (!global || r.Defaults["auth-url"] != "")
		})
	}
	if r.s.Passthrough {
		return
	}
	auth := &routing.ExternalAuth{}
	if r.s.Auth, auth.Host, auth.Target = r.destination("auth-url"); !r.has("auth-url") {
		return
	}
	auth.Method = r.choice("auth-method", "", "GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS")
	if back := r.template("auth-request-redirect"); back != nil {
		auth.Headers = []routing.TemplatedHeader{{Name: "X-Auth-Request-Redirect", Value: back}}
	}
	text := r.snippet("auth-snippet")
	if len(text.Response) > 0 {
		r.refuse("auth-snippet", true, fault.Errorf("only headers of the question can be set").WithRemedy("keep to proxy_set_header"))
	}
	auth.Headers = slices.Concat(auth.Headers, r.headersFrom("auth-proxy-set-headers"), text.Request)
	auth.Copy = parsed(r, "auth-response-headers", func(text string) ([]string, error) {
		for _, name := range list(text) {
			if err := routing.CheckHeader(name, "x"); err != nil {
				return nil, err
			}
		}
		return list(text), nil
	})
	auth.SignIn = r.location("auth-signin")
	parameter := cmp.Or(parsed(r, "auth-signin-redirect-param", token), "rd")
	if signIn := auth.SignIn.String(); signIn != "" && !strings.Contains(signIn, "?"+parameter+"=") && !strings.Contains(signIn, "&"+parameter+"=") {
		auth.ReturnParameter = parameter
	}
	auth.AlwaysSetCookie = r.flag("auth-always-set-cookie", false)
	auth.CacheKey = r.template("auth-cache-key")
	if times := parsed(r, "auth-cache-duration", parseCacheTimes); auth.CacheKey != nil {
		if auth.CacheFor = times; !r.has("auth-cache-duration") {
			auth.CacheFor, _ = parseCacheTimes("200 202 401 5m")
		}
	}
	r.s.external = auth
}

func parseCacheTimes(text string) (map[int]time.Duration, error) {
	times := map[int]time.Duration{}
	for entry := range strings.SplitSeq(text, ",") {
		var statuses []int
		var total time.Duration
		for word := range strings.FieldsSeq(entry) {
			if status, err := strconv.Atoi(word); err == nil && status >= 100 && status <= 599 {
				statuses = append(statuses, status)
			} else if d, err := time.ParseDuration(word); err == nil && d > 0 {
				total += d
			} else {
				total = 0
				break
			}
		}
		if total <= 0 {
			return nil, fault.Remedyf(`write statuses and a time, such as "200 202 10m, 401 30s"`)
		}
		if statuses == nil {
			statuses = []int{200, 301, 302}
		}
		for _, status := range statuses {
			times[status] = total
		}
	}
	return times, nil
}

func (r *reader) headersFrom(annotation string) []routing.TemplatedHeader {
	return parsed(r, annotation, func(text string) ([]routing.TemplatedHeader, error) {
		name, err := r.local(text)
		if err != nil {
			return nil, err
		}
		data, presence := r.Objects.ConfigMap(name)
		if len(data) == 0 && presence != Unread {
			return nil, fault.Errorf("no ConfigMap of that name with one-line values is in namespace %s", r.Namespace).
				WithRemedy("create it, or correct the name")
		}
		s := &snippet{known: r.constants()}
		for _, header := range slices.Sorted(maps.Keys(data)) {
			if err := s.set(&s.Request, routing.TemplatedHeader{Name: header}, strings.TrimSpace(data[header])); err != nil {
				return nil, fmt.Errorf("correct its key %.64q: %w", header, err)
			}
		}
		return s.Request, nil
	})
}
