package traefik

import (
	"crypto/sha1"
	"encoding/base64"
	"fmt"
	"net/netip"
	"slices"

	"github.com/berth-lb/berth/internal/routing"
)

// This file renders the two files that Traefik reads at its start: the static configuration, and the bootstrap file.

const (
	adminEntryPoint     = "berth-admin"
	dashboardEntryPoint = "berth-dashboard"
	adminUser           = "berth"
	// nobody is a range that holds no peer. It is used where Traefik does not accept an empty list.
	nobody = "255.255.255.255/32"
)

// namedEntryPoint is the entry point for one socket of a listener. Traefik takes only one socket for each entry point.
type namedEntryPoint struct {
	name     string
	listener string
}

// static is what Traefik reads once, at its start. In this file, each JSON tag is the wire name that Traefik expects.
type static struct {
	Global struct {
		CheckNewVersion    bool `json:"checkNewVersion"`
		SendAnonymousUsage bool `json:"sendAnonymousUsage"`
	} `json:"global"`
	EntryPoints map[string]entryPoint `json:"entryPoints"`
	Providers   struct {
		Throttle string `json:"providersThrottleDuration"`
		File     struct {
			Filename string `json:"filename"`
			Watch    bool   `json:"watch"`
		} `json:"file"`
		Rest struct {
			Insecure bool `json:"insecure"`
		} `json:"rest"`
	} `json:"providers"`
	Metrics struct {
		Prometheus struct {
			ManualRouting bool `json:"manualRouting"`
		} `json:"prometheus"`
	} `json:"metrics"`
	Log       logging   `json:"log"`
	AccessLog accessLog `json:"accessLog,omitzero"`
	API       struct {
		Dashboard          bool `json:"dashboard"`
		DisableDashboardAd bool `json:"disableDashboardAd"`
	} `json:"api,omitzero"`
}

type logging struct {
	Level  string `json:"level"`
	Format string `json:"format"`
}

type accessLog struct {
	FilePath string `json:"filePath"`
	Format   string `json:"format"`
	Fields   struct {
		fieldChoice
		Headers fieldChoice `json:"headers"`
	} `json:"fields"`
}

// fieldChoice says "keep" or "drop" for each field or header of the access log.
type fieldChoice struct {
	DefaultMode string            `json:"defaultMode"`
	Names       map[string]string `json:"names"`
}

type entryPoint struct {
	Address   string `json:"address"`
	Transport struct {
		LifeCycle struct {
			Grace string `json:"graceTimeOut"`
		} `json:"lifeCycle"`
		Timeouts struct {
			Read string `json:"readTimeout"`
			Idle string `json:"idleTimeout"`
		} `json:"respondingTimeouts"`
	} `json:"transport"`
	ForwardedHeaders trust `json:"forwardedHeaders,omitzero"`
	ProxyProtocol    trust `json:"proxyProtocol,omitzero"`
	HTTP             struct {
		Middlewares           []string  `json:"middlewares"`
		TLS                   *struct{} `json:"tls,omitempty"`
		EncodeQuerySemicolons bool      `json:"encodeQuerySemicolons"`
		SanitizePath          bool      `json:"sanitizePath"`
		MaxHeaderBytes        int       `json:"maxHeaderBytes"`
	} `json:"http,omitzero"`
	UDP struct {
		Timeout string `json:"timeout"`
	} `json:"udp,omitzero"`
}

type trust struct {
	TrustedIPs []string `json:"trustedIPs"`
}

// layout is the part of an instance's configuration that never changes.
type layout struct {
	// settings has its defaults filled in. DashboardPort is zero unless that port is open.
	settings    Settings
	entryPoints []namedEntryPoint
}

// entryPointNames returns the names of a listener's entry points.
func (l layout) entryPointNames(listener string) []string {
	var names []string
	for _, each := range l.entryPoints {
		if each.listener == listener {
			names = append(names, each.name)
		}
	}
	return names
}

// renderStatic returns the static configuration. frontend is the part of a table that has the listeners, the trusted
// proxies and the access log switch. A change in the result needs a new Traefik process.
func renderStatic(l layout, frontend routing.Frontend) static {
	var s static
	s.Providers.Throttle = "0s" // Apply each update at once.
	s.Providers.File.Filename = bootstrapFile
	s.Metrics.Prometheus.ManualRouting = true
	s.Log = logging{Level: l.settings.LogLevel, Format: "json"}
	if frontend.AccessLog {
		s.AccessLog = renderAccessLog()
	}
	// Traefik binds this address only if it inherits no socket with the entry point's name.
	base := entryPoint{Address: "127.0.0.1:0"}
	base.Transport.LifeCycle.Grace = "1ms"
	// The read timeout is off, because it would limit a whole upload even while data keeps coming.
	base.Transport.Timeouts.Read = "0s"
	base.Transport.Timeouts.Idle = fmt.Sprintf("%ds", l.settings.KeepAliveSeconds)
	s.EntryPoints = map[string]entryPoint{adminEntryPoint: base}
	if l.settings.DashboardPort != 0 {
		s.EntryPoints[dashboardEntryPoint] = base
		s.API.Dashboard = true
		s.API.DisableDashboardAd = true
	}
	trusted := networks(frontend.TrustedProxies)
	for _, listener := range frontend.Listeners {
		point := base
		if listener.Protocol == routing.UDP {
			// UDP gets no grace period. A draining Traefik would read and drop datagrams that are meant for its
			// replacement.
			point.Address = base.Address + "/udp"
			point.UDP.Timeout = "60s"
		} else {
			point.Transport.LifeCycle.Grace = "720h" // In effect no limit: Stop kills Traefik when its context ends.
			if listener.ProxyProtocol {
				point.ProxyProtocol.TrustedIPs = orNobody(trusted)
			}
		}
		if listener.Protocol == routing.HTTP || listener.Protocol == routing.HTTPS {
			point.ForwardedHeaders.TrustedIPs = trusted
			point.HTTP.Middlewares = []string{everyRequest + "@rest"}
			point.HTTP.EncodeQuerySemicolons = true
			point.HTTP.SanitizePath = true
			point.HTTP.MaxHeaderBytes = 32 << 10
		}
		if listener.Protocol == routing.HTTPS {
			point.HTTP.TLS = &struct{}{}
		}
		for _, name := range l.entryPointNames(listener.Name) {
			s.EntryPoints[name] = point
		}
	}
	return s
}

// renderBootstrap returns the routes through which Berth reaches Traefik's API and metrics. It must hold no tenant's
// text, since Traefik runs the file as a template.
func renderBootstrap(l layout, password string) dynamic {
	// Traefik accepts SHA-1 or a slow hash. SHA-1 is enough, because the password is random.
	sum := sha1.Sum([]byte(password))
	requirePassword := []string{"password"}
	var d dynamic
	d.HTTP.Middlewares = map[string]middleware{
		"password": {BasicAuth: &basicAuth{Users: []string{adminUser + ":{SHA}" + base64.StdEncoding.EncodeToString(sum[:])}}},
	}
	d.HTTP.Routers = map[string]router{
		"configure": {
			EntryPoints: []string{adminEntryPoint},
			Rule:        "Path(`" + restPath + "`)",
			Service:     "rest@internal",
			Middlewares: requirePassword,
		},
		"metrics": {
			EntryPoints: []string{adminEntryPoint},
			Rule:        "Path(`/metrics`)",
			Service:     "prometheus@internal",
			Middlewares: requirePassword,
		},
	}
	if l.settings.DashboardPort != 0 {
		// The Host rule keeps out a web page whose own DNS name points at loopback.
		d.HTTP.Routers["dashboard"] = router{
			EntryPoints: []string{dashboardEntryPoint},
			Rule:        "Host(`localhost`) || Host(`127.0.0.1`)",
			Service:     "api@internal",
		}
	}
	return d
}

// networks returns the valid prefixes as text, sorted and without duplicates.
func networks(prefixes []netip.Prefix) []string {
	var texts []string
	for _, prefix := range prefixes {
		if prefix.IsValid() {
			texts = append(texts, prefix.Masked().String())
		}
	}
	slices.Sort(texts)
	return slices.Compact(texts)
}

func orNobody(ranges []string) []string {
	if len(ranges) == 0 {
		return []string{nobody}
	}
	return ranges
}
