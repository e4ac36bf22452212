package nginx

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/routing/filter"
)

// routing declares the way from a request to its $route, from there to a $share of the
// route's backends, and from that to its $upstream and the $place whose locations serve it.
func (r *renderer) routing() {
	names, numbers := slices.Sorted(maps.Keys(r.table.Routes)), map[string]int{}
	names = slices.DeleteFunc(names, func(name string) bool { return r.table.Routes[name].Path.Type == routing.PathStream })
	var shares, places, upstreams, keys, sources lines
	for number, name := range names {
		numbers[name] = number
		route := r.table.Routes[name]
		backends := slices.DeleteFunc(slices.Clone(route.Backends), func(b routing.WeightedBackend) bool { return b.Weight == 0 })
		if err := r.check(name, route); err != nil {
			r.closed[name], backends = err, nil
			route.Filters = slices.DeleteFunc(slices.Clone(route.Filters), func(f routing.Filter) bool { return f.SourceRanges == nil })
		}
		if len(backends) == 0 {
			backends = []routing.WeightedBackend{{}}
		}
		backends, index := r.withCanary(name, route, backends)
		for i, backend := range backends {
			place, upstream := r.place(name, route, backend)
			places.add(fmt.Sprintf("%d.%d %d;", number, i, place))
			upstreams.add(fmt.Sprintf("%d.%d %s;", number, i, quote(upstream)))
		}
		shares.add(fmt.Sprintf("%d %s;", number, quote(fmt.Sprint(number, ".", index))))
		keys.add(fmt.Sprintf("%d %s;", number, literal(clip(route.Key()))))
		sources.add(fmt.Sprintf("%d %s;", number, literal(clip(route.Source.String()))))
	}
	declare := func(variables, otherwise string, entries lines) {
		r.add("map " + variables + " {\ndefault " + otherwise + ";")
		r.join(entries)
		r.add("}")
	}
	places.add(fmt.Sprintf("closed %d;", r.places.number(answering("return 503;"), "")))
	places.add(fmt.Sprintf("long %d;", r.places.number(answering("return 414;"), "")))
	declare("$route $share", "$route", shares)
	declare("$share $place", "none", places)
	declare("$share $upstream", `""`, upstreams)
	if r.table.AccessLog {
		declare("$route $route_key", `""`, keys)
		declare("$route $route_source", `""`, sources)
	}
	r.matchPorts(numbers, r.looseGuards(names))
}

func clip(text string) string { return strings.ToValidUTF8(text[:min(len(text), 400)], "") }

// check says why a route must be closed.
func (r *renderer) check(name string, route routing.Route) error {
	if r.rejected[name] {
		return errors.New("nginx rejects it")
	}
	if err := r.capabilities.Check(route, r.table); err != nil {
		return err
	}
	if _, err := filter.Compile(route); err != nil {
		return err
	}
	if route.Host != "" && !validHost(route.Host) {
		return fmt.Errorf("its host is not a DNS name; write one such as shop.example.com in place of %.80q", route.Host)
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

// split picks one of the backends at random, by weight. nginx counts in hundredths of a percent.
func (r *renderer) split(route string, backends []routing.WeightedBackend) string {
	if len(backends) == 1 {
		return "0"
	}
	var total uint64
	heaviest := 0
	for i, backend := range backends {
		if total += uint64(backend.Weight); backend.Weight > backends[heaviest].Weight {
			heaviest = i
		}
	}
	body := ""
	for i, backend := range backends {
		if part := max(1, uint64(backend.Weight)*10000/total); i != heaviest {
			body += fmt.Sprintf("%d.%02d%% %d;\n", part/100, part%100, i)
		}
	}
	return r.variable(route, "split_clients", "$request_id", fmt.Sprintf("%s* %d;", body, heaviest))
}

func answering(body string) string { return "location /" + unnamed + "/ {\n" + body + "\n}" }

// place declares the locations for one of a route's backends.
func (r *renderer) place(name string, route routing.Route, share routing.WeightedBackend) (number int, upstream string) {
	body, path, err := r.filters(name, route)
	if err != nil {
		r.closed[name] = err
		return r.places.number(answering("return 503;"), name), ""
	}
	backend, found := r.table.Backends[share.Name]
	secured, err := r.backendTLS(backend.TLS)
	if err != nil {
		r.closed[name] = fmt.Errorf("backend %s: %w", share.Name, err)
	}
	if !found || share.Weight == 0 || err != nil || backend.ProxyProtocol != 0 {
		return r.places.number(answering(body+"return 503;"), name), ""
	}
	variant, key, own := share.Name, r.hashKey(backend), ""
	for _, each := range route.Filters {
		if each.HashBy != nil && own == "" {
			own = expand(each.HashBy.Key)
		} else if each.Affinity != nil {
			own, _ = r.affinity(name, each.Affinity)
		}
	}
	if own != "" {
		// Named for the route's own text, since the numbers of variables change with other routes.
		variant, key, backend.Balance = share.Name+"\n"+keyText(route), quote(own), routing.ConsistentHash
	}
	upstream = r.upstream(&r.declared, "http", variant, backend, key)
	scheme := "://${upstream}"
	if backend.TLS != nil {
		scheme = "s" + scheme
	}
	var text string
	for _, manner := range []string{"plain", "events", "upgrade", "grpc"} {
		idle, version := time.Hour, "1.1"
		if manner == "plain" {
			idle = time.Minute
		}
		if backend.HTTP2 && manner != "upgrade" {
			version = "2"
		}
		idle = max(cmp.Or(route.IdleTimeout, idle), time.Millisecond)
		action := secured + delivery(route, idle)
		if backend.HTTP2 && manner == "grpc" {
			// Only the gRPC module keeps a failed call's answer in one frame. It sends nginx's own path.
			action = forGRPC(body+action) + "rewrite ^ " + quote(path) + " break;\ngrpc_pass " + quote("grpc"+scheme)
		} else {
			action = "\n" + body + action + responseRewrites(route) + "proxy_http_version " + version + ";\nproxy_pass " + quote("http"+scheme+path+"${query}")
		}
		text += fmt.Sprintf("location = /%s/%s {%s;\n}\n", unnamed, manner, action)
	}
	return r.places.number(text, name), upstream
}

// filters gives a route's directives, and the variable with the path to send.
func (r *renderer) filters(name string, route routing.Route) (text, path string, err error) {
	for _, outside := range r.guards(route) {
		text += "if (" + bare(outside) + ") { return 403; }\n"
	}
	path = "${path}"
	var requests, responses []*routing.HeaderChanges
	var inward, outward []setting
	for _, each := range route.Filters {
		switch {
		case each.Redirect != nil:
			text += r.redirect(name, route, each.Redirect, path)
		case each.CORS != nil:
			preflight, settings := r.cors(name, each.CORS)
			text, outward = text+preflight, append(outward, settings...)
		case each.Authentication != nil && each.Authentication.Basic != nil:
			text += r.basicAuth(each.Authentication.Basic)
			requests = append(requests, &routing.HeaderChanges{Remove: []string{"Authorization"}})
		case each.Rewrite != nil:
			var refusal string
			if refusal, path, err = r.rewrite(name, route, each.Rewrite, path); err != nil {
				return "", "", err
			}
			text += refusal
		case each.TemplatedHeaders != nil:
			inward = append(inward, r.templated(name, each.TemplatedHeaders.Request, "http_")...)
			outward = append(outward, r.templated(name, each.TemplatedHeaders.Response, "upstream_http_")...)
		case each.RateLimit != nil:
			text += r.rateLimit(name, each.RateLimit)
		case each.Affinity != nil:
			_, cookie := r.affinity(name, each.Affinity)
			outward = append(outward, cookie)
		case each.BodyLimit != nil:
			text += fmt.Sprintf("client_max_body_size %d;\n", max(each.BodyLimit.Bytes, 1)) // To nginx, zero is no limit.
		case each.ReplacePrefix != nil:
			text, path = text+refuseHiddenDots, r.replacePrefix(name, route, each.ReplacePrefix, path)
		case each.ReplacePath != nil:
			path = r.replacePath(name, each.ReplacePath)
		case each.RequestHeaders != nil:
			requests, inward = append(requests, each.RequestHeaders), append(inward, added(each.RequestHeaders)...)
		case each.ResponseHeaders != nil:
			responses, outward = append(responses, each.ResponseHeaders), append(outward, added(each.ResponseHeaders)...)
		case each.SourceRanges != nil, each.DenyRanges != nil, each.ResponseRewrite != nil, each.Role() == routing.Delivery:
			// The guards above and place apply these.
		default:
			return "", "", fmt.Errorf("provider nginx cannot apply filter %s; use another provider", each)
		}
	}
	if len(requests)+len(inward) > 0 {
		text += r.requestHeaders(requests, inward) + "\n"
	}
	if len(responses)+len(outward) > 0 {
		text += r.responseHeaders(responses, outward) + "\n"
	}
	return text, path, nil
}
