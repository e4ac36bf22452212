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

const defaultResync = 5 * time.Minute

// remotes is a leader's dealings with the providers outside the cluster.
type remotes struct {
	keeper *worker.Keeper
	// drivers are shared by the load balancers with the same settings and credentials: one login, and one writer to a device.
	drivers map[string]*inUse[remote.Driver]
	// keys has each load balancer's last good certificates. Only its job touches them.
	keys map[string]*inUse[*keyring.Keyring]
}

type inUse[T any] struct {
	value T
	pass  time.Time
}

func newRemotes(o *Operator) remotes {
	return remotes{drivers: map[string]*inUse[remote.Driver]{}, keys: map[string]*inUse[*keyring.Keyring]{}, keeper: worker.New(func(name string, outcome worker.Outcome) {
		if outcome.Err != nil {
			o.Logger.Warn("a provider failed; trying again later", "loadBalancer", name, "error", outcome.Err)
		}
		o.passDue.Raise()
	})}
}

// sweep forgets what the pass at that time had no use for.
func (r remotes) sweep(pass time.Time) {
	r.keeper.Sweep()
	maps.DeleteFunc(r.keys, func(_ string, keys *inUse[*keyring.Keyring]) bool { return !keys.pass.Equal(pass) })
	for target, driver := range r.drivers {
		if !driver.pass.Equal(pass) {
			driver.value.Close()
			delete(r.drivers, target)
		}
	}
}

func (r remotes) close() {
	r.keeper.Close()
	r.sweep(time.Time{})
}

// driverFor also returns what identifies the settings and the credentials.
func (p *pass) driverFor(engine berthv1.Engine) (remote.Driver, string, error) {
	credentials, err := remote.Credentials(engine, p.options.namespace(), p.view.OwnSecrets[plan.RemoteSettings(engine.Engines).CredentialsSecretName])
	if err != nil {
		return nil, "", err
	}
	digest := sha256.New()
	encoder := json.NewEncoder(digest)
	_, _ = encoder.Encode(engine), encoder.Encode(credentials) // Both always encode.
	target := string(digest.Sum(nil))
	if p.memory.remotes.drivers[target] == nil {
		driver, err := remote.Open(engine, credentials)
		if err != nil {
			return nil, "", err
		}
		p.memory.remotes.drivers[target] = &inUse[remote.Driver]{value: driver}
	}
	p.memory.remotes.drivers[target].pass = p.now
	return p.memory.remotes.drivers[target].value, target, nil
}

// cleanUp works on the first of a load balancer's leftovers, and says what that waits for.
func (p *pass) cleanUp(balancer *plan.Balancer) *fault.Fault {
	name, leftover := balancer.Object.Name, balancer.Leftovers[0]
	driver, target, err := p.driverFor(leftover.Engine)
	if p.view.Input.Paused {
		p.hold(name)
		return status.Paused(leftover.Provider)
	}
	if err != nil {
		p.hold(name)
		return status.CleaningUp(name, leftover, err)
	}
	job := worker.Job{Target: target, Content: "remove", Do: func(ctx context.Context) (remoteapi.Result, error) {
		return remoteapi.Result{}, driver.Remove(ctx, remote.Owner(leftover.Engine, name))
	}}
	outcome := p.memory.remotes.keeper.Keep(name, job)
	if outcome.Current && outcome.Err == nil {
		balancer.Object.Status.Footprints = balancer.Object.Status.Footprints[1:]
	}
	if outcome.Target != target {
		outcome.Err = nil
	}
	return status.CleaningUp(name, leftover, outcome.Err)
}

// hold gives a load balancer nothing to do, and keeps its next job in line behind any that is under way.
func (p *pass) hold(name string) {
	p.memory.remotes.keeper.Keep(name, worker.Job{Content: "hold", Do: func(context.Context) (remoteapi.Result, error) { return remoteapi.Result{}, nil }})
}

// runRemote keeps the provider of a load balancer current, without waiting for it, and says how things stand.
func (p *pass) runRemote(ctx context.Context, balancer *plan.Balancer) status.Health {
	name, there := balancer.Object.Name, balancer.Serving.Remote
	o := status.RemoteObservation{Remote: there, Earlier: balancer.Object.Status.Addresses, WasReady: there.Recorded && wasReady(balancer)}
	if class := children.IngressClass(p.options.Proxies, balancer); class != nil {
		if err := p.ensureIngressClass(ctx, class); isRefusal(err) {
			o.ChildProblem = p.childRefused(err)
		} else {
			p.check(err)
		}
	}
	issuing := p.certify(ctx, balancer)
	table := p.tableFor(balancer)
	if len(balancer.Leftovers) > 0 {
		return status.JudgeRemote(o)
	}
	driver, target, err := p.driverFor(there.Engine)
	// While a restore is under way the routes are incomplete, and the provider still serves them all.
	if o.Paused, o.Err = p.view.Input.Paused, err; o.Paused || err != nil || table == nil || !there.Recorded || issuing != nil {
		p.hold(name)
		return status.JudgeRemote(o)
	}
	job := p.syncJob(driver, target, balancer, remote.Describe(balancer, table, p.view.Nodes, p.view.EndpointSlices))
	outcome := p.memory.remotes.keeper.Keep(name, job)
	if outcome.Target == target {
		o.Result, o.Err, o.Current = outcome.Result, outcome.Err, outcome.Current
	}
	if o.Current && o.Err == nil {
		balancer.ForgetOldAddresses()
	}
	p.refused[balancer] = map[objectref.Ref]*fault.Fault{}
	for _, refusal := range o.Result.Refusals {
		if refusal.Object.IsGatewayRoute() {
			p.refused[balancer][refusal.Object] = &refusal
		} else {
			p.faults = append(slices.Clip(p.faults), ingress.FaultsOf(balancer.Claim.Key(), []fault.Fault{refusal})...)
		}
	}
	return status.JudgeRemote(o)
}

// tableFor is nil while the routes are those for another provider, as when the plan is
// newer than the cache. They could hold text that this one must not be sent.
func (p *pass) tableFor(balancer *plan.Balancer) *routing.Table {
	if !slices.ContainsFunc(p.view.Plan.Balancers, func(seen *plan.Balancer) bool {
		return seen.Object.Name == balancer.Object.Name && seen.Serving != nil && seen.Serving.Remote != nil && seen.Serving.Remote.Provider == balancer.Serving.Remote.Provider
	}) {
		return nil
	}
	return p.view.Routes.Tables[balancer.Claim.Key()]
}

func (p *pass) syncJob(driver remoteapi.Driver, target string, balancer *plan.Balancer, desired remoteapi.Desired) worker.Job {
	name := balancer.Object.Name
	if p.memory.remotes.keys[name] == nil {
		p.memory.remotes.keys[name] = &inUse[*keyring.Keyring]{value: &keyring.Keyring{}}
	}
	p.memory.remotes.keys[name].pass = p.now
	keys, log := p.memory.remotes.keys[name].value, p.options.Logger.With("loadBalancer", name)
	job := worker.Job{
		Target: target, Every: defaultResync,
		Content: fmt.Sprint(p.view.digests[proxyTopic(plan.ChildName(name))], desired.Addresses, desired.IPv4, desired.IPv6, desired.Machines),
		Do: func(ctx context.Context) (remoteapi.Result, error) {
			complete := desired
			var err error
			if complete.Table, err = keys.Complete(desired.Table, log); err != nil {
				return remoteapi.Result{}, err
			}
			return driver.Sync(ctx, complete)
		},
	}
	if seconds := plan.RemoteSettings(balancer.Serving.Remote.Engines).ResyncSeconds; seconds > 0 {
		job.Every = time.Duration(seconds) * time.Second
	}
	return job
}
