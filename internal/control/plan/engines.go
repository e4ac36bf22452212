package plan

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/routing/capability"
	"github.com/berth-lb/berth/internal/routing/features"
)

// This file checks a class's provider, and describes the engine that a proxy pod runs.
//
// The API's status.engine is wider than the glossary's engine. It is a copy of the provider's name and settings for
// every provider except builtin, including F5 and Google Cloud, which run no engine.

const (
	// dashboardPort is the port of Traefik's dashboard on a proxy's loopback address.
	dashboardPort = 9255
	// hostDashboardOffset gives the dashboard's port on the host network, where several proxies share one loopback
	// address. It is added to the load balancer's admin port, which is unique.
	hostDashboardOffset = 1000
)

// EngineProviders lists the providers that run an engine in the proxy pod. Each has a shipped class of the same name.
func EngineProviders() []berthv1.Provider {
	return []berthv1.Provider{berthv1.ProviderNginx, berthv1.ProviderTraefik}
}

// checkProvider checks that a class names a known provider, and has valid settings for that provider and no other.
func checkProvider(class *berthv1.LoadBalancerClass) *fault.Fault {
	name := providerOf(class)
	if _, known := capability.Named(string(name)); !known {
		return fault.New(ReasonUnsupported, "provider %s is not in this release of Berth", name).
			WithRemedy("use provider builtin, nginx, traefik, f5 or gcp")
	}
	hasSettings := map[berthv1.Provider]bool{
		berthv1.ProviderNginx:   class.Spec.Nginx != nil,
		berthv1.ProviderTraefik: class.Spec.Traefik != nil,
		berthv1.ProviderF5:      class.Spec.F5 != nil,
		berthv1.ProviderGCP:     class.Spec.GCP != nil,
	}
	for _, other := range slices.Sorted(maps.Keys(hasSettings)) {
		if hasSettings[other] && other != name {
			return fault.New(ReasonInvalidValue, "spec.provider is %s, but there are settings for another provider", name).
				WithRemedy("remove spec.%s, or change the provider", other)
		}
	}
	return checkRemoteSettings(class)
}

// checkProviderSupports checks that the class's provider can serve a claim with these settings.
func checkProviderSupports(s berthv1.Settings, class *berthv1.LoadBalancerClass) *fault.Fault {
	provider, _ := capability.Named(string(providerOf(class)))
	switch {
	case len(s.TrustedProxies) > 0 && !provider.Has(features.TrustedProxies):
		return fault.New(ReasonUnsupported, "trustedProxies is set, but %w", provider.Explain(features.TrustedProxies))
	case s.Compatibility != "" && !provider.Has(features.IngressNginx):
		return fault.New(ReasonUnsupported, "compatibility is %s, but %w", s.Compatibility, provider.Explain(features.IngressNginx))
	case s.AccessLog != nil && *s.AccessLog && !provider.Has(features.AccessLog):
		return fault.New(ReasonUnsupported, "accessLog is true, but %w", provider.Explain(features.AccessLog))
	}
	hasDashboard := class.Spec.Traefik != nil && class.Spec.Traefik.Dashboard
	for _, listener := range s.Listeners {
		switch {
		case listener.ProxyProtocol && !provider.Has(features.ProxyProtocolIn):
			return fault.New(ReasonUnsupported, "listener %s has proxyProtocol, but %w",
				listener.Name, provider.Explain(features.ProxyProtocolIn))
		case hasDashboard && listener.Port == dashboardPort:
			return fault.New(ReasonInvalidValue, "listener %s has port %d, which class %s uses for Traefik's dashboard",
				listener.Name, listener.Port, class.Name).WithRemedy("choose another port")
		}
	}
	if s.Resources == nil || providerOf(class) != berthv1.ProviderTraefik {
		return nil
	}
	minMemory := resource.MustParse("128Mi")
	if limit, limited := s.Resources.Limits[corev1.ResourceMemory]; limited && limit.Cmp(minMemory) < 0 {
		return fault.New(ReasonInvalidValue, "the memory limit is %s, too little for Traefik", &limit).
			WithRemedy("ask for at least %s, or use a class with provider builtin or nginx", &minMemory)
	}
	return nil
}

// engineOf returns the status.engine of a load balancer of this class, which is a copy of the provider's settings.
// It returns nil for the builtin provider. The argument access is the load balancer's status.access, and may be nil.
func engineOf(class *berthv1.LoadBalancerClass, access *berthv1.Access) *berthv1.Engine {
	if providerOf(class) == berthv1.ProviderBuiltin {
		return nil
	}
	engine := &berthv1.Engine{Provider: providerOf(class), ProviderSettings: *class.Spec.ProviderSettings.DeepCopy()}
	if engine.Traefik != nil && engine.Traefik.Dashboard {
		engine.DashboardPort = dashboardPort
		if access != nil && access.AdminPort != 0 {
			engine.DashboardPort = access.AdminPort + hostDashboardOffset
		}
	}
	return engine
}

// EngineConfig describes the nginx or Traefik process that a proxy pod runs in place of the builtin proxy.
// It is zero for the builtin provider. For a remote provider, only Provider is set.
type EngineConfig struct {
	Provider berthv1.Provider
	Image    string
	// Settings is the class's tuning of the engine, as JSON for the code in berth-proxy that configures the engine.
	Settings string
}

// engineConfigOf converts a LoadBalancer's status.engine, which may be nil, and fills in the default image.
func engineConfigOf(engine *berthv1.Engine) EngineConfig {
	if engine == nil {
		return EngineConfig{}
	}
	config := EngineConfig{Provider: engine.Provider}
	if hasRemoteProvider(engine) {
		return config
	}
	var encoded []byte // API types always encode, so the errors below are ignored.
	if engine.Provider == berthv1.ProviderNginx {
		tuning := *cmp.Or(engine.Nginx, &berthv1.Nginx{})
		config.Image = cmp.Or(string(tuning.Image), "nginx:1.31")
		tuning.Image = ""
		encoded, _ = json.Marshal(tuning)
	} else {
		tuning := *cmp.Or(engine.Traefik, &berthv1.Traefik{})
		config.Image = cmp.Or(string(tuning.Image), "traefik:v3.7")
		tuning.Image = ""
		tuning.Dashboard = false // berth-proxy gets the dashboard's port instead.
		encoded, _ = json.Marshal(struct {
			berthv1.Traefik
			DashboardPort int32 `json:"dashboardPort,omitempty"`
		}{tuning, engine.DashboardPort})
	}
	config.Settings = string(encoded)
	return config
}
