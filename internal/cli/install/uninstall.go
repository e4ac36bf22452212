package install

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	berthv1 "github.com/berth-lb/berth/api/v1"
)

// operatorLeaseTimeout is how long the operator's Lease may stay unchanged before the operator counts as gone. It
// is longer than a leader election takes.
const operatorLeaseTimeout = 30 * time.Second

// maxListedBalancers is how many load balancers Uninstall names before it gives only a count.
const maxListedBalancers = 100

// Uninstall lists the load balancers. If force is true, it then removes them and everything else that belongs to Berth.
func (s *Session) Uninstall(ctx context.Context, force bool) error {
	var present bool
	var balancers berthv1.LoadBalancerList
	err := s.retry(ctx, func(ctx context.Context) error {
		stored, err := s.readInstalled(ctx)
		if err != nil {
			return err
		}
		stored = slices.DeleteFunc(stored, func(object *unstructured.Unstructured) bool { return object == nil })
		present = len(stored) > 0
		if err := checkRemoval(stored); err != nil {
			return err
		}
		return s.list(ctx, &balancers)
	})
	if err != nil {
		return err
	}
	for i, balancer := range balancers.Items {
		if i == maxListedBalancers {
			s.Report(fmt.Sprintf("and %d more; kubectl get loadbalancers lists all", len(balancers.Items)-i))
			break
		}
		s.Report(fmt.Sprintf("LoadBalancer %s: %s, address %s, owner %s", balancer.Name, cmp.Or(string(balancer.Status.Phase), "new"),
			cmp.Or(strings.Join(balancer.Status.Addresses, " and "), "none"), cmp.Or(balancer.Status.Owner, "none")))
	}
	switch {
	case !force && !present:
		s.Report("Berth is not installed")
		return nil
	case !force && len(balancers.Items) > 0:
		return errors.New(
			"the load balancers above would stop serving, and Berth's claims, pools, classes and CA would be deleted; " +
				"pass --force to go ahead")
	case !force:
		return errors.New("there is no load balancer, but Berth's claims, pools, classes and CA would be deleted; pass --force to go ahead")
	}
	removal := &balancerRemoval{Session: s, leaseChangedAt: time.Now(), reportedLines: map[string]bool{}}
	steps := []func(context.Context) error{
		removal.deleteByOperator,
		s.stopOperator,
		removal.deleteByForce,
		s.clearStatuses,
		s.clearGateways,
		s.removeRemaining,
	}
	for _, step := range steps {
		if err := s.retry(ctx, step); err != nil {
			return err
		}
	}
	s.Report("Berth is removed")
	return nil
}

// checkRemoval returns an error if Helm still manages Berth, which is so if a Deployment belongs to a Helm release.
// Objects of other kinds may be leftovers of `helm uninstall`. They are an error only if their release was in a namespace
// other than berth-system.
func checkRemoval(present []*unstructured.Unstructured) error {
	for _, object := range present {
		release, namespace := helmRelease(object)
		if release != "" && (namespace != Namespace || object.GetKind() == "Deployment") {
			return fmt.Errorf(
				"%s belongs to Helm release %s in namespace %s; follow \"Remove everything\" in docs/guides/uninstall.md",
				describe(object), release, namespace)
		}
	}
	return nil
}

// list lists the objects of a kind. If the kind's CRD is gone, the list is empty.
func (s *Session) list(ctx context.Context, list client.ObjectList) error {
	if err := s.api.List(ctx, list); !isUnknownKind(err) {
		return err
	}
	return nil
}
