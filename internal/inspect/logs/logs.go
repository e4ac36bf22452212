// Package logs reads the logs of a claim's or a Gateway's proxies, for an admin or for its tenant.
package logs

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/wait"
)

const (
	callTimeout = 30 * time.Second
	pollPause   = time.Second
)

// Options say which lines to read.
type Options struct {
	Claim types.NamespacedName
	// Gateway says that Claim is the key of a Gateway.
	Gateway          bool
	BerthNamespace   string
	Follow, Previous bool
	// Tail is -1 for all lines, and Since 0.
	Tail  int64
	Since time.Duration
}

// Check finds what is wrong with the options.
func (o Options) Check() error {
	switch {
	case o.Claim.Namespace == "" || o.Claim.Name == "":
		return fmt.Errorf("%q does not name a claim; write NAME or NAMESPACE/NAME", o.Claim)
	case o.Tail < -1:
		return fmt.Errorf("--tail %d is negative; write a number of lines, or -1 for all", o.Tail)
	case o.Since < 0:
		return fmt.Errorf("--since %s is negative; write one such as 10m", o.Since)
	case o.Follow && o.Previous:
		return errors.New("a previous log has ended, so it cannot be followed; drop --follow or --previous")
	}
	return nil
}

// Reader reads one claim's logs. Line and Notice are called from several goroutines.
type Reader struct {
	Options
	API    client.Reader
	Config *rest.Config
	Line   func(pod, text string)
	Notice func(text string)

	access access
}

// Run ends with the logs or, when following, with the context or the claim.
func (r *Reader) Run(ctx context.Context) error {
	var err error
	if r.access, err = newAccess(r.Config, r.Claim.Namespace, r.BerthNamespace); err != nil {
		return err
	}
	pods, err := r.proxies(ctx)
	switch {
	case err != nil:
		return err
	case r.Follow:
		return r.follow(ctx, pods)
	case len(pods) == 0:
		return fmt.Errorf("%s has no proxy: it is not running yet, or its provider is outside the cluster; see berth status", r.title())
	}
	failed := 0
	for _, pod := range pods {
		if err := r.copy(ctx, pod, &position{}); err != nil {
			failed++
			r.Notice(err.Error())
		}
	}
	if failed > 0 {
		return fmt.Errorf("the logs of %d of %d proxies could not be read", failed, len(pods))
	}
	return nil
}

// proxies come from the claim's status, since a tenant cannot list pods.
func (r *Reader) proxies(ctx context.Context) ([]string, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	if r.Gateway {
		return r.gatewayProxies(ctx)
	}
	return r.claimProxies(ctx, r.Claim)
}

func (r *Reader) claimProxies(ctx context.Context, key types.NamespacedName) ([]string, error) {
	var claim berthv1.LoadBalancerClaim
	switch err := r.API.Get(ctx, key, &claim); {
	case meta.IsNoMatchError(err):
		return nil, errors.New("the cluster lacks Berth's kinds, so Berth is not installed there; check --context")
	case apierrors.IsNotFound(err) || apierrors.IsForbidden(err):
		return nil, fmt.Errorf("claim %s: %w; check its name and --namespace", key, err)
	case err != nil:
		return nil, fmt.Errorf("read claim %s: %w", key, err)
	}
	var names []string
	for _, proxy := range claim.Status.Proxies {
		names = append(names, proxy.Name)
	}
	return names, nil
}

func (r *Reader) follow(ctx context.Context, pods []string) error {
	var followers sync.WaitGroup
	defer followers.Wait()
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	if len(pods) == 0 {
		r.Notice(fmt.Sprintf("waiting for %s to have a proxy", r.title()))
	}
	// A pod that leaves the list is still read to the end of its stream, but not asked again.
	listed := map[string]chan struct{}{}
	for first := true; ; first = false {
		for _, pod := range pods {
			if listed[pod] == nil {
				unlisted, from := make(chan struct{}), &position{whole: !first}
				listed[pod] = unlisted
				followers.Go(func() {
					// At the start a refusal is final. Later the operator may only be slow.
					if err := r.followPod(ctx, pod, from, unlisted, first); err != nil {
						stop(err)
					}
				})
			}
		}
		maps.DeleteFunc(listed, func(pod string, unlisted chan struct{}) bool {
			gone := !slices.Contains(pods, pod)
			if gone {
				close(unlisted)
			}
			return gone
		})
		if !wait.For(ctx, pollPause) {
			return context.Cause(ctx)
		}
		if now, err := r.proxies(ctx); err == nil {
			pods = now
		} else if apierrors.IsNotFound(err) || apierrors.IsForbidden(err) || apierrors.IsUnauthorized(err) {
			return err
		}
	}
}

// followPod asks again whenever the stream ends, as when the container restarts or has yet to start.
func (r *Reader) followPod(ctx context.Context, pod string, from *position, unlisted <-chan struct{}, refusalIsFinal bool) error {
	for said := ""; ; refusalIsFinal = false {
		err := r.copy(ctx, pod, from)
		if refusalIsFinal && apierrors.IsForbidden(err) {
			return err
		}
		if !wait.For(ctx, pollPause) {
			return nil
		}
		select {
		case <-unlisted:
			return nil
		default:
		}
		if err != nil && err.Error() != said {
			said = err.Error()
			r.Notice(said)
		}
	}
}
