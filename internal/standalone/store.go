package standalone

import (
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/equality"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/objectref"
	"github.com/berth-lb/berth/internal/control/ipam"
	"github.com/berth-lb/berth/internal/control/plan"
	"github.com/berth-lb/berth/internal/control/resolve"
	"github.com/berth-lb/berth/internal/feed/speakerapi"
	"github.com/berth-lb/berth/internal/standalone/manifest"
)

// This file stands in for the API server and for the operator's repeated reconciles. It keeps the load balancers and
// the ledger, and feeds them back into the planner. A LoadBalancer is declared if a file defines it. Otherwise the plan
// created it. A never-parsed file is one that has been broken ever since it was found, so that its objects are unknown.

// maxPlanRounds limits how often planUntilStable builds the plan. The longest change takes far fewer rounds: a load
// balancer is deleted, its address is released, another claim gets the address, and that claim is served.
const maxPlanRounds = 20

// records are the contents of the state file. On a cluster, the operator keeps such data in the API server.
type records struct {
	LoadBalancers map[string]*berthv1.LoadBalancer `json:"loadBalancers"`
	// Declared has the spec of each LoadBalancer that a file defines, as it was last read from that file.
	Declared map[string]berthv1.LoadBalancerSpec `json:"declared,omitempty"`
	Ledger   ipam.Ledger                         `json:"ledger"`
	// Names has the last addresses of the endpoints that are DNS names, so that a host can start while DNS is down.
	Names dnsCache `json:"names,omitempty"`
}

// store keeps the results of one plan as input for the next, as the API server does on a cluster.
// Only its records are saved.
type store struct {
	records
	// seen has the claims, Gateways and LoadBalancers that have been in a file since the process started.
	// If such an object is missing, it was deleted. Any other missing object may be in a file that cannot be read.
	seen map[objectref.Ref]bool
	// onlyNamedAddresses makes the plan give a claim only the specific addresses that it asks for. It is set when
	// several hosts serve the files, because those hosts could choose different free addresses.
	onlyNamedAddresses bool
	// lastGateways are the Gateways of the last resolution, with their statuses.
	lastGateways []*gatewayv1.Gateway
	// reservedAddresses has the network, broadcast and gateway addresses of the host's networks.
	reservedAddresses speakerapi.Reserved
	// cannotSave is set while the state file cannot be written. No claim gets a new address until it can.
	cannotSave bool
}

// newStore returns a store with its own copies of the maps of load balancers, declared specs and names.
func newStore(stored records) *store {
	s := &store{
		records: records{
			LoadBalancers: map[string]*berthv1.LoadBalancer{},
			Declared:      map[string]berthv1.LoadBalancerSpec{},
			Ledger:        stored.Ledger,
			Names:         dnsCache{},
		},
		seen: map[objectref.Ref]bool{},
	}
	maps.Copy(s.LoadBalancers, stored.LoadBalancers)
	maps.Copy(s.Declared, stored.Declared)
	maps.Copy(s.Names, stored.Names)
	return s
}

// newDraft returns a copy of the store in which to make a plan. The copy does not inherit cannotSave, because a draft
// is used only if it can be saved.
func (s *store) newDraft() *store {
	draft := newStore(s.records)
	draft.seen = maps.Clone(s.seen)
	draft.onlyNamedAddresses = s.onlyNamedAddresses
	draft.lastGateways = s.lastGateways
	draft.reservedAddresses = s.reservedAddresses
	return draft
}

// planUntilStable builds the plan and stores its load balancers and ledger, again and again until they stop changing.
// Each round does what one reconcile of the operator does. It returns the last plan, even if that plan is still changing
// after maxPlanRounds.
func (s *store) planUntilStable(r *resolution, in *plan.Input) (built plan.Plan) {
	for key := range r.positions {
		switch key.Kind {
		case berthv1.KindLoadBalancerClaim, berthv1.KindGateway, berthv1.KindLoadBalancer:
			s.seen[key] = true
		}
	}
	someFileWasNeverParsed := hasNeverParsedFile(r.set)
	mayBeInNeverParsedFile := func(key objectref.Ref) bool { return someFileWasNeverParsed && !s.seen[key] }
	in.OnlyNamedAddresses = s.onlyNamedAddresses
	in.Reserved = s.reservedAddresses
	in.CannotSave = s.cannotSave
	if !s.cannotSave {
		s.applyDeclared(manifest.All[*berthv1.LoadBalancer](r.set))
	}

	for range maxPlanRounds {
		// A LoadBalancer whose manifest is deleted is removed once no claim is bound to it.
		for name := range s.Declared {
			key := objectref.Ref{Kind: berthv1.KindLoadBalancer, Name: name}
			_, isInFiles := r.positions[key]
			_, isBound := boundClaim(s.LoadBalancers[name])
			if !isInFiles && !mayBeInNeverParsedFile(key) && !isBound {
				delete(s.LoadBalancers, name)
				delete(s.Declared, name)
			}
		}

		next := map[string]*berthv1.LoadBalancer{}
		in.Ledger = s.Ledger
		in.LoadBalancers = nil
		for name, balancer := range s.LoadBalancers {
			// The plan would give up a load balancer whose claim is missing. If the claim may be in a file that was never
			// parsed, keep the stored object unchanged and show the plan a copy that waits for the claim.
			if claim, isBound := boundClaim(balancer); isBound && mayBeInNeverParsedFile(claim) {
				next[name] = balancer
				balancer = copyWaitingForClaim(claim, balancer)
			}
			in.LoadBalancers = append(in.LoadBalancers, balancer)
		}
		resolve.ReadGateways(r.objects.GatewayAPI, in)
		built = plan.Build(*in)
		for _, balancer := range built.Balancers {
			// Recycle means that the plan deletes the load balancer. An entry that is already set was kept unchanged
			// above.
			if name := balancer.Object.Name; !balancer.Recycle && next[name] == nil {
				next[name] = balancer.Object
			}
		}

		isStable := maps.Equal(s.Ledger, built.Ledger) && equality.Semantic.DeepEqual(s.LoadBalancers, next)
		s.Ledger = built.Ledger
		s.LoadBalancers = next
		if isStable {
			break
		}
	}
	return built
}

// hasNeverParsedFile reports whether some file has been broken ever since it was found, so that its objects are unknown.
func hasNeverParsedFile(set *manifest.Set) bool {
	// A file's Revision counts the versions of it that were parsed without error.
	return slices.ContainsFunc(set.Files, func(file manifest.File) bool { return file.Revision == 0 })
}

// applyDeclared stores the LoadBalancers that the files define. The plan may edit a stored spec, for example to bind
// a claim. As with `kubectl apply`, such an edit stays until the spec in the file changes.
func (s *store) applyDeclared(declared []*berthv1.LoadBalancer) {
	for _, wanted := range declared {
		object := wanted.DeepCopy()
		if stored := s.LoadBalancers[wanted.Name]; stored != nil {
			object.Status = stored.Status
			if last, known := s.Declared[wanted.Name]; known && equality.Semantic.DeepEqual(last, wanted.Spec) {
				object.Spec = stored.Spec
			}
		}
		s.LoadBalancers[wanted.Name] = object
		s.Declared[wanted.Name] = wanted.Spec
	}
}

// boundClaim returns the claim or the Gateway that a load balancer is bound to, if there is one.
func boundClaim(balancer *berthv1.LoadBalancer) (claim objectref.Ref, isBound bool) {
	if balancer == nil || balancer.Status.Phase != berthv1.PhaseBound {
		return objectref.Ref{}, false
	}
	// status.owner is "namespace/name" with no kind, so only the claimRef shows that the owner is a Gateway. For a claim,
	// the status is used, because it records the actual binding even if the claimRef has been edited since.
	if ref := balancer.Spec.ClaimRef; ref != nil && ref.Kind == berthv1.KindGateway {
		return objectref.Ref{Kind: ref.Kind, Namespace: ref.Namespace, Name: ref.Name}, true
	}
	namespace, name, _ := strings.Cut(balancer.Status.Owner, "/")
	return objectref.Ref{Kind: berthv1.KindLoadBalancerClaim, Namespace: namespace, Name: name}, true
}

// copyWaitingForClaim returns a copy of a load balancer in the phase Reserved. The plan treats the copy like a load
// balancer that was restored from a backup before its claim: it keeps its addresses and waits for the claim.
func copyWaitingForClaim(claim objectref.Ref, balancer *berthv1.LoadBalancer) *berthv1.LoadBalancer {
	reserved := balancer.DeepCopy()
	reserved.Status.Phase = berthv1.PhaseReserved
	reserved.Spec.ClaimRef = &berthv1.ClaimRef{Kind: claim.Kind, Namespace: claim.Namespace, Name: claim.Name}
	return reserved
}
