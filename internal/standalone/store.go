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
	resolving "github.com/berth-lb/berth/internal/control/resolve"
	"github.com/berth-lb/berth/internal/feed/speakerapi"
	"github.com/berth-lb/berth/internal/standalone/manifest"
)

// maxPasses is well above the longest chain: recycle, release, assign, serve.
const maxPasses = 20

// records are what the operator would keep in the API server.
type records struct {
	LoadBalancers map[string]*berthv1.LoadBalancer `json:"loadBalancers"`
	// Declared holds the spec of each load balancer that comes from a file, as last read there.
	Declared map[string]berthv1.LoadBalancerSpec `json:"declared,omitempty"`
	Ledger   ipam.Ledger                         `json:"ledger"`
	// Names lets a host serve while DNS is down at its start.
	Names knownNames `json:"names,omitempty"`
}

// store plays the API server's part for the plan.
type store struct {
	records
	// seen holds the objects read since the start. Only one of those is known to
	// be deleted when it is missing while some file has never been readable.
	seen map[objectref.Ref]bool
	// namedOnly is for files that several hosts serve.
	namedOnly bool
	// gateways are as last resolved, with their statuses.
	gateways []*gatewayv1.Gateway
	// reserved has the addresses that the host's networks need for themselves.
	reserved speakerapi.Reserved
	// unsaved says that the records cannot be saved, so no claim may get an address that they do not give it already.
	unsaved bool
}

// draft is a copy that can be settled without changing the store. It assumes that its records will be saved.
func (s *store) draft() *store {
	draft := newStore(s.records)
	draft.seen, draft.namedOnly, draft.gateways, draft.reserved = maps.Clone(s.seen), s.namedOnly, s.gateways, s.reserved
	return draft
}

func newStore(stored records) *store {
	s := &store{seen: map[objectref.Ref]bool{}, records: records{
		LoadBalancers: map[string]*berthv1.LoadBalancer{},
		Declared:      map[string]berthv1.LoadBalancerSpec{},
		Ledger:        stored.Ledger,
		Names:         knownNames{},
	}}
	maps.Copy(s.LoadBalancers, stored.LoadBalancers)
	maps.Copy(s.Declared, stored.Declared)
	maps.Copy(s.Names, stored.Names)
	return s
}

// settle builds and stores the plan until it rests.
func (s *store) settle(r *resolution, in *plan.Input) (built plan.Plan) {
	for key := range r.positions {
		if key.Kind == berthv1.KindLoadBalancerClaim || key.Kind == berthv1.KindGateway || key.Kind == berthv1.KindLoadBalancer {
			s.seen[key] = true
		}
	}
	unread := hasUnread(r.set)
	in.NamedOnly, in.Reserved, in.Unsaved = s.namedOnly, s.reserved, s.unsaved
	awaited := func(key objectref.Ref) bool { return unread && !s.seen[key] }
	if !s.unsaved {
		s.declare(manifest.All[*berthv1.LoadBalancer](r.set))
	}

	for range maxPasses {
		// A load balancer whose manifest is deleted goes once no claim is bound to it.
		for name := range s.Declared {
			key := objectref.Ref{Kind: berthv1.KindLoadBalancer, Name: name}
			_, present := r.positions[key]
			if _, bound := boundClaim(s.LoadBalancers[name]); !present && !awaited(key) && !bound {
				delete(s.LoadBalancers, name)
				delete(s.Declared, name)
			}
		}
		next := map[string]*berthv1.LoadBalancer{}
		in.Ledger, in.LoadBalancers = s.Ledger, nil
		for name, balancer := range s.LoadBalancers {
			if claim, bound := boundClaim(balancer); bound && awaited(claim) {
				next[name], balancer = balancer, reservedFor(claim, balancer)
			}
			in.LoadBalancers = append(in.LoadBalancers, balancer)
		}
		resolving.ReadGateways(r.world.GatewayAPI, in)
		built = plan.Build(*in)
		for _, balancer := range built.Balancers {
			if name := balancer.Object.Name; !balancer.Recycle && next[name] == nil {
				next[name] = balancer.Object
			}
		}
		rested := maps.Equal(s.Ledger, built.Ledger) && equality.Semantic.DeepEqual(s.LoadBalancers, next)
		s.Ledger, s.LoadBalancers = built.Ledger, next
		if rested {
			break
		}
	}
	return built
}

// hasUnread reports whether some file has never been readable.
func hasUnread(set *manifest.Set) bool {
	return slices.ContainsFunc(set.Files, func(file manifest.File) bool { return file.Revision == 0 })
}

// declare applies the load balancers in the files. Like `kubectl apply`, it
// leaves a spec that the plan has edited alone until the file changes.
func (s *store) declare(declared []*berthv1.LoadBalancer) {
	for _, wanted := range declared {
		object := wanted.DeepCopy()
		if stored := s.LoadBalancers[wanted.Name]; stored != nil {
			object.Status = stored.Status
			if last, known := s.Declared[wanted.Name]; known && equality.Semantic.DeepEqual(last, wanted.Spec) {
				object.Spec = stored.Spec
			}
		}
		s.LoadBalancers[wanted.Name], s.Declared[wanted.Name] = object, wanted.Spec
	}
}

// boundClaim is the claim or the Gateway that has a load balancer.
func boundClaim(balancer *berthv1.LoadBalancer) (claim objectref.Ref, bound bool) {
	if balancer == nil || balancer.Status.Phase != berthv1.PhaseBound {
		return claim, false
	}
	if ref := balancer.Spec.ClaimRef; ref != nil && ref.Kind == berthv1.KindGateway {
		return objectref.Ref{Kind: ref.Kind, Namespace: ref.Namespace, Name: ref.Name}, true
	}
	namespace, name, _ := strings.Cut(balancer.Status.Owner, "/")
	return objectref.Ref{Kind: berthv1.KindLoadBalancerClaim, Namespace: namespace, Name: name}, true
}

// reservedFor shows the plan a load balancer as one restored ahead of its claim, which keeps its addresses.
func reservedFor(claim objectref.Ref, balancer *berthv1.LoadBalancer) *berthv1.LoadBalancer {
	reserved := balancer.DeepCopy()
	reserved.Status.Phase = berthv1.PhaseReserved
	reserved.Spec.ClaimRef = &berthv1.ClaimRef{Kind: claim.Kind, Namespace: claim.Namespace, Name: claim.Name}
	return reserved
}
