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
	"github.com/berth-lb/berth/internal/control/ipam"
	"github.com/berth-lb/berth/internal/control/plan"
	"github.com/berth-lb/berth/internal/control/snapshot"
	"github.com/berth-lb/berth/internal/control/translate/cost"
	"github.com/berth-lb/berth/internal/control/translate/gateway"
	"github.com/berth-lb/berth/internal/control/translate/hosts"
	"github.com/berth-lb/berth/internal/control/translate/ingress"
	"github.com/berth-lb/berth/internal/routing"
)

// Resolver resolves one snapshot after another, and does again only what a change bears on.
// An object has changed if its pointer has, so none may be altered once it has been given.
type Resolver struct {
	namespace  string
	translator *ingress.Translator
	// observe, unless nil, is told of every call. Limits are then lifted, since a route that is past one today needs its grants later.
	observe func(ingress.Call)

	world        *snapshot.World
	last         Resolution
	routesInput  ingress.Input
	targets      []ingress.Target
	gatewayHosts map[types.NamespacedName]*ingress.GatewayHosts
	// issued has each table with and without its certificate.
	issued map[types.NamespacedName]issuedTable

	limits         cost.Limits
	estimator      gateway.Estimator
	gatewayDemands []*cost.Demand

	nodeNetworks networks
	lastNetwork  ingress.Network
	names        ingress.NameGuard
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
func (r *Resolver) Cluster(world *snapshot.World, ledger ipam.Ledger, now time.Time) Resolution {
	first := r.world == nil
	next := Resolution{Input: r.planInput(world, ledger, now), OwnSecrets: r.ownSecrets(world)}
	reading := ReadGateways(world.GatewayAPI, &next.Input)
	expired := !r.last.Plan.ValidUntil.IsZero() && !now.Before(r.last.Plan.ValidUntil)
	replanned := first || expired || !slices.Equal(world.Namespaces, r.world.Namespaces) || !sameInput(next.Input, r.last.Input)
	replanned = replanned || !r.last.Plan.StandsWith(r.last.Input.Allowances, next.Input.Allowances)
	if next.Plan = r.last.Plan; replanned {
		next.Plan = plan.Build(next.Input)
	}
	return r.translate(world, next, reading, replanned)
}

// translate adds the route tables to a resolution that has its plan.
func (r *Resolver) translate(world *snapshot.World, next Resolution, reading *gateway.Reading, replanned bool) Resolution {
	if replanned {
		r.targets = next.Plan.Targets()
	}
	in := ingress.Input{
		Targets: r.targets, Ingresses: world.Ingresses, Services: world.Services, EndpointSlices: world.EndpointSlices,
		Secrets: world.Secrets, ConfigMaps: world.HeaderMaps, NamespaceLabels: next.Input.NamespaceLabels, Observe: r.observe,
		SecretsHidden: world.SecretsHidden,
	}
	inCluster := !next.Input.Standalone
	if inCluster {
		in.Network = r.network(world)
	}
	next.HostRecord = r.hostRecord(world)
	if replanned || !sameGatewayObjects(world.GatewayAPI, r.world.GatewayAPI) {
		r.gatewayHosts = reading.Hosts(next.Plan.Placements())
		r.gatewayDemands = r.estimator.Demands(reading, next.Plan.Placements(), r.targets)
	}
	if replanned || !slices.Equal(world.Pods, r.world.Pods) {
		r.limits = cost.Limits{Namespaces: RouteLimits(world.Namespaces), Unknown: r.observe != nil}
		if inCluster {
			r.limits.Rooms = rooms(next.Plan, world)
		}
	}
	in.Limits, in.GatewayDemands, next.Network = r.limits, r.gatewayDemands, in.Network
	in.HostRecord, in.GatewayHosts = next.HostRecord, r.gatewayHosts
	in.OutOfTouch, next.ValidUntil = outOfTouch(world.Nodes, next.Input.Now)
	next.ValidUntil = earlier(next.ValidUntil, next.Plan.ValidUntil)
	next.Routes = r.translator.Translate(in)
	ingressTables := next.Routes.Tables
	if replanned || !r.gatewaysStand(world.GatewayAPI, next.Routes) {
		r.translator.Lend(func(objects *ingress.Resolver) {
			next.Gateways = gateway.Translate(gateway.Input{
				Reading: reading, Placements: next.Plan.Placements(), Ingress: in, Resolver: objects, Tables: ingressTables,
				HostOwners: next.Routes.HostOwners, Refused: next.Routes.Refused,
			})
		})
	} else {
		next.Gateways = r.refreshGateways(next.Routes.Edits)
	}
	next.Routes.Tables = maps.Clone(ingressTables)
	maps.Copy(next.Routes.Tables, next.Gateways.Tables)
	r.addIssued(&next, replanned || !maps.Equal(next.OwnSecrets, r.last.OwnSecrets))
	if inCluster {
		r.names.Guard(r.translator, next.Routes.Tables)
	}
	r.world, r.last, r.routesInput = world, next, in
	return next
}

func (r *Resolver) planInput(world *snapshot.World, ledger ipam.Ledger, now time.Time) plan.Input {
	last := r.last.Input
	in := plan.Input{
		Claims: world.Claims, Classes: world.Classes, Pools: world.Pools, LoadBalancers: world.LoadBalancers, IngressClasses: world.IngressClasses,
		Nodes: world.Nodes, ServiceCIDRs: serviceCIDRs(world, r.namespace), Ledger: ledger, Now: now,
		Services: last.Services, NamespaceLabels: last.NamespaceLabels, Paused: last.Paused,
	}
	in.Allowances, in.LimitRanges = r.allowances(world), world.LimitRanges
	r.nodeNetworks = r.nodeNetworks.update(world.ConfigMaps)
	in.Reserved, in.NetworksAwaited = r.nodeNetworks.reserved, r.nodeNetworks.awaited(world)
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

// sameInput leaves out what follows from the namespaces, and the time, for which a plan has ValidUntil.
func sameInput(x, y plan.Input) bool {
	return slices.Equal(x.Claims, y.Claims) && slices.Equal(x.Classes, y.Classes) && slices.Equal(x.Pools, y.Pools) &&
		slices.Equal(x.LoadBalancers, y.LoadBalancers) && slices.Equal(x.IngressClasses, y.IngressClasses) && slices.Equal(x.Nodes, y.Nodes) &&
		slices.Equal(x.Services, y.Services) && slices.Equal(x.ServiceCIDRs, y.ServiceCIDRs) && slices.Equal(x.LimitRanges, y.LimitRanges) &&
		maps.Equal(x.Reserved, y.Reserved) && x.NetworksAwaited == y.NetworksAwaited &&
		reflect.DeepEqual(x.Ledger, y.Ledger) && reflect.DeepEqual(x.Gateways, y.Gateways)
}

func (r *Resolver) ownSecrets(world *snapshot.World) map[string]*corev1.Secret {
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

// hostRecord decodes the record only when its ConfigMap has changed.
func (r *Resolver) hostRecord(world *snapshot.World) hosts.Record {
	stored := func(in *snapshot.World) *corev1.ConfigMap {
		i := slices.IndexFunc(in.ConfigMaps, func(each *corev1.ConfigMap) bool { return each.Name == hosts.ConfigMapName })
		if i < 0 {
			return nil
		}
		return in.ConfigMaps[i]
	}
	if r.world != nil && stored(world) == stored(r.world) {
		return r.last.HostRecord
	}
	return hosts.ReadRecord(stored(world))
}

// outOfTouch also says when time alone changes its answer, if ever.
func outOfTouch(nodes []*corev1.Node, now time.Time) (out map[string]bool, validUntil time.Time) {
	out = map[string]bool{}
	for _, node := range nodes {
		until := plan.CatchingUpUntil(node, now)
		if !until.IsZero() || plan.OutOfTouch(node) {
			out[node.Name] = true
		}
		validUntil = earlier(validUntil, until)
	}
	return out, validUntil
}

// earlier takes the zero time for never.
func earlier(x, y time.Time) time.Time {
	if x.IsZero() || !y.IsZero() && y.Before(x) {
		return y
	}
	return x
}

// gatewaysStand says that, under the same plan, nothing has changed that their translation read.
func (r *Resolver) gatewaysStand(objects gateway.Objects, routes ingress.Result) bool {
	for claim := range r.last.Gateways.Tables {
		if r.translator.Rebuilt(claim) || routes.HostOwners[claim] != r.last.Routes.HostOwners[claim] {
			return false
		}
	}
	return r.translator.LentStands() && sameGatewayObjects(objects, r.world.GatewayAPI)
}

func sameGatewayObjects(x, y gateway.Objects) bool {
	return x.RetryField == y.RetryField &&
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
