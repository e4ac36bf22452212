package ingress

import (
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/types"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/routing"
)

// Resolver follows references to Services, Secrets and ConfigMaps as for an Ingress, for another translator.
type Resolver struct {
	services   *serviceIndex
	secrets    *secretIndex
	configMaps map[types.NamespacedName]map[string]string
}

// NewResolver indexes the input's objects.
func NewResolver(in Input) *Resolver {
	r := &Resolver{secrets: indexSecrets(in.Secrets), configMaps: make(map[types.NamespacedName]map[string]string, len(in.ConfigMaps))}
	r.services = indexServices(in, r.secrets)
	for _, configMap := range in.ConfigMaps {
		r.configMaps[nameOf(configMap)] = configMap.Data
	}
	return r
}

// Resolved is a port of a Service, under its name in a route table.
type Resolved struct {
	Name    string
	Backend routing.Backend
	Service *corev1.Service
	// PortName is the Service's name for the port.
	PortName string
}

// Backend resolves a port for a listener of this protocol, as the target's provider reaches it. Its error has the remedy.
func (r *Resolver) Backend(target Target, service types.NamespacedName, port int32, protocol routing.Protocol) (Resolved, error) {
	carried := tcpStreams
	switch protocol {
	case routing.HTTP, routing.HTTPS:
		carried = requests
	case routing.UDP:
		carried = udpStreams
	default:
	}
	want := networkingv1.ServiceBackendPort{Number: port}
	b := builder{target: target, services: r.services}
	found := b.resolve(service.Namespace, networkingv1.IngressBackend{Service: &networkingv1.IngressServiceBackend{Name: service.Name, Port: want}}, carried)
	if found.name == "" {
		return Resolved{}, errors.New(found.problems[slices.IndexFunc(found.problems, func(p *problem) bool { return p.closes })].message)
	}
	servicePort, _ := findPort(found.service, want, carried.protocol())
	return Resolved{Name: found.name, Backend: found.backend, Service: found.service, PortName: servicePort.Name}, nil
}

// Pair is a Secret's certificate and key. With an error, exists tells a broken Secret from a missing one.
func (r *Resolver) Pair(secret types.NamespacedName) (pair routing.Certificate, exists bool, _ error) {
	if r.secrets.secrets[secret] == nil {
		return pair, false, fmt.Errorf("Secret %s does not exist; create it with type kubernetes.io/tls, or correct the name", secret)
	}
	checked := r.secrets.pair(secret)
	if checked.problem != nil {
		return pair, true, errors.New(checked.problem.message)
	}
	return routing.Certificate{Chain: checked.chain, Key: checked.key}, true, nil
}

// SecretAuthorities are the certificates in a Secret's ca.crt.
func (r *Resolver) SecretAuthorities(secret types.NamespacedName) ([]byte, error) {
	return r.secrets.authorities(secret)
}

// ConfigMapAuthorities are the certificates in a ConfigMap's ca.crt.
func (r *Resolver) ConfigMapAuthorities(configMap types.NamespacedName) ([]byte, error) {
	data, exists := r.configMaps[configMap]
	if !exists {
		return nil, fmt.Errorf("no such ConfigMap is in namespace %s; create it with the CA's certificate in %s, or correct the name", configMap.Namespace, berthv1.CAKey)
	}
	chain, first := parseChain([]byte(data[berthv1.CAKey]))
	if first == nil {
		return nil, fmt.Errorf("that ConfigMap has no readable certificate in %s; put the CA's there as PEM", berthv1.CAKey)
	}
	return chain, nil
}
