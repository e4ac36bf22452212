// Package f5 programs a BIG-IP through AS3, with one tenant for each load balancer.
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

	client      *client
	syncToGroup string
	// turn is held for a whole call: AS3's lock covers the device, so a second writer would only be refused.
	turn chan struct{}
}

// Pace is how long a driver waits.
type Pace struct {
	// Poll is the first wait for a task, and Retry the first before a write is sent again. Both double.
	Poll, Retry time.Duration
	// Request bounds one request, and Call a Sync or Remove from when it has its turn.
	Request, Call time.Duration
}

// New checks the settings, and does no I/O.
func New(settings berthv1.F5, credentials remoteapi.Credentials) (*Driver, error) {
	connection, err := newClient(settings, credentials)
	if err != nil {
		return nil, err
	}
	return &Driver{
		Pace:   Pace{Poll: 20 * time.Millisecond, Retry: 2 * time.Second, Request: time.Minute, Call: 10 * time.Minute},
		client: connection, syncToGroup: settings.SyncToGroup, turn: make(chan struct{}, 1),
	}, nil
}

// Close drops idle connections.
func (d *Driver) Close() { d.client.http.CloseIdleConnections() }

// Sync always posts the tenant: only then does AS3 compare it with what the device really has.
func (d *Driver) Sync(ctx context.Context, desired remoteapi.Desired) (remoteapi.Result, error) {
	t, err := tenantOf(desired.Owner)
	if err != nil {
		return remoteapi.Result{}, err
	}
	content, refusals, err := render(desired)
	result := remoteapi.Result{Addresses: ordered(desired.Addresses), Refusals: refusals}
	if err != nil {
		return result, err
	}
	return result, d.inTurn(ctx, func(ctx context.Context) error {
		if _, err := d.owns(ctx, t); err != nil {
			return err
		}
		return d.deploy(ctx, t, content)
	})
}

// Remove posts the tenant with no content. Unlike a DELETE, that reaches
// the device group too, and removes nothing if the name should go missing.
func (d *Driver) Remove(ctx context.Context, owner remoteapi.Owner) error {
	t, err := tenantOf(owner)
	if err != nil {
		return err
	}
	return d.inTurn(ctx, func(ctx context.Context) error {
		// A task that was left running, as by a crash, could make the tenant after it was found absent.
		if err := d.awaitOthers(ctx); err != nil {
			return err
		}
		if exists, err := d.owns(ctx, t); err != nil || !exists {
			return err
		}
		if err := d.deploy(ctx, t, nil); err != nil {
			return err
		}
		if exists, err := d.owns(ctx, t); err != nil || !exists {
			return err
		}
		return d.client.busy("still has tenant %s after removing it", t.name)
	})
}

func (d *Driver) inTurn(ctx context.Context, work func(context.Context) error) error {
	select {
	case d.turn <- struct{}{}:
		defer func() { <-d.turn }()
	case <-ctx.Done():
		return d.client.busy("is taking other load balancers' changes")
	}
	ctx, cancel := context.WithTimeout(ctx, d.Pace.Call)
	defer cancel()
	return work(ctx)
}

func (d *Driver) call(ctx context.Context, method, path string, body []byte) (reply, error) {
	return d.client.call(ctx, d.Pace.Request, method, path, body)
}

// owns says whether the tenant exists, and fails if it is another's.
func (d *Driver) owns(ctx context.Context, t tenant) (bool, error) {
	path, err := t.path()
	if err != nil {
		return false, err
	}
	got, err := d.call(ctx, http.MethodGet, path, nil)
	if err != nil || saysAbsent(got) {
		return false, err
	}
	if got.status == http.StatusNotFound {
		overloaded := d.client.busy("cannot say whether it has tenant %s (HTTP 404), as happens when it is overloaded", t.name)
		return false, cmp.Or[error](d.checkAS3(ctx), overloaded)
	}
	var declaration map[string]json.RawMessage
	if got.status != http.StatusOK || json.Unmarshal(got.body, &declaration) != nil || string(declaration["class"]) != `"ADC"` {
		return false, d.client.unexpected(got)
	}
	stored, exists := declaration[t.name]
	var found struct {
		Mark mark `json:"constants"`
	}
	if exists && (json.Unmarshal(stored, &found) != nil || found.Mark != t.mark()) {
		return false, d.client.errorf(remoteapi.ReasonConflict, "has a tenant %s without this load balancer's mark, which Berth leaves alone", t.name).
			WithRemedy("remove it there, or use another clusterName")
	}
	return exists, nil
}

// saysAbsent is true only if AS3 has read its stored declaration and the tenant is not there. The status 404 does not prove that:
// a device also gives it while AS3 is starting, and AS3 gives it when its own calls to the device fail.
func saysAbsent(got reply) bool {
	if got.status == http.StatusNoContent {
		return true
	}
	var failure outcome
	if got.status != http.StatusNotFound || json.Unmarshal(got.body, &failure) != nil {
		return false
	}
	noSuchTenant := strings.HasPrefix(failure.Message, "specified Tenant") && strings.HasSuffix(failure.Message, "not found in declaration")
	return noSuchTenant || failure.Message == "declaration in specified path not found"
}

func (d *Driver) checkAS3(ctx context.Context) error {
	got, err := d.call(ctx, http.MethodGet, "/mgmt/shared/appsvcs/info", nil)
	if err == nil && got.status != http.StatusOK {
		return d.client.unexpected(got)
	}
	return err
}

// DryRun gives what Sync would send, without the private keys. It does no I/O.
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
	path, body, err := write(t, content, settings.SyncToGroup)
	if err != nil {
		return nil, refusals, err
	}
	return []remoteapi.Request{{Method: http.MethodPost, URL: base + path, Body: body}}, refusals, nil
}
