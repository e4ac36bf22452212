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
	"path"
	"strings"
	"time"

	"google.golang.org/api/compute/v1"
	"google.golang.org/api/option"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/base/wait"
	"github.com/berth-lb/berth/internal/control/remoteapi"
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

var _ remoteapi.Driver = (*Driver)(nil)

// New checks the settings and credentials. It sends nothing.
func New(settings berthv1.GCP, credentials remoteapi.Credentials) (*Driver, error) {
	endpoint := cmp.Or(settings.Endpoint, publicEndpoint)
	if !isHTTPS(endpoint) || !strings.HasSuffix(endpoint, "/compute/v1/") {
		return nil, fault.New(remoteapi.ReasonRefused, "the class's gcp.endpoint must be an https URL that ends in /compute/v1/").
			WithRemedy("correct it, or leave it out")
	}
	signer, err := newSigner(settings.WorkloadIdentity, credentials)
	if err != nil {
		return nil, err
	}
	// The client's own logger, which an environment variable turns on, would print private keys.
	api, err := compute.NewService(context.Background(), option.WithEndpoint(endpoint), option.WithLogger(slog.New(slog.DiscardHandler)),
		option.WithHTTPClient(&http.Client{Transport: signer, CheckRedirect: noRedirect}))
	if err != nil {
		return nil, fault.New(remoteapi.ReasonRefused, "cannot make a client of Google Cloud: %w", err).WithRemedy("check the operator's environment")
	}
	return &Driver{settings: settings, api: api, transport: signer.base, pause: wait.For}, nil
}

func isHTTPS(text string) bool {
	parsed, err := url.Parse(text)
	return err == nil && parsed.Scheme == "https" && parsed.Host != "" && parsed.User == nil
}

// Close drops idle connections.
func (d *Driver) Close() { d.transport.CloseIdleConnections() }

// Sync implements remote.Driver.
func (d *Driver) Sync(ctx context.Context, desired remoteapi.Desired) (remoteapi.Result, error) {
	r, err := render(d.settings, desired)
	if err != nil {
		return remoteapi.Result{}, err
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
		first := past(steps, addresses)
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
	result := remoteapi.Result{Refusals: r.Faults}
	for _, family := range r.families() {
		if address := given[r.global(addresses, family)]; address.IsValid() {
			result.Addresses = append(result.Addresses, address)
		}
	}
	return result, err
}

// Remove implements remote.Driver.
func (d *Driver) Remove(ctx context.Context, owner remoteapi.Owner) error {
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
		return fault.New(remoteapi.ReasonConflict, "the resources of %s come back as they are deleted", owner.LoadBalancer).
			WithRemedy("see that no other cluster has the clusterName %s", owner.Cluster)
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

// DryRun lists the writes that Sync would send to an empty project, in order and without private keys. It is pure.
func DryRun(settings berthv1.GCP, desired remoteapi.Desired) ([]remoteapi.Request, []fault.Fault, error) {
	r, err := render(settings, desired)
	if err != nil {
		return nil, nil, err
	}
	steps, err := plan(r.objects, nil, r.mark)
	var requests []remoteapi.Request
	for _, s := range steps {
		target := path.Dir(string(s.ref))
		if s.verb != insert {
			target = string(s.ref) + "/" + string(s.verb)
		}
		if certificate, has := s.body.(*compute.SslCertificate); has {
			certificate.PrivateKey = "[redacted]"
		}
		requests = append(requests, remoteapi.Request{
			Method: http.MethodPost, URL: cmp.Or(settings.Endpoint, publicEndpoint) + "projects/" + settings.Project + "/" + target, Body: encode(s.body),
		})
	}
	return requests, r.Faults, err
}
