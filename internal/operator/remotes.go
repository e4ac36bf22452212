package operator

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"time"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/base/objectref"
	"github.com/berth-lb/berth/internal/control/children"
	"github.com/berth-lb/berth/internal/control/plan"
	"github.com/berth-lb/berth/internal/control/remoteapi"
	"github.com/berth-lb/berth/internal/control/status"
	"github.com/berth-lb/berth/internal/control/translate/ingress"
	"github.com/berth-lb/berth/internal/remote"
	"github.com/berth-lb/berth/internal/remote/worker"
	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/routing/keyring"
)

// This file hands each load balancer of a remote provider (F5 or Google Cloud) to a background worker, so that a slow
// provider never delays a reconcile. Each reconcile submits one job for the load balancer, and reads the outcome of the
// job's last attempt.
//
// A driver is the client of one provider's API. A job's target is a hash of the provider's settings and credentials,
// and its content identifies the rest of its input. A job counts as changed when either has changed.

// defaultResync is how often a remote provider is synced while nothing changes, unless the class sets resyncSeconds.
const defaultResync = 5 * time.Minute

// remotes is the leader's state for the remote providers, F5 and Google Cloud.
type remotes struct {
	workers *worker.Pool
	// drivers has one driver for each combination of settings and credentials. Load balancers share a driver,
	// so that the operator logs in only once and a device has only one writer.
	drivers map[string]*lastUse[remote.Driver]
	// keyrings has each load balancer's last good certificates, by the load balancer's name. A job uses them in place
	// of certificates that have become invalid. Only that load balancer's job uses the keyring.
	keyrings map[string]*lastUse[*keyring.Keyring]
}

// lastUse is a value with the start time of the last reconcile that used it.
type lastUse[T any] struct {
	value    T
	lastUsed time.Time
}

func newRemotes(o *Operator) remotes {
	onOutcome := func(name string, outcome worker.Outcome) {
		if outcome.Err != nil {
			o.Logger.Warn("cannot update a remote provider; trying again later", "loadBalancer", name, "error", outcome.Err)
		}
		o.reconcileDue.Raise()
	}
	return remotes{
		workers:  worker.New(onOutcome),
		drivers:  map[string]*lastUse[remote.Driver]{},
		keyrings: map[string]*lastUse[*keyring.Keyring]{},
	}
}

// prune stops the jobs, and drops the keyrings and drivers, that the reconcile with this start time did not use.
func (r remotes) prune(reconcileStart time.Time) {
	r.workers.Sweep()
	maps.DeleteFunc(r.keyrings, func(_ string, keys *lastUse[*keyring.Keyring]) bool { return !keys.lastUsed.Equal(reconcileStart) })
	for target, driver := range r.drivers {
		if !driver.lastUsed.Equal(reconcileStart) {
			driver.value.Close()
			delete(r.drivers, target)
		}
	}
}

// close stops all jobs, waits for them, and closes all drivers.
func (r remotes) close() {
	r.workers.Close()
	// No driver was last used at the zero time, so this closes them all.
	r.prune(time.Time{})
}

// driverFor returns the driver for a remote provider's settings, and opens it on first use.
// It also returns the driver's target, which is a hash of the settings and the credentials.
func (r *reconciliation) driverFor(engine berthv1.Engine) (remote.Driver, string, error) {
	secretName := plan.RemoteSettings(engine.ProviderSettings).CredentialsSecretName
	credentials, err := remote.Credentials(engine, r.options.namespace(), r.view.OwnSecrets[secretName])
	if err != nil {
		return nil, "", err
	}
	digest := sha256.New()
	encoder := json.NewEncoder(digest)
	// Encoding these two types cannot fail.
	_ = encoder.Encode(engine)
	_ = encoder.Encode(credentials)
	target := string(digest.Sum(nil))

	drivers := r.state.remotes.drivers
	if drivers[target] == nil {
		driver, err := remote.Open(engine, credentials)
		if err != nil {
			return nil, "", err
		}
		drivers[target] = &lastUse[remote.Driver]{value: driver}
	}
	drivers[target].lastUsed = r.now
	return drivers[target].value, target, nil
}

// cleanUpOldProvider submits a job for a load balancer's first pending cleanup. The job removes the load balancer's
// objects from a remote provider that no longer serves it. cleanUpOldProvider does not wait for the job, and returns a
// fault that describes the removal's progress. Once the job has succeeded, it drops that provider from
// status.footprints, which lists the providers that may have such objects.
func (r *reconciliation) cleanUpOldProvider(balancer *plan.Balancer) *fault.Fault {
	name := balancer.Object.Name
	oldProvider := balancer.PendingCleanups[0]
	driver, target, err := r.driverFor(oldProvider.Engine)
	if r.view.Input.Paused {
		r.pauseRemote(name)
		return status.Paused(oldProvider.Provider)
	}
	if err != nil {
		r.pauseRemote(name)
		return status.CleaningUp(name, oldProvider, err)
	}
	job := worker.Job{
		Target:  target,
		Content: "remove",
		Do: func(ctx context.Context) (remoteapi.Result, error) {
			return remoteapi.Result{}, driver.Remove(ctx, remote.Owner(oldProvider.Engine, name))
		},
	}
	outcome := r.state.remotes.workers.Submit(name, job)
	if outcome.Current && outcome.Err == nil {
		balancer.Object.Status.Footprints = balancer.Object.Status.Footprints[1:]
	}
	if outcome.Target != target {
		outcome.Err = nil // The error came from other settings or credentials.
	}
	return status.CleaningUp(name, oldProvider, outcome.Err)
}

// pauseRemote replaces a load balancer's job with one that does nothing.
// That keeps the load balancer's worker alive, so its next job still waits for any attempt that is under way.
func (r *reconciliation) pauseRemote(name string) {
	doNothing := func(context.Context) (remoteapi.Result, error) { return remoteapi.Result{}, nil }
	r.state.remotes.workers.Submit(name, worker.Job{Content: "pause", Do: doNothing})
}

// syncRemote submits the job that brings a load balancer's remote provider up to date.
// It does not wait for the job, and returns the health that follows from the job's last attempt.
func (r *reconciliation) syncRemote(ctx context.Context, balancer *plan.Balancer) status.Health {
	name := balancer.Object.Name
	provider := balancer.Serving.Remote
	observation := status.RemoteObservation{
		Remote:   provider,
		Earlier:  balancer.Object.Status.Addresses,
		WasReady: provider.Recorded && wasReady(balancer),
	}
	if class := children.IngressClass(r.options.Proxies, balancer); class != nil {
		err := r.ensureIngressClass(ctx, class)
		if isRefusal(err) {
			observation.ChildProblem = r.faultForRefusedChild(err)
		} else {
			r.noteResult(err)
		}
	}
	awaitsCertificate := r.ensureCertificate(ctx, balancer) != nil
	table := r.remoteTableFor(balancer)
	if len(balancer.PendingCleanups) > 0 {
		return status.EvaluateRemote(observation) // A load balancer has one job at a time, and the cleanup comes first.
	}

	driver, target, err := r.driverFor(provider.Engine)
	observation.Err = err
	// Allocation is paused during a restore. The cluster's routes are then incomplete, while the provider still serves all of them.
	observation.Paused = r.view.Input.Paused
	hasInputs := err == nil && table != nil && !awaitsCertificate
	// Nothing is created at a provider until the LoadBalancer's status records that provider, so that it can be cleaned up later.
	if observation.Paused || !hasInputs || !provider.Recorded {
		r.pauseRemote(name)
		return status.EvaluateRemote(observation)
	}

	desired := remote.Describe(balancer, table, r.view.Nodes, r.view.EndpointSlices)
	outcome := r.state.remotes.workers.Submit(name, r.newSyncJob(driver, target, balancer, desired))
	// An outcome for another target came from earlier settings or credentials, and is ignored.
	if outcome.Target == target {
		observation.Result = outcome.Result
		observation.Err = outcome.Err
		observation.Current = outcome.Current
	}
	// The provider now has only the current addresses, so any old addresses may go to other owners.
	if observation.Current && observation.Err == nil {
		balancer.ForgetOldAddresses()
	}
	r.refusedRoutes[balancer] = map[objectref.Ref]*fault.Fault{}
	for _, refusal := range observation.Result.Refusals {
		if refusal.Object.IsGatewayRoute() {
			r.refusedRoutes[balancer][refusal.Object] = &refusal
		} else {
			// Clip makes append copy the slice, which may still be the view's.
			r.faults = append(slices.Clip(r.faults), ingress.ProviderFaults(balancer.Claim.Key(), []fault.Fault{refusal})...)
		}
	}
	return status.EvaluateRemote(observation)
}

// remoteTableFor returns the route table to send to a load balancer's remote provider.
//
// It returns nil if the view translated the routes for another provider, which happens while the plan is newer than the cache.
// Such a table could contain text that is not safe to send to this provider.
func (r *reconciliation) remoteTableFor(balancer *plan.Balancer) *routing.Table {
	hasSameProvider := func(inView *plan.Balancer) bool {
		if inView.Object.Name != balancer.Object.Name || inView.Serving == nil || inView.Serving.Remote == nil {
			return false
		}
		return inView.Serving.Remote.Provider == balancer.Serving.Remote.Provider
	}
	if !slices.ContainsFunc(r.view.Plan.Balancers, hasSameProvider) {
		return nil
	}
	return r.view.Routes.Tables[balancer.Claim.Key()]
}

// newSyncJob returns the job that sends a load balancer's desired state to its remote provider, and repeats that periodically.
func (r *reconciliation) newSyncJob(driver remoteapi.Driver, target string, balancer *plan.Balancer, desired remoteapi.Desired) worker.Job {
	name := balancer.Object.Name
	keyrings := r.state.remotes.keyrings
	if keyrings[name] == nil {
		keyrings[name] = &lastUse[*keyring.Keyring]{value: &keyring.Keyring{}}
	}
	keyrings[name].lastUsed = r.now
	keys := keyrings[name].value
	log := r.options.Logger.With("loadBalancer", name)
	tableDigest := r.view.digests[proxyTopic(plan.ChildName(name))]
	job := worker.Job{
		Target:  target,
		Every:   defaultResync,
		Content: fmt.Sprint(tableDigest, desired.Addresses, desired.IPv4, desired.IPv6, desired.Machines),
		Do: func(ctx context.Context) (remoteapi.Result, error) {
			table, err := keys.Complete(desired.Table, log)
			if err != nil {
				return remoteapi.Result{}, err
			}
			complete := desired
			complete.Table = table
			return driver.Sync(ctx, complete)
		},
	}
	if seconds := plan.RemoteSettings(balancer.Serving.Remote.ProviderSettings).ResyncSeconds; seconds > 0 {
		job.Every = time.Duration(seconds) * time.Second
	}
	return job
}
