package operator

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth-lb/berth/internal/control/children"
	"github.com/berth-lb/berth/internal/feed"
	"github.com/berth-lb/berth/internal/feed/mount"
)

// This file keeps the two objects through which pods find the feed: the Service berth-feed, and the ConfigMap of the
// same name, which has that Service's cluster IP.

const (
	operatorDeployment = "berth-operator"
	feedPortName       = "feed"
	// clusterIPReleaseTime is how long the API server gets to free the cluster IP of a Service that was just deleted.
	clusterIPReleaseTime = 5 * time.Second
)

// ensureFeedConfigMap writes the ConfigMap berth-feed, which has the feed's address and the certificates to trust.
// Speakers and proxies mount the ConfigMap, so they need no cluster DNS, and they pick up a change without a restart.
func (r *reconciliation) ensureFeedConfigMap(ctx context.Context) error {
	service := r.view.ownServices[children.FeedName]
	if service == nil || !hasClusterIP(service) {
		return nil // The ConfigMap keeps the last address, and repairFeedService asks for that cluster IP again.
	}
	desired := &corev1.ConfigMap{
		ObjectMeta: r.options.sharedMeta(children.FeedName),
		Data: map[string]string{
			mount.AddressFile: net.JoinHostPort(service.Spec.ClusterIP, strconv.Itoa(feed.Port)),
			mount.CAFile:      string(r.credentials.ring.Certificates()),
		},
	}
	live := findByName(r.view.ConfigMaps, children.FeedName)
	_, err := ensure(ctx, r, desired, live, func(from, to *corev1.ConfigMap) { to.Data = from.Data })
	return err
}

// repairFeedService recreates or corrects the Service berth-feed if pods can no longer reach the operator through it.
//
// The Service belongs to whoever installed Berth, so the operator never writes a Service that works.
// Nothing is repaired once the operator's own Deployment is being deleted, because Berth is then being uninstalled.
func (r *reconciliation) repairFeedService(ctx context.Context) error {
	if !feedNeedsRepair(r.view.ownServices[children.FeedName], findByName(r.view.Deployments, operatorDeployment)) {
		r.state.feedIPRefusedAt = time.Time{}
		return nil
	}
	service, deployment, err := r.readFeedService(ctx)
	if err != nil || !feedNeedsRepair(service, deployment) {
		return err
	}
	switch {
	case service == nil:
		err = r.createFeedService(ctx, deployment)
	case service.DeletionTimestamp != nil:
		return nil // Another reconcile runs when the Service is gone.
	case !hasClusterIP(service):
		// A headless Service cannot be given a cluster IP, so it is deleted. The next reconcile creates a new Service.
		err = r.writer.delete(ctx, service)
	default:
		err = r.writer.update(ctx, repairedFeedService(service, deployment))
	}
	if err == nil {
		r.options.Logger.Warn("repairing the feed's Service, which was deleted or no longer led to the operator",
			"service", children.FeedName)
	}
	return err
}

// readFeedService reads the feed's Service and the operator's Deployment from the API server. A missing object is returned as nil.
// The cache would not do: it may see an uninstall's deletions in any order, and it drops some annotations.
func (r *reconciliation) readFeedService(ctx context.Context) (*corev1.Service, *appsv1.Deployment, error) {
	ctx, done := r.writer.beginRequest(ctx)
	defer done()
	var services corev1.ServiceList
	var deployments appsv1.DeploymentList
	own := client.InNamespace(r.options.namespace())
	err := errors.Join(
		r.api.List(ctx, &services, own, client.MatchingFields{metav1.ObjectNameField: children.FeedName}),
		r.api.List(ctx, &deployments, own, client.MatchingFields{metav1.ObjectNameField: operatorDeployment}))
	if err != nil {
		return nil, nil, fmt.Errorf("read the Service %s/%s: %w", r.options.namespace(), children.FeedName, err)
	}
	service := findByName(pointersTo(services.Items), children.FeedName)
	deployment := findByName(pointersTo(deployments.Items), operatorDeployment)
	return service, deployment, nil
}

// createFeedService creates the feed's Service with its former cluster IP, which the pods still dial.
// The pods would learn a new IP only when their kubelets refresh the ConfigMap.
// So the Service gets a new IP only after the API server has refused the former IP for clusterIPReleaseTime.
func (r *reconciliation) createFeedService(ctx context.Context, deployment *appsv1.Deployment) error {
	service := newFeedService(deployment)
	if published := findByName(r.view.ConfigMaps, children.FeedName); published != nil {
		address, err := netip.ParseAddrPort(published.Data[mount.AddressFile])
		if err == nil {
			service.Spec.ClusterIP = address.Addr().String()
		}
	}
	err := r.writer.create(ctx, service)
	// The API server answers Invalid if the IP is taken, and InternalError if the IP's range is being removed.
	if !apierrors.IsInvalid(err) && !apierrors.IsInternalError(err) {
		return err
	}
	if r.state.feedIPRefusedAt.IsZero() {
		r.state.feedIPRefusedAt = r.now
	}
	if r.now.Sub(r.state.feedIPRefusedAt) < clusterIPReleaseTime {
		return errStale
	}
	return r.writer.create(ctx, newFeedService(deployment))
}

// feedNeedsRepair reports whether Berth is still installed, and the feed's Service is missing or does not lead to the operator.
func feedNeedsRepair(service *corev1.Service, deployment *appsv1.Deployment) bool {
	if deployment == nil || deployment.DeletionTimestamp != nil {
		return false
	}
	if service == nil || !hasClusterIP(service) {
		return true
	}
	hasFeedPort := slices.ContainsFunc(service.Spec.Ports, isFeedPort)
	return !selectsOperator(service, deployment) || !hasFeedPort || isNodeLocal(service)
}

func hasClusterIP(service *corev1.Service) bool {
	return service.Spec.ClusterIP != "" && service.Spec.ClusterIP != corev1.ClusterIPNone
}

// selectsOperator reports whether the Service selects the operator's pods, and not the speakers or proxies.
func selectsOperator(service *corev1.Service, deployment *appsv1.Deployment) bool {
	selector := service.Spec.Selector
	namesComponent := selector[children.LabelComponent] != ""
	return namesComponent && labels.SelectorFromSet(selector).Matches(labels.Set(deployment.Spec.Template.Labels))
}

func isFeedPort(port corev1.ServicePort) bool {
	toFeed := port.TargetPort == intstr.FromInt32(feed.Port) || port.TargetPort == intstr.FromString(feedPortName)
	return port.Port == feed.Port && port.Protocol == corev1.ProtocolTCP && toFeed
}

// isNodeLocal reports whether the Service has internalTrafficPolicy Local. It then leads nowhere from a node without an operator.
func isNodeLocal(service *corev1.Service) bool {
	policy := service.Spec.InternalTrafficPolicy
	return policy != nil && *policy == corev1.ServiceInternalTrafficPolicyLocal
}

func feedPort() corev1.ServicePort {
	return corev1.ServicePort{
		Name:       feedPortName,
		Protocol:   corev1.ProtocolTCP,
		Port:       feed.Port,
		TargetPort: intstr.FromInt32(feed.Port),
	}
}

// repairedFeedService returns a copy of the Service in which only the broken fields are reset to the Helm chart's values.
func repairedFeedService(service *corev1.Service, deployment *appsv1.Deployment) *corev1.Service {
	repaired := service.DeepCopy()
	if !selectsOperator(service, deployment) {
		repaired.Spec.Selector = maps.Clone(deployment.Spec.Selector.MatchLabels)
	}
	if !slices.ContainsFunc(service.Spec.Ports, isFeedPort) {
		// An unnamed port is dropped too, because a Service with several ports must name them all.
		others := slices.DeleteFunc(repaired.Spec.Ports, func(port corev1.ServicePort) bool {
			return port.Port == feed.Port || port.Name == feedPortName || port.Name == ""
		})
		repaired.Spec.Ports = append(others, feedPort())
	}
	repaired.Spec.InternalTrafficPolicy = new(corev1.ServiceInternalTrafficPolicyCluster)
	return repaired
}

// newFeedService returns the feed's Service as the Helm chart defines it.
// It copies the Deployment's labels and Helm annotations, without which Helm would refuse to adopt the Service.
func newFeedService(deployment *appsv1.Deployment) *corev1.Service {
	service := &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{
			Namespace:   deployment.Namespace,
			Name:        children.FeedName,
			Labels:      maps.Clone(deployment.Labels),
			Annotations: map[string]string{"helm.sh/resource-policy": "keep"},
		},
		Spec: corev1.ServiceSpec{
			Selector:                 maps.Clone(deployment.Spec.Selector.MatchLabels),
			Ports:                    []corev1.ServicePort{feedPort()},
			PublishNotReadyAddresses: true,
			IPFamilyPolicy:           new(corev1.IPFamilyPolicyPreferDualStack),
		},
	}
	// The next upgrade changes this label, and its server-side apply would conflict with the operator's value.
	delete(service.Labels, "app.kubernetes.io/version")
	for key, value := range deployment.Annotations {
		if strings.HasPrefix(key, "meta.helm.sh/") {
			service.Annotations[key] = value
		}
	}
	return service
}
