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

// operatorSilence is how long the Lease stands still before the operator counts as gone. It outlasts an election.
const operatorSilence = 30 * time.Second

// Uninstall lists the load balancers and, only with force, removes them and all else of Berth's.
func (s *Session) Uninstall(ctx context.Context, force bool) error {
	var present bool
	var balancers berthv1.LoadBalancerList
	err := s.until(ctx, func(ctx context.Context) error {
		stored, err := s.installed(ctx)
		if err != nil {
			return err
		}
		stored = slices.DeleteFunc(stored, func(object *unstructured.Unstructured) bool { return object == nil })
		present = len(stored) > 0
		return cmp.Or(checkRemoval(stored), s.list(ctx, &balancers))
	})
	if err != nil {
		return err
	}
	for _, balancer := range balancers.Items {
		s.Report(fmt.Sprintf("LoadBalancer %s: %s, address %s, owner %s", balancer.Name, cmp.Or(string(balancer.Status.Phase), "new"),
			cmp.Or(strings.Join(balancer.Status.Addresses, " and "), "none"), cmp.Or(balancer.Status.Owner, "none")))
	}
	switch {
	case !force && !present:
		s.Report("Berth is not installed")
		return nil
	case !force && len(balancers.Items) > 0:
		return errors.New("the load balancers above would stop serving, and Berth's claims, pools, classes and CA would be deleted; pass --force to go ahead")
	case !force:
		return errors.New("there is no load balancer, but Berth's claims, pools, classes and CA would be deleted; pass --force to go ahead")
	}
	release := &release{Session: s, heardAt: time.Now(), abandoned: map[string]bool{}}
	for _, step := range []func(context.Context) error{release.byOperator, s.stopOperator, release.byForce, s.clearStatuses, s.clearGateways, s.removeRest} {
		if err := s.until(ctx, step); err != nil {
			return err
		}
	}
	s.Report("Berth is removed")
	return nil
}

// checkRemoval allows what `helm uninstall` leaves, if that is in the usual namespace.
func checkRemoval(present []*unstructured.Unstructured) error {
	for _, object := range present {
		release, namespace := helmRelease(object)
		if release != "" && (namespace != Namespace || object.GetKind() == "Deployment") {
			return fmt.Errorf("%s belongs to Helm release %s in namespace %s; follow \"Remove everything\" in docs/guides/uninstall.md", describe(object), release, namespace)
		}
	}
	return nil
}

// list takes a kind that is gone for one with no objects.
func (s *Session) list(ctx context.Context, list client.ObjectList) error {
	if err := s.api.List(ctx, list); !isUnknownKind(err) {
		return err
	}
	return nil
}
