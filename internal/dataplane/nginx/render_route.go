package nginx

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/berth-lb/berth/internal/feed/trafficapi"
	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/routing/filter"
)

// This file renders the maps that lead from a request's route to its backend, and the locations that serve each
// backend. Routes are numbered in the order of their names. For a request that goes to backend 1 of route 3:
//   - $route is "3". render_ports.go declares it. It can also be "none" (404), "closed" (503) or "long" (414).
//   - $share is "3.1": the route's number, a dot, and the position of the chosen backend.
//   - $upstream is the name of that backend's upstream.
//   - $place is the ID of the locations that serve the backend, such as "7" for /7/plain and /7/grpc.
//   - $route_id is the route's ID in traffic reports. Unlike the route's number, it stays the same across reloads.

// declareRouting declares $route, $share, $upstream and $place, and the locations of all HTTP routes.
func (r *renderer) declareRouting() {
	names := slices.Sorted(maps.Keys(r.table.Routes))
	numbers := map[string]int{}
	names = slices.DeleteFunc(names, func(name string) bool { return r.table.Routes[name].Path.Type == routing.PathStream })
	var shares, locations, upstreams, ids, keys, sources lines
	for number, name := range names {
		numbers[name] = number
		route := r.table.Routes[name]
		backends := slices.DeleteFunc(slices.Clone(route.Backends), func(b routing.WeightedBackend) bool { return b.Weight == 0 })
		if err := r.checkRoute(name, route); err != nil {
			r.closed[name] = err
			backends = nil
			// A closed route keeps only its allowed source ranges, so a client outside them still gets a 403 and not
			// the 503. The other filters may be the reason why the route is closed.
			route.Filters = slices.DeleteFunc(slices.Clone(route.Filters), func(f routing.Filter) bool { return f.SourceRanges == nil })
		}
		if len(backends) == 0 {
			// A backend with no name and no weight gets a location that answers 503, after any redirect of the route.
			backends = []routing.WeightedBackend{{}}
		}
		backends, choice := r.withCanary(name, route, backends)
		for i, backend := range backends {
			location, upstream := r.declareLocations(name, route, backend)
			locations.add(fmt.Sprintf("%d.%d %d;", number, i, location))
			upstreams.add(fmt.Sprintf("%d.%d %s;", number, i, quote(upstream)))
		}
		shares.add(fmt.Sprintf("%d %s;", number, quote(fmt.Sprint(number, ".", choice))))
		ids.add(fmt.Sprintf("%d %d;", number, trafficapi.IDOfRoute(name, route.Source)))
		keys.add(fmt.Sprintf("%d %s;", number, literal(clip(name))))
		sources.add(fmt.Sprintf("%d %s;", number, literal(clip(route.Source.String()))))
	}
	declare := func(variables, otherwise string, entries lines) {
		r.add("map " + variables + " {\ndefault " + otherwise + ";")
		r.join(entries)
		r.add("}")
	}
	// The maps that match paths set $route to "closed" or "long", and $share passes those words on unchanged.
	locations.add(fmt.Sprintf("closed %d;", r.locations.number(fixedLocation("return 503;"), "")))
	locations.add(fmt.Sprintf("long %d;", r.locations.number(fixedLocation("return 414;"), "")))
	declare("$route $share", "$route", shares)
	declare("$share $place", "none", locations)
	declare("$share $upstream", `""`, upstreams)
	declare("$route $route_id", `""`, ids)
	if r.table.AccessLog {
		declare("$route $route_key", "none", keys)
		declare("$route $route_source", `""`, sources)
	}
	r.matchPorts(numbers, r.declareBypassChecks(names))
}

// clip cuts text to 400 bytes, for a log line.
func clip(text string) string { return strings.ToValidUTF8(text[:min(len(text), 400)], "") }

// checkRoute returns the reason why a route must be closed, or nil.
func (r *renderer) checkRoute(name string, route routing.Route) error {
	if r.rejected[name] { // nginx refused to load this route in an earlier attempt; see instance.apply.
		return errors.New("nginx rejects it")
	}
	if err := r.capabilities.Check(route, r.table); err != nil {
		return err
	}
	if _, err := filter.Compile(route); err != nil {
		return err
	}
	if route.Host != "" && !validHost(route.Host) {
		return fmt.Errorf("the route's host %.80q is not a DNS name; write one such as shop.example.com", route.Host)
	}
	if _, err := pathKey(route.Path); err != nil {
		return err
	}
	for _, each := range route.Filters {
		if err := checkSettings(each); err != nil {
			return err
		}
	}
	return nil
}

// chooseByWeight returns nginx text that picks a backend's position at random, by weight. nginx counts in hundredths of
// a percent, and every backend gets at least one hundredth. The heaviest backend takes the remainder, which absorbs the
// rounding.
func (r *renderer) chooseByWeight(route string, backends []routing.WeightedBackend) string {
	if len(backends) == 1 {
		return "0"
	}
	var total uint64
	heaviest := 0
	for i, backend := range backends {
		total += uint64(backend.Weight)
		if backend.Weight > backends[heaviest].Weight {
			heaviest = i
		}
	}
	body := ""
	for i, backend := range backends {
		if hundredths := max(1, uint64(backend.Weight)*10000/total); i != heaviest {
			body += fmt.Sprintf("%d.%02d%% %d;\n", hundredths/100, hundredths%100, i)
		}
	}
	return r.variable(route, "split_clients", "$request_id", fmt.Sprintf("%s* %d;", body, heaviest))
}

// fixedLocation returns a location that answers by itself, with no backend.
func fixedLocation(body string) string {
	return "location /" + namePlaceholder + "/ {\n" + body + "\n}"
}

// declareLocations declares the locations for one of a route's backends, one for each kind of request ($manner). It
// returns the ID that these locations share, and the name of the backend's upstream.
func (r *renderer) declareLocations(
	name string, route routing.Route, weighted routing.WeightedBackend,
) (locationID int, upstream string) {
	body, path, err := r.filters(name, route)
	if err != nil {
		r.closed[name] = err
		return r.locations.number(fixedLocation("return 503;"), name), ""
	}
	backend, found := r.table.Backends[weighted.Name]
	tlsDirectives, err := r.backendTLS(backend.TLS)
	if err != nil {
		r.closed[name] = fmt.Errorf("backend %s: %w", weighted.Name, err)
	}
	// Answer 503 if the backend is missing, stands in for a route with no backends, or has unusable TLS settings. The
	// same goes for a backend that expects a PROXY header, which nginx sends only on TCP listeners.
	if !found || weighted.Weight == 0 || err != nil || backend.ProxyProtocol != 0 {
		return r.locations.number(fixedLocation(body+"return 503;"), name), ""
	}
	// nginx sets the hash key for a whole upstream. So a route with its own hash key needs its own upstream for the
	// backend.
	upstreamID := weighted.Name
	hashKey := r.hashKey(backend)
	routeHashKey := ""
	for _, each := range route.Filters {
		if each.HashBy != nil && routeHashKey == "" {
			routeHashKey = expand(each.HashBy.Key)
		} else if each.Affinity != nil {
			routeHashKey, _ = r.affinity(name, each.Affinity)
		}
	}
	if routeHashKey != "" {
		// The upstream's name must stay the same when other routes change, since a new upstream costs a second reload.
		// So the name cannot come from routeHashKey, whose variables are renumbered then.
		upstreamID = weighted.Name + "\n" + hashKeyID(route)
		hashKey = quote(routeHashKey)
		backend.Balance = routing.ConsistentHash
	}
	upstream = r.upstream(&r.declared, "http", upstreamID, backend, hashKey)
	// afterScheme follows "http" or "grpc" in the URL, so a leading "s" makes that "https" or "grpcs".
	afterScheme := "://${upstream}"
	if backend.TLS != nil {
		afterScheme = "s" + afterScheme
	}
	var text string
	for _, requestKind := range []string{"plain", "events", "upgrade", "grpc"} {
		idle := time.Hour
		version := "1.1"
		if requestKind == "plain" {
			idle = time.Minute
		}
		if backend.HTTP2 && requestKind != "upgrade" {
			version = "2"
		}
		idle = max(cmp.Or(route.IdleTimeout, idle), time.Millisecond)
		action := tlsDirectives + timeoutsAndRetries(route, idle)
		if backend.HTTP2 && requestKind == "grpc" {
			// A failed gRPC call is answered with a single HEADERS frame. The proxy module splits that frame, which
			// clients take for a broken stream, so use the gRPC module. grpc_pass takes no path and sends nginx's
			// current URI, so the URI is rewritten first.
			action = forGRPC(body+action) + "rewrite ^ " + quote(path) + " break;\ngrpc_pass " + quote("grpc"+afterScheme)
		} else {
			action = "\n" + body + action + responseRewrites(route) +
				"proxy_http_version " + version + ";\nproxy_pass " + quote("http"+afterScheme+path+"${query}")
		}
		text += fmt.Sprintf("location = /%s/%s {%s;\n}\n", namePlaceholder, requestKind, action)
	}
	return r.locations.number(text, name), upstream
}

// filters returns the directives for a route's filters, and the variable with the path to send to the backend.
func (r *renderer) filters(name string, route routing.Route) (text, path string, err error) {
	for _, denied := range r.denialVariables(route) {
		text += "if (" + bare(denied) + ") { return 403; }\n"
	}
	path = "${path}"
	var requests, responses []*routing.HeaderChanges
	var requestSettings, responseSettings []headerSetting
	for _, each := range route.Filters {
		switch {
		case each.Redirect != nil:
			text += r.redirect(name, route, each.Redirect, path)
		case each.CORS != nil:
			preflight, settings := r.cors(name, each.CORS)
			text += preflight
			responseSettings = append(responseSettings, settings...)
		case each.Authentication != nil && each.Authentication.Basic != nil:
			text += r.basicAuth(each.Authentication.Basic)
			requests = append(requests, &routing.HeaderChanges{Remove: []string{"Authorization"}})
		case each.Rewrite != nil:
			var refusal string
			refusal, path, err = r.rewrite(name, route, each.Rewrite, path)
			if err != nil {
				return "", "", err
			}
			text += refusal
		case each.TemplatedHeaders != nil:
			requestSettings = append(requestSettings, r.templatedSettings(name, each.TemplatedHeaders.Request, "http_")...)
			responseSettings = append(responseSettings, r.templatedSettings(name, each.TemplatedHeaders.Response, "upstream_http_")...)
		case each.RateLimit != nil:
			text += r.rateLimit(name, each.RateLimit)
		case each.Affinity != nil:
			_, cookie := r.affinity(name, each.Affinity)
			responseSettings = append(responseSettings, cookie)
		case each.BodyLimit != nil:
			text += fmt.Sprintf("client_max_body_size %d;\n", max(each.BodyLimit.Bytes, 1)) // To nginx, zero is no limit.
		case each.ReplacePrefix != nil:
			text += refuseHiddenDots // A backend could follow a disguised ".." out of the new prefix.
			path = r.replacePrefix(name, route, each.ReplacePrefix, path)
		case each.ReplacePath != nil:
			path = r.replacePath(name, each.ReplacePath)
		case each.RequestHeaders != nil:
			requests = append(requests, each.RequestHeaders)
			requestSettings = append(requestSettings, appendSettings(each.RequestHeaders)...)
		case each.ResponseHeaders != nil:
			responses = append(responses, each.ResponseHeaders)
			responseSettings = append(responseSettings, appendSettings(each.ResponseHeaders)...)
		case each.SourceRanges != nil, each.DenyRanges != nil, each.ResponseRewrite != nil, each.Role() == routing.Delivery:
			// Source ranges are applied above. Response rewrites and the delivery filters, such as timeouts, retries and
			// canaries, are applied by declareLocations and withCanary.
		default:
			return "", "", fmt.Errorf("provider nginx cannot apply filter %s; use another provider", each)
		}
	}
	if len(requests)+len(requestSettings) > 0 {
		text += r.requestHeaders(requests, requestSettings) + "\n"
	}
	if len(responses)+len(responseSettings) > 0 {
		text += r.responseHeaders(responses, responseSettings) + "\n"
	}
	return text, path, nil
}
