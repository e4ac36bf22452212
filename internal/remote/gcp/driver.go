// Package gcp is the driver for Google Cloud. It programs a global external Application Load Balancer through the
// Compute Engine API. Package remote creates the driver.
//
// Start reading at Sync in driver.go. A Sync has four steps, and only reading and sending do I/O:
//
//   - render.go turns the route table into resources, with urlmap.go, filters.go, backends.go and certificates.go.
//   - read.go lists the resources that exist.
//   - plan.go lists the writes that remove the difference.
//   - apply.go and write.go send the writes, and fallback.go works around resources that Google refused to create.
//
// object.go names resources, signer.go authenticates requests, and failure.go classifies errors.
//
// A request passes through these Google Cloud resources:
//   - a forwarding rule, which joins an address and a port;
//   - a target proxy, which terminates HTTP or HTTPS, and is not a Berth proxy;
//   - a URL map, which holds the routes;
//   - a backend service, which is a backend, and not a Kubernetes Service;
//   - a network endpoint group, or just group, whose members are a backend's endpoints in one zone.
//
// This package's terms:
//   - A ref is a resource's path in its project, and a link is its full URL.
//   - The mark is the description that Berth gives each resource. Berth changes no resource that lacks it.
//   - A step is one write, and the plan is the list of steps. This is not the operator's plan.
//   - A round is one pass of reading, planning and writing. A Sync starts another round if the project changed
//     meanwhile.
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

// maxRounds limits how often one Sync or Remove reads and plans again because the project changed meanwhile.
const maxRounds = 5

// Driver programs one project. It keeps only connections and an access token.
type Driver struct {
	settings  berthv1.GCP
	api       *compute.Service
	transport *http.Transport
	// pause waits between attempts, and returns false if the context ends first. Tests replace it.
	pause func(context.Context, time.Duration) bool
}

var _ remoteapi.Driver = (*Driver)(nil)

// New validates the settings and credentials and returns a driver. It sends no request.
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
	api, err := compute.NewService(context.Background(), option.WithEndpoint(endpoint),
		option.WithLogger(slog.New(slog.DiscardHandler)),
		option.WithHTTPClient(&http.Client{Transport: signer, CheckRedirect: noRedirect}))
	if err != nil {
		return nil, fault.New(remoteapi.ReasonRefused, "cannot make a client of Google Cloud: %w", err).
			WithRemedy("check the operator's environment")
	}
	return &Driver{settings: settings, api: api, transport: signer.base, pause: wait.For}, nil
}

func isHTTPS(text string) bool {
	parsed, err := url.Parse(text)
	return err == nil && parsed.Scheme == "https" && parsed.Host != "" && parsed.User == nil
}

// Close drops idle connections.
func (d *Driver) Close() { d.transport.CloseIdleConnections() }

// Sync implements remoteapi.Driver. Even when it fails, its result has the addresses that it found or reserved.
func (d *Driver) Sync(ctx context.Context, desired remoteapi.Desired) (remoteapi.Result, error) {
	r, err := render(d.settings, desired)
	if err != nil {
		return remoteapi.Result{}, err
	}
	reserved := map[ref]netip.Addr{}
	isRetry := false
	err = d.retryRounds(ctx, func() error {
		if isRetry {
			// The previous round may have removed failed resources from r, so render again.
			r, _ = render(d.settings, desired) // The same input has already rendered without error.
		}
		isRetry = true
		found, err := d.read(ctx, r.prefix, r.objects)
		for at, have := range found {
			if address, isAddress := have.body.(*compute.Address); isAddress && have.description == r.mark {
				reserved[at], _ = netip.ParseAddr(address.Address) // The address is empty while Google reserves it.
			}
		}
		if err != nil {
			return err
		}
		steps, err := plan(r.objects, found, r.mark)
		if err != nil {
			return err
		}
		// Reserve and read the addresses first, so that the result has them even if a later step fails.
		addressSteps := countStepsThrough(steps, addresses)
		err = d.apply(ctx, steps[:addressSteps])
		for _, family := range r.families() {
			if at := r.globalRef(addresses, family); !reserved[at].IsValid() {
				var readErr error
				reserved[at], readErr = d.readAddress(ctx, at)
				err = cmp.Or(err, readErr)
			}
		}
		if err != nil {
			return err
		}
		return d.applyInStages(ctx, r, found, steps[addressSteps:])
	})
	result := remoteapi.Result{Refusals: r.Faults}
	for _, family := range r.families() {
		if address := reserved[r.globalRef(addresses, family)]; address.IsValid() {
			result.Addresses = append(result.Addresses, address)
		}
	}
	return result, err
}

// Remove implements remoteapi.Driver.
func (d *Driver) Remove(ctx context.Context, owner remoteapi.Owner) error {
	return d.retryRounds(ctx, func() error {
		// Repeat until a read finds nothing, since a write that was sent before a crash may take effect late.
		for range maxRounds {
			found, err := d.read(ctx, prefixOf(owner), nil)
			if err != nil {
				return err
			}
			steps := deletionSteps(nil, found, markOf(owner))
			if err := d.apply(ctx, steps); err != nil || len(steps) == 0 {
				return err
			}
		}
		return fault.New(remoteapi.ReasonConflict, "the resources of %s reappear after Berth deletes them", owner.LoadBalancer).
			WithRemedy("check that no other cluster has the clusterName %s", owner.Cluster)
	})
}

// retryRounds calls round until it succeeds, fails in a way that reading again cannot fix, or has run maxRounds times.
func (d *Driver) retryRounds(ctx context.Context, round func() error) error {
	for n := 1; ; n++ {
		err := round()
		var failed *failure
		if !errors.As(err, &failed) {
			return err
		}
		if failed.reaction != replan || n == maxRounds || !d.pause(ctx, time.Second<<(n-1)) {
			return &failed.fault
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
		if certificate, isCertificate := s.body.(*compute.SslCertificate); isCertificate {
			certificate.PrivateKey = "[redacted]"
		}
		requests = append(requests, remoteapi.Request{
			Method: http.MethodPost,
			URL:    cmp.Or(settings.Endpoint, publicEndpoint) + "projects/" + settings.Project + "/" + target,
			Body:   encode(s.body),
		})
	}
	return requests, r.Faults, err
}
