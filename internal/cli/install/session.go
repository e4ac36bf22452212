package install

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth-lb/berth/internal/base/wait"
)

const (
	retryPause = 500 * time.Millisecond
	// startGrace is how long Forbidden and Unauthorized are retried after the API server was unavailable. An API
	// server that has just started refuses even an admin until it has loaded its RBAC rules.
	startGrace = time.Minute
)

// Session is one run of `berth install` or `berth uninstall`.
type Session struct {
	// Connect returns a client whose calls have a deadline. It is called again after the API server was unavailable,
	// because a cluster that is starting may write a new kubeconfig.
	Connect func() (client.Client, error)
	// Progress is called with what the session is waiting for. Report is called with each result.
	Progress, Report func(string)

	api client.Client
	// unavailableAt is the last time at which the session could not reach an API server.
	unavailableAt time.Time
}

// Pending is the error of a step that may succeed later. Its text completes the phrase "waiting for".
type Pending string

func (p Pending) Error() string { return string(p) }

// retry runs a step until it succeeds, fails in a way that waiting cannot fix, or the context ends.
func (s *Session) retry(ctx context.Context, step func(context.Context) error) error {
	waitingFor := "the API server"
	for {
		var err error
		if s.api == nil {
			s.api, err = s.Connect()
		}
		if err == nil {
			err = step(ctx)
		}
		pending, isPending := errors.AsType[Pending](err)
		switch {
		case err == nil:
			return nil
		case ctx.Err() != nil: // Keep the last cause, which the timeout's error below names.
		case isPending:
			waitingFor = string(pending)
		case apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err):
			waitingFor = "another client to finish changing the same objects"
		case (apierrors.IsForbidden(err) || apierrors.IsUnauthorized(err)) && time.Since(s.unavailableAt) < startGrace:
			waitingFor = "the API server to admit this user: " + err.Error()
		case isUnavailable(err):
			s.api = nil
			waitingFor = "the API server: " + err.Error()
		default:
			return err
		}
		if s.api == nil {
			s.unavailableAt = time.Now()
		}
		s.Progress("waiting for " + waitingFor)
		if !wait.For(ctx, retryPause) {
			return fmt.Errorf("timed out waiting for %s; fix that or raise --timeout, and run this again", waitingFor)
		}
	}
}

// isUnavailable reports whether the error means that the API server is down, starting or overloaded. It is false
// if the server refused the request.
func isUnavailable(err error) bool {
	if status, answered := errors.AsType[*apierrors.StatusError](err); answered {
		return status.ErrStatus.Code >= http.StatusInternalServerError || status.ErrStatus.Code == http.StatusTooManyRequests
	}
	if failed, is := errors.AsType[*net.OpError](err); is {
		return failed.Op != "remote error" // A remote error is a TLS alert, which is a refusal.
	}
	return utilnet.IsTimeout(err) || utilnet.IsProbableEOF(err) || utilnet.IsHTTP2ConnectionLost(err) ||
		errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF)
}

// readInstalled returns the stored object for each object of the manifests, in order. The entry of a missing
// object is nil.
func (s *Session) readInstalled(ctx context.Context) ([]*unstructured.Unstructured, error) {
	all, err := manifestObjects("")
	if err != nil {
		return nil, err
	}
	for i, object := range all {
		all[i] = &unstructured.Unstructured{}
		all[i].SetGroupVersionKind(object.GroupVersionKind())
		if err := s.api.Get(ctx, client.ObjectKeyFromObject(object), all[i]); apierrors.IsNotFound(err) {
			all[i] = nil
		} else if err != nil {
			return nil, fmt.Errorf("read %s: %w", describe(object), err)
		}
	}
	return all, nil
}

// helmRelease returns the Helm release that owns the object. The name is empty if Helm did not create the object.
func helmRelease(object *unstructured.Unstructured) (name, namespace string) {
	return object.GetAnnotations()["meta.helm.sh/release-name"], object.GetAnnotations()["meta.helm.sh/release-namespace"]
}
