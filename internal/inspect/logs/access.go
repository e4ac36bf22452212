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

// This file opens a proxy's log with the rights that the user has.

// grantDelay is how long the operator may take to grant access to a pod's log after the claim's status lists the pod.
const grantDelay = 3 * time.Second

// logClient opens the logs of proxy pods, which run in Berth's namespace. An admin can read those logs directly.
// A tenant must impersonate a ServiceAccount in the claim's namespace, to which the operator grants the logs of that namespace's proxies.
type logClient struct {
	// claimNamespace is the namespace of the claim, and of the ServiceAccount.
	claimNamespace   string
	asUser           corev1client.PodInterface
	asServiceAccount corev1client.PodInterface
	// reviews is nil unless the user has passed --as.
	reviews authorizationv1client.SelfSubjectAccessReviewInterface
}

func newLogClient(config *rest.Config, claimNamespace, berthNamespace string) (logClient, error) {
	impersonating := rest.CopyConfig(config)
	impersonating.Impersonate = rest.ImpersonationConfig{UserName: "system:serviceaccount:" + claimNamespace + ":" + berthv1.LogsAccount}
	asUser, userErr := corev1client.NewForConfig(config)
	asServiceAccount, accountErr := corev1client.NewForConfig(impersonating)
	authorization, authorizationErr := authorizationv1client.NewForConfig(config)
	if err := errors.Join(userErr, accountErr, authorizationErr); err != nil {
		return logClient{}, err
	}
	c := logClient{
		claimNamespace:   claimNamespace,
		asUser:           asUser.Pods(berthNamespace),
		asServiceAccount: asServiceAccount.Pods(berthNamespace),
	}
	if config.Impersonate.UserName != "" {
		c.reviews = authorization.SelfSubjectAccessReviews()
	}
	return c, nil
}

// open opens a pod's log as the user. If that is forbidden, it tries as the ServiceAccount, and keeps trying for grantDelay.
func (c logClient) open(ctx context.Context, pod string, options *corev1.PodLogOptions) (io.ReadCloser, error) {
	stream, err := c.asUser.GetLogs(pod, options).Stream(ctx)
	if !apierrors.IsForbidden(err) {
		return stream, err
	}
	allowed, reviewErr := c.mayImpersonate(ctx)
	if reviewErr != nil {
		return nil, reviewErr
	}
	if !allowed {
		return nil, c.withRemedy(err)
	}
	deadline := time.Now().Add(grantDelay)
	for {
		stream, err = c.asServiceAccount.GetLogs(pod, options).Stream(ctx)
		if !apierrors.IsForbidden(err) {
			return stream, err
		}
		if time.Now().After(deadline) || !wait.For(ctx, pollInterval) {
			return nil, c.withRemedy(err)
		}
	}
}

// mayImpersonate reports whether the user named by --as may impersonate the ServiceAccount. Without --as, it returns true.
// A request can impersonate only one identity. So without this check, the API server would use the real caller's rights,
// and --as would show logs that its user cannot read.
func (c logClient) mayImpersonate(ctx context.Context) (bool, error) {
	if c.reviews == nil {
		return true, nil
	}
	review := &authorizationv1.SelfSubjectAccessReview{}
	review.Spec.ResourceAttributes = &authorizationv1.ResourceAttributes{
		Verb: "impersonate", Resource: "serviceaccounts", Namespace: c.claimNamespace, Name: berthv1.LogsAccount,
	}
	review, err := c.reviews.Create(ctx, review, metav1.CreateOptions{})
	if err != nil {
		return false, fmt.Errorf("check the rights of the user named by --as: %w", err)
	}
	return review.Status.Allowed, nil
}

func (c logClient) withRemedy(forbidden error) error {
	return fmt.Errorf("%w; you need the role edit, admin or berth-claims-edit in namespace %s, "+
		"and a running operator to grant its account %s these logs", forbidden, c.claimNamespace, berthv1.LogsAccount)
}
