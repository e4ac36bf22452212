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
	// startGrace is how long an API server that has just come up may refuse an admin, as it does until it has read its RBAC.
	startGrace = time.Minute
)

// Session is one run of a command.
type Session struct {
	// Connect gives a client whose calls have a deadline. It is called again after the API server
	// has been away, since a cluster that starts may write a new kubeconfig.
	Connect func() (client.Client, error)
	// Progress takes what is being waited for, and Report each result.
	Progress, Report func(string)

	api client.Client
	// awayAt is when there was last no API server to talk to.
	awayAt time.Time
}

// Pending is an error that time may mend. It says what is waited for.
type Pending string

func (p Pending) Error() string { return string(p) }

// until repeats a step for as long as time may help.
func (s *Session) until(ctx context.Context, step func(context.Context) error) error {
	holdUp := "the API server"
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
		case ctx.Err() != nil:
		case isPending:
			holdUp = string(pending)
		case apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err):
			holdUp = "another writer of the same objects"
		case (apierrors.IsForbidden(err) || apierrors.IsUnauthorized(err)) && time.Since(s.awayAt) < startGrace:
			holdUp = "the API server to admit this user: " + err.Error()
		case isAway(err):
			s.api, holdUp = nil, "the API server: "+err.Error()
		default:
			return err
		}
		if s.api == nil {
			s.awayAt = time.Now()
		}
		s.Progress("waiting for " + holdUp)
		if !wait.For(ctx, retryPause) {
			return fmt.Errorf("timed out waiting for %s; mend that or raise --timeout, and run this again", holdUp)
		}
	}
}

// isAway tells an API server that is down, starting or overloaded from one that says no.
func isAway(err error) bool {
	if status, answered := errors.AsType[*apierrors.StatusError](err); answered {
		return status.ErrStatus.Code >= http.StatusInternalServerError || status.ErrStatus.Code == http.StatusTooManyRequests
	}
	if failed, is := errors.AsType[*net.OpError](err); is {
		return failed.Op != "remote error" // a TLS alert
	}
	return utilnet.IsTimeout(err) || utilnet.IsProbableEOF(err) || utilnet.IsHTTP2ConnectionLost(err) ||
		errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF)
}

// installed has the stored object for each of the manifests, in order, or nil where there is none.
func (s *Session) installed(ctx context.Context) ([]*unstructured.Unstructured, error) {
	all, err := objects("")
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

// helmRelease is empty for an object that Helm did not make.
func helmRelease(object *unstructured.Unstructured) (name, namespace string) {
	return object.GetAnnotations()["meta.helm.sh/release-name"], object.GetAnnotations()["meta.helm.sh/release-namespace"]
}
