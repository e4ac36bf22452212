// Package logs reads the logs of the proxies of a claim or a Gateway, or their lines about one namespace's routes, for
// `berth logs`. It works for admins and for tenants.
//
// Start in logs.go, which finds the proxy pods and follows them as they come and go. stream.go reads the log of one pod.
// access.go gets a tenant access to the logs, and gateway.go finds the pods of a Gateway. source.go finds a line's route.
package logs

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/objectref"
	"github.com/berth-lb/berth/internal/base/wait"
)

const (
	callTimeout  = 30 * time.Second
	pollInterval = time.Second
)

// Team reads the proxies' logs through the operator, which leaves out the lines about other namespaces' routes.
type Team interface {
	Proxies(ctx context.Context) ([]string, error)
	OpenLog(ctx context.Context, pod string, options *corev1.PodLogOptions) (io.ReadCloser, error)
}

// Options say which lines to read. Follow, Previous, Tail and Since mean the same as the flags of `kubectl logs`.
type Options struct {
	// Claim is the key of the claim. If Gateway is true, it is the key of a Gateway instead. If Team is set, only its
	// namespace is used.
	Claim   types.NamespacedName
	Gateway bool
	// Team, if set, supplies the lines about a namespace's routes, in place of the whole logs of a claim.
	Team           Team
	BerthNamespace string
	// Route, if set, keeps only the lines about one Ingress or route.
	Route            objectref.Ref
	Follow, Previous bool
	// Tail is the number of lines to read from the end of each log, or -1 for all lines.
	Tail int64
	// Since is the age of the oldest line to read, or 0 for any age.
	Since time.Duration
}

// Validate returns an error if the options are incomplete or contradict each other.
func (o Options) Validate() error {
	switch {
	case o.Claim.Namespace == "" || o.Claim.Name == "" && o.Team == nil:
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

// title names the claim or the Gateway in a message.
func (o Options) title() string {
	if o.Team != nil {
		return "namespace " + o.Claim.Namespace
	}
	if o.Gateway {
		return "Gateway " + o.Claim.String()
	}
	return "claim " + o.Claim.String()
}

// Reader reads the logs of one claim or Gateway. It may call Line and Notice from several goroutines at once.
type Reader struct {
	Options
	API    client.Reader
	Config *rest.Config
	// Line is called with each line of a pod's log.
	Line func(pod, text string)
	// Notice is called with each message for the user that is not a line of a log, such as the error of one pod.
	Notice func(text string)

	client logClient
	// foundLine is true once some line has passed the filters.
	foundLine atomic.Bool
}

// Run reads each proxy's log to its end.
// With Follow, it keeps reading until the context ends, or until the claim is deleted or may no longer be read.
func (r *Reader) Run(ctx context.Context) error {
	var err error
	r.client, err = newLogClient(r.Config, r.Claim.Namespace, r.BerthNamespace)
	if err != nil {
		return err
	}
	pods, err := r.listProxies(ctx)
	switch {
	case err != nil:
		return err
	case r.Follow:
		return r.followAll(ctx, pods)
	case len(pods) == 0 && r.Team != nil:
		return fmt.Errorf("no proxy serves a route of %s; check -n, and see berth status", r.title())
	case len(pods) == 0:
		return fmt.Errorf("%s has no proxy: it is not running yet, or its provider is outside the cluster; see berth status", r.title())
	}
	failed := 0
	for _, pod := range pods {
		if err := r.readLog(ctx, pod, &position{}); err != nil {
			failed++
			r.Notice(err.Error())
		}
	}
	if failed > 0 {
		return fmt.Errorf("the logs of %d of %d proxies could not be read", failed, len(pods))
	}
	if !r.Route.IsZero() && !r.foundLine.Load() {
		r.Notice(fmt.Sprintf("no line is about %s; check its name, and that the claim's accessLog is on", r.Route))
	}
	return nil
}

// listProxies names the proxy pods of the claim or the Gateway.
func (r *Reader) listProxies(ctx context.Context) ([]string, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	if r.Team != nil {
		return r.Team.Proxies(ctx)
	}
	if r.Gateway {
		return r.gatewayProxies(ctx)
	}
	return r.claimProxies(ctx, r.Claim)
}

// claimProxies reads the names of a claim's proxy pods from its status, because a tenant may not list the pods of Berth's namespace.
func (r *Reader) claimProxies(ctx context.Context, key types.NamespacedName) ([]string, error) {
	var claim berthv1.LoadBalancerClaim
	err := r.API.Get(ctx, key, &claim)
	switch {
	case meta.IsNoMatchError(err):
		return nil, errors.New("the cluster lacks Berth's kinds, so Berth is not installed there; check --context")
	case apierrors.IsForbidden(err):
		return nil, fmt.Errorf("claim %s: %w; check --namespace, or leave the claim out to get the lines about your own routes", key, err)
	case apierrors.IsNotFound(err):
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

// followAll follows the logs of the given pods, each in its own goroutine. It polls the list of proxies, and follows new pods too.
func (r *Reader) followAll(ctx context.Context, pods []string) error {
	var followers sync.WaitGroup
	defer followers.Wait()
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	if len(pods) == 0 {
		r.Notice(fmt.Sprintf("waiting for %s to have a proxy", r.title()))
	}
	// Each followed pod has a channel, which is closed when the pod leaves the list.
	// The pod's open stream is then still read to its end, but is not opened again.
	followed := map[string]chan struct{}{}
	for isFirstList := true; ; isFirstList = false {
		for _, pod := range pods {
			if followed[pod] != nil {
				continue
			}
			removed := make(chan struct{})
			followed[pod] = removed
			from := &position{isNewPod: !isFirstList}
			// If the first pods are forbidden, the user lacks the rights. A later pod may just not be granted by the operator yet.
			failIfForbidden := isFirstList
			followers.Go(func() {
				if err := r.followPod(ctx, pod, from, removed, failIfForbidden); err != nil {
					stop(err)
				}
			})
		}
		for pod, removed := range followed {
			if !slices.Contains(pods, pod) {
				close(removed)
				delete(followed, pod)
			}
		}
		if !wait.For(ctx, pollInterval) {
			return context.Cause(ctx)
		}
		// After an error that may be temporary, the last list stays in use.
		latest, err := r.listProxies(ctx)
		switch {
		case err == nil:
			pods = latest
		case apierrors.IsNotFound(err), apierrors.IsForbidden(err), apierrors.IsUnauthorized(err):
			return err
		}
	}
}

// followPod reads a pod's log until the context ends or the channel is closed. It opens the log again whenever the stream
// ends, as the stream does when the container restarts or has not started yet. It returns an error only if
// failIfForbidden is set and the first attempt is forbidden. It reports other errors as notices, without repeating the
// last notice.
func (r *Reader) followPod(ctx context.Context, pod string, from *position, removed <-chan struct{}, failIfForbidden bool) error {
	lastNotice := ""
	for {
		err := r.readLog(ctx, pod, from)
		if failIfForbidden && apierrors.IsForbidden(err) {
			return err
		}
		failIfForbidden = false
		if !wait.For(ctx, pollInterval) {
			return nil
		}
		select {
		case <-removed:
			return nil
		default:
		}
		if err != nil && err.Error() != lastNotice {
			lastNotice = err.Error()
			r.Notice(lastNotice)
		}
	}
}
