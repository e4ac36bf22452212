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

// Objects are those of the Ingress's namespace, and no other's.
type Objects interface {
	Secret(name string) (map[string][]byte, Presence)
	ConfigMap(name string) (map[string]string, Presence)
	// Authorities is a Secret's ca.crt, and Pair its tls.crt and tls.key, both checked.
	Authorities(name string) ([]byte, error)
	Pair(name string) (chain []byte, key secret.Bytes, err error)
}

// Presence says whether an object that an annotation names exists.
type Presence int

// Unread is for a reader who may not list the kind. The object is then taken to be in order, and has no data.
const (
	Missing Presence = iota
	Found
	Unread
)

// Context is what an Ingress's annotations are read with.
type Context struct {
	Namespace, Name string
	Compatible      bool
	Defaults        map[string]string
	// HTTPSPort is 0 if the claim has no such listener.
	HTTPSPort uint16
	// Passthrough, unless nil, wins over ssl-passthrough.
	Passthrough *bool
	Objects     Objects
}

// Host is what an Ingress asks for all of its namespace's routes on its hosts.
type Host struct {
	Closed            bool
	ClientCertificate *routing.ClientCertificate
	Ciphers           *routing.Ciphers
	Headers           routing.TemplatedHeaders
}

// Settings are what one Ingress's annotations ask. The zero value asks nothing.
type Settings struct {
	Problems                                          []*fault.Fault
	Closed, Passthrough, Regex, FromWWW, LegacyCanary bool
	Paths                                             PathReading
	Host                                              Host
	Upstream                                          Upstream
	Aliases                                           []string
	AppRoot                                           *routing.Redirect
	Canary                                            *routing.Canary
	Auth, Mirror                                      *Destination
	DefaultBackend                                    string
	Errors                                            []int

	values                                                    map[string]value
	allow, deny                                               []netip.Prefix
	satisfyAny, redirectTLS, redirectAll, relative, ownErrors bool
	basic                                                     *routing.BasicAuth
	external                                                  *routing.ExternalAuth
	limit                                                     *routing.RateLimit
	https                                                     routing.Redirect
	redirect                                                  *routing.Redirect
	cors                                                      *routing.CORS
	rewrite, prefix, vhost                                    routing.Template
	hsts                                                      []routing.TemplatedHeader
	headers                                                   routing.TemplatedHeaders
	responses                                                 *routing.ResponseRewrite
	timeouts                                                  routing.Timeouts
	affinity                                                  *routing.Affinity
	hash                                                      *routing.HashBy
	mirror                                                    *routing.Mirror
	delivery                                                  []routing.Filter
}

// Read never fails: what cannot be applied is among the Problems.
func Read(annotations map[string]string, c Context) Settings {
	var s Settings
	r := &reader{Context: c, values: map[string]value{}, used: map[string]bool{}, s: &s}
	if r.collect(annotations); len(r.values) == 0 && !c.Compatible {
		return s
	}
	if s.Passthrough = r.flag("ssl-passthrough", false); c.Passthrough != nil {
		s.Passthrough = *c.Passthrough
	}
	s.allow = parsed(r, "allowlist-source-range", parseRanges)
	r.readHTTPS()
	r.readUpstream()
	if s.Passthrough {
		r.readExternal()
	} else {
		r.readCanary()
		r.readAccess()
		r.readHost()
		r.readRedirects()
		r.readHeaders()
		r.readCORS()
		r.readDelivery()
		r.readAffinity()
	}
	r.reportUnused()
	s.values = r.values
	return s
}

// Beside tells what a canary asks that its main Ingress does not, since the main one's annotations hold for both.
func (s *Settings) Beside(main *Settings) []*fault.Fault {
	r := &reader{values: s.values, s: &Settings{}}
	for _, name := range slices.Sorted(maps.Keys(s.values)) {
		own := strings.HasPrefix(name, "canary") || slices.Contains([]string{"load-balance", "service-upstream", "affinity-canary-behavior"}, name)
		if v := s.values[name]; !own && v.key != "" && v.text != main.values[name].text {
			r.bad(name, fault.Errorf("a canary takes the annotations of the Ingress that it joins").WithRemedy("set it there, or remove it"))
		}
	}
	return r.s.Problems
}

// Rewrites says that rewrite-target changes the requests of a path.
func (s *Settings) Rewrites(path string) bool { return s.rewrite != nil && s.rewrite.String() != path }
