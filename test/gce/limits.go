package gce

import (
	"crypto/ecdsa"
	"crypto/rsa"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/net/http/httpguts"
	"google.golang.org/api/compute/v1"
)

// violations collects the rules that a resource breaks.
type violations []error

// require records a violation unless ok is true.
func (a *violations) require(ok bool, format string, values ...any) {
	if !ok {
		*a = append(*a, fmt.Errorf(format, values...))
	}
}

// validate enforces the rules that Google documents only in prose, and refuses values that are not modelled.
func (p *Project) validate(target string, resource Resource) error {
	var a violations
	switch collectionOf(target) {
	case "addresses":
		a.require(resource["addressType"] != "INTERNAL" && resource["networkTier"] != "STANDARD",
			"the address must be external and premium")
	case "healthChecks":
		check := as[compute.HealthCheck](resource)
		a.require(check.TimeoutSec >= 1 && check.TimeoutSec <= check.CheckIntervalSec && check.CheckIntervalSec <= 300,
			"need 1 <= timeoutSec <= checkIntervalSec <= 300")
		overTCP, overHTTP := check.TcpHealthCheck, check.HttpHealthCheck
		validTCP := check.Type == "TCP" && overHTTP == nil && overTCP != nil && overTCP.PortSpecification == "USE_SERVING_PORT"
		validHTTP := check.Type == "HTTP" && overTCP == nil && overHTTP != nil &&
			overHTTP.PortSpecification == "USE_SERVING_PORT" && matches(`/[^?# ]*`, overHTTP.RequestPath)
		a.require(validTCP || validHTTP,
			"only TCP checks, and HTTP checks of a path with no query, on the serving port are modelled")
	case "networkEndpointGroups":
		a.require(matches("GCE_VM_IP_PORT|NON_GCP_PRIVATE_IP_PORT", stringField(resource, "networkEndpointType")),
			"the type is not modelled")
	case "sslCertificates":
		pair, err := tls.X509KeyPair([]byte(stringField(resource, "certificate")), []byte(stringField(resource, "privateKey")))
		if err != nil {
			return err
		}
		rsaKey, _ := pair.PrivateKey.(*rsa.PrivateKey)
		ecdsaKey, _ := pair.PrivateKey.(*ecdsa.PrivateKey)
		a.require(rsaKey != nil && rsaKey.Size() == 256 || ecdsaKey != nil && ecdsaKey.Params().Name == "P-256",
			"the key must be RSA-2048 or ECDSA P-256")
		a.require(len(pair.Certificate) <= 5, "a chain has at most 5 certificates")
	case "sslPolicies":
		a.require(resource["profile"] != "CUSTOM" && len(as[[]string](resource["customFeatures"])) == 0,
			"custom features are not modelled")
	case "backendServices":
		p.checkService(&a, as[compute.BackendService](resource))
	case "urlMaps":
		text, _ := json.Marshal(resource) // It came from JSON.
		a.require(len(text) <= 1<<20, "a URL map has at most 1 MB")
		a.require(len(slices.Compact(slices.Sorted(slices.Values(references(resource))))) <= 2500,
			"a URL map has at most 2500 services")
		a.checkURLMap(as[compute.UrlMap](resource))
	case "targetHttpProxies":
		a.require(resource["urlMap"] != nil, "urlMap is required")
	case "targetHttpsProxies":
		certificates := as[[]string](resource["sslCertificates"])
		a.require(resource["urlMap"] != nil, "urlMap is required")
		a.require(len(certificates) >= 1 && len(certificates) <= 15 && allDistinct(certificates),
			"a proxy has 1 to 15 different certificates")
	case "forwardingRules":
		rule := as[compute.ForwardingRule](resource)
		first, last, isRange := strings.Cut(rule.PortRange, "-")
		port, err := strconv.ParseUint(first, 10, 16)
		a.require(err == nil && port > 0 && (!isRange || first == last), "portRange must be one port")
		a.require(rule.LoadBalancingScheme == "EXTERNAL_MANAGED" && rule.IPProtocol == "TCP" && rule.Target != "",
			"only TCP, EXTERNAL_MANAGED and a target are modelled")
		isRuleAddress := func(each string) bool { return p.resources[each]["address"] == rule.IPAddress }
		a.require(slices.ContainsFunc(p.pathsIn("addresses"), isRuleAddress), "IPAddress is not reserved")
		for _, name := range p.pathsIn("forwardingRules") {
			other := p.resources[name]
			a.require(name == target || other["IPAddress"] != rule.IPAddress || other["portRange"] != first+"-"+first,
				"the address and port are in use by %s", name)
		}
	}
	return errors.Join(a...)
}

func allDistinct(all []string) bool {
	return len(slices.Compact(slices.Sorted(slices.Values(all)))) == len(all)
}

func (p *Project) checkService(a *violations, service compute.BackendService) {
	a.require(service.LoadBalancingScheme == "EXTERNAL_MANAGED" && matches("|HTTP|H2C", service.Protocol),
		"the scheme or protocol is not modelled")
	a.require(matches("|ROUND_ROBIN|LEAST_REQUEST", service.LocalityLbPolicy) && matches("|NONE", service.SessionAffinity),
		"the balancing is not modelled")
	a.require(!service.EnableCDN && len(service.CustomRequestHeaders)+len(service.CustomResponseHeaders) == 0,
		"CDN and a service's own headers are not modelled")
	a.require(len(service.HealthChecks) == 1 || len(service.HealthChecks)+len(service.Backends) == 0,
		"a service with backends has one health check")
	a.require(len(service.Backends) <= 50, "a service has at most 50 groups")
	var groups []string
	for _, backend := range service.Backends {
		groups = append(groups, backend.Group)
		a.require(backend.BalancingMode == "RATE" && backend.MaxRatePerEndpoint > 0,
			"a group needs mode RATE and maxRatePerEndpoint")
	}
	a.require(allDistinct(groups), "a group is listed twice")
}

func (a *violations) checkURLMap(m compute.UrlMap) {
	a.require(len(m.HostRules) <= 1000 && len(m.PathMatchers) <= 1000, "a URL map has at most 1000 host rules and path matchers")
	a.checkAction(&compute.HttpRouteRule{Service: m.DefaultService, RouteAction: m.DefaultRouteAction})
	var names, hosts []string
	for _, matcher := range m.PathMatchers {
		names = append(names, matcher.Name)
		a.checkAction(&compute.HttpRouteRule{Service: matcher.DefaultService, RouteAction: matcher.DefaultRouteAction})
		paths, priority := 0, int64(-1)
		for _, rule := range matcher.RouteRules {
			a.require(rule.Priority > priority && len(rule.MatchRules) > 0, "rules need matches, and priorities that ascend")
			paths = paths + len(rule.MatchRules)
			priority = rule.Priority
			for _, match := range rule.MatchRules {
				path := match.PrefixMatch + match.FullPathMatch
				a.require((match.PrefixMatch == "") != (match.FullPathMatch == "") && len(path) <= 1024 && path[0] == '/',
					"a match has one path of 1 to 1024 characters")
			}
			a.checkAction(rule)
		}
		a.require(paths <= 1000, "a path matcher has at most 1000 paths")
	}
	for _, rule := range m.HostRules {
		hosts = append(hosts, rule.Hosts...)
		a.require(slices.Contains(names, rule.PathMatcher) && len(rule.Hosts) > 0 && len(rule.Hosts) <= 1000,
			"a host rule has a path matcher and 1 to 1000 hosts")
	}
	a.require(matches(`( (\*|(\*[-.])?[a-z0-9]([-a-z0-9.]*[a-z0-9])?(:\d+)?))*`,
		strings.Join(append([]string{""}, hosts...), " ")),
		"a host is not valid")
	a.require(allDistinct(names) && allDistinct(hosts), "a host or path matcher is listed twice")
}

func (a *violations) checkAction(rule *compute.HttpRouteRule) {
	action := rule.RouteAction
	if action == nil {
		action = new(compute.HttpRouteAction)
	}
	targets := []bool{rule.Service != "", rule.UrlRedirect != nil, len(action.WeightedBackendServices) > 0}
	chosen := slices.DeleteFunc(targets, func(set bool) bool { return !set })
	a.require(len(chosen) == 1, "exactly one of service, urlRedirect and weightedBackendServices must be set")
	a.require(rule.UrlRedirect == nil || rule.RouteAction == nil && rule.UrlRedirect.HttpsRedirect,
		"only a redirect to HTTPS, with no routeAction, is modelled")
	for _, share := range action.WeightedBackendServices {
		a.require(share.Weight >= 0 && share.Weight <= 1000, "a weight is from 0 to 1000")
	}
	if rewrite := action.UrlRewrite; rewrite != nil {
		a.require(len(rewrite.PathPrefixRewrite) <= 1024 && len(rewrite.HostRewrite) <= 255, "a rewrite is too long")
	}
	if fault := action.FaultInjectionPolicy; fault != nil {
		a.require(fault.Abort != nil && fault.Abort.Percentage == 100 && fault.Abort.HttpStatus >= 200 && fault.Abort.HttpStatus <= 599,
			"only an abort of every request is modelled")
	}
	if changes := rule.HeaderAction; changes != nil {
		a.checkHeaders(changes.RequestHeadersToAdd, changes.RequestHeadersToRemove)
		a.checkHeaders(changes.ResponseHeadersToAdd, changes.ResponseHeadersToRemove)
	}
}

func (a *violations) checkHeaders(add []*compute.HttpHeaderOption, remove []string) {
	var names []string
	for _, header := range add {
		names = append(names, strings.ToLower(header.HeaderName))
		a.require(strings.TrimSpace(header.HeaderValue) != "" && !strings.ContainsAny(header.HeaderValue, "{}"),
			"a header's value is blank, or has a variable")
	}
	a.require(allDistinct(names), "a header is added twice")
	reservedNames := strings.Fields("host authority x-user-ip cdn-loop keep-alive transfer-encoding te connection trailer upgrade")
	reservedPrefixes := []string{"x-google", "x-goog-", "x-gfe", "x-amz-"}
	for _, name := range append(names, remove...) {
		lower := strings.ToLower(name)
		reserved := slices.Contains(reservedNames, lower) ||
			slices.ContainsFunc(reservedPrefixes, func(prefix string) bool { return strings.HasPrefix(lower, prefix) })
		a.require(httpguts.ValidHeaderFieldName(name) && !reserved, "header %s is reserved", name)
	}
}
