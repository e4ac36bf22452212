// Package ingress translates Ingresses into route tables. It is pure: one build
// gives both the routes and what their authors are told, so they cannot disagree.
package ingress

import (
	"net/netip"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/control/translate/cost"
	"github.com/berth-lb/berth/internal/control/translate/hosts"
	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/routing/capability"
)

// Input is everything that routes depend on. Its objects are only read, and their order does not matter.
type Input struct {
	Targets        []Target
	Ingresses      []*networkingv1.Ingress
	Services       []*corev1.Service
	EndpointSlices []*discoveryv1.EndpointSlice
	Secrets        []*corev1.Secret
	// ConfigMaps may be cut down to those that could hold headers.
	ConfigMaps []*corev1.ConfigMap
	// NamespaceLabels has an entry for every namespace.
	NamespaceLabels map[string]labels.Set
	// OutOfTouch holds the nodes that the API server has lost sight of. Their pods
	// are marked not ready, though they may still serve.
	OutOfTouch map[string]bool
	// HostRecord has the owners that the operator has stored for the hosts of shared claims.
	HostRecord hosts.Record
	// GatewayHosts has an entry for each claim whose address a Gateway shares.
	GatewayHosts map[types.NamespacedName]*GatewayHosts
	Network      Network
	// OneNamespace says that other namespaces' Services are missing from the input, so their grants cannot be checked.
	OneNamespace bool
	// SecretsHidden and ConfigMapsHidden say that the reader may not list that kind. One that the input lacks is then taken to be
	// in order. The tables lack its content, so they can be shown but not served. Neither may change between a Translator's inputs.
	SecretsHidden, ConfigMapsHidden bool
	// Observe, unless nil, is told of the calls that an admin may need to act on.
	Observe func(Call)
	// Limits bound the routes of Ingresses and of Gateway API together. GatewayDemands are what the latter need.
	Limits         cost.Limits
	GatewayDemands []*cost.Demand
}

// Target is a claim that Ingresses can bind to. No two share a class name, and at most one is Classless.
type Target struct {
	Claim      types.NamespacedName
	ClassNames []string
	// Classless also takes the Ingresses that name no class.
	Classless bool
	// Namespaces selects the namespaces that may bind beside the claim's own; nil selects none.
	Namespaces labels.Selector
	// HostGrants are those of the claim's class.
	HostGrants     []berthv1.HostGrant
	DefaultBackend *networkingv1.IngressServiceBackend
	// Frontend's listeners name no backend yet. ListenerBackends has those of TCP and UDP, by the listener's name.
	Frontend          routing.Frontend
	ListenerBackends  map[string]*networkingv1.IngressServiceBackend
	AllowExternalName bool
	// AnnotationDefaults are the claim's. Frontend.IngressNginx says whether it takes that controller's defaults.
	AnnotationDefaults map[string]string
	// ClaimAnnotations say how the URLs among those defaults are verified; see URLTLSAnnotations.
	ClaimAnnotations map[string]string
	// Access is what the claim's own access annotations ask of all its routes.
	Access Access
	// Provider says what cannot be served. The zero value lacks nothing.
	Provider capability.Provider
	// NodePorts, unless nil, makes a backend's endpoints its node port on these nodes. It has each node's addresses.
	NodePorts map[string][]netip.Addr
	// DefaultCertificateSecret, unless empty, names a Secret in the claim's namespace.
	DefaultCertificateSecret string
}

// Result is the same for the same input, whatever its order.
type Result struct {
	// Tables has a table for every target, by claim.
	Tables map[types.NamespacedName]*routing.Table
	// Edits say how a Translator made each table from its last.
	Edits map[types.NamespacedName]routing.Edits
	// Bindings maps each bound Ingress to its claim.
	Bindings map[types.NamespacedName]types.NamespacedName
	// HostOwners has an entry for each shared claim.
	HostOwners map[types.NamespacedName]*hosts.Owners
	// Refused has each object that is past a limit, those of GatewayDemands too. Needs says which limits would serve them.
	Refused map[cost.Key]cost.Refusal
	Needs   cost.Needs
	// Faults are sorted.
	Faults []fault.Fault
}
