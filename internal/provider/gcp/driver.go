// Package gcp programs a global external Application Load Balancer in Google Cloud.
// Rendering and planning are pure. The driver reads what is there, and sends the plan.
package gcp

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"time"

	"google.golang.org/api/compute/v1"
	"google.golang.org/api/option"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/provider/remote"
)

const publicEndpoint = "https://compute.googleapis.com/compute/v1/"

// rounds is how often one call reads and plans, while the project changes under it.
const rounds = 5

// Driver programs one project. It keeps only connections and an access token.
type Driver struct {
	settings  berthv1.GCP
	api       *compute.Service
	transport *http.Transport
	// pause waits between tries, and says whether to go on.
	pause func(context.Context, time.Duration) bool
}

var _ remote.Driver = (*Driver)(nil)

// New checks the settings and credentials. It sends nothing.
func New(settings berthv1.GCP, credentials remote.Credentials) (*Driver, error) {
	endpoint := cmp.Or(settings.Endpoint, publicEndpoint)
	if !isHTTPS(endpoint) || !strings.HasSuffix(endpoint, "/compute/v1/") {
		return nil, remote.Errorf(remote.ReasonRefused, "the class's gcp.endpoint must be an https URL that ends in /compute/v1/; correct it, or leave it out")
	}
	signer, err := newSigner(settings.WorkloadIdentity, credentials)
	if err != nil {
		return nil, err
	}
	// The client's own logger, which an environment variable turns on, would print private keys.
	api, err := compute.NewService(context.Background(), option.WithEndpoint(endpoint), option.WithLogger(slog.New(slog.DiscardHandler)),
		option.WithHTTPClient(&http.Client{Transport: signer, CheckRedirect: noRedirect}))
	if err != nil {
		return nil, remote.Errorf(remote.ReasonRefused, "cannot make a client of Google Cloud: %v; check the operator's environment", err)
	}
	return &Driver{settings: settings, api: api, transport: signer.base, pause: pause}, nil
}

func isHTTPS(text string) bool {
	parsed, err := url.Parse(text)
	return err == nil && parsed.Scheme == "https" && parsed.Host != "" && parsed.User == nil
}

func pause(ctx context.Context, length time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(length):
		return true
	}
}

// Close drops idle connections.
func (d *Driver) Close() { d.transport.CloseIdleConnections() }

// Sync implements remote.Driver.
func (d *Driver) Sync(ctx context.Context, desired remote.Desired) (remote.Result, error) {
	r, err := render(d.settings, desired)
	if err != nil {
		return remote.Result{}, err
	}
	given, used := map[ref]netip.Addr{}, false
	err = d.converge(ctx, func() error {
		if used { // The last round may have amended it for what failed then.
			r, _ = render(d.settings, desired) // It is pure, and has passed once.
		}
		used = true
		found, err := d.read(ctx, r.prefix, r.objects)
		for at, have := range found {
			if address, is := have.body.(*compute.Address); is && have.description == r.mark {
				given[at], _ = netip.ParseAddr(address.Address) // It has none while it is being reserved.
			}
		}
		if err != nil {
			return err
		}
		steps, err := plan(r.objects, found, r.mark)
		if err != nil {
			return err
		}
		// The addresses come first, and are read at once, so that they are known whatever fails later.
		first := 0
		for first < len(steps) && steps[first].ref.kind() == addresses && steps[first].verb == insert {
			first++
		}
		err = d.apply(ctx, steps[:first])
		for _, family := range r.families() {
			if at := r.global(addresses, family); !given[at].IsValid() {
				var unread error
				given[at], unread = d.address(ctx, at)
				err = cmp.Or(err, unread)
			}
		}
		if err != nil {
			return err
		}
		return d.build(ctx, r, found, steps[first:])
	})
	result := remote.Result{Refusals: r.refusals}
	for _, family := range r.families() {
		if address := given[r.global(addresses, family)]; address.IsValid() {
			result.Addresses = append(result.Addresses, address)
		}
	}
	return result, err
}

// Remove implements remote.Driver.
func (d *Driver) Remove(ctx context.Context, owner remote.Owner) error {
	return d.converge(ctx, func() error {
		// Only a reading that finds nothing ends it, since a write from before a crash may land late.
		for range rounds {
			found, err := d.read(ctx, prefixOf(owner), nil)
			if err != nil {
				return err
			}
			steps := removals(nil, found, markOf(owner))
			if err := d.apply(ctx, steps); err != nil || len(steps) == 0 {
				return err
			}
		}
		return remote.Errorf(remote.ReasonConflict, "the resources of %s come back as they are deleted; see that no other cluster has the clusterName %s", owner.LoadBalancer, owner.Cluster)
	})
}

func (d *Driver) converge(ctx context.Context, round func() error) error {
	for n := 1; ; n++ {
		err := round()
		var failed *failure
		if !errors.As(err, &failed) {
			return err
		}
		if failed.next != reread || n == rounds || !d.pause(ctx, time.Second<<(n-1)) {
			return &failed.shown
		}
	}
}

// build sends the steps in stages, so that the URL maps and proxies can do without what Google has refused to make.
func (d *Driver) build(ctx context.Context, r *rendering, found inventory, steps []step) error {
	run := progress{broken: map[ref]bool{}}
	unmade := func(link string) bool { return run.broken[refOf(link)] && found[refOf(link)] == nil }
	for _, stage := range []struct {
		last  kind
		amend func()
	}{
		{services, func() { r.withoutServices(unmade) }},
		{certificates, func() { r.withoutCertificates(unmade, found) }},
	} {
		next := past(steps, stage.last)
		if !d.advance(ctx, &run, steps[:next]) {
			return run.first
		}
		if steps = steps[next:]; run.first != nil {
			stage.amend()
			anew, err := plan(r.objects, found, r.mark)
			if err != nil {
				return err
			}
			steps = anew[past(anew, stage.last):]
		}
	}
	d.advance(ctx, &run, steps)
	return run.first
}

// progress is what has failed so far in one plan.
type progress struct {
	first  error
	broken map[ref]bool
}

func (d *Driver) apply(ctx context.Context, steps []step) error {
	run := progress{broken: map[ref]bool{}}
	d.advance(ctx, &run, steps)
	return run.first
}

// advance goes on past a write that Google refuses, without those that depend on it, so that one spent quota does not stop all changes.
// It says whether more may be sent.
func (d *Driver) advance(ctx context.Context, run *progress, steps []step) bool {
	for _, s := range steps {
		if run.broken[s.ref] || slices.ContainsFunc(s.after, func(other ref) bool { return run.broken[other] }) {
			run.broken[s.ref] = true
			continue
		}
		err := d.awaitHeirs(ctx, s)
		if err == nil {
			err = d.write(ctx, s)
		}
		run.first, run.broken[s.ref] = cmp.Or(run.first, err), err != nil
		var failed *failure
		if errors.As(err, &failed) && failed.next != carryOn && failed.shown.Reason != remote.ReasonConflict {
			return false
		}
	}
	return true
}

// awaitHeirs keeps a group's last healthy members for up to a minute, since a new one gets no request until it has passed a check.
func (d *Driver) awaitHeirs(ctx context.Context, s step) error {
	for try := 0; try < 30 && len(s.heirs) > 0; try++ {
		_, healthy, err := d.members(ctx, s.ref, "SHOW")
		if err != nil || len(healthy) == 0 || len(without(healthy, s.heirs)) < len(healthy) || !d.pause(ctx, 2*time.Second) {
			return err
		}
	}
	return nil
}
