package annotations

import (
	"net/netip"
	"net/url"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/routing"
)

// This file parses the URLs that a proxy itself calls: auth-url and mirror-target. It checks their form. Package ingress
// then checks that the Ingress's namespace may call the host.

// Destination is the server that an auth URL or a mirror URL names.
type Destination struct {
	// Subject names the annotation, for messages.
	Subject string
	// IsDefault is true if the URL comes from the claim's annotationDefaults.
	IsDefault bool
	// TLS is true for an https URL.
	TLS bool
	// Host is a DNS name or an IP address. It is empty if the URL's host is $host, which means the route's own host.
	Host string
	Port uint16
}

// readDestination reads a URL that the proxy itself calls. It also returns the Host header and the request target of that call.
// All three results are nil if the annotation is missing or invalid.
func (r *reader) readDestination(name string) (d *Destination, hostHeader, target routing.Template) {
	text, set := r.readText(name)
	if !set {
		return nil, nil, nil
	}
	d, hostHeader, target, err := parseDestination(text, r.ingressVariables())
	if err != nil {
		r.reportInvalid(name, err)
		return nil, nil, nil
	}
	d.Subject = r.describe(name)
	d.IsDefault = !r.values[name].isOnIngress()
	return d, hostHeader, target
}

// parseDestination parses a URL that may contain nginx variables.
// A client must not be able to choose where the proxy calls, so $host is the only request variable that the URL's host may have.
func parseDestination(text string, known variables) (d *Destination, hostHeader, target routing.Template, err error) {
	malformed := fault.Remedyf("write a URL such as http://auth.shop.svc:8080/check, " +
		"with no user name, password or space, and with no variable in its host other than $host")
	template, err := parseTemplate(text, known)
	if err != nil {
		return nil, nil, nil, err
	}
	scheme, rest, _ := strings.Cut(template.String(), "://")
	isHTTP := scheme == "http" || scheme == "https"
	if !isHTTP || strings.ContainsAny(text, " \t#") {
		return nil, nil, nil, malformed
	}
	d = &Destination{TLS: scheme == "https", Port: 80}
	if d.TLS {
		d.Port = 443
	}

	// url.Parse would refuse a variable, so a placeholder replaces $host while the authority is parsed.
	const hostPlaceholder = "own.invalid"
	for _, variable := range []string{"${host}", "${http_host}"} {
		if after, found := strings.CutPrefix(rest, variable); found {
			rest = hostPlaceholder + after
		}
	}
	// The authority ends at the path, the query or a variable. The added slash makes sure that an end is found.
	end := strings.IndexAny(rest+"/", "/?$")
	authority, path := rest[:end], rest[end:]
	// A variable that directly follows the host would extend the host, unless its value always starts with a slash.
	startsWithPathVariable := strings.HasPrefix(path, "${request_uri}") || strings.HasPrefix(path, "${uri}")
	variableExtendsHost := strings.HasPrefix(path, "$") && !startsWithPathVariable
	parsed, err := url.Parse("//" + authority)
	if err != nil || parsed.User != nil || variableExtendsHost {
		return nil, nil, nil, malformed
	}

	if parsed.Port() != "" {
		port, err := strconv.ParseUint(parsed.Port(), 10, 16)
		if err != nil || port == 0 || port == routing.AdminPort {
			return nil, nil, nil, fault.Errorf("its port is out of range, or is the proxies' admin port").
				WithRemedy("use a port from 1 to 65535 other than %d", routing.AdminPort)
		}
		d.Port = uint16(port)
	}
	d.Host = strings.TrimSuffix(strings.ToLower(parsed.Hostname()), ".")
	if err := checkDestinationHost(d.Host); err != nil {
		return nil, nil, nil, err
	}
	hostHeader = routing.Literal(authority)
	if d.Host == hostPlaceholder {
		d.Host = ""
		hostHeader = routing.Template{{Variable: routing.VarHost}}
	}
	return d, hostHeader, requestTarget(template, path), nil
}

// requestTarget returns the part of a URL's template that follows the authority. The caller passes that part's text as path.
func requestTarget(wholeURL routing.Template, path string) routing.Template {
	if path == "" || path[0] == '?' {
		path = "/" + path
	}
	// Walk back from the end, over the template's parts that lie wholly inside the path.
	start := len(wholeURL)
	for start > 0 && strings.HasSuffix(path, wholeURL[start-1:].String()) {
		start--
	}
	tail := wholeURL[start:]
	// The path may begin inside the literal text that also holds the host.
	var head routing.Template
	if text := strings.TrimSuffix(path, tail.String()); text != "" {
		head = routing.Literal(text)
	}
	return concatTemplates(head, tail)
}

// checkDestinationHost refuses a host that is malformed, or that the proxy must never call, such as a loopback address.
func checkDestinationHost(host string) error {
	address, err := netip.ParseAddr(host)
	isAddress := err == nil
	if isAddress && !routing.IsForbiddenAddress(address) {
		return nil
	}
	// Some resolvers read a name that ends in a number, such as 0x7f.1, as an address.
	lastLabel := host[strings.LastIndexByte(host, '.')+1:]
	endsInNumber := strings.Trim(lastLabel, "0123456789") == "" || strings.HasPrefix(lastLabel, "0x")
	if isAddress || lastLabel == "localhost" || endsInNumber || len(validation.IsDNS1123Subdomain(host)) > 0 {
		return fault.Errorf("its host is not a DNS name, or is a loopback, link-local or multicast address").
			WithRemedy("name a Service, such as auth.shop.svc")
	}
	return nil
}
