package contract

import (
	"fmt"

	"github.com/berth-lb/berth/internal/base/secret"
	"github.com/berth-lb/berth/internal/routing"
)

// AnnotatedRoutes returns routes that put text in each field of the annotation filters, for a renderer's fuzzer.
// Each route has its own host, so a closed route cannot hide another.
func AnnotatedRoutes(text, backend string) []routing.Route {
	literal := routing.Literal(text)
	named := func(variable routing.Variable) routing.Template {
		return routing.Template{{Variable: variable, Name: text}}
	}
	headers := func(header routing.TemplatedHeader) routing.Filter {
		both := []routing.TemplatedHeader{header}
		return routing.Filter{TemplatedHeaders: &routing.TemplatedHeaders{Request: both, Response: both}}
	}
	login := func(realm, user string) routing.Filter {
		return routing.Filter{
			Authentication: &routing.Authentication{Basic: &routing.BasicAuth{Realm: realm, Users: map[string]secret.Bytes{user: []byte(sha1Hash)}}},
		}
	}
	change := &routing.Replacement{From: literal, To: literal}
	var routes []routing.Route
	add := func(path routing.PathMatch, filter routing.Filter) {
		routes = append(routes, routing.Route{
			Host:     fmt.Sprintf("text%d.test", len(routes)),
			Path:     path,
			Backends: to(backend),
			Filters:  []routing.Filter{filter},
		})
	}
	for _, kind := range []routing.PathType{routing.PathBegins, routing.PathRegex} {
		add(routing.PathMatch{Type: kind, Value: "/" + text}, allow(insider))
	}
	for _, filter := range []routing.Filter{
		{Rewrite: &routing.Rewrite{Pattern: text, To: template("/a/|capture_:1|")}},
		{Rewrite: &routing.Rewrite{To: routing.Literal("/" + text)}},
		{Redirect: &routing.Redirect{Status: 302, Location: routing.Literal("https://a.test/" + text), OnlyPath: "/" + text}},
		headers(routing.TemplatedHeader{Name: "X-A", Value: literal, OnlySecure: true}),
		headers(routing.TemplatedHeader{Name: "X-A", Value: literal, Append: true}),
		headers(routing.TemplatedHeader{Name: text, Value: routing.Literal("a"), IfAbsent: true}),
		headers(routing.TemplatedHeader{Name: "X-A", Value: named(routing.VarHeader)}),
		headers(routing.TemplatedHeader{Name: "X-A", Value: named(routing.VarCookie)}),
		login(text, "user"), login("realm", text),
		{CORS: &routing.CORS{IngressNginx: true, Origins: []string{"https://" + text}}},
		{
			CORS: &routing.CORS{
				IngressNginx: true,
				Origins:      []string{"*"},
				Methods:      []string{text},
				Headers:      []string{text},
				Expose:       []string{text},
			},
		},
		{ResponseRewrite: &routing.ResponseRewrite{Location: change, CookieDomain: change, CookiePath: change}},
		{Affinity: &routing.Affinity{Cookie: text, Path: text, Domain: text, SameSite: text}},
		{HashBy: &routing.HashBy{Key: literal}},
		{HashBy: &routing.HashBy{Key: named(routing.VarArgument)}},
		{Canary: &routing.Canary{Backend: backend, Header: text}},
		{Canary: &routing.Canary{Backend: backend, Header: "X-A", HeaderValue: text, Cookie: text, Weight: 1, Total: 2}},
		{RateLimit: &routing.RateLimit{Zone: text, PerSecond: 1, Concurrent: 1}},
	} {
		add(prefix("/p"), filter)
	}
	return routes
}
