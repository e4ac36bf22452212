package capability

import (
	"bytes"
	"regexp"
	"slices"
	"strings"

	"github.com/berth-lb/berth/internal/routing"
)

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
	case f.Canary != nil && (f.Canary.HeaderPattern != "" && f.Canary.HeaderValue == "" || !IsPlain(f.Canary.Header, "-")):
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

// IsPattern is true of the paths that ingress-nginx's annotations bring: a beginning or a regular expression.
func IsPattern(path routing.PathMatch) bool {
	return path.Type == routing.PathBegins || path.Type == routing.PathRegex
}

func pathNeeds(route routing.Route) []Feature {
	if !IsPattern(route.Path) {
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
		return !IsPlain(part.Text, inPaths) || routing.HidesDots(part.Text) || part.Variable != "" && (part.Variable != routing.VarCapture || part.Name == "0")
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
		header := part.Variable == routing.VarHeader && IsPlain(part.Name, inNames)
		named := (part.Variable == routing.VarCookie || part.Variable == routing.VarArgument) && IsPlain(part.Name, "_")
		if header || named {
			return part.Name == "" || len(part.Name) > longName
		}
		return part.Name != "" || !slices.Contains(common, part.Variable)
	})
}
