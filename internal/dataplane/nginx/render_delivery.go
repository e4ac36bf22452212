package nginx

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/berth-lb/berth/internal/routing"
)

// rateLimit counts by $limited, which each location sets, since nginx keeps a zone across a reload only if its key stays.
func (r *renderer) rateLimit(route string, limit *routing.RateLimit) string {
	const maxBurst = 1 << 20
	exempt := r.variable(route, "geo", "$client", networks(limit.Exempt))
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
		text += "limit_req zone=" + zone("limit_req", fmt.Sprintf(" rate=%dr/%c", rate, "sm"[i]))
		if burst := min(uint64(rate)*uint64(limit.Burst), maxBurst); burst > 0 {
			text += fmt.Sprintf(" burst=%d nodelay", burst)
		}
		text += ";\n"
	}
	if limit.Concurrent > 0 {
		text += fmt.Sprintf("limit_conn %s %d;\n", zone("limit_conn", ""), min(limit.Concurrent, 65535))
	}
	return text
}

func (r *renderer) cookie(route, name, value string) string {
	return r.variable(route, "map", "$http_cookie", `"~(?:^|;) *`+pattern(name)+"=(?<"+unnamed+"_value>"+value+`) *(?:;|$)" $`+unnamed+"_value;")
}

// affinity gives the key to hash, which is the client's cookie or else a new one, and the header that gives it that.
func (r *renderer) affinity(route string, affinity *routing.Affinity) (key string, cookie setting) {
	sent := r.cookie(route, affinity.Cookie, "[0-9a-f]{32}")
	key = r.variable(route, "map", bare(sent), `"" $request_id; default `+bare(sent)+";")
	attributes := ""
	if affinity.MaxAge > 0 {
		attributes += fmt.Sprint("; Max-Age=", int64(affinity.MaxAge/time.Second))
	}
	if affinity.Domain != "" {
		attributes += "; Domain=" + inert(affinity.Domain)
	}
	attributes += "; Path=" + inert(cmp.Or(affinity.Path, "/"))
	if affinity.Secure {
		attributes += "; Secure"
	} else {
		attributes += r.variable(route, "map", "$secure", `1 "; Secure";`)
	}
	if attributes += "; HttpOnly"; affinity.SameSite != "" {
		attributes += "; SameSite=" + inert(affinity.SameSite)
	}
	absent := r.variable(route, "map", bare(sent), `"" 1;`)
	return key, setting{name: "Set-Cookie", value: inert(affinity.Cookie) + "=" + key + attributes, conditions: []string{absent}, appends: true}
}

// withCanary adds a route's canary to its backends, while that has endpoints, and gives the index of a request's backend.
func (r *renderer) withCanary(name string, route routing.Route, backends []routing.WeightedBackend) (all []routing.WeightedBackend, index string) {
	index = r.split(name, backends)
	var canary *routing.Canary
	var affinity *routing.Affinity
	for _, each := range route.Filters {
		canary, affinity = cmp.Or(each.Canary, canary), cmp.Or(each.Affinity, affinity)
	}
	if canary == nil || len(route.Backends) == 0 || len(usable(r.table.Backends[canary.Backend].Endpoints, true)) == 0 {
		return backends, index
	}
	usual, other, dice := quote(index), fmt.Sprint(len(backends)), "${request_id}"
	if canary.Sticky && affinity != nil {
		dice, _ = r.affinity(name, affinity)
	}
	switch {
	case canary.Weight == 0 || canary.Total == 0:
	case canary.Weight >= canary.Total:
		index = other
	default:
		// With a salt, this choice is apart from that among the usual backends.
		part := max(1, uint64(canary.Weight)*10000/uint64(canary.Total))
		side := r.variable(name, "split_clients", quote(dice+"canary"), fmt.Sprintf("%d.%02d%% 1;\n* 0;", part/100, part%100))
		index = r.variable(name, "map", bare(side), "1 "+other+"; default "+usual+";")
	}
	ask := func(subject, entries string) {
		index = r.variable(name, "map", quote(subject), entries+"\ndefault "+quote(index)+";")
	}
	words := `"~^always$" ` + other + `; "~^never$" ` + usual + ";"
	if canary.Cookie != "" {
		ask(r.cookie(name, canary.Cookie, "always|never"), words)
	}
	if canary.HeaderValue != "" {
		words = quote("~^"+pattern(canary.HeaderValue)+"$") + " " + other + ";"
	}
	if canary.Header != "" {
		ask(received("http_", canary.Header), words)
	}
	return append(slices.Clone(backends), routing.WeightedBackend{Name: canary.Backend, Weight: 1}), index
}

// keyText tells apart the keys that routes hash by.
func keyText(route routing.Route) (text string) {
	for _, each := range route.Filters {
		if each.HashBy != nil {
			text += quote(expand(each.HashBy.Key))
		} else if each.Affinity != nil {
			text += "cookie" + quote(each.Affinity.Cookie)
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
