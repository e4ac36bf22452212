package operator

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// failingClient fails every Create with one error.
type failingClient struct {
	client.WithWatch
	err error
}

func (c failingClient) Create(context.Context, client.Object, ...client.CreateOption) error {
	return c.err
}

func operatorWithFailingClient(err error) *Operator {
	o := &Operator{Options: Options{Logger: slog.New(slog.DiscardHandler)}, api: failingClient{err: err}}
	o.credentials.Store(&credentials{})
	return o
}

func TestAPodIsToldWhyItsTokenCouldNotBeChecked(t *testing.T) {
	forbidden := apierrors.NewForbidden(schema.GroupResource{Resource: "tokenreviews"}, "", errors.New("no rule"))
	for want, failure := range map[string]error{
		"may not create TokenReviews to check the token; check the ClusterRole berth-operator": forbidden,
		"the API server failed to check the token":                                             apierrors.NewTooManyRequests("busy", 1),
		"cannot reach the API server to check the token":                                       errors.New("no route to host"),
	} {
		o := operatorWithFailingClient(failure)
		o.syncedCache.Store(&syncedCache{})
		_, err := o.authenticate(t.Context(), []byte("token"))
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("after %q the pod is told %q, want %q", failure, err, want)
		}
	}
}

func TestAReconcileLogsOnlyItsFirstFailures(t *testing.T) {
	var failures []error
	for i := range 1000 {
		failures = append(failures, fmt.Errorf("write %d failed", i))
	}
	got := joinFailures(failures).Error()
	if !strings.HasPrefix(got, "write 0 failed\n") || !strings.HasSuffix(got, "\nwrite 9 failed\nand 990 more") {
		t.Errorf("got %q", got)
	}
}

// A damaged Secret or a missing RBAC rule also leaves a replica without a view, while the API server answers.
func TestAReplicaWithNoViewDoesNotBlameTheAPIServer(t *testing.T) {
	o := operatorWithFailingClient(nil)
	_, refusal := o.authenticate(t.Context(), []byte("token"))
	readiness := httptest.NewRecorder()
	o.HealthHandler().ServeHTTP(readiness, httptest.NewRequest(http.MethodGet, "/readyz", nil))
	const want = "this operator has no current view of the cluster; read its log for the cause"
	for _, got := range []string{refusal.Error(), strings.TrimSpace(readiness.Body.String())} {
		if got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
