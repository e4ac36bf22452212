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

// NewerEndpoints reads the endpoints in which a later world differs from earlier EndpointSlices. It needs no Resolver.
func (r *Resolution) NewerEndpoints(earlier []*discoveryv1.EndpointSlice, world *snapshot.World, now time.Time) ingress.Newer {
	in := ingress.Input{Services: world.Services, EndpointSlices: world.EndpointSlices, Network: r.Network}
	in.Network.Pods = world.PodAddresses
	in.OutOfTouch, _ = outOfTouch(world.Nodes, now)
	return ingress.NewerEndpoints(earlier, in)
}

// refreshGateways is the Gateways' last translation with the present endpoints. It notes the changed backends in the edits.
func (r *Resolver) refreshGateways(edits map[types.NamespacedName]routing.Edits) gateway.Result {
	next := r.last.Gateways
	next.Tables = maps.Clone(next.Tables)
	for claim, table := range next.Tables {
		var edit routing.Edits
		next.Tables[claim], edit.Backends = r.translator.Refresh(claim, table)
		edits[claim] = edit
	}
	return next
}
