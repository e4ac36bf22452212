package operator

import (
	"context"
	"errors"
	"net"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/control/children"
	"github.com/berth-lb/berth/internal/control/plan"
	"github.com/berth-lb/berth/internal/feed"
	"github.com/berth-lb/berth/internal/feed/mount"
)

// ensureDefaultClass makes the shipped classes, once. The install cannot hold them, since one apply cannot
// carry both a kind and an object of that kind. From then on they are the admin's, and upgrades leave them alone.
func (p *pass) ensureDefaultClass(ctx context.Context) error {
	// Where an admin has a default class, new ones would be a way round its limits.
	if p.memory.classChecked || !p.options.CreateDefaultClass || named(p.view.Classes, plan.DefaultClass(p.view.Classes)) != nil {
		p.memory.classChecked = true
		return nil
	}
	// The default comes last, so that an operator that stops midway starts over.
	for _, provider := range append(plan.StockClasses(), berthv1.ProviderBuiltin) {
		if named(p.view.Classes, string(provider)) != nil {
			continue
		}
		err := p.writes.create(ctx, &berthv1.LoadBalancerClass{
			ObjectMeta: metav1.ObjectMeta{Name: string(provider)},
			Spec:       berthv1.LoadBalancerClassSpec{Provider: provider, Limits: plan.ShippedLimits()},
		})
		if err != nil && !errors.Is(err, errStale) {
			return err
		}
	}
	p.memory.classChecked = true
	return nil
}

// ensureFeedConfigMap tells speakers and proxies where the feed is and whom to
// trust. They mount it, so they need no cluster DNS and follow a change with no restart.
func (p *pass) ensureFeedConfigMap(ctx context.Context) error {
	service := p.view.ownServices[children.FeedName]
	if service == nil || !hasClusterIP(service) {
		return nil // The last address stays, and keepFeedService asks for it again.
	}
	desired := &corev1.ConfigMap{ObjectMeta: p.options.sharedMeta(children.FeedName), Data: map[string]string{
		mount.AddressFile: net.JoinHostPort(service.Spec.ClusterIP, strconv.Itoa(feed.Port)),
		mount.CAFile:      string(p.credentials.ring.Certificates()),
	}}
	_, err := ensure(ctx, p, desired, named(p.view.ConfigMaps, children.FeedName), func(from, to *corev1.ConfigMap) { to.Data = from.Data })
	return err
}
