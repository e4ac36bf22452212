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

// This file reads the annotations that keep clients out, or limit their rate. Read, in settings.go, reads the allowlist,
// because that also applies to a passthrough. A default is a value from the claim's annotationDefaults.

// readAccess reads the denylist, basic auth, external auth and the rate limits.
func (r *reader) readAccess() {
	r.settings.deny = readValue(r, "denylist-source-range", parseRanges)
	r.settings.satisfyAny = r.readChoice("satisfy", "all", "any") == "any"
	switch r.readChoice("auth-type", "", "basic", "digest") {
	case "basic":
		r.readBasicAuth()
	case "digest":
		r.reportUnsupported("auth-type", closeRoutes, fault.Errorf("Berth refuses digest authentication, because it relies on MD5").
			WithRemedy("use auth-type basic over HTTPS, or use auth-url"))
	}
	r.dropAuthDefaults()
	r.readExternalAuth()
	r.readRateLimit()
}

func (r *reader) readRateLimit() {
	limit := routing.RateLimit{
		Zone:       r.Namespace + "/" + r.Name,
		PerSecond:  r.readNumber("limit-rps", 0, 0, 1e6),
		PerMinute:  r.readNumber("limit-rpm", 0, 0, 1e6),
		Concurrent: r.readNumber("limit-connections", 0, 0, 1e6),
		// A multiplier of 0 means the default too.
		Burst:  cmp.Or(r.readNumber("limit-burst-multiplier", 5, 0, 1000), 5),
		Exempt: readValue(r, "limit-allowlist", parseRanges),
	}
	if limit.PerSecond+limit.PerMinute+limit.Concurrent > 0 {
		r.settings.rateLimit = &limit
	}
}

func (r *reader) readBasicAuth() {
	if !r.has("auth-secret") {
		r.reportInvalid("auth-type", fault.Errorf("annotation auth-secret is missing").
			WithRemedy("set auth-secret to the name of a Secret with password hashes"))
	}
	keyPerUser := r.readChoice("auth-secret-type", "auth-file", "auth-map") == "auth-map"
	realm := readValue(r, "auth-realm", parseHeaderValue)
	users := readValue(r, "auth-secret", func(text string) (map[string]secret.Bytes, error) {
		return r.loadUsers(text, keyPerUser)
	})
	r.checkHashes(users)
	// An empty hash has now been reported, and must not reach an engine's password file.
	maps.DeleteFunc(users, func(_ string, hash secret.Bytes) bool { return len(hash) == 0 })
	r.settings.basicAuth = &routing.BasicAuth{Realm: realm, Users: users}
}

// loadUsers returns each user's password hash from a Secret.
// With keyPerUser, each key of the Secret is a user's name. Otherwise the key "auth" holds an htpasswd file.
func (r *reader) loadUsers(secretName string, keyPerUser bool) (map[string]secret.Bytes, error) {
	data, hidden, err := r.findSecret(secretName)
	if err != nil || hidden {
		return nil, err
	}
	switch {
	case keyPerUser && len(data) > 0:
		return usersByKey(data), nil
	case len(data["auth"]) > 0:
		return htpasswd.Parse(data["auth"])
	}
	return nil, fault.Errorf("that Secret has no users").
		WithRemedy("put an htpasswd file in the Secret's key auth, or set auth-secret-type to auth-map and add a key for each user")
}

// usersByKey returns the hashes of an auth-map Secret, in which each key is a user's name.
// A hash may be empty, because the operator's cache empties every value that is not a supported hash.
func usersByKey(data map[string][]byte) map[string]secret.Bytes {
	users := map[string]secret.Bytes{}
	for user, value := range data {
		// As in an htpasswd file, a colon starts a comment.
		hash, _, _ := strings.Cut(strings.TrimSpace(string(value)), ":")
		// Only the first line counts, so that a value cannot add lines to an engine's password file.
		hash, _, _ = strings.Cut(hash, "\n")
		users[user] = secret.Bytes(strings.TrimSpace(hash))
	}
	return users
}

// checkHashes reports how many users cannot log in because their hashes are unusable. If no user can log in, the routes are closed.
// The message names no user, because a line that was written as password:user has the password in the name's place.
func (r *reader) checkHashes(users map[string]secret.Bytes) {
	var firstErr error
	unusable := 0
	for _, user := range slices.Sorted(maps.Keys(users)) {
		if err := htpasswd.Check(users[user]); err != nil {
			firstErr = cmp.Or(firstErr, err)
			unusable++
		}
	}
	if unusable == 0 {
		return
	}
	if unusable == len(users) {
		r.reportInvalid("auth-secret", fault.Errorf("no user can log in, since %w", firstErr))
		return
	}
	subject := fmt.Sprintf("the password of %d of the %d users in %s", unusable, len(users), r.describe("auth-secret"))
	// The other users can still log in, so this fault closes no route.
	r.report(ReasonInvalid, keepServing, subject, firstErr)
}

// dropAuthDefaults removes the claim's defaults for external auth where they do not apply to this Ingress.
// They do not apply if the Ingress sets enable-global-auth to false, or replaces the claim's auth-url with its own.
// The defaults were written for the claim's auth service, and must not be used with another service.
func (r *reader) dropAuthDefaults() {
	optsOut := !r.readBool("enable-global-auth", true)
	replacesURL := r.values["auth-url"].isOnIngress() && r.Defaults["auth-url"] != ""
	if optsOut || replacesURL {
		maps.DeleteFunc(r.values, func(name string, v value) bool {
			// auth-realm stays, because it belongs to basic auth.
			return !v.isOnIngress() && strings.HasPrefix(name, "auth-") && name != "auth-realm"
		})
	}
}

// readExternalAuth reads auth-url and the annotations that refine it.
func (r *reader) readExternalAuth() {
	auth := &routing.ExternalAuth{}
	r.settings.Auth, auth.Host, auth.Target = r.readDestination("auth-url")
	if !r.has("auth-url") {
		return
	}
	auth.Method = r.readChoice("auth-method", "", "GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS")
	if returnURL := r.readTemplate("auth-request-redirect"); returnURL != nil {
		auth.Headers = []routing.TemplatedHeader{{Name: "X-Auth-Request-Redirect", Value: returnURL}}
	}
	snippet := r.readSnippet("auth-snippet")
	auth.Headers = slices.Concat(auth.Headers, r.readConfigMapHeaders("auth-proxy-set-headers"), snippet.Request)
	auth.Copy = readValue(r, "auth-response-headers", parseHeaderNames)

	// The proxy adds the client's URL to the sign-in URL as a query parameter, unless the author has written that parameter already.
	auth.SignIn = r.readLocation("auth-signin")
	signIn := auth.SignIn.String()
	parameter := cmp.Or(readValue(r, "auth-signin-redirect-param", parseToken), "rd")
	hasParameter := strings.Contains(signIn, "?"+parameter+"=") || strings.Contains(signIn, "&"+parameter+"=")
	if signIn != "" && !hasParameter {
		auth.ReturnParameter = parameter
	}

	auth.AlwaysSetCookie = r.readBool("auth-always-set-cookie", false)
	auth.CacheKey = r.readTemplate("auth-cache-key")
	cacheTimes := readValue(r, "auth-cache-duration", parseCacheTimes)
	if auth.CacheKey != nil {
		if !r.has("auth-cache-duration") {
			cacheTimes, _ = parseCacheTimes("200 202 401 5m") // This is ingress-nginx's default.
		}
		auth.CacheFor = cacheTimes
	}
	r.settings.externalAuth = auth
}

func parseHeaderNames(text string) ([]string, error) {
	names := splitList(text)
	for _, name := range names {
		// Only the name is being checked, so any valid value will do.
		if err := routing.CheckHeader(name, "x"); err != nil {
			return nil, err
		}
	}
	return names, nil
}

// parseCacheTimes parses text such as "200 202 10m, 401 30s" into the time for which each status is cached.
func parseCacheTimes(text string) (map[int]time.Duration, error) {
	times := map[int]time.Duration{}
	for entry := range strings.SplitSeq(text, ",") {
		var statuses []int
		var total time.Duration
		for word := range strings.FieldsSeq(entry) {
			if status, err := strconv.Atoi(word); err == nil && status >= 100 && status <= 599 {
				statuses = append(statuses, status)
			} else if duration, err := time.ParseDuration(word); err == nil && duration > 0 {
				total += duration
			} else {
				total = 0 // The word is neither a status nor a time, so the entry is invalid.
				break
			}
		}
		if total <= 0 {
			return nil, fault.Remedyf(`write statuses and a time, such as "200 202 10m, 401 30s"`)
		}
		if statuses == nil {
			statuses = []int{200, 301, 302} // nginx caches these statuses if an entry lists none.
		}
		for _, status := range statuses {
			times[status] = total
		}
	}
	return times, nil
}
