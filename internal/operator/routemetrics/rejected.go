package routemetrics

import (
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/base/objectref"
	"github.com/berth-lb/berth/internal/control/resolve"
	"github.com/berth-lb/berth/internal/control/translate/ingress"
)

// maxRejectionsPerNamespace bounds the series that one team can cause. No limit of Berth's counts the objects that it rejects.
const maxRejectionsPerNamespace = 100

// rejection is a reason why some of an object's routes are not served.
type rejection struct {
	// claim is the claim that the routes are meant for. It is zero if the object's Gateway has no load balancer.
	claim  types.NamespacedName
	source objectref.Ref
	reason string
}

// findRejections lists the rejections of a cluster, each once. The faults are sorted, so every replica finds the same ones.
func findRejections(resolved resolve.Resolution) (rejections []rejection) {
	claimOfGateway := map[types.NamespacedName]types.NamespacedName{}
	for _, gateway := range resolved.Plan.Gateways {
		if gateway.ServedBy != nil {
			claimOfGateway[gateway.Key()] = gateway.ServedBy.Key()
		}
	}
	seen := map[rejection]bool{}
	byNamespace := map[string]int{}
	for _, faults := range [][]fault.Fault{resolved.Routes.Faults, resolved.Gateways.Faults} {
		for _, each := range faults {
			found := rejection{each.Parent.Key(), each.Object, each.Reason}
			if each.Parent.Kind == objectref.Gateway {
				found.claim = claimOfGateway[each.Parent.Key()]
			}
			if rejectsRoutes(each) && !seen[found] && byNamespace[each.Object.Namespace] < maxRejectionsPerNamespace {
				seen[found] = true
				byNamespace[each.Object.Namespace]++
				rejections = append(rejections, found)
			}
		}
	}
	return rejections
}

// rejectsRoutes reports whether a fault closes a route, or leaves it out of the route table. A fault that only makes
// Berth ignore an annotation or a certificate does not.
func rejectsRoutes(f fault.Fault) bool {
	switch f.Object.Kind {
	case objectref.Ingress, objectref.Claim:
		return f.Closes || slices.Contains([]string{
			ingress.ReasonInvalidHost, ingress.ReasonInvalidPath, ingress.ReasonHostRequired, ingress.ReasonPathConflict,
			ingress.ReasonDefaultBackendConflict, ingress.ReasonPassthroughConflict, ingress.ReasonOrphanCanary,
		}, f.Reason)
	}
	return f.Object.IsGatewayRoute() && f.Closes
}
