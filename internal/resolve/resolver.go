package resolve

import (
	"cmp"
	"maps"
	"reflect"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/ipam"
	"github.com/berth-lb/berth/internal/operator/mirror"
	"github.com/berth-lb/berth/internal/plan"
	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/translate/gateway"
	"github.com/berth-lb/berth/internal/translate/ingress"
)

// Resolver resolves one snapshot after another, and does again only what a change bears on.
// An object has changed if its pointer has, so none may be altered once it has been given.
type Resolver struct {
	namespace  string
	translator *ingress.Translator

	world   *mirror.World
	last    Resolution
	targets []ingress.Target
	// ingressTables are without what Gateways add, and issued has each table with and without its certificate.
	ingressTables map[types.NamespacedName]*routing.Table
	issued        map[types.NamespacedName]issuedTable
}

type issuedTable struct {
	without, with *routing.Table
	secret        *corev1.Secret
}

// NewResolver is for a cluster in which Berth has this namespace.
func NewResolver(namespace string) *Resolver {
	return &Resolver{namespace: namespace, translator: ingress.NewTranslator()}
}

// Cluster gives what the function of that name would, but that a plan which still stands keeps the time at which it was made.
func (r *Resolver) Cluster(world *mirror.World, ledger ipam.Ledger, now time.Time) Resolution {
	first := r.world == nil
	next := Resolution{Input: r.planInput(world, ledger, now), OwnSecrets: r.ownSecrets(world)}
	reading := ReadGateways(world.GatewayAPI, &next.Input)
	replanned := first || !slices.Equal(world.Namespaces, r.world.Namespaces) || !sameInput(next.Input, r.last.Input)
	if next.Plan = r.last.Plan; replanned {
		next.Plan = plan.Build(next.Input)
		r.targets = next.Plan.Targets()
	}

	in := ingress.Input{
		Targets: r.targets, Ingresses: world.Ingresses, Services: world.Services, EndpointSlices: world.EndpointSlices,
		Secrets: world.Secrets, ConfigMaps: world.HeaderMaps, NamespaceLabels: next.Input.NamespaceLabels,
	}
	in.OutOfTouch, next.ValidUntil = outOfTouch(world.Nodes, now)
	next.Routes = r.translator.Translate(in)
	ingressTables := next.Routes.Tables
	if next.Gateways = r.last.Gateways; replanned || !r.gatewaysStand(world.GatewayAPI, ingressTables) {
		next.Gateways = gateway.Translate(gateway.Input{
			Reading: reading, Placements: next.Plan.Placements(), Ingress: in, Resolver: r.translator.Lend(), Tables: ingressTables,
		})
	}
	next.Routes.Tables = maps.Clone(ingressTables)
	maps.Copy(next.Routes.Tables, next.Gateways.Tables)
	r.addIssued(&next, replanned || !maps.Equal(next.OwnSecrets, r.last.OwnSecrets))
	r.world, r.last, r.ingressTables = world, next, ingressTables
	return next
}

func (r *Resolver) planInput(world *mirror.World, ledger ipam.Ledger, now time.Time) plan.Input {
	last := r.last.Input
	in := plan.Input{
		Claims: world.Claims, Classes: world.Classes, Pools: world.Pools, LoadBalancers: world.LoadBalancers, IngressClasses: world.IngressClasses,
		Nodes: world.Nodes, ServiceCIDRs: serviceCIDRs(world, r.namespace), Ledger: ledger, Now: now,
		Services: last.Services, NamespaceLabels: last.NamespaceLabels, Paused: last.Paused,
	}
	if r.world == nil || !slices.Equal(world.Services, r.world.Services) {
		in.Services = UsersServices(world.Services, r.namespace)
	}
	if r.world == nil || !slices.Equal(world.Namespaces, r.world.Namespaces) {
		in.NamespaceLabels, in.Paused = map[string]labels.Set{}, false
		for _, each := range world.Namespaces {
			in.NamespaceLabels[each.Name] = each.Labels
			if each.Name == r.namespace {
				// Any value but "false" pauses: a mistyped one must not spoil a restore.
				in.Paused = cmp.Or(each.Annotations[berthv1.AnnotationPauseAllocation], "false") != "false"
			}
		}
	}
	return in
}

// sameInput leaves out what follows from the namespaces, and the time, which only dates the ledger's entries.
func sameInput(x, y plan.Input) bool {
	return slices.Equal(x.Claims, y.Claims) && slices.Equal(x.Classes, y.Classes) && slices.Equal(x.Pools, y.Pools) &&
		slices.Equal(x.LoadBalancers, y.LoadBalancers) && slices.Equal(x.IngressClasses, y.IngressClasses) && slices.Equal(x.Nodes, y.Nodes) &&
		slices.Equal(x.Services, y.Services) && slices.Equal(x.ServiceCIDRs, y.ServiceCIDRs) &&
		reflect.DeepEqual(x.Ledger, y.Ledger) && reflect.DeepEqual(x.Gateways, y.Gateways)
}

func (r *Resolver) ownSecrets(world *mirror.World) map[string]*corev1.Secret {
	if r.world != nil && slices.Equal(world.Secrets, r.world.Secrets) {
		return r.last.OwnSecrets
	}
	own := map[string]*corev1.Secret{}
	for _, secret := range world.Secrets {
		if secret.Namespace == r.namespace {
			own[secret.Name] = secret
		}
	}
	return own
}

// outOfTouch also says when time alone changes its answer, if ever.
func outOfTouch(nodes []*corev1.Node, now time.Time) (out map[string]bool, validUntil time.Time) {
	out = map[string]bool{}
	for _, node := range nodes {
		until := plan.CatchingUpUntil(node, now)
		if !until.IsZero() || plan.OutOfTouch(node) {
			out[node.Name] = true
		}
		if !until.IsZero() && (validUntil.IsZero() || until.Before(validUntil)) {
			validUntil = until
		}
	}
	return out, validUntil
}

// gatewaysStand says that, under the same plan, nothing has changed that their translation read.
func (r *Resolver) gatewaysStand(x gateway.Objects, ingressTables map[types.NamespacedName]*routing.Table) bool {
	for claim := range r.last.Gateways.Tables {
		if ingressTables[claim] != r.ingressTables[claim] {
			return false
		}
	}
	y := r.world.GatewayAPI
	return r.translator.LentStands() && x.RetryField == y.RetryField &&
		slices.Equal(x.Classes, y.Classes) && slices.Equal(x.Gateways, y.Gateways) && slices.Equal(x.ListenerSets, y.ListenerSets) &&
		slices.Equal(x.HTTPRoutes, y.HTTPRoutes) && slices.Equal(x.GRPCRoutes, y.GRPCRoutes) && slices.Equal(x.TLSRoutes, y.TLSRoutes) &&
		slices.Equal(x.TCPRoutes, y.TCPRoutes) && slices.Equal(x.UDPRoutes, y.UDPRoutes) && slices.Equal(x.Grants, y.Grants) && slices.Equal(x.Policies, y.Policies)
}

// addIssued serves only a stored certificate, so that every replica feeds the same.
func (r *Resolver) addIssued(next *Resolution, mayDiffer bool) {
	tables := make(map[types.NamespacedName]issuedTable, len(next.Routes.Tables))
	for _, balancer := range next.Plan.Balancers {
		if balancer.Serving == nil {
			continue
		}
		claim := balancer.Claim.Key()
		last := r.issued[claim]
		table := issuedTable{without: next.Routes.Tables[claim], with: last.with, secret: last.secret}
		if mayDiffer {
			table.secret = next.issuedSecret(balancer)
		}
		if table.without != last.without || table.secret != last.secret {
			stored := next.IssuedTo(balancer)
			table.with = table.without.WithIssued(stored.Chain, stored.Key)
			if last.with != nil && table.with != table.without {
				edits := next.Routes.Edits[claim]
				names := append(slices.Clip(edits.Certificates.Changed(last.without.Certificates, table.without.Certificates)), routing.IssuedCertificate)
				edits.Certificates = routing.Edit[routing.Certificate]{Before: last.with.Certificates, After: table.with.Certificates, Names: names}
				next.Routes.Edits[claim] = edits
			}
		}
		tables[claim], next.Routes.Tables[claim] = table, table.with
	}
	r.issued = tables
}
