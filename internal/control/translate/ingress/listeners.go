package ingress

import (
	"slices"

	networkingv1 "k8s.io/api/networking/v1"

	"github.com/berth-lb/berth/internal/routing"
)

// addListenerBackends keeps a listener whose backend is at fault, so that mending it changes no port.
func (b *builder) addListenerBackends() {
	b.table.Listeners = slices.Clone(b.table.Listeners)
	for i, listener := range b.table.Listeners {
		service := b.target.ListenerBackends[listener.Name]
		if service == nil {
			continue
		}
		carried := tcpStreams
		if listener.Protocol == routing.UDP {
			carried = udpStreams
		}
		resolved := b.resolve(b.target.Claim.Namespace, networkingv1.IngressBackend{Service: service}, carried)
		b.report(nil, about("listener "+listener.Name, resolved.problems)...)
		if resolved.name != "" {
			b.table.Listeners[i].Backend, b.table.Backends[resolved.name] = resolved.name, resolved.backend
		}
	}
}

// httpsPort is 443 if an HTTPS listener has it, else the port of the first, else 0.
func httpsPort(frontend routing.Frontend) uint16 {
	var port uint16
	for _, listener := range frontend.Listeners {
		if listener.Protocol == routing.HTTPS && (port == 0 || listener.Port == 443) {
			port = listener.Port
		}
	}
	return port
}
