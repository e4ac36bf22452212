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

const (
	dashboardPort = 9255
	// hostDashboardOffset is added to the admin port on the host network, where several proxies share a loopback address.
	hostDashboardOffset = 1000
)

// StockClasses are the classes of the stock programs, each named after its provider.
func StockClasses() []berthv1.Provider {
	return []berthv1.Provider{berthv1.ProviderNginx, berthv1.ProviderTraefik}
}

func checkProvider(class *berthv1.LoadBalancerClass) *fault.Fault {
	name := providerOf(class)
	if _, known := capability.Named(string(name)); !known {
		return fault.New(ReasonUnsupported, "provider %s is not in this release of Berth", name).WithRemedy("use provider builtin, nginx, traefik, f5 or gcp")
	}
	hasSettings := map[berthv1.Provider]bool{
		berthv1.ProviderNginx: class.Spec.Nginx != nil, berthv1.ProviderTraefik: class.Spec.Traefik != nil,
		berthv1.ProviderF5: class.Spec.F5 != nil, berthv1.ProviderGCP: class.Spec.GCP != nil,
	}
	for _, other := range slices.Sorted(maps.Keys(hasSettings)) {
		if hasSettings[other] && other != name {
			return fault.New(ReasonInvalidValue, "spec.provider is %s, but there are settings for another provider", name).
				WithRemedy("remove spec.%s, or change the provider", other)
		}
	}
	return checkRemote(class)
}

// checkEngine holds a claim's settings to what its provider can do.
func checkEngine(s berthv1.Settings, class *berthv1.LoadBalancerClass) *fault.Fault {
	engine, _ := capability.Named(string(providerOf(class)))
	switch {
	case len(s.TrustedProxies) > 0 && !engine.Has(features.TrustedProxies):
		return fault.New(ReasonUnsupported, "trustedProxies is set, but %s", engine.Explain(features.TrustedProxies))
	case s.Compatibility != "" && !engine.Has(features.IngressNginx):
		return fault.New(ReasonUnsupported, "compatibility is %s, but %s", s.Compatibility, engine.Explain(features.IngressNginx))
	case s.AccessLog != nil && *s.AccessLog && !engine.Has(features.AccessLog):
		return fault.New(ReasonUnsupported, "accessLog is true, but %s", engine.Explain(features.AccessLog))
	}
	for _, listener := range s.Listeners {
		switch {
		case listener.ProxyProtocol && !engine.Has(features.ProxyProtocolIn):
			return fault.New(ReasonUnsupported, "listener %s has proxyProtocol, but %s", listener.Name, engine.Explain(features.ProxyProtocolIn))
		case listener.Port == dashboardPort && class.Spec.Traefik != nil && class.Spec.Traefik.Dashboard:
			return fault.New(ReasonInvalidValue, "listener %s has port %d, which class %s uses for Traefik's dashboard", listener.Name, listener.Port, class.Name).
				WithRemedy("choose another")
		}
	}
	floor := resource.MustParse("128Mi")
	if s.Resources == nil || providerOf(class) != berthv1.ProviderTraefik {
		return nil
	}
	if limit, limited := s.Resources.Limits[corev1.ResourceMemory]; limited && limit.Cmp(floor) < 0 {
		return fault.New(ReasonInvalidValue, "the memory limit is %s, too little for Traefik", &limit).
			WithRemedy("ask for at least %s, or use a class with provider builtin or nginx", &floor)
	}
	return nil
}

// engineOf is nil for the builtin provider.
func engineOf(class *berthv1.LoadBalancerClass, access *berthv1.Access) *berthv1.Engine {
	if providerOf(class) == berthv1.ProviderBuiltin {
		return nil
	}
	engine := &berthv1.Engine{Provider: providerOf(class), Engines: *class.Spec.Engines.DeepCopy()}
	if engine.Traefik != nil && engine.Traefik.Dashboard {
		engine.DashboardPort = dashboardPort
		if access != nil && access.AdminPort != 0 {
			engine.DashboardPort = access.AdminPort + hostDashboardOffset
		}
	}
	return engine
}

// Stock is the program that serves in place of the builtin proxy.
type Stock struct {
	Provider berthv1.Provider
	Image    string
	// Settings are JSON, for the program's driver.
	Settings string
}

func stockOf(engine *berthv1.Engine) Stock {
	if engine == nil {
		return Stock{}
	}
	stock := Stock{Provider: engine.Provider}
	if RemoteSettings(engine.Engines) != nil {
		return stock
	}
	var encoded []byte // API types always encode
	if engine.Provider == berthv1.ProviderNginx {
		tuning := *cmp.Or(engine.Nginx, &berthv1.Nginx{})
		stock.Image, tuning.Image = cmp.Or(string(tuning.Image), "nginx:1.31"), ""
		encoded, _ = json.Marshal(tuning)
	} else {
		tuning := *cmp.Or(engine.Traefik, &berthv1.Traefik{})
		stock.Image, tuning.Image, tuning.Dashboard = cmp.Or(string(tuning.Image), "traefik:v3.7"), "", false
		encoded, _ = json.Marshal(struct {
			berthv1.Traefik
			DashboardPort int32 `json:"dashboardPort,omitempty"`
		}{tuning, engine.DashboardPort})
	}
	stock.Settings = string(encoded)
	return stock
}
