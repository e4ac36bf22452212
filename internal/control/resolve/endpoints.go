package resolve

import (
	"maps"
	"time"

	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/berth-lb/berth/internal/control/snapshot"
	"github.com/berth-lb/berth/internal/control/translate/gateway"
	"github.com/berth-lb/berth/internal/control/translate/ingress"
	"github.com/berth-lb/berth/internal/routing"
)

// NewerEndpoints returns the endpoints that differ between the EndpointSlices in the argument earlier and a newer snapshot.
// It does not use a Resolver, so the operator can call it while a translation is running.
func (r *Resolution) NewerEndpoints(earlier []*discoveryv1.EndpointSlice, snap *snapshot.Snapshot, now time.Time) ingress.EndpointUpdate {
	in := ingress.Input{Services: snap.Services, EndpointSlices: snap.EndpointSlices, Network: r.Network}
	in.Network.Pods = snap.PodAddresses
	in.UnreachableNodes, _ = unreachableNodes(snap.Nodes, now)
	return ingress.NewEndpointUpdate(earlier, in)
}

// refreshGateways returns the last Gateway API translation with up-to-date endpoints.
// It records the changed backends in the map edits, by claim.
func (r *Resolver) refreshGateways(edits map[types.NamespacedName]routing.Edits) gateway.Result {
	next := r.last.Gateways
	next.Tables = maps.Clone(next.Tables)
	for claim, table := range next.Tables {
		var edit routing.Edits
		next.Tables[claim], edit.Backends = r.translator.RefreshEndpoints(claim, table)
		edits[claim] = edit
	}
	return next
}
