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

// errUnresolved closes a rule for a cause that ResolvedRefs tells.
var errUnresolved = errors.New("a filter's reference is not resolved")

// filters fails for any that it cannot apply, since that one may guard access.
func (r *rules) filters(specs []gatewayv1.HTTPRouteFilter) (filters []routing.Filter, err error) {
	for _, spec := range specs {
		added, failure := r.filter(spec)
		filters, err = append(filters, added...), cmp.Or(err, failure)
	}
	return filters, err
}

func (r *rules) filter(spec gatewayv1.HTTPRouteFilter) ([]routing.Filter, error) {
	switch kind := spec.Type; {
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
		r.unresolved = cmp.Or(r.unresolved, fault.New(gatewayv1.RouteReasonInvalidKind, "the filter %q is of kind %q, and Berth has no extensions, so its rule's "+
			"requests get an error", spec.ExtensionRef.Name, spec.ExtensionRef.Kind).WithRemedy("remove it"))
		return nil, errUnresolved
	}
	return nil, fault.Errorf("a filter of type %.64q is not supported, or lacks its settings", spec.Type).WithRemedy("remove it")
}

func headerChanges(spec *gatewayv1.HTTPHeaderFilter) (_ *routing.HeaderChanges, err error) {
	read := func(headers []gatewayv1.HTTPHeader) (list []routing.Header) {
		for _, header := range headers {
			name := string(header.Name)
			// Of two entries for one name, the first counts.
			if err = cmp.Or(err, routing.CheckHeader(name, header.Value)); !slices.ContainsFunc(list, func(earlier routing.Header) bool { return strings.EqualFold(earlier.Name, name) }) {
				list = append(list, routing.Header{Name: name, Value: header.Value})
			}
		}
		return list
	}
	changes := &routing.HeaderChanges{Remove: spec.Remove, Set: read(spec.Set), Add: read(spec.Add)}
	for _, name := range spec.Remove {
		err = cmp.Or(err, routing.CheckHeader(name, ""))
	}
	if slices.ContainsFunc(changes.Add, func(header routing.Header) bool { return strings.EqualFold(header.Name, "host") }) {
		err = cmp.Or[error](err, fault.Errorf("a message has one Host header").WithRemedy("set it, or use a URLRewrite"))
	}
	return changes, err
}

func (r *rules) redirect(spec *gatewayv1.HTTPRequestRedirectFilter) ([]routing.Filter, error) {
	to := routing.Redirect{Status: ptr.Deref(spec.StatusCode, 302), Scheme: "http", Port: 80, Host: string(ptr.Deref(spec.Hostname, ""))}
	switch {
	case spec.Scheme != nil:
		if to.Scheme = *spec.Scheme; to.Scheme == "https" {
			to.Port = 443
		}
	case r.listener != nil:
		to.Scheme, to.Port = strings.ToLower(string(r.listener.Protocol)), r.listener.socket.Number
	}
	port := ptr.Deref(spec.Port, int32(to.Port))
	var err error
	switch to.Path, to.Prefix, err = pathChange(spec.Path); {
	case !slices.Contains([]int{301, 302, 303, 307, 308}, to.Status):
		err = fault.Errorf("the redirect has statusCode %d", to.Status).WithRemedy("write 301, 302, 303, 307 or 308")
	case to.Scheme != "http" && to.Scheme != "https":
		err = fault.Errorf("the redirect has scheme %.64q", to.Scheme).WithRemedy("write http or https")
	case port < 1 || port > math.MaxUint16:
		err = fault.Errorf("the redirect has port %d", port).WithRemedy("write one from 1 to 65535")
	default:
		to.Port, err = uint16(port), cmp.Or(err, checkHostname(to.Host))
	}
	return []routing.Filter{{Redirect: &to}}, err
}

func rewrite(spec *gatewayv1.HTTPURLRewriteFilter) (filters []routing.Filter, _ error) {
	host := string(ptr.Deref(spec.Hostname, ""))
	if host != "" {
		filters = append(filters, routing.Filter{RequestHeaders: &routing.HeaderChanges{Set: []routing.Header{{Name: "Host", Value: host}}}})
	}
	path, prefix, err := pathChange(spec.Path)
	if path != nil || prefix != nil {
		filters = append(filters, routing.Filter{ReplacePath: path, ReplacePrefix: prefix})
	}
	return filters, cmp.Or(err, checkHostname(host))
}

func checkHostname(host string) error {
	if host != "" && (!isHost(host) || host[0] == '*') {
		return fault.Errorf("hostname %.300q is not a DNS name", host).WithRemedy("write it like shop.example.com")
	}
	return nil
}

func pathChange(spec *gatewayv1.HTTPPathModifier) (*routing.ReplacePath, *routing.ReplacePrefix, error) {
	switch {
	case spec == nil:
		return nil, nil, nil
	case spec.Type == gatewayv1.FullPathHTTPPathModifier && spec.ReplaceFullPath != nil:
		with, err := escapedPath(*spec.ReplaceFullPath)
		return &routing.ReplacePath{With: with}, nil, err
	case spec.Type == gatewayv1.PrefixMatchHTTPPathModifier && spec.ReplacePrefixMatch != nil:
		// A final slash of the new prefix means nothing: /foo becomes /xyz with either /xyz or /xyz/.
		with, err := escapedPath(strings.TrimRight(*spec.ReplacePrefixMatch, "/"))
		return nil, &routing.ReplacePrefix{With: with}, err
	}
	return nil, nil, fault.Errorf("a path change has type %.64q, or lacks its value", spec.Type).WithRemedy("write ReplaceFullPath or ReplacePrefixMatch")
}

// escapedPath keeps the escapes that its author wrote.
func escapedPath(path string) (string, error) {
	path = cmp.Or(path, "/")
	plain, err := url.PathUnescape(path)
	if err != nil || path[0] != '/' || strings.ContainsAny(path, "?#") || strings.ContainsRune(plain, 0) || routing.ResolveDots(path) != path {
		return "", fault.Errorf("the new path %.300q is unusable", path).
			WithRemedy(`begin it with /, write %% as %%25, and remove any "." or ".." segment, query or fragment`)
	}
	return (&url.URL{Path: plain, RawPath: path}).EscapedPath(), nil
}

// mirror is left out while its backend is at fault, and the route serves on.
func (r *rules) mirror(spec *gatewayv1.HTTPRequestMirrorFilter) []routing.Filter {
	mirror := routing.Mirror{Backend: r.backend(spec.BackendRef), Body: true, Unchanged: true}
	share := func(numerator, denominator int32) *routing.Fraction {
		return &routing.Fraction{Numerator: uint32(max(numerator, 0)), Denominator: uint32(max(denominator, 1))} //nolint:gosec // Neither is negative.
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

func cors(spec *gatewayv1.HTTPCORSFilter) ([]routing.Filter, error) {
	const defaultMaxAge = 5
	policy := routing.CORS{
		Origins: texts(spec.AllowOrigins), Methods: texts(spec.AllowMethods), Headers: texts(spec.AllowHeaders), Expose: texts(spec.ExposeHeaders),
		Credentials: ptr.Deref(spec.AllowCredentials, false), MaxAge: time.Duration(cmp.Or(max(spec.MaxAge, 0), defaultMaxAge)) * time.Second,
	}
	return []routing.Filter{{CORS: &policy}}, routing.CheckHeader("Access-Control-Allow-Headers", strings.Join(slices.Concat(policy.Methods, policy.Headers, policy.Expose), ""))
}

func texts[T ~string](list []T) []string {
	return converted(list, func(each T) string { return string(each) })
}
