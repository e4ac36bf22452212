package logs

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	authorizationv1client "k8s.io/client-go/kubernetes/typed/authorization/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/wait"
)

// grantLag is how long the operator may take to grant a pod that a claim already lists.
const grantLag = 3 * time.Second

// access opens a log as the user, or else as the account that the operator binds in the claim's namespace.
type access struct {
	namespace    string
	own, granted corev1client.PodInterface
	// reviews is set only with --as.
	reviews authorizationv1client.SelfSubjectAccessReviewInterface
}

func newAccess(config *rest.Config, namespace, berthNamespace string) (access, error) {
	asAccount := rest.CopyConfig(config)
	asAccount.Impersonate = rest.ImpersonationConfig{UserName: "system:serviceaccount:" + namespace + ":" + berthv1.LogsAccount}
	own, ownErr := corev1client.NewForConfig(config)
	granted, grantedErr := corev1client.NewForConfig(asAccount)
	authorization, authorizationErr := authorizationv1client.NewForConfig(config)
	if err := errors.Join(ownErr, grantedErr, authorizationErr); err != nil {
		return access{}, err
	}
	a := access{namespace: namespace, own: own.Pods(berthNamespace), granted: granted.Pods(berthNamespace)}
	if config.Impersonate.UserName != "" {
		a.reviews = authorization.SelfSubjectAccessReviews()
	}
	return a, nil
}

func (a access) open(ctx context.Context, pod string, options *corev1.PodLogOptions) (io.ReadCloser, error) {
	stream, refusal := a.own.GetLogs(pod, options).Stream(ctx)
	if !apierrors.IsForbidden(refusal) {
		return stream, refusal
	}
	if allowed, err := a.mayUseAccount(ctx); err != nil {
		return nil, err
	} else if !allowed {
		return nil, a.withRemedy(refusal)
	}
	for deadline := time.Now().Add(grantLag); ; {
		if stream, refusal = a.granted.GetLogs(pod, options).Stream(ctx); !apierrors.IsForbidden(refusal) {
			return stream, refusal
		}
		if time.Now().After(deadline) || !wait.For(ctx, pollPause) {
			return nil, a.withRemedy(refusal)
		}
	}
}

// mayUseAccount asks for the user of --as. Impersonation does not nest, so the API server would judge the caller's rights instead.
func (a access) mayUseAccount(ctx context.Context) (bool, error) {
	if a.reviews == nil {
		return true, nil
	}
	review := &authorizationv1.SelfSubjectAccessReview{}
	review.Spec.ResourceAttributes = &authorizationv1.ResourceAttributes{Verb: "impersonate", Resource: "serviceaccounts", Namespace: a.namespace, Name: berthv1.LogsAccount}
	review, err := a.reviews.Create(ctx, review, metav1.CreateOptions{})
	if err != nil {
		return false, fmt.Errorf("ask for the rights of the user of --as: %w", err)
	}
	return review.Status.Allowed, nil
}

func (a access) withRemedy(refusal error) error {
	return fmt.Errorf("%w; you need the role edit, admin or berth-claims-edit in namespace %s, and a running operator to grant its account %s these logs",
		refusal, a.namespace, berthv1.LogsAccount)
}
