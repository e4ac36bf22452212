// Package f5 is the driver for F5 BIG-IP. It programs a device through AS3, F5's declarative API. Each load balancer
// is one AS3 tenant, which is a partition of the device and not a Berth team. Package remote creates the driver.
//
// Start reading at driver.go. render.go and policy.go turn a route table into the types of as3.go, and tenant.go names
// them. task.go posts a declaration and waits for it, client.go handles HTTP and logins, and errors.go words failures.
//
// F5's terms:
//   - A declaration is the JSON document that describes a tenant's whole content. A task is AS3's work of applying one.
//   - An item is one object in a declaration. A virtual server is a listener, and a monitor is a health check.
//   - A pool is a backend, not an AddressPool, and its members are the endpoints. A node is a member's IP address.
//   - An endpoint policy is a virtual server's list of routing rules. An iRule is a Tcl script that runs on requests.
//
// The mark is Berth's record, inside a tenant, of the load balancer that owns the tenant.
package f5

import (
	"cmp"
	"context"
	"encoding/json"
	"net/http"
	"strings"
	"time"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/control/remoteapi"
)

// Driver programs one device.
type Driver struct {
	// Pace may be changed before the first call.
	Pace Pace

	client *client
	// syncToGroup names the group of devices to which AS3 copies each change, if there is one.
	syncToGroup string
	// lock is held for a whole Sync or Remove. AS3 applies one change at a time on a device, and refuses a second
	// writer. It is a channel so that a wait for it can be cancelled.
	lock chan struct{}
}

// Pace holds a driver's delays and timeouts.
type Pace struct {
	// Poll is the first delay before a task is polled. Retry is the first delay before a write is sent again. Both
	// delays double each time.
	Poll, Retry time.Duration
	// Request is the timeout of one HTTP request. Call is the timeout of a Sync or Remove, from when it gets the lock.
	Request, Call time.Duration
}

// New validates the settings and credentials and returns a driver. It does no I/O.
func New(settings berthv1.F5, credentials remoteapi.Credentials) (*Driver, error) {
	connection, err := newClient(settings, credentials)
	if err != nil {
		return nil, err
	}
	return &Driver{
		Pace:   Pace{Poll: 20 * time.Millisecond, Retry: 2 * time.Second, Request: time.Minute, Call: 10 * time.Minute},
		client: connection, syncToGroup: settings.SyncToGroup, lock: make(chan struct{}, 1),
	}, nil
}

// Close drops idle connections.
func (d *Driver) Close() { d.client.http.CloseIdleConnections() }

// Sync implements remoteapi.Driver. It posts the tenant even if nothing has changed, because AS3 finds and repairs
// manual edits on the device only when it gets a declaration.
func (d *Driver) Sync(ctx context.Context, desired remoteapi.Desired) (remoteapi.Result, error) {
	t, err := tenantOf(desired.Owner)
	if err != nil {
		return remoteapi.Result{}, err
	}
	content, refusals, err := render(desired)
	result := remoteapi.Result{Addresses: sortedAddresses(desired.Addresses), Refusals: refusals}
	if err != nil {
		return result, err
	}
	return result, d.withLock(ctx, func(ctx context.Context) error {
		if _, err := d.checkTenant(ctx, t); err != nil {
			return err
		}
		return d.deploy(ctx, t, content)
	})
}

// Remove implements remoteapi.Driver. It posts the tenant with no content, and then checks that the tenant is gone.
// Unlike a DELETE, a POST also reaches the device group, and cannot remove every tenant if a bug leaves out the name.
func (d *Driver) Remove(ctx context.Context, owner remoteapi.Owner) error {
	t, err := tenantOf(owner)
	if err != nil {
		return err
	}
	return d.withLock(ctx, func(ctx context.Context) error {
		// A task that a crashed operator left running could create the tenant after the check below had found it
		// absent.
		if err := d.awaitRunningTasks(ctx); err != nil {
			return err
		}
		if exists, err := d.checkTenant(ctx, t); err != nil || !exists {
			return err
		}
		if err := d.deploy(ctx, t, nil); err != nil {
			return err
		}
		if exists, err := d.checkTenant(ctx, t); err != nil || !exists {
			return err
		}
		return d.client.busyFault("still has tenant %s after removing it", t.name)
	})
}

// withLock runs work with the driver's lock held, under the timeout Pace.Call.
func (d *Driver) withLock(ctx context.Context, work func(context.Context) error) error {
	select {
	case d.lock <- struct{}{}:
		defer func() { <-d.lock }()
	case <-ctx.Done():
		return d.client.busyFault("is busy with other load balancers' changes")
	}
	ctx, cancel := context.WithTimeout(ctx, d.Pace.Call)
	defer cancel()
	return work(ctx)
}

func (d *Driver) call(ctx context.Context, method, path string, body []byte) (reply, error) {
	return d.client.call(ctx, d.Pace.Request, method, path, body)
}

// checkTenant reports whether the tenant exists. It returns an error if the tenant lacks this load balancer's mark, so
// that Berth never overwrites or removes a tenant that belongs to someone else.
func (d *Driver) checkTenant(ctx context.Context, t tenant) (bool, error) {
	path, err := t.path()
	if err != nil {
		return false, err
	}
	got, err := d.call(ctx, http.MethodGet, path, nil)
	if err != nil || provesTenantAbsent(got) {
		return false, err
	}
	if got.status == http.StatusNotFound {
		overloaded := d.client.busyFault("cannot say whether it has tenant %s (HTTP 404), as happens when it is overloaded", t.name)
		return false, cmp.Or[error](d.checkAS3(ctx), overloaded)
	}
	// Every AS3 declaration has the class ADC. Any other reply proves nothing about the tenant.
	var declaration map[string]json.RawMessage
	if got.status != http.StatusOK || json.Unmarshal(got.body, &declaration) != nil || string(declaration["class"]) != `"ADC"` {
		return false, d.client.replyFault(got)
	}
	stored, exists := declaration[t.name]
	var found struct {
		Mark ownerMark `json:"constants"` // The tag is the wire name: AS3 keeps the mark in the tenant's constants.
	}
	if exists && (json.Unmarshal(stored, &found) != nil || found.Mark != t.mark()) {
		return false, d.client.errorf(remoteapi.ReasonConflict,
			"already has a tenant %s that is not marked as this load balancer's, so Berth leaves it alone", t.name).
			WithRemedy("remove that tenant from the BIG-IP, or use another clusterName")
	}
	return exists, nil
}

// provesTenantAbsent reports whether AS3 read its stored declaration and did not find the tenant. Status 404 alone
// does not prove that. A device also answers 404 while AS3 starts, and AS3 answers 404 when its own calls to the
// device fail.
func provesTenantAbsent(got reply) bool {
	if got.status == http.StatusNoContent {
		return true
	}
	var failure outcome
	if got.status != http.StatusNotFound || json.Unmarshal(got.body, &failure) != nil {
		return false
	}
	noSuchTenant := strings.HasPrefix(failure.Message, "specified Tenant") &&
		strings.HasSuffix(failure.Message, "not found in declaration")
	return noSuchTenant || failure.Message == "declaration in specified path not found"
}

// checkAS3 returns an error unless AS3 is running on the device.
func (d *Driver) checkAS3(ctx context.Context) error {
	got, err := d.call(ctx, http.MethodGet, "/mgmt/shared/appsvcs/info", nil)
	if err == nil && got.status != http.StatusOK {
		return d.client.replyFault(got)
	}
	return err
}

// DryRun returns the request that Sync would send, with the private keys redacted. It does no I/O.
func DryRun(settings berthv1.F5, desired remoteapi.Desired) ([]remoteapi.Request, []fault.Fault, error) {
	base, err := baseURL(settings.URL)
	if err != nil {
		return nil, nil, err
	}
	t, err := tenantOf(desired.Owner)
	if err != nil {
		return nil, nil, err
	}
	content, refusals, err := render(desired)
	if err != nil {
		return nil, refusals, err
	}
	for name, each := range content {
		if pair, isPair := each.(certificate); isPair {
			pair.Key = "[redacted]"
			content[name] = pair
		}
	}
	path, body, err := declarationRequest(t, content, settings.SyncToGroup)
	if err != nil {
		return nil, refusals, err
	}
	return []remoteapi.Request{{Method: http.MethodPost, URL: base + path, Body: body}}, refusals, nil
}
