package manifest

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"

	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"
)

// routeRules is the part of gatewayRules that is about routes.
func (d *decoder) routeRules(path string, value reflect.Value) {
	switch v := value.Interface().(type) {
	case []gatewayv1.ParentReference:
		var parents []section
		for _, ref := range v {
			parents = append(parents, section{fmt.Sprint(orZero(ref.Group), "/", orZero(ref.Kind), "/", orZero(ref.Namespace), "/", ref.Name), string(ref.Name), orZero(ref.SectionName)})
		}
		d.sections(path, parents)
	case gatewayv1.TLSRouteSpec:
		for i, host := range v.Hostnames {
			if isIP(string(host)) {
				d.refuseValue(index(path+".hostnames", i), string(host), "is an address, which a client never sends as a server name; write a host name")
			}
		}
	case gatewayv1.BackendObjectReference:
		d.backendPort(path, v)
	case gatewayv1.BackendRef:
		d.backendPort(path, v.BackendObjectReference)
	case gatewayv1.HTTPBackendRef:
		d.backendPort(path, v.BackendObjectReference)
	case gatewayv1.GRPCBackendRef:
		d.backendPort(path, v.BackendObjectReference)
	case []gatewayv1.HTTPRouteRule, []gatewayv1.GRPCRouteRule:
		matches := 0
		for _, rule := range value.Seq2() {
			matches += rule.FieldByName("Matches").Len()
		}
		d.size(path, matches, 0, 128, "matches in all")
	case gatewayv1.HTTPRouteRule:
		d.httpRule(path, v)
	case gatewayv1.HTTPPathMatch:
		if orZero(v.Type) != gatewayv1.PathMatchRegularExpression {
			d.literalPath(path+".value", orZero(v.Value))
		}
	case gatewayv1.GRPCMethodMatch:
		d.grpcMethod(path, v)
	case gatewayv1.HTTPRouteTimeouts:
		// One that is not set reads as 0, which is no limit.
		whole, _ := time.ParseDuration(string(orZero(v.Request)))
		if each, _ := time.ParseDuration(string(orZero(v.BackendRequest))); whole > 0 && each > whole {
			d.refuseValue(path+".backendRequest", string(*v.BackendRequest), fmt.Sprintf("is longer than the request's timeout of %s; shorten it", *v.Request))
		}
	default:
		d.filterRules(path, value)
	}
}

func (d *decoder) filterRules(path string, value reflect.Value) {
	switch v := value.Interface().(type) {
	case []gatewayv1.HTTPRouteFilter, []gatewayv1.GRPCRouteFilter:
		seen := map[string]bool{}
		for i := range value.Len() {
			at, kind := index(path, i), value.Index(i).FieldByName("Type").String()
			d.union(at, kind, map[string]string{
				"RequestHeaderModifier": "requestHeaderModifier", "ResponseHeaderModifier": "responseHeaderModifier", "RequestMirror": "requestMirror",
				"RequestRedirect": "requestRedirect", "URLRewrite": "urlRewrite", "CORS": "cors", "ExtensionRef": "extensionRef",
			})
			if seen[kind] && kind != "RequestMirror" && kind != "ExtensionRef" {
				d.refuseValue(at+".type", kind, "is listed twice; merge the two filters")
			}
			seen[kind] = true
		}
		if seen["RequestRedirect"] && seen["URLRewrite"] {
			d.fail(path, "has both RequestRedirect and URLRewrite; remove one")
		}
	case gatewayv1.HTTPPathModifier:
		d.union(path, string(v.Type), map[string]string{"ReplaceFullPath": "replaceFullPath", "ReplacePrefixMatch": "replacePrefixMatch"})
	case gatewayv1.HTTPRequestMirrorFilter:
		if v.Percent != nil && v.Fraction != nil {
			d.fail(path, "has both percent and fraction; remove one")
		}
	case gatewayv1.Fraction:
		if v.Numerator > orZero(v.Denominator) {
			d.fail(path+".numerator", fmt.Sprintf("%d is more than the denominator; write at most %d", v.Numerator, orZero(v.Denominator)))
		}
	case gatewayv1.HTTPCORSFilter:
		starAlone(d, path+".allowOrigins", v.AllowOrigins)
		starAlone(d, path+".allowMethods", v.AllowMethods)
		starAlone(d, path+".allowHeaders", v.AllowHeaders)
	}
}

func starAlone[T ~string](d *decoder, path string, values []T) {
	if len(values) > 1 && slices.Contains(values, "*") {
		d.fail(path, `has "*" beside other entries; keep either it or them`)
	}
}

func (d *decoder) backendPort(path string, ref gatewayv1.BackendObjectReference) {
	if orZero(ref.Group) == "" && orZero(ref.Kind) == "Service" && ref.Port == nil {
		d.fail(path+".port", "is required for a Service; add the number of the Service's port")
	}
}

func (d *decoder) httpRule(path string, rule gatewayv1.HTTPRouteRule) {
	onePrefix := len(rule.Matches) == 1 && orZero(orZero(rule.Matches[0].Path).Type) == gatewayv1.PathMatchPathPrefix
	checkPrefixes := func(path string, filters []gatewayv1.HTTPRouteFilter) {
		for i, filter := range filters {
			if !onePrefix && (orZero(orZero(filter.RequestRedirect).Path).ReplacePrefixMatch != nil || orZero(orZero(filter.URLRewrite).Path).ReplacePrefixMatch != nil) {
				d.fail(index(path+".filters", i), "replacePrefixMatch needs a rule with exactly one match, of type PathPrefix; split the rule, or use ReplaceFullPath")
			}
		}
	}
	checkPrefixes(path, rule.Filters)
	for i, ref := range rule.BackendRefs {
		checkPrefixes(index(path+".backendRefs", i), ref.Filters)
	}
	if len(rule.BackendRefs) > 0 && slices.ContainsFunc(rule.Filters, func(f gatewayv1.HTTPRouteFilter) bool { return f.RequestRedirect != nil }) {
		d.fail(path+".backendRefs", "a rule that redirects reaches no backend; remove backendRefs or the RequestRedirect filter")
	}
}

func (d *decoder) literalPath(path, value string) {
	switch {
	case !strings.HasPrefix(value, "/"):
		d.refuseValue(path, value, "not an absolute path; start it with /")
	case strings.Contains(value, "//"), strings.Contains(strings.ToLower(value), "%2f"), strings.Contains(value+"/", "/./"), strings.Contains(value+"/", "/../"):
		d.refuseValue(path, value, "has an empty segment, a dot segment or an escaped slash; write the plain path")
	case !d.fits(`^([\w/.~!$&'()*+,;=:@-]|%[[:xdigit:]]{2})+$`, value):
		d.refuseValue(path, value, "has a character that a path cannot; percent-encode it, put a query under queryParams, or use type RegularExpression")
	}
}

func (d *decoder) grpcMethod(path string, match gatewayv1.GRPCMethodMatch) {
	if match.Service == nil && match.Method == nil {
		d.fail(path, "names nothing; set service, method or both")
	}
	if orZero(match.Type) != gatewayv1.GRPCMethodMatchExact {
		return
	}
	if match.Service != nil && !d.fits(`^\.?[A-Za-z_]\w*(\.[A-Za-z_]\w*)*$`, *match.Service) {
		d.refuseValue(path+".service", *match.Service, "not a gRPC service; write one such as shop.v1.Cart, with no slash")
	}
	if match.Method != nil && !d.fits(`^[A-Za-z_]\w*$`, *match.Method) {
		d.refuseValue(path+".method", *match.Method, "not a gRPC method; write its bare name, such as AddItem")
	}
}
