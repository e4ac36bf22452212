package ingress

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/base/objectref"
	"github.com/berth-lb/berth/internal/control/endpoints"
	"github.com/berth-lb/berth/internal/routing"
)

// Resolver follows references to Services, Secrets and ConfigMaps for Ingresses, and in the same way for another translator.
type Resolver struct {
	reads      *reads
	services   *serviceIndex
	secrets    *secretIndex
	configMaps map[types.NamespacedName]map[string]string

	configMapsHidden bool
}

// NewResolver indexes the input's objects.
func NewResolver(in Input) *Resolver {
	r := newResolver()
	r.update(Input{}, in)
	return r
}

func newResolver() *Resolver {
	r := &Resolver{reads: &reads{}, configMaps: map[types.NamespacedName]map[string]string{}}
	r.secrets = &secretIndex{reads: r.reads, secrets: map[types.NamespacedName]*corev1.Secret{}, pairs: map[types.NamespacedName]pair{}}
	r.services = &serviceIndex{
		reads: r.reads, secrets: r.secrets, backends: map[string]namedBackend{}, addresses: newAddressIndex(), grants: newGrantIndex(),
		services: map[types.NamespacedName]*corev1.Service{}, slices: endpoints.Index{},
	}
	return r
}

// record has the looks from now on noted in seen, unless that is nil.
func (r *Resolver) record(seen map[dependency]bool) {
	if r.reads.seen = seen; len(r.services.backends) > 0 {
		r.services.backends = map[string]namedBackend{} // Or the looks behind them would go unnoted.
	}
}

// update goes from one input's objects to the next's, and says what has changed.
func (r *Resolver) update(before, after Input) (changed []dependency) {
	changed = reindex(changed, onService, r.services.services, before.Services, after.Services, func(service *corev1.Service) *corev1.Service { return service })
	changed = reindex(changed, onSecret, r.secrets.secrets, before.Secrets, after.Secrets, func(secret *corev1.Secret) *corev1.Secret { return secret })
	changed = reindex(changed, onConfigMap, r.configMaps, before.ConfigMaps, after.ConfigMaps, func(configMap *corev1.ConfigMap) map[string]string { return configMap.Data })
	for _, each := range changed {
		if each.kind == onSecret {
			delete(r.secrets.pairs, each.name)
		}
	}
	serviceOf := func(slice *discoveryv1.EndpointSlice) types.NamespacedName {
		name := endpoints.ServiceOf(slice)
		changed = append(changed, dependency{onEndpoints, name})
		return name
	}
	gone, come := difference(before.EndpointSlices, after.EndpointSlices)
	for _, slice := range gone {
		unlist(r.services.slices, serviceOf(slice), slice)
	}
	for _, slice := range come {
		name := serviceOf(slice)
		r.services.slices[name] = append(r.services.slices[name], slice)
	}
	for _, nodes := range [...]map[string]bool{before.OutOfTouch, after.OutOfTouch} {
		for node := range nodes {
			if before.OutOfTouch[node] != after.OutOfTouch[node] {
				changed = append(changed, dependency{onNode, types.NamespacedName{Name: node}})
			}
		}
	}
	r.services.outOfTouch, r.services.oneNamespace, r.services.observer = after.OutOfTouch, after.OneNamespace, after.Observe
	r.secrets.hidden, r.configMapsHidden = after.SecretsHidden, after.ConfigMapsHidden
	changed = append(changed, r.services.addresses.update(before, after)...)
	return r.services.updateGrants(before.Services, after.Services, changed)
}

type object interface {
	comparable
	metav1.Object
}

func reindex[P object, V any](changed []dependency, kind dependencyKind, index map[types.NamespacedName]V, before, after []P, value func(P) V) []dependency {
	gone, come := difference(before, after)
	for _, each := range gone {
		delete(index, nameOf(each))
		changed = append(changed, dependency{kind, nameOf(each)})
	}
	for _, each := range come {
		index[nameOf(each)] = value(each)
		changed = append(changed, dependency{kind, nameOf(each)})
	}
	return changed
}

func (r *Resolver) configMap(name types.NamespacedName) (data map[string]string, exists bool) {
	r.reads.note(onConfigMap, name)
	data, exists = r.configMaps[name]
	return data, exists
}

// Resolved is a port of a Service, under its name in a route table.
type Resolved struct {
	Name    string
	Backend routing.Backend
	Service *corev1.Service
	// PortName is the Service's name for the port.
	PortName string
	// Refusal, unless nil, says why some of the Service's endpoints get no traffic.
	Refusal *fault.Fault
}

// Backend resolves a port for a listener of this protocol, as the target's provider reaches it. Its error has the remedy.
func (r *Resolver) Backend(target Target, service types.NamespacedName, port int32, protocol routing.Protocol) (Resolved, error) {
	carried := streams(protocol == routing.UDP)
	if protocol == routing.HTTP || protocol == routing.HTTPS {
		carried = requests
	}
	want := serviceBackend(service.Name, port)
	b := builder{target: target, Resolver: r}
	found := b.resolve(service.Namespace, want, carried)
	if found.name == "" {
		return Resolved{}, found.problems[slices.IndexFunc(found.problems, func(p *fault.Fault) bool { return p.Closes })]
	}
	servicePort, _ := findPort(found.service, want.Service.Port, carried.protocol())
	resolved := Resolved{Name: found.name, Backend: found.backend, Service: found.service, PortName: servicePort.Name}
	for _, p := range found.problems {
		if p.Reason == ReasonCallNotGranted {
			resolved.Refusal = p
		}
	}
	return resolved, nil
}

// Pair is a Secret's certificate and key. With an error, exists tells a broken Secret from a missing one.
func (r *Resolver) Pair(secret types.NamespacedName) (pair routing.Certificate, exists bool, _ error) {
	if r.secrets.find(secret) == nil && !r.secrets.hidden {
		return pair, false, fault.Errorf("Secret %s does not exist", secret).WithRemedy("create it with type kubernetes.io/tls, or correct the name")
	}
	checked := r.secrets.pair(secret)
	if checked.problem != nil {
		return pair, true, checked.problem
	}
	return routing.Certificate{Chain: checked.chain, Key: checked.key}, true, nil
}

// Authorities are the certificates in the ca.crt of a Secret or a ConfigMap, and nothing else that the entry holds.
func (r *Resolver) Authorities(kind string, name types.NamespacedName) ([]byte, error) {
	if kind == objectref.Secret {
		return r.secrets.authorities(name)
	}
	data, exists := r.configMap(name)
	if !exists {
		return absentAuthorities(kind, name, r.configMapsHidden)
	}
	return parseAuthorities(kind, []byte(data[berthv1.CAKey]))
}
