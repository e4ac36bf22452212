package gce

import (
	"encoding/json"
	"fmt"
	"math"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
)

// sharedFixtures holds what all projects in a process share.
type sharedFixtures struct {
	spec    *discovery
	account *account
}

//nolint:gochecknoglobals // Both are slow to make and never change, so a process's projects share them.
var fixtures = sync.OnceValues(func() (sharedFixtures, error) {
	spec, err := loadDiscovery()
	if err != nil {
		return sharedFixtures{}, fmt.Errorf("read the discovery document in module google.golang.org/api: %w", err)
	}
	account, err := newAccount()
	return sharedFixtures{spec, account}, err
})

// discovery is the modelled part of Google's discovery document, which describes the API's methods and types.
type discovery struct {
	methods    []*method
	parameters map[string]*schema
	schemas    map[string]*schema
}

type method struct {
	ID, Path, HTTPMethod string
	Parameters           map[string]*schema
	Request, Response    *schema
	pattern              *regexp.Regexp
}

type schema struct {
	Ref                     string `json:"$ref"`
	Type, Pattern, Location string
	Format                  string
	Enum                    []string
	Items                   *schema
	Properties              map[string]*schema
}

// modelledFields lists, for each schema, the fields that a request may have. The simulator implements or validates
// each of them.
func modelledFields() map[string]string {
	return map[string]string{
		"Address": "name description addressType ipVersion networkTier",
		"HealthCheck": "name description type checkIntervalSec timeoutSec healthyThreshold unhealthyThreshold " +
			"tcpHealthCheck httpHealthCheck",
		"TCPHealthCheck":       "portSpecification",
		"HTTPHealthCheck":      "portSpecification requestPath",
		"NetworkEndpointGroup": "name description network networkEndpointType",
		"NetworkEndpoint":      "instance ipAddress port",
		"SslCertificate":       "name description certificate privateKey",
		"SslPolicy":            "name description fingerprint profile minTlsVersion customFeatures",
		"BackendService": "name description fingerprint backends healthChecks loadBalancingScheme protocol timeoutSec localityLbPolicy " +
			"sessionAffinity connectionDraining enableCDN customRequestHeaders customResponseHeaders",
		"Backend":                "group balancingMode maxRatePerEndpoint capacityScaler",
		"ConnectionDraining":     "drainingTimeoutSec",
		"UrlMap":                 "name description fingerprint defaultService defaultRouteAction hostRules pathMatchers",
		"HostRule":               "hosts pathMatcher",
		"PathMatcher":            "name defaultService defaultRouteAction routeRules",
		"HttpRouteRule":          "priority matchRules service routeAction urlRedirect headerAction",
		"HttpRouteRuleMatch":     "prefixMatch fullPathMatch",
		"HttpRouteAction":        "weightedBackendServices urlRewrite faultInjectionPolicy",
		"WeightedBackendService": "backendService weight",
		"UrlRewrite":             "pathPrefixRewrite hostRewrite",
		"HttpFaultInjection":     "abort",
		"HttpFaultAbort":         "httpStatus percentage",
		"HttpRedirectAction":     "httpsRedirect hostRedirect redirectResponseCode",
		"HttpHeaderAction":       "requestHeadersToAdd requestHeadersToRemove responseHeadersToAdd responseHeadersToRemove",
		"HttpHeaderOption":       "headerName headerValue replace",
		"TargetHttpProxy":        "name description urlMap",
		"TargetHttpsProxy":       "name description urlMap sslCertificates sslPolicy",
		"ForwardingRule":         "name description IPAddress IPProtocol portRange target loadBalancingScheme networkTier",
		"UrlMapReference":        "urlMap",
		"SslPolicyReference":     "sslPolicy",
		"TargetReference":        "target",

		"TargetHttpsProxiesSetSslCertificatesRequest": "sslCertificates",
		"NetworkEndpointGroupsAttachEndpointsRequest": "networkEndpoints",
		"NetworkEndpointGroupsDetachEndpointsRequest": "networkEndpoints",
		"NetworkEndpointGroupsListEndpointsRequest":   "healthStatus",
	}
}

// loadDiscovery reads the discovery document from the Go module of Google's client.
func loadDiscovery() (*discovery, error) {
	folder, err := exec.Command("go", "list", "-m", "-f", "{{.Dir}}", "google.golang.org/api").Output()
	if err != nil {
		return nil, err
	}
	text, err := os.ReadFile(filepath.Join(strings.TrimSpace(string(folder)), "compute", "v1", "compute-api.json"))
	if err != nil {
		return nil, err
	}
	var document struct {
		Parameters         map[string]*schema
		Schemas, Resources map[string]json.RawMessage
	}
	if err := json.Unmarshal(text, &document); err != nil {
		return nil, err
	}
	d := &discovery{parameters: document.Parameters, schemas: map[string]*schema{}}
	for name := range modelledFields() {
		d.schemas[name] = new(schema)
		if err := json.Unmarshal(document.Schemas[name], d.schemas[name]); err != nil {
			return nil, fmt.Errorf("schema %s: %w", name, err)
		}
	}
	placeholder := regexp.MustCompile(`\{(\w+)\}`)
	for name := range strings.FieldsSeq("globalAddresses healthChecks networkEndpointGroups sslCertificates sslPolicies backendServices " +
		"urlMaps targetHttpProxies targetHttpsProxies globalForwardingRules globalOperations zoneOperations") {
		var resource struct{ Methods map[string]*method }
		if err := json.Unmarshal(document.Resources[name], &resource); err != nil {
			return nil, fmt.Errorf("resource %s: %w", name, err)
		}
		for _, m := range resource.Methods {
			m.pattern = regexp.MustCompile("^/compute/v1/" + placeholder.ReplaceAllString(m.Path, `(?P<$1>[^/]+)`) + "$")
			d.methods = append(d.methods, m)
		}
	}
	// Try patterns with fewer placeholders first, so that a fixed segment such as listAvailableFeatures is not read as
	// a name.
	slices.SortFunc(d.methods, func(x, y *method) int { return x.pattern.NumSubexp() - y.pattern.NumSubexp() })
	return d, nil
}

// check finds a request's method and validates the request against it. It returns the method and the decoded body.
func (d *discovery) check(verb string, target *url.URL, text []byte) (*method, Resource, error) {
	i := slices.IndexFunc(d.methods, func(m *method) bool { return m.HTTPMethod == verb && m.pattern.MatchString(target.Path) })
	if i < 0 {
		return nil, nil, fmt.Errorf("no method is %s %s", verb, target.Path)
	}
	m := d.methods[i]
	for i, value := range m.pattern.FindStringSubmatch(target.Path)[1:] {
		name := m.pattern.SubexpNames()[i+1]
		if err := d.checkValue(name, value, m.Parameters[name], nil); err != nil {
			return nil, nil, err
		}
	}
	for name := range target.Query() {
		if own := m.Parameters[name]; (own == nil || own.Location != "query") && d.parameters[name] == nil {
			return nil, nil, fmt.Errorf("%s has no parameter %s", m.ID, name)
		}
		if !slices.Contains([]string{"alt", "prettyPrint", "filter", "pageToken", "requestId"}, name) {
			return nil, nil, fmt.Errorf("parameter %s is not modelled", name)
		}
	}
	if m.Request == nil {
		if len(text) > 0 {
			return nil, nil, fmt.Errorf("%s takes no body", m.ID)
		}
		return m, nil, nil
	}
	var body Resource
	if err := json.Unmarshal(text, &body); err != nil {
		return nil, nil, err
	}
	return m, body, d.checkValue("resource", body, m.Request, modelledFields())
}

// checkValue validates a JSON value against a schema, and refuses fields that are not in known. where names the value
// in errors.
func (d *discovery) checkValue(where string, value any, s *schema, known map[string]string) error {
	name := s.Ref
	if name != "" {
		s = d.schemas[name]
		if s == nil {
			return fmt.Errorf("%s: %s is not modelled", where, name)
		}
	}
	ok := false
	switch value := value.(type) {
	case Resource:
		for field, inner := range value {
			if s.Properties[field] == nil {
				return fmt.Errorf("%s has no field %s", where, field)
			}
			if !slices.Contains(strings.Fields(known[name]), field) {
				return fmt.Errorf("%s.%s is not modelled", where, field)
			}
			if err := d.checkValue(where+"."+field, inner, s.Properties[field], known); err != nil {
				return err
			}
		}
		ok = s.Type == "object"
	case []any:
		ok = s.Type == "array"
		for i := 0; ok && i < len(value); i++ {
			if err := d.checkValue(fmt.Sprintf("%s[%d]", where, i), value[i], s.Items, known); err != nil {
				return err
			}
		}
	case string:
		ok = s.Type == "string" && (s.Enum == nil || slices.Contains(s.Enum, value)) &&
			(s.Pattern == "" || matches(s.Pattern, value))
	case float64:
		inRange := s.Format != "int32" || math.Abs(value) <= math.MaxInt32
		ok = s.Type == "number" || (s.Type == "integer" && value == math.Trunc(value) && inRange)
	case bool:
		ok = s.Type == "boolean"
	}
	if !ok {
		return fmt.Errorf("invalid value for field '%s'", where)
	}
	return nil
}

// matches reports whether the whole of text matches a regular expression.
func matches(pattern, text string) bool {
	found, _ := regexp.MatchString("^(?:"+pattern+")$", text) // A bad pattern matches nothing.
	return found
}
