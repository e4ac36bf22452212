package traefik

import (
	"crypto/sha1"
	"encoding/base64"
	"fmt"
	"net/netip"
	"slices"

	"github.com/berth-lb/berth/internal/routing"
)

const (
	adminEntry     = "berth-admin"
	dashboardEntry = "berth-dashboard"
	adminUser      = "berth"
	// nobody is a range that holds no peer. It is used where Traefik does not accept an empty list.
	nobody = "255.255.255.255/32"
)

// entry is the entry point for one socket of a listener. Traefik takes only one socket for each entry point.
type entry struct {
	name     string
	listener string
}

// static is what Traefik reads once, at its start.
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
	Log       logging `json:"log"`
	AccessLog struct {
		Format string `json:"format"`
		Fields struct {
			Headers struct {
				Names map[string]string `json:"names"`
			} `json:"headers"`
		} `json:"fields"`
	} `json:"accessLog,omitzero"`
	API struct {
		Dashboard          bool `json:"dashboard"`
		DisableDashboardAd bool `json:"disableDashboardAd"`
	} `json:"api,omitzero"`
}

type logging struct {
	Level  string `json:"level"`
	Format string `json:"format"`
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
	settings Settings
	entries  []entry
}

func (l layout) entriesOf(listener string) []string {
	var names []string
	for _, each := range l.entries {
		if each.listener == listener {
			names = append(names, each.name)
		}
	}
	return names
}

func renderStatic(l layout, frontend routing.Frontend) static {
	var s static
	s.Providers.Throttle = "0s"
	s.Providers.File.Filename = bootstrapFile
	s.Metrics.Prometheus.ManualRouting = true
	s.Log = logging{Level: l.settings.LogLevel, Format: "json"}
	if frontend.AccessLog {
		s.AccessLog.Format = "json"
		s.AccessLog.Fields.Headers.Names = map[string]string{"User-Agent": "keep"}
	}
	// Traefik binds this address only if it inherits no socket with the entry point's name.
	base := entryPoint{Address: "127.0.0.1:0"}
	base.Transport.LifeCycle.Grace = "1ms"
	// The read timeout is off, because it would limit a whole upload even while data keeps coming.
	base.Transport.Timeouts.Read = "0s"
	base.Transport.Timeouts.Idle = fmt.Sprintf("%ds", l.settings.KeepAliveSeconds)
	s.EntryPoints = map[string]entryPoint{adminEntry: base}
	if l.settings.DashboardPort != 0 {
		s.EntryPoints[dashboardEntry] = base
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
			point.Transport.LifeCycle.Grace = "720h" // Stop's context is the limit.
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
		for _, name := range l.entriesOf(listener.Name) {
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
			EntryPoints: []string{adminEntry},
			Rule:        "Path(`" + restPath + "`)",
			Service:     "rest@internal",
			Middlewares: requirePassword,
		},
		"metrics": {EntryPoints: []string{adminEntry}, Rule: "Path(`/metrics`)", Service: "prometheus@internal", Middlewares: requirePassword},
	}
	if l.settings.DashboardPort != 0 {
		// The Host rule keeps out a web page whose own DNS name points at loopback.
		d.HTTP.Routers["dashboard"] = router{
			EntryPoints: []string{dashboardEntry},
			Rule:        "Host(`localhost`) || Host(`127.0.0.1`)",
			Service:     "api@internal",
		}
	}
	return d
}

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
