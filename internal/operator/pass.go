package operator

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/base/objectref"
	"github.com/berth-lb/berth/internal/control/nodes"
	"github.com/berth-lb/berth/internal/control/plan"
	"github.com/berth-lb/berth/internal/control/resolve"
	"github.com/berth-lb/berth/internal/control/status"
)

// leader runs the passes of one term of leadership.
type leader struct {
	operator *Operator
	writes   *writes
	pace     pace
	memory   memory
}

// memory is what a leader remembers between passes. None of it is needed for correctness, so a new leader starts with none.
type memory struct {
	classChecked bool
	children     map[objectref.Ref]childRecord
	lagging      map[string]lag
	announced    map[faultID]bool
	// contested has when each Ingress's status was last taken back from another writer.
	contested map[objectref.Ref]time.Time
	nearby    map[string]neighbours
	// decisions are about certificates, by the children's name.
	decisions map[string]decided
	remotes   remotes
	// warnedAt has when each lasting failure was last logged.
	warnedAt map[string]time.Time
	// feedIPRefusedAt is when the API server began to refuse the feed's Service its former cluster IP.
	feedIPRefusedAt time.Time
}

func newLeader(o *Operator) *leader {
	return &leader{
		operator: o,
		writes:   &writes{api: o.api, logger: o.Logger, recent: map[objectref.Ref]written{}},
		memory: memory{
			children: map[objectref.Ref]childRecord{}, lagging: map[string]lag{}, announced: map[faultID]bool{}, contested: map[objectref.Ref]time.Time{},
			nearby: map[string]neighbours{}, remotes: newRemotes(o), warnedAt: map[string]time.Time{},
		},
	}
}

// pass makes the cluster match one view. A failed write is noted and the pass
// goes on, so that one bad object holds up no other.
type pass struct {
	options *Options
	api     client.WithWatch
	writes  *writes
	memory  *memory
	// credentials are the feed's keys. inTouchFor says for how long the cache has been in touch with the API server.
	credentials *credentials
	inTouchFor  func() time.Duration

	view *view
	// plan is the view's, made again with what the speakers report.
	plan        plan.Plan
	evidence    evidence
	nodeRecords map[string]nodes.Record
	// speakerDue says that the evidence may yet lack a running speaker.
	speakerDue bool
	existing   existingChildren
	// onHosts has the Deployments on the host network, by node.
	onHosts map[string][]*appsv1.Deployment
	// hostsOf has those that are stored, by the children's name.
	hostsOf map[string][]*appsv1.Deployment
	health  map[*plan.Balancer]*status.Health
	// faults are the view's, and what providers outside the cluster have refused.
	faults []fault.Fault
	// refused has the same for Gateways' routes, by their source.
	refused    map[*plan.Balancer]map[objectref.Ref]*fault.Fault
	now        time.Time
	certifying certifying

	failures  []error
	comeAgain time.Duration
}

// Reconcile runs one pass.
func (l *leader) Reconcile(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
	if l.operator.current.Load() == nil {
		return reconcile.Result{}, nil // the next full cache brings a pass
	}
	l.pace.running.Lock()
	defer l.pace.running.Unlock()
	l.writes.forgetOld()
	began, waited := time.Now(), l.writes.waited
	o := l.operator
	p := &pass{
		options: &o.Options, api: o.api, writes: l.writes, memory: &l.memory, credentials: o.credentials.Load(), inTouchFor: o.inTouchFor,
		view: o.view.Load(), evidence: gatherEvidence(o.board.All()), health: map[*plan.Balancer]*status.Health{}, now: time.Now(),
	}
	p.nodeRecords = p.readNodeRecords()
	p.speakerDue = p.awaitsSpeaker()
	p.existing = indexChildren(p.view, p.options.namespace())
	p.onHosts, p.hostsOf = indexHostDeployments(p.view.Deployments)
	p.faults, p.refused = p.view.Routes.Faults, map[*plan.Balancer]map[objectref.Ref]*fault.Fault{}
	p.check(p.ensureDefaultClass(ctx))
	p.check(p.keepFeedService(ctx))
	p.check(p.ensureFeedConfigMap(ctx))
	p.check(p.ensureMetricsSecret(ctx))
	if p.check(p.makePlan(ctx)) {
		p.apply(ctx)
	}
	l.pace.world, l.pace.newcomers = p.view.World, p.hasNewcomers()
	l.pace.ended, l.pace.computed = time.Now(), time.Since(began)-(l.writes.waited-waited)
	if err := errors.Join(p.failures...); err != nil && ctx.Err() == nil {
		return reconcile.Result{}, err
	}
	return reconcile.Result{RequeueAfter: p.comeAgain}, nil
}

func (p *pass) apply(ctx context.Context) {
	ledgerStored := p.check(p.storeLedger(ctx))
	p.check(p.storeHostRecord(ctx))
	unswept := p.sweepChildren(ctx)
	p.readAuthorities(ctx)
	for _, balancer := range p.plan.Balancers {
		p.health[balancer] = p.run(ctx, balancer)
		if ledgerStored && !balancer.Deferred && (balancer.Bound() || !unswept[plan.ChildName(balancer.Object.Name)]) {
			p.check(p.storeBalancer(ctx, balancer))
		}
	}
	bound, unbound := p.writeIngresses(ctx)
	routes := p.routesByClaim(bound)
	for _, claim := range p.plan.Claims {
		switch {
		case claim.Gateway != nil:
		case claim.Finished:
			if unbound {
				p.check(p.writes.setFinalizer(ctx, claim.Stored.DeepCopy(), false))
			}
		case ledgerStored:
			p.check(p.writeClaim(ctx, claim, routes[claim.Key()]))
		}
	}
	if ledgerStored {
		p.writeServices(ctx)
		p.writeGatewayAPI(ctx)
		p.writePoolsAndClasses(ctx)
	}
	p.announceFaults(ctx)
	p.check(p.storeNodeRecords(ctx))
	p.grantLogs(ctx)
	p.keepAliases(ctx)
	p.forgetGone()
	p.memory.remotes.sweep(p.now)
}

// run does what a load balancer needs beside its own object. It returns nil if nothing runs for it.
func (p *pass) run(ctx context.Context, balancer *plan.Balancer) *status.Health {
	var health *status.Health
	switch {
	case balancer.Serving != nil && balancer.Serving.Remote != nil:
		health = new(p.runRemote(ctx, balancer))
	case balancer.Serving != nil:
		observation := p.runChildren(ctx, balancer)
		observation.ChildProblem = cmp.Or(observation.ChildProblem, p.certify(ctx, balancer))
		health = new(status.Judge(observation))
	case len(balancer.Services) > 0 && len(balancer.Announced) > 0:
		// Services that share an address have the same policy.
		policy := balancer.Services[0].Stored.Spec.ExternalTrafficPolicy
		health = new(status.JudgeService(balancer.Announced, policy, p.evidence.speakers))
	}
	if len(balancer.Leftovers) > 0 {
		health = cmp.Or(health, &status.Health{})
		health.Problem = p.cleanUp(balancer)
	}
	return health
}

// makePlan plans from the cache, unless that would destroy something. The
// cache's kinds can lag by different amounts, and a claim that it has yet to see looks like one that is gone.
// Likewise, a claim or class from before a move makes the new place at a provider look like a leftover.
func (p *pass) makePlan(ctx context.Context) error {
	input := p.view.Input
	input.Answered, input.CutOff, input.Now = p.evidence.answered, p.cutOffAddresses(), p.now
	p.plan = plan.Build(input)
	recycles := slices.ContainsFunc(p.plan.Balancers, func(balancer *plan.Balancer) bool {
		return len(balancer.Leftovers) > 0 || !balancer.Bound() && (balancer.Recycle || balancer.Stored.Status.Phase == berthv1.PhaseBound)
	})
	if !recycles && !p.plan.Ledger.ReleasesFrom(input.Ledger) && len(p.orphans()) == 0 {
		return nil
	}
	ctx, done := p.writes.begin(ctx)
	defer done()
	// In this order, since a LoadBalancer is made after its owner.
	var balancers berthv1.LoadBalancerList
	var claims berthv1.LoadBalancerClaimList
	var classes berthv1.LoadBalancerClassList
	var services corev1.ServiceList
	balanced := client.MatchingFields{"spec.type": string(corev1.ServiceTypeLoadBalancer)}
	if err := errors.Join(p.api.List(ctx, &balancers), p.api.List(ctx, &claims), p.api.List(ctx, &classes), p.api.List(ctx, &services, balanced)); err != nil {
		return fmt.Errorf("confirm what is gone: %w", err)
	}
	input.LoadBalancers, input.Claims, input.Classes = pointersTo(balancers.Items), pointersTo(claims.Items), pointersTo(classes.Items)
	input.Services = resolve.UsersServices(pointersTo(services.Items), p.options.namespace())
	// The list has only Services of type LoadBalancer. The others' external IPs still count.
	for _, service := range p.view.Input.Services {
		if service.Spec.Type != corev1.ServiceTypeLoadBalancer {
			input.Services = append(input.Services, service)
		}
	}
	if err := p.confirmGateways(ctx, &input); err != nil {
		return err
	}
	p.plan = plan.Build(input)
	return nil
}

// check notes a failure, and reports whether the step was done.
func (p *pass) check(err error) bool {
	if errors.Is(err, errStale) {
		p.againIn(cacheLag)
	} else if err != nil {
		p.failures = append(p.failures, err)
	}
	return err == nil
}

func (p *pass) warnSeldom(message string, err error) {
	if time.Since(p.memory.warnedAt[message]) > time.Minute {
		p.memory.warnedAt[message] = time.Now()
		p.options.Logger.Warn(message, "error", err)
	}
}

// againIn asks for another pass even if nothing changes.
func (p *pass) againIn(wait time.Duration) {
	if wait = max(wait, time.Millisecond); p.comeAgain == 0 || wait < p.comeAgain {
		p.comeAgain = wait
	}
}

func pointersTo[T any](items []T) []*T {
	pointers := make([]*T, len(items))
	for i := range items {
		pointers[i] = &items[i]
	}
	return pointers
}
