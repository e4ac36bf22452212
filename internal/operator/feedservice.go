package operator

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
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

const (
	operatorDeployment = "berth-operator"
	feedPortName       = "feed"
	// clusterIPRelease is how long the API server gets to free the cluster IP of a Service that was just deleted.
	clusterIPRelease = 5 * time.Second
)

// keepFeedService puts the feed's Service back, or mends it, if pods can no longer reach the operator through it.
//
// The Service belongs to whoever installed Berth, so one that works is never written. The operator's Deployment stands for the
// install: once it is being deleted, nothing is put back.
func (p *pass) keepFeedService(ctx context.Context) error {
	if !feedNeedsRepair(p.view.ownServices[children.FeedName], named(p.view.Deployments, operatorDeployment)) {
		p.memory.feedIPRefusedAt = time.Time{}
		return nil
	}
	service, deployment, err := p.readFeedService(ctx)
	if err != nil || !feedNeedsRepair(service, deployment) {
		return err
	}
	switch {
	case service == nil:
		err = p.createFeedService(ctx, deployment)
	case service.DeletionTimestamp != nil:
		return nil // Its removal brings another pass.
	case !hasClusterIP(service):
		// A headless Service cannot be given a cluster IP, so the next pass creates a new Service.
		err = p.writes.delete(ctx, service)
	default:
		err = p.writes.update(ctx, mendFeedService(service, deployment))
	}
	if err == nil {
		p.options.Logger.Warn("repairing the feed's Service, which was deleted or no longer led to the operator", "service", children.FeedName)
	}
	return err
}

// readFeedService asks the API server, since the cache may see an uninstall's deletions in any order, and drops annotations.
func (p *pass) readFeedService(ctx context.Context) (*corev1.Service, *appsv1.Deployment, error) {
	ctx, done := p.writes.begin(ctx)
	defer done()
	var services corev1.ServiceList
	var deployments appsv1.DeploymentList
	own := client.InNamespace(p.options.namespace())
	err := errors.Join(
		p.api.List(ctx, &services, own, client.MatchingFields{metav1.ObjectNameField: children.FeedName}),
		p.api.List(ctx, &deployments, own, client.MatchingFields{metav1.ObjectNameField: operatorDeployment}))
	if err != nil {
		return nil, nil, fmt.Errorf("read the Service %s/%s: %w", p.options.namespace(), children.FeedName, err)
	}
	return named(pointersTo(services.Items), children.FeedName), named(pointersTo(deployments.Items), operatorDeployment), nil
}

// createFeedService asks for the cluster IP that pods still dial. They learn another only when their kubelets refresh the ConfigMap.
func (p *pass) createFeedService(ctx context.Context, deployment *appsv1.Deployment) error {
	service := newFeedService(deployment)
	if published := named(p.view.ConfigMaps, children.FeedName); published != nil {
		address, err := netip.ParseAddrPort(published.Data[mount.AddressFile])
		if err == nil {
			service.Spec.ClusterIP = address.Addr().String()
		}
	}
	err := p.writes.create(ctx, service)
	// The API server refuses an address that is taken as invalid, and one of a range that is being removed as an internal error.
	if !apierrors.IsInvalid(err) && !apierrors.IsInternalError(err) {
		return err
	}
	if p.memory.feedIPRefusedAt.IsZero() {
		p.memory.feedIPRefusedAt = p.now
	}
	if p.now.Sub(p.memory.feedIPRefusedAt) < clusterIPRelease {
		return errStale
	}
	return p.writes.create(ctx, newFeedService(deployment))
}

func feedNeedsRepair(service *corev1.Service, deployment *appsv1.Deployment) bool {
	if deployment == nil || deployment.DeletionTimestamp != nil {
		return false
	}
	return service == nil || !hasClusterIP(service) || !selectsOperator(service, deployment) ||
		!slices.ContainsFunc(service.Spec.Ports, isFeedPort) || isNodeLocal(service)
}

func hasClusterIP(service *corev1.Service) bool {
	return service.Spec.ClusterIP != "" && service.Spec.ClusterIP != corev1.ClusterIPNone
}

// selectsOperator says that the Service selects the operator's pods, and not the speakers or proxies.
func selectsOperator(service *corev1.Service, deployment *appsv1.Deployment) bool {
	selector := service.Spec.Selector
	return selector[children.LabelComponent] != "" && labels.SelectorFromSet(selector).Matches(labels.Set(deployment.Spec.Template.Labels))
}

func isFeedPort(port corev1.ServicePort) bool {
	toFeed := port.TargetPort == intstr.FromInt32(feed.Port) || port.TargetPort == intstr.FromString(feedPortName)
	return port.Port == feed.Port && port.Protocol == corev1.ProtocolTCP && toFeed
}

// isNodeLocal says that the Service leads nowhere from a node without an operator.
func isNodeLocal(service *corev1.Service) bool {
	policy := service.Spec.InternalTrafficPolicy
	return policy != nil && *policy == corev1.ServiceInternalTrafficPolicyLocal
}

func feedPort() corev1.ServicePort {
	return corev1.ServicePort{Name: feedPortName, Protocol: corev1.ProtocolTCP, Port: feed.Port, TargetPort: intstr.FromInt32(feed.Port)}
}

// mendFeedService returns a copy in which only the broken fields have the chart's values again.
func mendFeedService(service *corev1.Service, deployment *appsv1.Deployment) *corev1.Service {
	mended := service.DeepCopy()
	if !selectsOperator(service, deployment) {
		mended.Spec.Selector = maps.Clone(deployment.Spec.Selector.MatchLabels)
	}
	if !slices.ContainsFunc(service.Spec.Ports, isFeedPort) {
		// Several ports must all have names.
		others := slices.DeleteFunc(mended.Spec.Ports, func(port corev1.ServicePort) bool {
			return port.Port == feed.Port || port.Name == feedPortName || port.Name == ""
		})
		mended.Spec.Ports = append(others, feedPort())
	}
	mended.Spec.InternalTrafficPolicy = new(corev1.ServiceInternalTrafficPolicyCluster)
	return mended
}

// newFeedService is the chart's Service. It has the Deployment's marks of ownership, without which Helm would refuse to adopt it.
func newFeedService(deployment *appsv1.Deployment) *corev1.Service {
	service := &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: deployment.Namespace, Name: children.FeedName, Labels: maps.Clone(deployment.Labels),
			Annotations: map[string]string{"helm.sh/resource-policy": "keep"},
		},
		Spec: corev1.ServiceSpec{
			Selector: maps.Clone(deployment.Spec.Selector.MatchLabels), Ports: []corev1.ServicePort{feedPort()},
			PublishNotReadyAddresses: true, IPFamilyPolicy: new(corev1.IPFamilyPolicyPreferDualStack),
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
