package annotations

import (
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/base/secret"
	"github.com/berth-lb/berth/internal/routing"
)

// This file has the entry point, Read, and its input and output. Read parses the annotations once for each Ingress.
// Settings.Filters, in filters.go, then uses the result for each of the Ingress's routes.

// Objects looks up the Secrets and ConfigMaps that annotations name. It sees only the Ingress's own namespace.
type Objects interface {
	Secret(name string) (map[string][]byte, Presence)
	ConfigMap(name string) (map[string]string, Presence)
	// CACertificates returns the certificates in a Secret's ca.crt, or an error if there is no readable one.
	CACertificates(name string) ([]byte, error)
	// KeyPair returns a Secret's tls.crt and tls.key, or an error if they are not a valid pair.
	KeyPair(name string) (chain []byte, key secret.Bytes, err error)
}

// Presence is the result of looking for an object that an annotation names.
type Presence int

// The results of looking for an object.
const (
	Missing Presence = iota
	Found
	// Hidden means that the caller may not list objects of that kind. The object has no data, and is assumed to be valid.
	Hidden
)

// Context is what Read needs to know about an Ingress and its claim.
type Context struct {
	// Namespace and Name are the Ingress's.
	Namespace, Name string
	// Compatible is true if the claim has compatibility: IngressNginx, which applies ingress-nginx's own defaults.
	Compatible bool
	// Defaults are the claim's annotationDefaults.
	Defaults map[string]string
	// HTTPSPort is the port of the claim's HTTPS listener, or 0 if it has none.
	HTTPSPort uint16
	// Passthrough is the value of berth.dev/tls-passthrough, or nil if that is not set. It wins over ssl-passthrough.
	Passthrough *bool
	Objects     Objects
}

// HostSettings are the settings that apply to all of a namespace's routes on an Ingress's hosts, and not only to its own routes.
type HostSettings struct {
	// Closed is true if an access rule for the whole host cannot be applied. All of those routes must then be closed.
	Closed            bool
	ClientCertificate *routing.ClientCertificate
	Ciphers           *routing.Ciphers
	// Headers are the header changes of server-snippet.
	Headers routing.TemplatedHeaders
}

// Settings are the parsed annotations of one Ingress. The zero value changes nothing about a route.
type Settings struct {
	// Problems has a fault for each annotation that cannot be applied.
	Problems []*fault.Fault
	// Closed is true if one of the Problems closes the Ingress's routes.
	Closed bool
	// Passthrough is true if TLS connections go to the backend without being decrypted.
	Passthrough bool
	// Regex is the value of use-regex. RegexIntent records whether the author clearly chose that value.
	Regex       bool
	RegexIntent RegexIntent
	Host        HostSettings
	Backend     BackendSettings
	// Aliases are the names in server-alias, as they were written. Package ingress validates them.
	Aliases []string
	// RedirectWWW is the value of from-to-www-redirect.
	RedirectWWW bool
	// AppRoot is the redirect for the path /, or nil.
	AppRoot *routing.Redirect
	// Canary is nil unless the Ingress is a canary.
	Canary *routing.Canary
	// LegacyCanary is true if affinity-canary-behavior is "legacy". An affinity cookie then does not decide whether a
	// client goes to the canary.
	LegacyCanary bool
	// Auth and Mirror are the destinations of auth-url and mirror-target. Each is nil if its annotation is missing or invalid.
	Auth, Mirror *Destination
	// DefaultBackend is the name of the Service in default-backend.
	DefaultBackend string
	// ErrorStatuses are the statuses in custom-http-errors.
	ErrorStatuses []int

	// values has the annotations and defaults by name, as they were written.
	values map[string]value

	// Filters builds each route's filters from the fields below.

	allow, deny  []netip.Prefix
	satisfyAny   bool
	basicAuth    *routing.BasicAuth
	externalAuth *routing.ExternalAuth
	rateLimit    *routing.RateLimit

	sslRedirect, forceSSLRedirect bool
	httpsRedirect                 routing.Redirect
	// redirect is the result of permanent-redirect or temporal-redirect.
	redirect          *routing.Redirect
	relativeRedirects bool

	rewriteTarget, forwardedPrefix, upstreamVhost routing.Template

	cors            *routing.CORS
	hsts            []routing.TemplatedHeader
	headers         routing.TemplatedHeaders
	responseRewrite *routing.ResponseRewrite

	timeouts        routing.Timeouts
	affinity        *routing.Affinity
	hashBy          *routing.HashBy
	mirror          *routing.Mirror
	onlyProxyErrors bool
	// forwardingFilters are finished filters that are the same for every route, such as the body limit and the retries.
	forwardingFilters []routing.Filter
}

// Read parses an Ingress's annotations together with its claim's defaults.
// It never fails: an annotation that cannot be applied becomes one of the Problems.
func Read(annotations map[string]string, c Context) Settings {
	var s Settings
	r := &reader{Context: c, values: map[string]value{}, used: map[string]bool{}, settings: &s}
	r.collect(annotations)
	// With no annotations, only compatibility would set anything, by applying ingress-nginx's defaults.
	if len(r.values) == 0 && !c.Compatible {
		return s
	}
	s.Passthrough = r.readBool("ssl-passthrough", false)
	if c.Passthrough != nil {
		s.Passthrough = *c.Passthrough
	}
	s.allow = readValue(r, "allowlist-source-range", parseRanges)
	r.readHTTPSRedirect()
	r.readBackend()
	if s.Passthrough {
		// The proxy sees no requests, so the other annotations stay unread, and reportUnused reports them.
		r.dropAuthDefaults()
	} else {
		r.readCanary()
		r.readAccess()
		r.readHost()
		r.readRedirects()
		r.readAliases()
		r.readUseRegex()
		r.readRewrite()
		r.readHeaders()
		r.readCORS()
		r.readForwarding()
		r.readAffinity()
	}
	r.reportUnused()
	s.values = r.values
	return s
}

// CheckCanary returns a fault for each annotation that a canary sets to another value than its main Ingress does.
// Such a value has no effect, because the main Ingress's annotations apply to both.
func (s *Settings) CheckCanary(main *Settings) []*fault.Fault {
	mayDiffer := []string{"load-balance", "service-upstream", "affinity-canary-behavior"}
	r := &reader{values: s.values, settings: &Settings{}}
	for _, name := range slices.Sorted(maps.Keys(s.values)) {
		if strings.HasPrefix(name, "canary") || slices.Contains(mayDiffer, name) {
			continue
		}
		if own := s.values[name]; own.isOnIngress() && own.text != main.values[name].text {
			r.reportInvalid(name, fault.Errorf("a canary uses the annotations of its main Ingress").
				WithRemedy("set the annotation on the main Ingress, or remove it"))
		}
	}
	return r.settings.Problems
}

// Rewrites reports whether rewrite-target changes the requests for a path. A target that equals the path changes nothing.
func (s *Settings) Rewrites(path string) bool {
	return s.rewriteTarget != nil && s.rewriteTarget.String() != path
}

// TLSSecrets returns the names of the Secrets in auth-tls-secret and proxy-ssl-secret. A name is empty if its annotation is not set.
// The memory estimate needs them, because a table copies auth-tls-secret for each host, and proxy-ssl-secret for each backend.
func (s *Settings) TLSSecrets() (forClients, forBackends string) {
	secretName := func(annotation string) string {
		text := s.values[annotation].text
		return text[strings.LastIndexByte(text, '/')+1:]
	}
	return secretName("auth-tls-secret"), secretName("proxy-ssl-secret")
}
