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

// Resolver resolves one snapshot after another, and repeats only the work that a change affects.
// It detects a changed object by its pointer, so an object must not be modified once the Resolver has seen it.
type Resolver struct {
	namespace  string
	translator *ingress.Translator
	// observe, if set, is called for each destination that a route makes a proxy connect to. The namespaces' memory limits
	// are then ignored, because a route that exceeds a limit today will need its grants once the limit is raised.
	observe func(ingress.Call)

	// previous is the last snapshot, or nil before the first. The fields below it were computed from that snapshot.
	previous     *snapshot.Snapshot
	last         Resolution
	targets      []ingress.Target
	knownClasses *ingress.KnownClasses
	// gatewayHosts has the hosts that Gateways use on each claim's load balancer.
	gatewayHosts map[types.NamespacedName]*ingress.GatewayHosts
	// issued caches each claim's route table with its default certificate added.
	issued map[types.NamespacedName]issuedTable

	// limits has the memory that routes may take. estimator works out gatewayDemands, which is what the Gateways'
	// routes need.
	limits         cost.Limits
	estimator      gateway.Estimator
	gatewayDemands []*cost.Demand

	// nodeNetworks is for the plan, and lastNetwork is the addresses of nodes and pods for the translators.
	nodeNetworks networks
	lastNetwork  ingress.Network
	// clusterAttacher adds the cluster's addresses to each table whose backends have DNS names, so that a proxy can
	// check what a name resolves to.
	clusterAttacher ingress.ClusterAttacher
}

// issuedTable caches one route table before and after its default certificate is added.
type issuedTable struct {
	withoutCertificate, withCertificate *routing.Table
	// secret is the Secret that the certificate came from.
	secret *corev1.Secret
}

// NewResolver returns a Resolver for a cluster in which Berth runs in the given namespace.
func NewResolver(namespace string) *Resolver {
	return &Resolver{namespace: namespace, translator: ingress.NewTranslator()}
}

// Cluster resolves the next snapshot of a cluster. The result is the same as that of the function Cluster,
// except that a reused plan keeps the time at which it was built.
func (r *Resolver) Cluster(snap *snapshot.Snapshot, ledger ipam.Ledger, now time.Time) Resolution {
	next := Resolution{Input: r.planInput(snap, ledger, now), OwnSecrets: r.ownSecrets(snap)}
	reading := ReadGateways(snap.GatewayAPI, &next.Input)
	next.Plan = r.last.Plan
	replanned := r.needsNewPlan(snap, next.Input, now)
	if replanned {
		next.Plan = plan.Build(next.Input)
	}
	return r.translate(snap, next, reading, replanned)
}

// needsNewPlan reports whether the last plan has expired, or might differ from a plan for this input.
func (r *Resolver) needsNewPlan(snap *snapshot.Snapshot, in plan.Input, now time.Time) bool {
	expired := !r.last.Plan.ValidUntil.IsZero() && !now.Before(r.last.Plan.ValidUntil)
	if r.previous == nil || expired {
		return true
	}
	return !slices.Equal(snap.Namespaces, r.previous.Namespaces) ||
		!samePlanInput(in, r.last.Input) ||
		!r.last.Plan.IsValidWith(r.last.Input.Allowances, in.Allowances)
}

// translate adds the route tables to a resolution that has its plan, and remembers the result for the next snapshot.
// It translates the Ingresses first, and then merges the Gateways' routes into their tables.
// The argument replanned is false if the plan is the previous snapshot's, so that what follows from it can be reused.
func (r *Resolver) translate(snap *snapshot.Snapshot, next Resolution, reading *gateway.Reading, replanned bool) Resolution {
	inCluster := !next.Input.Standalone
	if replanned {
		r.targets = next.Plan.Targets()
	}
	if inCluster {
		next.Network = r.network(snap)
	}
	if inCluster && replanned { // `berth run` reports every Ingress that it does not serve, so it needs no near misses.
		r.knownClasses = knownClasses(next.Input)
	}
	next.HostRecord = r.hostRecord(snap)
	if replanned || !sameGatewayObjects(snap.GatewayAPI, r.previous.GatewayAPI) {
		r.gatewayHosts = reading.HostUses(next.Plan.Placements())
		r.gatewayDemands = r.estimator.Demands(reading, next.Plan.Placements(), r.targets)
	}
	if replanned || !slices.Equal(snap.Pods, r.previous.Pods) {
		r.limits = cost.Limits{Namespaces: RouteLimits(snap.Namespaces), Unknown: r.observe != nil}
		if inCluster {
			r.limits.Capacities = capacities(next.Plan, snap)
		}
	}
	unreachable, nodesValidUntil := unreachableNodes(snap.Nodes, next.Input.Now)
	next.ValidUntil = earliestTime(nodesValidUntil, next.Plan.ValidUntil)

	in := ingress.Input{
		Targets:          r.targets,
		Ingresses:        snap.Ingresses,
		Services:         snap.Services,
		EndpointSlices:   snap.EndpointSlices,
		Secrets:          snap.Secrets,
		SecretsHidden:    snap.SecretsHidden,
		ConfigMaps:       snap.RouteConfigMaps,
		NamespaceLabels:  next.Input.NamespaceLabels,
		Network:          next.Network,
		UnreachableNodes: unreachable,
		HostRecord:       next.HostRecord,
		GatewayHosts:     r.gatewayHosts,
		GatewayDemands:   r.gatewayDemands,
		Limits:           r.limits,
		KnownClasses:     r.knownClasses,
		Observe:          r.observe,
	}
	next.RoutesInput = in
	next.Routes = r.translator.Translate(in)
	ingressTables := next.Routes.Tables

	if replanned || !r.gatewayInputsUnchanged(snap.GatewayAPI, next.Routes) {
		next.Gateways = translateGateways(r.translator, in, next.Routes, reading, next.Plan.Placements())
	} else {
		next.Gateways = r.refreshGateways(next.Routes.Edits)
	}
	next.Routes.Tables = maps.Clone(ingressTables)
	maps.Copy(next.Routes.Tables, next.Gateways.Tables)

	r.addIssuedCertificates(&next, replanned || !maps.Equal(next.OwnSecrets, r.last.OwnSecrets))
	if inCluster {
		r.clusterAttacher.Attach(r.translator, next.Routes.Tables)
	}
	r.previous = snap
	r.last = next
	return next
}

// planInput builds the planner's input, except for Gateways, which ReadGateways fills in.
// It reuses what it derived from the Services and the Namespaces while those are unchanged.
func (r *Resolver) planInput(snap *snapshot.Snapshot, ledger ipam.Ledger, now time.Time) plan.Input {
	r.nodeNetworks = r.nodeNetworks.update(snap.ConfigMaps)
	in := plan.Input{
		Claims:             snap.Claims,
		Classes:            snap.Classes,
		Pools:              snap.Pools,
		LoadBalancers:      snap.LoadBalancers,
		IngressClasses:     snap.IngressClasses,
		Nodes:              snap.Nodes,
		LimitRanges:        snap.LimitRanges,
		ServiceCIDRs:       serviceCIDRs(snap, r.namespace),
		Allowances:         r.allowances(snap),
		Reserved:           r.nodeNetworks.reserved,
		WaitingForNetworks: r.nodeNetworks.isWaitingForSpeakers(snap),
		Ledger:             ledger,
		Now:                now,
		Services:           r.last.Input.Services,
		NamespaceLabels:    r.last.Input.NamespaceLabels,
		Paused:             r.last.Input.Paused,
	}
	if r.previous == nil || !slices.Equal(snap.Services, r.previous.Services) {
		in.Services = UsersServices(snap.Services, r.namespace)
	}
	if r.previous == nil || !slices.Equal(snap.Namespaces, r.previous.Namespaces) {
		in.NamespaceLabels = map[string]labels.Set{}
		in.Paused = false
		for _, each := range snap.Namespaces {
			in.NamespaceLabels[each.Name] = each.Labels
			if each.Name == r.namespace {
				// Any value other than "false" pauses allocation, so that a typo cannot spoil a restore.
				in.Paused = cmp.Or(each.Annotations[berthv1.AnnotationPauseAllocation], "false") != "false"
			}
		}
	}
	return in
}

// samePlanInput reports whether two inputs have the same objects. It ignores the time, the allowances and the fields that
// come from Namespaces, because needsNewPlan checks those separately.
func samePlanInput(x, y plan.Input) bool {
	return slices.Equal(x.Claims, y.Claims) &&
		slices.Equal(x.Classes, y.Classes) &&
		slices.Equal(x.Pools, y.Pools) &&
		slices.Equal(x.LoadBalancers, y.LoadBalancers) &&
		slices.Equal(x.IngressClasses, y.IngressClasses) &&
		slices.Equal(x.Nodes, y.Nodes) &&
		slices.Equal(x.Services, y.Services) &&
		slices.Equal(x.ServiceCIDRs, y.ServiceCIDRs) &&
		slices.Equal(x.LimitRanges, y.LimitRanges) &&
		maps.Equal(x.Reserved, y.Reserved) &&
		x.WaitingForNetworks == y.WaitingForNetworks &&
		reflect.DeepEqual(x.Ledger, y.Ledger) &&
		reflect.DeepEqual(x.Gateways, y.Gateways)
}

// ownSecrets returns the Secrets of Berth's namespace, by name. It reuses the last result if no Secret has changed.
func (r *Resolver) ownSecrets(snap *snapshot.Snapshot) map[string]*corev1.Secret {
	if r.previous != nil && slices.Equal(snap.Secrets, r.previous.Secrets) {
		return r.last.OwnSecrets
	}
	own := map[string]*corev1.Secret{}
	for _, secret := range snap.Secrets {
		if secret.Namespace == r.namespace {
			own[secret.Name] = secret
		}
	}
	return own
}

// hostRecord returns the stored owners of hosts. It decodes the record only if its ConfigMap has changed.
func (r *Resolver) hostRecord(snap *snapshot.Snapshot) hosts.Record {
	findConfigMap := func(in *snapshot.Snapshot) *corev1.ConfigMap {
		i := slices.IndexFunc(in.ConfigMaps, func(each *corev1.ConfigMap) bool { return each.Name == hosts.ConfigMapName })
		if i < 0 {
			return nil
		}
		return in.ConfigMaps[i]
	}
	if r.previous != nil && findConfigMap(snap) == findConfigMap(r.previous) {
		return r.last.HostRecord
	}
	return hosts.ReadRecord(findConfigMap(snap))
}

// unreachableNodes returns the nodes whose pods' readiness cannot be trusted. The API server cannot reach such a node,
// or has only just reached it again. The answer expires at validUntil, which is zero if only a change of a Node can alter it.
func unreachableNodes(nodes []*corev1.Node, now time.Time) (unreachable map[string]bool, validUntil time.Time) {
	unreachable = map[string]bool{}
	for _, node := range nodes {
		until := plan.PodReadinessStaleUntil(node, now)
		if !until.IsZero() || plan.IsNodeUnreachable(node) {
			unreachable[node.Name] = true
		}
		validUntil = earliestTime(validUntil, until)
	}
	return unreachable, validUntil
}

// earliestTime returns the earlier of two times. The zero time means never.
func earliestTime(x, y time.Time) time.Time {
	if x.IsZero() || !y.IsZero() && y.Before(x) {
		return y
	}
	return x
}

// gatewayInputsUnchanged reports whether everything that the last Gateway API translation read is unchanged, apart from
// endpoints. The caller must have checked that the plan is unchanged.
func (r *Resolver) gatewayInputsUnchanged(objects gateway.Objects, routes ingress.Result) bool {
	for claim := range r.last.Gateways.Tables {
		if r.translator.WasRebuilt(claim) || routes.HostOwners[claim] != r.last.Routes.HostOwners[claim] {
			return false
		}
	}
	return r.translator.GatewayInputsUnchanged() && sameGatewayObjects(objects, r.previous.GatewayAPI)
}

func sameGatewayObjects(x, y gateway.Objects) bool {
	return x.RetryField == y.RetryField &&
		slices.Equal(x.Classes, y.Classes) &&
		slices.Equal(x.Gateways, y.Gateways) &&
		slices.Equal(x.ListenerSets, y.ListenerSets) &&
		slices.Equal(x.HTTPRoutes, y.HTTPRoutes) &&
		slices.Equal(x.GRPCRoutes, y.GRPCRoutes) &&
		slices.Equal(x.TLSRoutes, y.TLSRoutes) &&
		slices.Equal(x.TCPRoutes, y.TCPRoutes) &&
		slices.Equal(x.UDPRoutes, y.UDPRoutes) &&
		slices.Equal(x.Grants, y.Grants) &&
		slices.Equal(x.Policies, y.Policies)
}

// addIssuedCertificates adds each load balancer's default certificate to its route table. It uses only certificates that
// are stored in a Secret, so that every operator replica sends the same table.
// If secretsMayDiffer is false, it reuses the Secrets that it found last time.
func (r *Resolver) addIssuedCertificates(next *Resolution, secretsMayDiffer bool) {
	tables := make(map[types.NamespacedName]issuedTable, len(next.Routes.Tables))
	for _, balancer := range next.Plan.Balancers {
		if balancer.Serving == nil {
			continue
		}
		claim := balancer.Claim.Key()
		last := r.issued[claim]
		table := issuedTable{withoutCertificate: next.Routes.Tables[claim], withCertificate: last.withCertificate, secret: last.secret}
		if secretsMayDiffer {
			table.secret = next.issuedSecret(balancer)
		}
		if table.withoutCertificate != last.withoutCertificate || table.secret != last.secret {
			stored := next.IssuedCertificate(balancer)
			table.withCertificate = table.withoutCertificate.WithIssued(stored.Chain, stored.Key)
			if last.withCertificate != nil && table.withCertificate != table.withoutCertificate {
				// An edit lists the entries that changed since the last table. The translator's edit compares tables
				// without the default certificate, so restate it for the tables that the proxies get.
				edits := next.Routes.Edits[claim]
				changed := edits.Certificates.Changed(last.withoutCertificate.Certificates, table.withoutCertificate.Certificates)
				edits.Certificates = routing.Edit[routing.Certificate]{
					Before: last.withCertificate.Certificates,
					After:  table.withCertificate.Certificates,
					Names:  append(slices.Clip(changed), routing.IssuedCertificate),
				}
				next.Routes.Edits[claim] = edits
			}
		}
		tables[claim] = table
		next.Routes.Tables[claim] = table.withCertificate
	}
	r.issued = tables
}
