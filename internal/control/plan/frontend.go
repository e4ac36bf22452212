package plan

import (
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/utils/ptr"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/routing"
)

// This file checks a claim's listeners and trusted proxies, and converts them to the route table's Frontend: the
// settings for accepting clients. A trusted proxy is another machine in front of the load balancer. Only a trusted proxy
// may give the client's IP address, in X-Forwarded-For or in a PROXY protocol header.

// Transport returns the transport protocol of a listener's port: UDP for a UDP listener, and TCP for any other.
func Transport(listener berthv1.Listener) corev1.Protocol {
	if listener.Protocol == berthv1.ProtocolUDP {
		return corev1.ProtocolUDP
	}
	return corev1.ProtocolTCP
}

// useSamePort reports whether two listeners have the same port number and the same transport protocol.
func useSamePort(x, y berthv1.Listener) bool {
	return x.Port == y.Port && Transport(x) == Transport(y)
}

// checkListeners checks each of a claim's listeners, and checks that no two have the same name or port.
func checkListeners(s berthv1.Settings) *fault.Fault {
	for i, listener := range s.Listeners {
		if problem := checkListener(listener, s.TrustedProxies); problem != nil {
			return problem
		}
		for _, earlier := range s.Listeners[:i] {
			if earlier.Name == listener.Name || useSamePort(earlier, listener) {
				return fault.New(ReasonInvalidValue, "listeners %s:%d and %s:%d have the same name or port",
					earlier.Name, earlier.Port, listener.Name, listener.Port).WithRemedy("give each listener its own name and port")
			}
		}
	}
	return nil
}

func checkListener(listener berthv1.Listener, trustedProxies []string) *fault.Fault {
	name, protocol := listener.Name, listener.Protocol
	isHTTP := protocol == berthv1.ProtocolHTTP || protocol == berthv1.ProtocolHTTPS
	isStream := protocol == berthv1.ProtocolTCP || protocol == berthv1.ProtocolUDP
	switch {
	case !isHTTP && !isStream:
		return fault.New(ReasonInvalidValue, "listener %s has protocol %q", name, protocol).
			WithRemedy("write HTTP, HTTPS, TCP or UDP")
	case listener.Port < 1 || listener.Port > 65535 || listener.Port == routing.AdminPort:
		return fault.New(ReasonInvalidValue, "listener %s has port %d", name, listener.Port).
			WithRemedy("choose one from 1 to 65535 other than %d, the proxy's admin port", routing.AdminPort)
	case isStream && listener.Backend == nil:
		return fault.New(ReasonInvalidValue, "listener %s has protocol %s but no backend", name, protocol).
			WithRemedy("give a backend to each TCP or UDP listener")
	case isHTTP && listener.Backend != nil:
		return fault.New(ReasonInvalidValue, "listener %s has protocol %s and a backend", name, protocol).
			WithRemedy("remove the backend, since an HTTP or HTTPS listener takes its backends from Ingresses")
	case listener.ProxyProtocol && protocol == berthv1.ProtocolUDP:
		return fault.New(ReasonInvalidValue, "listener %s is UDP, which cannot take the PROXY protocol", name).
			WithRemedy("remove its proxyProtocol")
	case listener.ProxyProtocol && len(trustedProxies) == 0:
		return fault.New(ReasonInvalidValue, "listener %s has proxyProtocol, but no peer is trusted to send the header", name).
			WithRemedy("set trustedProxies to the addresses of the proxies in front of this load balancer")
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

// frontendOf converts accepted settings to the route table's Frontend, which has the listeners and the trusted proxies.
// It also returns the backend of each TCP or UDP listener, by the listener's name.
func frontendOf(s *berthv1.Settings) (routing.Frontend, map[string]*networkingv1.IngressServiceBackend) {
	// IngressNginx is the only value of compatibility that the CRD allows.
	frontend := routing.Frontend{AccessLog: ptr.Deref(s.AccessLog, false), IngressNginx: s.Compatibility != ""}
	for _, cidr := range s.TrustedProxies {
		if network, err := routing.ParseNetwork(cidr); err == nil {
			frontend.TrustedProxies = append(frontend.TrustedProxies, network)
		}
	}
	backends := map[string]*networkingv1.IngressServiceBackend{}
	for _, listener := range s.Listeners {
		frontend.Listeners = append(frontend.Listeners, routing.Listener{
			Name:          listener.Name,
			Protocol:      routing.Protocol(listener.Protocol),
			Port:          uint16(listener.Port),
			ProxyProtocol: listener.ProxyProtocol,
		})
		if listener.Backend != nil {
			backends[listener.Name] = toIngressBackend(listener.Backend)
		}
	}
	return frontend, backends
}

// toIngressBackend converts a claim's backend, which may be nil, to the type that an Ingress uses.
func toIngressBackend(backend *berthv1.Backend) *networkingv1.IngressServiceBackend {
	if backend == nil {
		return nil
	}
	port := backend.Service.Port
	return &networkingv1.IngressServiceBackend{
		Name: backend.Service.Name,
		Port: networkingv1.ServiceBackendPort{Name: port.Name, Number: port.Number},
	}
}
