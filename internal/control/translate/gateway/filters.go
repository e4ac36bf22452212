package gateway

import (
	"cmp"
	"errors"
	"math"
	"net/url"
	"slices"
	"strings"
	"time"

	"k8s.io/utils/ptr"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/routing"
)

// This file converts Gateway API's filters to the filters of a route table. A filter that cannot be applied closes its
// rule. The only exception is a mirror whose backend cannot be resolved.

// errUnresolved closes a rule whose filter has a reference that cannot be resolved.
// The condition ResolvedRefs shows the cause, so the rule is not also reported as invalid.
var errUnresolved = errors.New("a filter's reference is not resolved")

// readFilters converts the filters of a rule or a backend. It returns an error if any filter cannot be applied.
// Skipping such a filter would be unsafe, because the filter may restrict access.
func (r *ruleSet) readFilters(specs []gatewayv1.HTTPRouteFilter) (filters []routing.Filter, err error) {
	for _, spec := range specs {
		added, failure := r.readFilter(spec)
		filters = append(filters, added...)
		err = cmp.Or(err, failure)
	}
	return filters, err
}

// readFilter converts one Gateway API filter to zero or more of the table's filters.
func (r *ruleSet) readFilter(spec gatewayv1.HTTPRouteFilter) ([]routing.Filter, error) {
	kind := spec.Type
	switch {
	case kind == gatewayv1.HTTPRouteFilterRequestHeaderModifier && spec.RequestHeaderModifier != nil:
		changes, err := headerChanges(spec.RequestHeaderModifier)
		return []routing.Filter{{RequestHeaders: changes}}, err
	case kind == gatewayv1.HTTPRouteFilterResponseHeaderModifier && spec.ResponseHeaderModifier != nil:
		changes, err := headerChanges(spec.ResponseHeaderModifier)
		return []routing.Filter{{ResponseHeaders: changes}}, err
	case kind == gatewayv1.HTTPRouteFilterRequestRedirect && spec.RequestRedirect != nil:
		return r.redirect(spec.RequestRedirect)
	case kind == gatewayv1.HTTPRouteFilterURLRewrite && spec.URLRewrite != nil:
		return rewrite(spec.URLRewrite)
	case kind == gatewayv1.HTTPRouteFilterRequestMirror && spec.RequestMirror != nil:
		return r.mirror(spec.RequestMirror), nil
	case kind == gatewayv1.HTTPRouteFilterCORS && spec.CORS != nil:
		return cors(spec.CORS)
	case kind == gatewayv1.HTTPRouteFilterExtensionRef && spec.ExtensionRef != nil:
		unsupported := fault.New(gatewayv1.RouteReasonInvalidKind,
			"the filter %q is of kind %q, but Berth supports no ExtensionRef filters, so the rule's requests get an error",
			spec.ExtensionRef.Name, spec.ExtensionRef.Kind).
			WithRemedy("remove the filter")
		r.unresolved = cmp.Or(r.unresolved, unsupported)
		return nil, errUnresolved
	}
	return nil, fault.Errorf("a filter of type %.64q is not supported, or lacks its settings", spec.Type).
		WithRemedy("add the filter's settings, or remove the filter")
}

// headerChanges checks and converts a filter that changes the headers of a request or a response.
func headerChanges(spec *gatewayv1.HTTPHeaderFilter) (_ *routing.HeaderChanges, err error) {
	read := func(headers []gatewayv1.HTTPHeader) (list []routing.Header) {
		for _, header := range headers {
			name := string(header.Name)
			err = cmp.Or(err, routing.CheckHeader(name, header.Value))
			// If a name is repeated, only its first value counts.
			if !hasHeader(list, name) {
				list = append(list, routing.Header{Name: name, Value: header.Value})
			}
		}
		return list
	}
	changes := &routing.HeaderChanges{Remove: spec.Remove, Set: read(spec.Set), Add: read(spec.Add)}
	for _, name := range spec.Remove {
		err = cmp.Or(err, routing.CheckHeader(name, ""))
	}
	if hasHeader(changes.Add, "host") {
		err = cmp.Or[error](err, fault.Errorf("a filter adds a Host header, but there can be only one").
			WithRemedy("move the header from add to set, or use a URLRewrite"))
	}
	return changes, err
}

func hasHeader(headers []routing.Header, name string) bool {
	return slices.ContainsFunc(headers, func(header routing.Header) bool { return strings.EqualFold(header.Name, name) })
}

// redirect checks and converts a RequestRedirect filter. If the filter names a scheme, the default port is that scheme's.
// Otherwise the scheme and the default port are the listener's.
func (r *ruleSet) redirect(spec *gatewayv1.HTTPRequestRedirectFilter) ([]routing.Filter, error) {
	redirect := routing.Redirect{Status: ptr.Deref(spec.StatusCode, 302), Scheme: "http", Port: 80, Host: string(ptr.Deref(spec.Hostname, ""))}
	switch {
	case spec.Scheme != nil:
		redirect.Scheme = *spec.Scheme
		if redirect.Scheme == "https" {
			redirect.Port = 443
		}
	case r.listener != nil:
		redirect.Scheme = strings.ToLower(string(r.listener.Protocol))
		redirect.Port = r.listener.balancerPort.Number
	}
	port := ptr.Deref(spec.Port, int32(redirect.Port))
	var err error
	redirect.Path, redirect.Prefix, err = pathChange(spec.Path)
	switch {
	case !slices.Contains([]int{301, 302, 303, 307, 308}, redirect.Status):
		err = fault.Errorf("the redirect has statusCode %d", redirect.Status).WithRemedy("write 301, 302, 303, 307 or 308")
	case redirect.Scheme != "http" && redirect.Scheme != "https":
		err = fault.Errorf("the redirect has scheme %.64q", redirect.Scheme).WithRemedy("write http or https")
	case port < 1 || port > math.MaxUint16:
		err = fault.Errorf("the redirect has port %d", port).WithRemedy("write a port from 1 to 65535")
	default:
		redirect.Port = uint16(port)
		err = cmp.Or(err, checkHostname(redirect.Host))
	}
	return []routing.Filter{{Redirect: &redirect}}, err
}

// rewrite checks and converts a URLRewrite filter. It returns one filter for the new host and one for the new path.
func rewrite(spec *gatewayv1.HTTPURLRewriteFilter) (filters []routing.Filter, _ error) {
	host := string(ptr.Deref(spec.Hostname, ""))
	if host != "" {
		setHost := &routing.HeaderChanges{Set: []routing.Header{{Name: "Host", Value: host}}}
		filters = append(filters, routing.Filter{RequestHeaders: setHost})
	}
	path, prefix, err := pathChange(spec.Path)
	if path != nil || prefix != nil {
		filters = append(filters, routing.Filter{ReplacePath: path, ReplacePrefix: prefix})
	}
	return filters, cmp.Or(err, checkHostname(host))
}

// checkHostname returns an error unless host is empty or a DNS name with no wildcard.
func checkHostname(host string) error {
	if host != "" && (!isHost(host) || host[0] == '*') {
		return fault.Errorf("hostname %.300q is not a DNS name", host).WithRemedy("write it like shop.example.com")
	}
	return nil
}

// pathChange converts the path of a redirect or a rewrite. At most one of the two changes that it returns is set.
func pathChange(spec *gatewayv1.HTTPPathModifier) (*routing.ReplacePath, *routing.ReplacePrefix, error) {
	switch {
	case spec == nil:
		return nil, nil, nil
	case spec.Type == gatewayv1.FullPathHTTPPathModifier && spec.ReplaceFullPath != nil:
		with, err := escapedPath(*spec.ReplaceFullPath)
		return &routing.ReplacePath{With: with}, nil, err
	case spec.Type == gatewayv1.PrefixMatchHTTPPathModifier && spec.ReplacePrefixMatch != nil:
		// A trailing slash in the new prefix is ignored. Both /xyz and /xyz/ turn the matched path /foo into /xyz.
		with, err := escapedPath(strings.TrimRight(*spec.ReplacePrefixMatch, "/"))
		return nil, &routing.ReplacePrefix{With: with}, err
	}
	return nil, nil, fault.Errorf("a path change has type %.64q, or lacks its value", spec.Type).
		WithRemedy("write ReplaceFullPath or ReplacePrefixMatch")
}

// escapedPath checks a replacement path, and percent-encodes it. It keeps the escapes that the path's author wrote.
func escapedPath(path string) (string, error) {
	path = cmp.Or(path, "/")
	plain, err := url.PathUnescape(path)
	if err != nil || strings.ContainsRune(plain, 0) || !isPlainPath(path) {
		return "", fault.Errorf("the new path %.300q is unusable", path).
			WithRemedy(`begin it with /, write %% as %%25, and remove any "." or ".." segment, query or fragment`)
	}
	return (&url.URL{Path: plain, RawPath: path}).EscapedPath(), nil
}

// mirror converts a RequestMirror filter. If the mirror's backend cannot be resolved, it returns no filter,
// and the rule goes on serving without the mirror.
func (r *ruleSet) mirror(spec *gatewayv1.HTTPRequestMirrorFilter) []routing.Filter {
	mirror := routing.Mirror{Backend: r.addBackend(spec.BackendRef), Body: true, Unchanged: true}
	share := func(numerator, denominator int32) *routing.Fraction {
		return &routing.Fraction{
			Numerator:   uint32(max(numerator, 0)),   //nolint:gosec // It is not negative.
			Denominator: uint32(max(denominator, 1)), //nolint:gosec // It is not negative.
		}
	}
	switch {
	case mirror.Backend == "":
		return nil
	case spec.Percent != nil:
		mirror.Share = share(*spec.Percent, 100)
	case spec.Fraction != nil:
		mirror.Share = share(spec.Fraction.Numerator, ptr.Deref(spec.Fraction.Denominator, 100))
	}
	return []routing.Filter{{Mirror: &mirror}}
}

// cors checks and converts a CORS filter.
func cors(spec *gatewayv1.HTTPCORSFilter) ([]routing.Filter, error) {
	// This is Gateway API's default, in seconds.
	const defaultMaxAge = 5
	policy := routing.CORS{
		Origins:     toStrings(spec.AllowOrigins),
		Methods:     toStrings(spec.AllowMethods),
		Headers:     toStrings(spec.AllowHeaders),
		Expose:      toStrings(spec.ExposeHeaders),
		Credentials: ptr.Deref(spec.AllowCredentials, false),
		MaxAge:      time.Duration(cmp.Or(max(spec.MaxAge, 0), defaultMaxAge)) * time.Second,
	}
	// The proxy writes these three lists into response headers, so they must be valid in a header's value.
	headerText := strings.Join(slices.Concat(policy.Methods, policy.Headers, policy.Expose), "")
	return []routing.Filter{{CORS: &policy}}, routing.CheckHeader("Access-Control-Allow-Headers", headerText)
}

func toStrings[T ~string](list []T) []string {
	return mapSlice(list, func(each T) string { return string(each) })
}
