package cli

import (
	"context"
	"errors"
	"fmt"

	authorizationv1 "k8s.io/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth-lb/berth/internal/cluster/probe"
	"github.com/berth-lb/berth/internal/feed/trafficapi"
	"github.com/berth-lb/berth/internal/inspect/doctor"
	"github.com/berth-lb/berth/internal/inspect/overview"
	"github.com/berth-lb/berth/internal/inspect/team"
)

// This file gets what only the running operator knows: the proxies' traffic for an admin, and a team's view of its routes.

// readTraffic returns what every claim's proxies have seen. If that fails, whyUnread says why, with the remedy.
func (c *cluster) readTraffic(ctx context.Context, read resolved) (traffic map[types.NamespacedName]trafficapi.Evidence, whyUnread string) {
	if len(read.Routes.Tables) == 0 {
		return nil, ""
	}
	config, err := c.config()
	if err != nil {
		return nil, err.Error()
	}
	prober, err := probe.New(config)
	if err == nil {
		traffic, err = prober.Traffic(ctx, read.Snapshot, c.berthNamespace)
	}
	if err != nil {
		return nil, err.Error() + "; run `berth doctor`"
	}
	return traffic, ""
}

// teamClient returns the client that asks the operator about a namespace. Repeated calls share a client, and so its token.
func (c *cluster) teamClient(namespace string) (*team.Client, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.team != nil && c.team.Namespace() == namespace {
		return c.team, nil
	}
	config, err := c.config()
	if err != nil {
		return nil, err
	}
	c.team, err = team.NewClient(config, namespace, c.berthNamespace)
	return c.team, err
}

// readTeamOverview asks the operator for the load balancers that serve a namespace, with only that namespace's routes.
func (c *cluster) readTeamOverview(ctx context.Context, namespace string) (overview.Overview, error) {
	teamClient, err := c.teamClient(namespace)
	if err != nil {
		return overview.Overview{}, err
	}
	return teamClient.Overview(ctx)
}

// mayReadCluster reports whether the user may list the whole cluster's Secrets, as an admin may. Asking first keeps a
// tenant from leaving refused reads of Secrets in the audit log.
func (c *cluster) mayReadCluster(ctx context.Context, api client.Client) (bool, error) {
	review := &authorizationv1.SelfSubjectAccessReview{Spec: authorizationv1.SelfSubjectAccessReviewSpec{
		ResourceAttributes: &authorizationv1.ResourceAttributes{Verb: "list", Resource: "secrets"},
	}}
	if err := api.Create(ctx, review); err != nil && !apierrors.IsForbidden(err) {
		return false, c.withRemedy(err, "")
	}
	return review.Status.Allowed, nil
}

// examine runs the doctor on the whole cluster. If the user may not read that, it examines the command's namespace.
func (c *cluster) examine(ctx context.Context, options doctor.Options) (doctor.Report, error) {
	config, err := c.config()
	if err != nil {
		return doctor.Report{}, err
	}
	report, err := doctor.Examine(ctx, config, options)
	if errors.Is(err, context.DeadlineExceeded) {
		err = fmt.Errorf("%w; if the API server is up, raise --timeout", err)
	}
	switch {
	case err == nil:
		return report, nil
	case !apierrors.IsForbidden(err):
		return report, c.withRemedy(err, "")
	}
	return c.examineNamespace(ctx, options)
}

// examineNamespace runs the doctor on the routes of the command's namespace.
func (c *cluster) examineNamespace(ctx context.Context, options doctor.Options) (doctor.Report, error) {
	view, err := c.readTeamOverview(ctx, c.namespace())
	if err != nil {
		const format = "cannot examine namespace %s: %w (to examine the whole cluster, run it as an admin, without -n)"
		return doctor.Report{}, fmt.Errorf(format, c.namespace(), err)
	}
	return doctor.ExamineNamespace(ctx, view, c.namespace(), options), nil
}
