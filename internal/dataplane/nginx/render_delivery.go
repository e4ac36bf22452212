package nginx

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/berth-lb/berth/internal/routing"
)

// This file renders the filters that control how a request gets to a backend: rate limits, session affinity, canaries,
// timeouts and retries. The functions pass the route's name along, so that the route can be closed if nginx rejects
// one of its lines.

// rateLimit returns the directives that apply a rate limit. A zone is the shared memory in which nginx counts requests.
// Every zone is keyed by $limited, which each location sets, because nginx keeps a zone across a reload only if its key
// is unchanged. $limited is the client's address, or is empty for an exempt client, which nginx then does not count.
func (r *renderer) rateLimit(route string, limit *routing.RateLimit) string {
	const maxBurst = 1 << 20
	exempt := r.variable(route, "geo", "$client", geoEntries(limit.Exempt))
	text := "set $limited " + bare(r.variable(route, "map", bare(exempt), `1 ""; default $client;`)) + ";\n"
	zone := func(module, rate string) string {
		name := "z" + digest(limit.Zone+module+rate)
		if !r.zones[name] {
			r.zones[name] = true
			r.declared.addFor([]string{route}, fmt.Sprintf("%s_zone $limited zone=%s:1m%s;", module, name, rate))
		}
		return name
	}
	for i, rate := range []uint32{limit.PerSecond, limit.PerMinute} {
		if rate == 0 {
			continue
		}
		// The unit is r/s for the first rate, and r/m for the second.
		text += "limit_req zone=" + zone("limit_req", fmt.Sprintf(" rate=%dr/%c", rate, "sm"[i]))
		if burst := min(uint64(rate)*uint64(limit.Burst), maxBurst); burst > 0 {
			text += fmt.Sprintf(" burst=%d nodelay", burst)
		}
		text += ";\n"
	}
	if limit.Concurrent > 0 {
		text += fmt.Sprintf("limit_conn %s %d;\n", zone("limit_conn", ""), min(limit.Concurrent, 65535)) // nginx's maximum.
	}
	return text
}

// cookieVariable declares a variable with the value of the named cookie. The variable is empty unless the whole value
// matches the regular expression valueRegex.
func (r *renderer) cookieVariable(route, name, valueRegex string) string {
	capture := namePlaceholder + "_value"
	entry := `"~(?:^|;) *` + escapeRegex(name) + "=(?<" + capture + ">" + valueRegex + `) *(?:;|$)" $` + capture + ";"
	return r.variable(route, "map", "$http_cookie", entry)
}

// affinity returns the key to hash for session affinity, which is the client's cookie or else a new random value. It
// also returns the Set-Cookie header for a client that sent no cookie.
func (r *renderer) affinity(route string, affinity *routing.Affinity) (key string, cookie headerSetting) {
	// A new cookie gets the value of $request_id, which is 32 random hexadecimal digits.
	sent := r.cookieVariable(route, affinity.Cookie, "[0-9a-f]{32}")
	key = r.variable(route, "map", bare(sent), `"" $request_id; default `+bare(sent)+";")
	attributes := ""
	if affinity.MaxAge > 0 {
		attributes += fmt.Sprint("; Max-Age=", int64(affinity.MaxAge/time.Second))
	}
	if affinity.Domain != "" {
		attributes += "; Domain=" + escapeDollars(affinity.Domain)
	}
	attributes += "; Path=" + escapeDollars(cmp.Or(affinity.Path, "/"))
	if affinity.Secure {
		attributes += "; Secure"
	} else {
		attributes += r.variable(route, "map", "$secure", `1 "; Secure";`)
	}
	attributes += "; HttpOnly"
	if affinity.SameSite != "" {
		attributes += "; SameSite=" + escapeDollars(affinity.SameSite)
	}
	absent := r.variable(route, "map", bare(sent), `"" 1;`)
	return key, headerSetting{
		name:       "Set-Cookie",
		value:      escapeDollars(affinity.Cookie) + "=" + key + attributes,
		conditions: []string{absent},
		appends:    true,
	}
}

// withCanary returns a route's backends, with the route's canary added if the canary has endpoints. choice is nginx
// text, a number or a variable, that gives the position in that list of the backend chosen for a request.
func (r *renderer) withCanary(
	name string, route routing.Route, backends []routing.WeightedBackend,
) (all []routing.WeightedBackend, choice string) {
	choice = r.chooseByWeight(name, backends)
	var canary *routing.Canary
	var affinity *routing.Affinity
	for _, each := range route.Filters {
		canary = cmp.Or(each.Canary, canary)
		affinity = cmp.Or(each.Affinity, affinity)
	}
	if canary == nil || len(route.Backends) == 0 || len(usableEndpoints(r.table.Backends[canary.Backend].Endpoints, true)) == 0 {
		return backends, choice
	}
	usualChoice := quote(choice)
	canaryPosition := fmt.Sprint(len(backends))
	splitKey := "${request_id}"
	if canary.Sticky && affinity != nil {
		splitKey, _ = r.affinity(name, affinity)
	}
	switch {
	case canary.Weight == 0 || canary.Total == 0: // Only the cookie or the header can choose the canary.
	case canary.Weight >= canary.Total:
		choice = canaryPosition
	default:
		// The suffix "canary" makes this choice independent of the choice among the usual backends.
		hundredths := max(1, uint64(canary.Weight)*10000/uint64(canary.Total))
		isCanary := r.variable(name, "split_clients", quote(splitKey+"canary"),
			fmt.Sprintf("%d.%02d%% 1;\n* 0;", hundredths/100, hundredths%100))
		choice = r.variable(name, "map", bare(isCanary), "1 "+canaryPosition+"; default "+usualChoice+";")
	}
	// Each override wraps the choice so far. So the header wins over the cookie, and both win over the weight.
	overrideBy := func(subject, entries string) {
		choice = r.variable(name, "map", quote(subject), entries+"\ndefault "+quote(choice)+";")
	}
	overrides := `"~^always$" ` + canaryPosition + `; "~^never$" ` + usualChoice + ";"
	if canary.Cookie != "" {
		overrideBy(r.cookieVariable(name, canary.Cookie, "always|never"), overrides)
	}
	if canary.HeaderValue != "" {
		overrides = quote("~^"+escapeRegex(canary.HeaderValue)+"$") + " " + canaryPosition + ";"
	}
	if canary.Header != "" {
		overrideBy(originalHeader("http_", canary.Header), overrides)
	}
	return append(slices.Clone(backends), routing.WeightedBackend{Name: canary.Backend, Weight: 1}), choice
}

// hashKeyID identifies what a route hashes by. Unlike the hash key itself, the result has no numbered variables, so it
// stays the same when other routes change.
func hashKeyID(route routing.Route) (text string) {
	for _, each := range route.Filters {
		if each.HashBy != nil {
			text += quote(expand(each.HashBy.Key))
		} else if each.Affinity != nil {
			text += "cookie" + quote(each.Affinity.Cookie)
		}
	}
	return text
}

// timeoutsAndRetries returns the directives for a route's timeouts and retries. idle is the timeout that applies where
// the route sets none.
func timeoutsAndRetries(route routing.Route, idle time.Duration) string {
	var timeouts routing.Timeouts
	var retries *routing.Retries
	for _, each := range route.Filters {
		retries = cmp.Or(each.Retries, retries)
		if each.Timeouts != nil {
			timeouts = *each.Timeouts
		}
	}
	ms := func(d time.Duration) int64 { return max(d.Milliseconds(), 1) }
	read := cmp.Or(timeouts.Read, idle)
	text := fmt.Sprintf("proxy_read_timeout %dms;\nproxy_send_timeout %dms;\nclient_body_timeout %dms;\nsend_timeout %[3]dms;\n",
		ms(read), ms(cmp.Or(timeouts.Send, idle)), ms(idle))
	if timeouts.Connect > 0 {
		text += fmt.Sprintf("proxy_connect_timeout %dms;\n", ms(timeouts.Connect))
	}
	if retries == nil {
		// The time for retries is no longer than the read timeout, so a request that timed out is not sent again.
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
