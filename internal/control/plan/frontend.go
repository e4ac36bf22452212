package plan

import (
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/utils/ptr"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/routing"
)

// Transport is the protocol of a listener's port.
func Transport(listener berthv1.Listener) corev1.Protocol {
	if listener.Protocol == berthv1.ProtocolUDP {
		return corev1.ProtocolUDP
	}
	return corev1.ProtocolTCP
}

func checkListeners(s berthv1.Settings) *fault.Fault {
	for i, listener := range s.Listeners {
		udp := listener.Protocol == berthv1.ProtocolUDP
		stream := udp || listener.Protocol == berthv1.ProtocolTCP
		switch {
		case !stream && listener.Protocol != berthv1.ProtocolHTTP && listener.Protocol != berthv1.ProtocolHTTPS:
			return fault.New(ReasonInvalidValue, "listener %s has protocol %q", listener.Name, listener.Protocol).WithRemedy("write HTTP, HTTPS, TCP or UDP")
		case listener.Port < 1 || listener.Port > 65535 || listener.Port == routing.AdminPort:
			return fault.New(ReasonInvalidValue, "listener %s has port %d", listener.Name, listener.Port).
				WithRemedy("choose one from 1 to 65535 other than %d, the proxy's admin port", routing.AdminPort)
		case stream != (listener.Backend != nil):
			return fault.New(ReasonInvalidValue, "listener %s has protocol %s", listener.Name, listener.Protocol).
				WithRemedy("give a backend to each TCP or UDP listener, and to no other")
		case listener.ProxyProtocol && udp:
			return fault.New(ReasonInvalidValue, "listener %s is UDP, which cannot take the PROXY protocol", listener.Name).WithRemedy("remove its proxyProtocol")
		case listener.ProxyProtocol && len(s.TrustedProxies) == 0:
			return fault.New(ReasonInvalidValue, "listener %s has proxyProtocol, but no peer is trusted to send the header", listener.Name).
				WithRemedy("list the proxies in front of it in trustedProxies")
		}
		for _, earlier := range s.Listeners[:i] {
			if earlier.Port == listener.Port && Transport(earlier) == Transport(listener) || earlier.Name == listener.Name {
				return fault.New(ReasonInvalidValue, "listeners %s:%d and %s:%d have the same name or port", earlier.Name, earlier.Port, listener.Name, listener.Port).
					WithRemedy("give each its own")
			}
		}
	}
	return nil
}

func checkTrustedProxies(cidrs []string) *fault.Fault {
	for _, cidr := range cidrs {
		if _, err := routing.ParseNetwork(cidr); err != nil {
			return fault.New(ReasonInvalidValue, "trustedProxies has %q, which is %w", cidr, err)
		}
	}
	return nil
}

// frontendOf is what accepted settings put in the route table, and the backends of their listeners by name.
func frontendOf(s *berthv1.Settings) (routing.Frontend, map[string]*networkingv1.IngressServiceBackend) {
	frontend := routing.Frontend{AccessLog: ptr.Deref(s.AccessLog, false), IngressNginx: s.Compatibility != ""}
	for _, cidr := range s.TrustedProxies {
		if network, err := routing.ParseNetwork(cidr); err == nil {
			frontend.TrustedProxies = append(frontend.TrustedProxies, network)
		}
	}
	backends := map[string]*networkingv1.IngressServiceBackend{}
	for _, listener := range s.Listeners {
		frontend.Listeners = append(frontend.Listeners, routing.Listener{
			Name: listener.Name, Protocol: routing.Protocol(listener.Protocol), Port: uint16(listener.Port), ProxyProtocol: listener.ProxyProtocol,
		})
		if listener.Backend != nil {
			backends[listener.Name] = serviceBackend(listener.Backend)
		}
	}
	return frontend, backends
}

func serviceBackend(backend *berthv1.Backend) *networkingv1.IngressServiceBackend {
	if backend == nil {
		return nil
	}
	port := backend.Service.Port
	return &networkingv1.IngressServiceBackend{Name: backend.Service.Name, Port: networkingv1.ServiceBackendPort{Name: port.Name, Number: port.Number}}
}
