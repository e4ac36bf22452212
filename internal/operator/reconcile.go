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
	"k8s.io/apimachinery/pkg/types"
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

// This file has the steps of one reconcile: Reconcile builds the plan with makePlan, and writes it with apply.
//
// The input is a view, which is a snapshot of the cluster with its route tables. In a plan.Balancer, Stored is the
// LoadBalancer as it was read, Object is the desired LoadBalancer, and Serving describes what to run for its claim. A
// LoadBalancer is bound while a claim or Service uses it, and is recycled (deleted) once its owner is gone.
//
// A reconcile removes two kinds of unwanted object. An orphan is a Kubernetes object that the operator created for a
// load balancer and that is no longer needed. A pending cleanup is a remote provider that no longer serves a load
// balancer, and may still have objects for it.

// maxLoggedFailures is the most failures that the error of one reconcile lists.
const maxLoggedFailures = 10

// leader runs the reconciles of one term as the leader.
type leader struct {
	operator *Operator
	writer   *writer
	pacer    pacer
	state    leaderState
}

// leaderState is what a leader remembers between reconciles. Correctness depends on none of it, so a new leader starts empty.
type leaderState struct {
	defaultClassChecked bool
	// childRecords has the last write of each object that ensure manages.
	childRecords map[objectref.Ref]childRecord
	// laggingProxies has the proxies with an outdated route table, by the pod's name.
	laggingProxies map[string]proxyLag
	// faultEvents has the current faults for which an event has been emitted.
	faultEvents map[faultID]bool
	// ignoredSince has the time at which the leader first saw each of the plan's IgnoredServices.
	ignoredSince map[types.UID]time.Time
	// statusRetakenAt has the time at which each Ingress's status was last taken back from another controller.
	statusRetakenAt map[objectref.Ref]time.Time
	// podsByNode has the recent results of podsOn, by the node's name.
	podsByNode map[string]nodePods
	// certificateDecisions has the last decision on whether to replace each default certificate, by child name.
	certificateDecisions map[string]cachedDecision
	remotes              remotes
	// warnedAt has the time at which warnThrottled last logged each message.
	warnedAt map[string]time.Time
	// feedIPRefusedAt is when the API server first refused to give the feed's Service its former cluster IP.
	feedIPRefusedAt time.Time
}

func newLeader(o *Operator) *leader {
	return &leader{
		operator: o,
		writer:   &writer{api: o.api, logger: o.Logger, recent: map[objectref.Ref]lastWrite{}},
		state: leaderState{
			childRecords:    map[objectref.Ref]childRecord{},
			laggingProxies:  map[string]proxyLag{},
			faultEvents:     map[faultID]bool{},
			statusRetakenAt: map[objectref.Ref]time.Time{},
			podsByNode:      map[string]nodePods{},
			remotes:         newRemotes(o),
			warnedAt:        map[string]time.Time{},
		},
	}
}

// reconciliation is the state of one reconcile, which makes the cluster match one view.
// After a failed write the reconcile records the error and goes on, so that one bad object delays no other.
type reconciliation struct {
	options     *Options
	api         client.WithWatch
	writer      *writer
	state       *leaderState
	credentials *credentials
	// cacheAge returns how long this replica has been publishing from its current cache. See inReportGrace.
	cacheAge func() time.Duration
	// now is the time at which this reconcile began.
	now time.Time

	view *view
	// plan is built from the view's input together with the speakers' reports, so it can differ from the view's own plan.
	plan    plan.Plan
	reports podReports
	// nodeRecords has what each node's speaker last reported, as the ConfigMap berth-nodes stores it.
	nodeRecords map[string]nodes.Record
	// awaitingSpeaker is true while a speaker that reported to the previous leader may still be reconnecting. The lack
	// of its report then proves nothing.
	awaitingSpeaker bool
	existing        existingChildren
	// hostDeploymentsByNode has the Deployments on the host network, including those that this reconcile creates.
	hostDeploymentsByNode map[string][]*appsv1.Deployment
	// hostDeploymentsByChild has the cached Deployments on the host network, by child name.
	hostDeploymentsByChild map[string][]*appsv1.Deployment
	// health has the result of syncBalancer for each load balancer.
	health map[*plan.Balancer]*status.Health
	// faults has the faults of the view's routes, and a fault for each Ingress route that a remote provider has refused.
	faults []fault.Fault
	// refusedRoutes has the Gateway API routes that each load balancer's remote provider has refused.
	refusedRoutes map[*plan.Balancer]map[objectref.Ref]*fault.Fault
	certificates  certificateState

	failures []error
	// requeueDelay is the shortest delay that was passed to requeueAfter, or zero if there was none.
	requeueDelay time.Duration
}

// Reconcile plans the whole cluster, and writes the difference.
func (l *leader) Reconcile(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
	o := l.operator
	if o.syncedCache.Load() == nil {
		return reconcile.Result{}, nil // The view may be stale. The publisher asks for a reconcile once a new cache has synced.
	}
	l.pacer.running.Lock()
	defer l.pacer.running.Unlock()
	l.writer.forgetOld()
	began := time.Now()
	requestTimeBefore := l.writer.timeInRequests

	r := l.newReconciliation()
	r.noteResult(r.ensureDefaultClasses(ctx))
	r.noteResult(r.repairFeedService(ctx))
	r.noteResult(r.ensureFeedConfigMap(ctx))
	r.noteResult(r.ensureMetricsSecret(ctx))
	planned := r.noteResult(r.makePlan(ctx))
	if planned {
		r.apply(ctx)
	}

	requestTime := l.writer.timeInRequests - requestTimeBefore
	l.pacer.lastSnapshot = r.view.Snapshot
	l.pacer.hasStartingBalancers = r.hasStartingBalancers()
	l.pacer.ended = time.Now()
	l.pacer.computeTime = time.Since(began) - requestTime
	if len(r.failures) > 0 && ctx.Err() == nil {
		return reconcile.Result{}, joinFailures(r.failures)
	}
	return reconcile.Result{RequeueAfter: r.requeueDelay}, nil
}

// newReconciliation gathers the inputs of one reconcile.
func (l *leader) newReconciliation() *reconciliation {
	o := l.operator
	r := &reconciliation{
		options:       &o.Options,
		api:           o.api,
		writer:        l.writer,
		state:         &l.state,
		credentials:   o.credentials.Load(),
		cacheAge:      o.cacheAge,
		view:          o.view.Load(),
		reports:       indexReports(o.reports.All()),
		health:        map[*plan.Balancer]*status.Health{},
		refusedRoutes: map[*plan.Balancer]map[objectref.Ref]*fault.Fault{},
		now:           time.Now(),
	}
	r.nodeRecords = r.readNodeRecords()
	r.awaitingSpeaker = r.isAwaitingSpeaker()
	r.existing = indexChildren(r.view, r.options.namespace())
	r.hostDeploymentsByNode, r.hostDeploymentsByChild = indexHostDeployments(r.view.Deployments)
	r.faults = r.view.Routes.Faults
	return r
}

// joinFailures joins the first few errors, and counts the rest. When the API server fails, every write of a reconcile can fail.
func joinFailures(failures []error) error {
	if len(failures) <= maxLoggedFailures {
		return errors.Join(failures...)
	}
	return fmt.Errorf("%w\nand %d more", errors.Join(failures[:maxLoggedFailures]...), len(failures)-maxLoggedFailures)
}

// apply makes the cluster match the plan. The ledger is written first. If that write fails, another operator may have
// chosen the same addresses, so apply skips every write that would show a newly chosen address.
//
// syncBalancer and writeIngressStatuses run even then, because they use only addresses that were stored before this
// plan. See plan.Balancer.Addresses.
func (r *reconciliation) apply(ctx context.Context) {
	ledgerStored := r.noteResult(r.storeLedger(ctx))
	r.noteResult(r.storeHostRecord(ctx))
	undeletedOrphans := r.deleteOrphans(ctx)
	r.loadAuthorities(ctx)
	for _, balancer := range r.plan.Balancers {
		r.health[balancer] = r.syncBalancer(ctx, balancer)
		// An unbound LoadBalancer is left as it is until its orphans are deleted. A deleted claim waits for its
		// LoadBalancer, so the claim does not disappear while its children remain.
		awaitsOrphans := !balancer.IsBound() && undeletedOrphans[plan.ChildName(balancer.Object.Name)]
		// DeferCreation means that another LoadBalancer still lists one of the new LoadBalancer's addresses.
		if ledgerStored && !balancer.DeferCreation && !awaitsOrphans {
			r.noteResult(r.storeBalancer(ctx, balancer))
		}
	}
	ingressesByClaim, oldIngressAddressesRemoved := r.writeIngressStatuses(ctx)
	routes := r.routesByClaim(ingressesByClaim)
	for _, claim := range r.plan.Claims {
		switch {
		case claim.Gateway != nil: // The plan made this claim up for a Gateway, and it is never stored.
		case claim.CanRemoveFinalizer:
			// A deleted claim stays until Berth has removed its addresses from the status of the Ingresses that it no
			// longer serves. Otherwise an Ingress could show an address after its claim is gone.
			if oldIngressAddressesRemoved {
				r.noteResult(r.writer.removeFinalizer(ctx, claim.Stored.DeepCopy()))
			}
		case ledgerStored:
			r.noteResult(r.writeClaimStatus(ctx, claim, routes[claim.Key()]))
		}
	}
	if ledgerStored {
		r.writeServiceStatuses(ctx)
		r.writeGatewayAPIStatuses(ctx)
		r.writePoolAndClassStatuses(ctx)
	}
	r.emitFaultWarnings(ctx)
	r.noteResult(r.storeNodeRecords(ctx))
	r.grantLogAccess(ctx)
	r.syncGatewayAliases(ctx)
	r.pruneState()
	r.state.remotes.prune(r.now)
}

// syncBalancer brings a load balancer's children or its remote provider up to date, and returns the load balancer's health.
// It returns nil if the load balancer serves nothing and has nothing to clean up.
func (r *reconciliation) syncBalancer(ctx context.Context, balancer *plan.Balancer) *status.Health {
	var health *status.Health
	switch {
	case balancer.Serving != nil && balancer.Serving.Remote != nil:
		health = new(r.syncRemote(ctx, balancer))
	case balancer.Serving != nil:
		observation := r.syncChildren(ctx, balancer)
		certificateProblem := r.ensureCertificate(ctx, balancer)
		observation.ChildProblem = cmp.Or(observation.ChildProblem, certificateProblem)
		health = new(status.Evaluate(observation))
	case len(balancer.Services) > 0 && len(balancer.Announced) > 0:
		// Services that share an address have the same policy.
		policy := balancer.Services[0].Stored.Spec.ExternalTrafficPolicy
		health = new(status.EvaluateService(balancer.Announced, policy, r.reports.speakers))
	}
	if len(balancer.PendingCleanups) > 0 {
		health = cmp.Or(health, &status.Health{})
		progress := r.cleanUpOldProvider(balancer)
		health.AddCleanup(progress)
	}
	return health
}

// makePlan builds the plan from the cache. If that plan would destroy something, makePlan reads the LoadBalancers and their owners
// from the API server and plans again.
//
// The cache can lag by a different amount for each kind. A claim that the cache has not seen yet looks like a deleted claim.
// And with an outdated claim or class, what was just created at a remote provider looks like a pending cleanup.
func (r *reconciliation) makePlan(ctx context.Context) error {
	input := r.view.Input
	// The plan must know which addresses a node may still answer for, so that it gives none of them to a new owner.
	// Connected speakers report theirs. Those of disconnected speakers come from the stored node records.
	input.StillAnswered = r.reports.heldAddresses
	input.DisconnectedHolders = r.findDisconnectedHolders()
	input.Now = r.now
	r.plan = plan.Build(input)
	destroys := slices.ContainsFunc(r.plan.Balancers, isBeingTornDown) ||
		r.plan.Ledger.ReleasesFrom(input.Ledger) ||
		len(r.orphans()) > 0
	if !destroys {
		return nil
	}

	ctx, done := r.writer.beginRequest(ctx)
	defer done()
	var balancers berthv1.LoadBalancerList
	var claims berthv1.LoadBalancerClaimList
	var classes berthv1.LoadBalancerClassList
	var services corev1.ServiceList
	// A LoadBalancer is created after its owner. Listing the LoadBalancers first ensures that none is seen without its owner.
	balancersErr := r.api.List(ctx, &balancers)
	claimsErr := r.api.List(ctx, &claims)
	classesErr := r.api.List(ctx, &classes)
	servicesErr := r.api.List(ctx, &services, client.MatchingFields{"spec.type": string(corev1.ServiceTypeLoadBalancer)})
	if err := errors.Join(balancersErr, claimsErr, classesErr, servicesErr); err != nil {
		return fmt.Errorf("list LoadBalancers and their owners to confirm a deletion: %w", err)
	}
	input.LoadBalancers = pointersTo(balancers.Items)
	input.Claims = pointersTo(claims.Items)
	input.Classes = pointersTo(classes.Items)
	input.Services = resolve.UsersServices(pointersTo(services.Items), r.options.namespace())
	// Services of other types come from the cache. The plan needs them for their external IPs. A Service that has just
	// become type LoadBalancer is then in the input twice, with its old type and its new one.
	for _, service := range r.view.Input.Services {
		if service.Spec.Type != corev1.ServiceTypeLoadBalancer {
			input.Services = append(input.Services, service)
		}
	}
	if err := r.readLiveGateways(ctx, &input); err != nil {
		return err
	}
	r.plan = plan.Build(input)
	return nil
}

// isBeingTornDown reports whether the plan deletes a LoadBalancer, unbinds it, or removes its objects from a remote provider.
func isBeingTornDown(balancer *plan.Balancer) bool {
	if len(balancer.PendingCleanups) > 0 {
		return true
	}
	// An unbound LoadBalancer whose stored phase is still Bound is being unbound by this plan.
	return !balancer.IsBound() && (balancer.Recycle || balancer.Stored.Status.Phase == berthv1.PhaseBound)
}

// noteResult takes the error of one step, and reports whether the step succeeded.
// errStale only schedules another reconcile. Any other error makes this reconcile fail once all its steps have run.
func (r *reconciliation) noteResult(err error) bool {
	if errors.Is(err, errStale) {
		r.requeueAfter(cacheLag)
	} else if err != nil {
		r.failures = append(r.failures, err)
	}
	return err == nil
}

// warnThrottled logs a warning, but each message at most once a minute.
func (r *reconciliation) warnThrottled(message string, err error) {
	if time.Since(r.state.warnedAt[message]) > time.Minute {
		r.state.warnedAt[message] = time.Now()
		r.options.Logger.Warn(message, "error", err)
	}
}

// requeueAfter schedules another reconcile within the delay, even if nothing changes.
func (r *reconciliation) requeueAfter(delay time.Duration) {
	delay = max(delay, time.Millisecond) // controller-runtime takes a zero delay to mean no requeue.
	if r.requeueDelay == 0 || delay < r.requeueDelay {
		r.requeueDelay = delay
	}
}

func pointersTo[T any](items []T) []*T {
	pointers := make([]*T, len(items))
	for i := range items {
		pointers[i] = &items[i]
	}
	return pointers
}
