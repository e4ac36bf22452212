package provider

import (
	"bytes"
	"errors"
	"regexp"
	"slices"
	"strings"

	"github.com/berth-lb/berth/internal/routing"
)

// A route that needs one of these, which come of ingress-nginx's annotations, is closed without it.
const (
	BeginsPaths        Feature = "paths that match by their first bytes"
	RegexPaths         Feature = "regular expressions as paths"
	WidePatterns       Feature = "such paths on wildcard hosts or on every host"
	IntricatePatterns  Feature = "intricate regular expressions"
	Rewrite            Feature = "path rewrites"
	RewriteVariables   Feature = "rewrites with a query, variables or unusual characters"
	Redirect           Feature = "redirects to a URL"
	RequestTemplates   Feature = "request headers with variables or conditions"
	RareVariables      Feature = "rare variables in redirects and headers"
	DenyRanges         Feature = "denied ranges"
	BasicAuth          Feature = "basic authentication"
	Bcrypt             Feature = "bcrypt password hashes"
	RareHashes         Feature = "password hashes other than apr1, SHA-1 and bcrypt"
	ExternalAuth       Feature = "external authentication"
	AnyAuth            Feature = "admission by any one of several checks"
	ClientCertificates Feature = "client certificates"
	BackendCertificate Feature = "certificates to show to backends"
	BackendHandshake   Feature = "chain depth or hidden server name for backends"
	BackendRoots       Feature = "public CAs for backends"
	BackendCiphers     Feature = "TLS versions and ciphers for backends"
)

// These only tune delivery, so a route is served without the one that its provider lacks.
const (
	BodyLimit         Feature = "body size limits"
	Timeouts          Feature = "connect, read and send timeouts"
	CORS              Feature = "CORS"
	ResponseTemplates Feature = "response headers with variables or conditions"
	ResponseRewrite   Feature = "rewrites of Location and cookies"
	ResponsePatterns  Feature = "rewrites of responses by expression or rare variable"
	HashOptions       Feature = "hashing to subsets or by rare variables"
	AffinityOptions   Feature = "affinity that is persistent, fails over, or suits old browsers"
	CanaryPatterns    Feature = "canaries by expression or unusual header"
	RedirectOptions   Feature = "HTTPS redirects that drop a slash or spare ACME"
	Affinity          Feature = "cookie affinity"
	HashTemplate      Feature = "hashing by a route's own key"
	Canary            Feature = "canaries"
	RateLimit         Feature = "rate limits"
	Retries           Feature = "retry rules"
	BufferRequest     Feature = "request buffering"
	Throttle          Feature = "response throttling"
	Mirror            Feature = "mirroring"
	ErrorPages        Feature = "custom error pages"
	Dialect           Feature = "HTTP/1.0 or a fixed Connection header to backends"
	Ciphers           Feature = "ciphers by host"
	RouteAccessLog    Feature = "access log by route"
)

const unbuilt = "Berth does not program it"

func decisive() []Feature {
	return []Feature{
		BeginsPaths, RegexPaths, WidePatterns, IntricatePatterns, Rewrite, RewriteVariables, Redirect, RequestTemplates, RareVariables,
		DenyRanges, BasicAuth, Bcrypt, RareHashes, ExternalAuth, AnyAuth, ClientCertificates, BackendCertificate, BackendHandshake, BackendRoots, BackendCiphers,
	}
}

func tuning() []Feature {
	return []Feature{
		BodyLimit, Timeouts, CORS, ResponseTemplates, ResponseRewrite, ResponsePatterns, RedirectOptions, Affinity, AffinityOptions, HashTemplate, HashOptions, Canary, CanaryPatterns, RateLimit,
		Retries, BufferRequest, Throttle, Mirror, ErrorPages, Dialect, Ciphers, RouteAccessLog,
	}
}

// Tunes says that a route is served without the feature, where it is lacked.
func (f Feature) Tunes() bool {
	return slices.Contains(tuning(), f) || slices.Contains(gatewayTuning(), f)
}

// taking has a provider lack every feature of the annotations and of Gateways but these, so that a new one is never ignored.
func (p Provider) taking(taken ...Feature) Provider {
	for _, feature := range slices.Concat(decisive(), tuning(), gatewayDecisive(), gatewayTuning(), gatewayNear(), []Feature{IngressNginx}) {
		if p.Has(feature) && !slices.Contains(taken, feature) {
			p.Lacks[feature] = unbuilt
		}
	}
	return p
}

// Check says why an engine must close a route that Restrict would not have let through as it is.
func (p Provider) Check(route routing.Route, table *routing.Table) error {
	needs := slices.Concat(pathNeeds(route), gatewayNeeds(route, table))
	for _, filter := range route.Filters {
		needs = append(needs, annotationNeeds(filter)...)
	}
	for _, share := range route.Backends {
		needs = append(needs, backendTLSNeeds(table.Backends[share.Name].TLS)...)
	}
	if i := slices.IndexFunc(needs, func(f Feature) bool { return !p.Has(f) }); i >= 0 {
		return errors.New(p.Explain(needs[i]))
	}
	return nil
}

// needed lists the features whose condition holds, in the order of the docs.
func needed(conditions map[Feature]bool) []Feature {
	return slices.DeleteFunc(slices.Concat(decisive(), tuning(), gatewayDecisive(), gatewayTuning()), func(f Feature) bool { return !conditions[f] })
}

func annotationNeeds(f routing.Filter) []Feature {
	if f.SourceRanges != nil || f.ReplacePrefix != nil || f.RequestHeaders != nil || f.ResponseHeaders != nil {
		return nil
	}
	needs := needed(map[Feature]bool{
		Rewrite: f.Rewrite != nil, Redirect: f.Redirect != nil, DenyRanges: f.DenyRanges != nil, ClientCertificates: f.ClientCertificate != nil,
		BodyLimit: f.BodyLimit != nil, Timeouts: f.Timeouts != nil, CORS: f.CORS != nil, ResponseRewrite: f.ResponseRewrite != nil,
		Affinity: f.Affinity != nil, HashTemplate: f.HashBy != nil, Canary: f.Canary != nil, RateLimit: f.RateLimit != nil,
		Retries: f.Retries != nil, BufferRequest: f.BufferRequest != nil, Throttle: f.Throttle != nil, Mirror: f.Mirror != nil,
		ErrorPages: f.ErrorPages != nil, Dialect: f.Dialect != nil, Ciphers: f.Ciphers != nil, RouteAccessLog: f.AccessLog != nil,
		CORSPolicies: f.CORSPolicy != nil, Deadlines: f.Deadlines != nil, RetryOptions: f.Retries != nil && (f.Retries.SameEndpoint || f.Retries.Backoff != 0),
		RedirectOptions:   f.HTTPSRedirect != nil && (f.HTTPSRedirect.StripSlash || f.HTTPSRedirect.SpareSolver),
		RequestTemplates:  f.TemplatedHeaders != nil && len(f.TemplatedHeaders.Request) > 0,
		ResponseTemplates: f.TemplatedHeaders != nil && len(f.TemplatedHeaders.Response) > 0,
	})
	switch {
	case f.Authentication != nil:
		return authenticationNeeds(f.Authentication)
	case f.Rewrite != nil:
		return append(needs, needed(map[Feature]bool{IntricatePatterns: intricate(f.Rewrite.Pattern), RewriteVariables: !isPathTemplate(f.Rewrite.To)})...)
	case f.Affinity != nil && *f.Affinity != plainAffinity(*f.Affinity):
		return append(needs, AffinityOptions)
	case f.Canary != nil && (f.Canary.HeaderPattern != "" && f.Canary.HeaderValue == "" || !isPlain(f.Canary.Header, "-")):
		return append(needs, CanaryPatterns)
	case f.HashBy != nil && (f.HashBy.Subset != 0 || hasRare(f.HashBy.Key)):
		return append(needs, HashOptions)
	case f.ResponseRewrite != nil:
		for _, each := range []*routing.Replacement{f.ResponseRewrite.Location, f.ResponseRewrite.CookieDomain, f.ResponseRewrite.CookiePath} {
			if each != nil && (each.Pattern != "" || hasRare(each.From) || hasRare(each.To)) {
				return append(needs, ResponsePatterns)
			}
		}
	case f.Redirect != nil && (hasRare(f.Redirect.Location) || steerable(f.Redirect.Location)):
		return append(needs, RareVariables)
	case f.TemplatedHeaders != nil:
		for _, header := range slices.Concat(f.TemplatedHeaders.Request, f.TemplatedHeaders.Response) {
			if hasRare(header.Value) {
				needs = append(needs, RareVariables)
			}
			if len(header.Name) > longName || len(header.Value.String()) > longValue {
				needs = append(needs, LongHeaders)
			}
		}
	}
	return needs
}

// plainAffinity has none of the options. Its lifetime is in MaxAge, which every browser prefers to Expires.
func plainAffinity(affinity routing.Affinity) routing.Affinity {
	affinity.Persistent, affinity.ChangeOnFailure, affinity.ConditionalSameSite = false, false, false
	if affinity.MaxAge == 0 {
		affinity.MaxAge = affinity.Expires
	}
	return affinity
}

func authenticationNeeds(auth *routing.Authentication) []Feature {
	bcrypt, rare := false, false
	if auth.Basic != nil {
		for _, hash := range auth.Basic.Users {
			crypted := regexp.MustCompile(`^\$2[aby]\$`).Match(hash)
			bcrypt, rare = bcrypt || crypted, rare || !crypted && !bytes.HasPrefix(hash, []byte("$apr1$")) && !bytes.HasPrefix(hash, []byte("{SHA}"))
		}
	}
	alone := (auth.Basic == nil) != (auth.External == nil) && len(auth.Ranges) == 0
	return needed(map[Feature]bool{BasicAuth: auth.Basic != nil, Bcrypt: bcrypt, RareHashes: rare, ExternalAuth: auth.External != nil, AnyAuth: auth.Any && !alone})
}

func backendTLSNeeds(settings *routing.BackendTLS) []Feature {
	if settings == nil {
		return nil
	}
	return needed(map[Feature]bool{
		BackendCertificate: len(settings.Chain)+len(settings.Key) > 0,
		BackendHandshake:   settings.NoSNI || settings.Depth != 0,
		BackendNames:       len(settings.DNSNames)+len(settings.URIs) > 0,
		BackendRoots:       settings.PublicRoots && len(settings.CA) == 0,
		BackendCiphers:     settings.MinVersion != 0 || settings.MaxVersion != 0 || len(settings.Suites) > 0,
	})
}

func isPattern(path routing.PathMatch) bool {
	return path.Type == routing.PathBegins || path.Type == routing.PathRegex
}

func pathNeeds(route routing.Route) []Feature {
	if !isPattern(route.Path) {
		return nil
	}
	regex := route.Path.Type == routing.PathRegex
	return needed(map[Feature]bool{
		BeginsPaths: !regex, RegexPaths: regex, IntricatePatterns: regex && intricate(route.Path.Value),
		WidePatterns: route.Host == "" || strings.HasPrefix(route.Host, "*"),
	})
}

// intricate is true of an expression that cannot be restated for a path that is still escaped, or would then be too long.
func intricate(pattern string) bool {
	const mostBytes, mostClasses = 120, 10
	return len(pattern) > mostBytes || regexp.MustCompile(`[^ -~]|%|\\[xpPbB0-7]|\(\?[^:]`).MatchString(pattern) ||
		len(regexp.MustCompile(`\\[dDsSwW]|[.\[]`).FindAllString(strings.ReplaceAll(pattern, `\.`, ""), -1)) > mostClasses
}

// isPathTemplate is true of an absolute path of plain text and captures.
func isPathTemplate(to routing.Template) bool {
	return len(to) > 0 && strings.HasPrefix(to[0].Text, "/") && len(to.String()) <= longPath && !slices.ContainsFunc(to, func(part routing.Part) bool {
		return !isPlain(part.Text, inPaths) || routing.HidesDots(part.Text) || part.Variable != "" && (part.Variable != routing.VarCapture || part.Name == "0")
	})
}

// steerable is true of a URL that a client could turn to another site, unless its variables are escaped.
func steerable(url routing.Template) bool {
	start := len(url) > 1 && url[0].Variable != routing.VarScheme && len(url[0].Text) < 2
	return start || len(url) == 1 && url[0].Variable != "" || slices.ContainsFunc(url, func(part routing.Part) bool { return part.Name != "" })
}

func hasRare(template routing.Template) bool {
	common := []routing.Variable{
		"", routing.VarScheme, routing.VarHost, routing.VarHTTPHost, routing.VarPort, routing.VarMethod, routing.VarURI,
		routing.VarQuery, routing.VarQueryMark, routing.VarClient,
	}
	return slices.ContainsFunc(template, func(part routing.Part) bool {
		header := part.Variable == routing.VarHeader && isPlain(part.Name, inNames)
		named := (part.Variable == routing.VarCookie || part.Variable == routing.VarArgument) && isPlain(part.Name, "_")
		if header || named {
			return part.Name == "" || len(part.Name) > longName
		}
		return part.Name != "" || !slices.Contains(common, part.Variable)
	})
}
