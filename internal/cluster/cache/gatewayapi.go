package cache

import (
	"context"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"
	"sigs.k8s.io/gateway-api/pkg/consts"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/control/snapshot"
)

// The CRDs of Gateway API may be installed or removed at any time. So the cache polls for each of its kinds until the
// API server serves that kind, watches it while it is installed, and then polls again.

const (
	// A kind that is not served is polled with a growing interval.
	// The interval starts short, because the API server serves a kind very soon after its CRD is created.
	minCRDPollInterval = 100 * time.Millisecond
	maxCRDPollInterval = 2 * time.Minute
	// If a CRD exists but its kind is still not served when the interval exceeds crdServingGrace,
	// the CRD is assumed to be too old to have version v1.
	crdServingGrace = 2 * time.Second

	httpRouteCRD = "httproutes." + gatewayv1.GroupName
)

// addGatewayAPI adds the kinds of Gateway API to the cache.
func (c *Cache) addGatewayAPI() {
	addOptionalKind(c, "gatewayclasses", &gatewayv1.GatewayClassList{},
		func(s *snapshot.Snapshot) *[]*gatewayv1.GatewayClass { return &s.GatewayAPI.Classes })
	addOptionalKind(c, "gateways", &gatewayv1.GatewayList{},
		func(s *snapshot.Snapshot) *[]*gatewayv1.Gateway { return &s.GatewayAPI.Gateways })
	addOptionalKind(c, "listenersets", &gatewayv1.ListenerSetList{},
		func(s *snapshot.Snapshot) *[]*gatewayv1.ListenerSet { return &s.GatewayAPI.ListenerSets })
	addOptionalKind(c, "httproutes", &gatewayv1.HTTPRouteList{},
		func(s *snapshot.Snapshot) *[]*gatewayv1.HTTPRoute { return &s.GatewayAPI.HTTPRoutes })
	addOptionalKind(c, "grpcroutes", &gatewayv1.GRPCRouteList{},
		func(s *snapshot.Snapshot) *[]*gatewayv1.GRPCRoute { return &s.GatewayAPI.GRPCRoutes })
	addOptionalKind(c, "tlsroutes", &gatewayv1.TLSRouteList{},
		func(s *snapshot.Snapshot) *[]*gatewayv1.TLSRoute { return &s.GatewayAPI.TLSRoutes })
	addOptionalKind(c, "tcproutes", &gatewayv1.TCPRouteList{},
		func(s *snapshot.Snapshot) *[]*gatewayv1.TCPRoute { return &s.GatewayAPI.TCPRoutes })
	addOptionalKind(c, "udproutes", &gatewayv1.UDPRouteList{},
		func(s *snapshot.Snapshot) *[]*gatewayv1.UDPRoute { return &s.GatewayAPI.UDPRoutes })
	addOptionalKind(c, "referencegrants", &gatewayv1.ReferenceGrantList{},
		func(s *snapshot.Snapshot) *[]*gatewayv1.ReferenceGrant { return &s.GatewayAPI.Grants })
	addOptionalKind(c, "backendtlspolicies", &gatewayv1.BackendTLSPolicyList{},
		func(s *snapshot.Snapshot) *[]*gatewayv1.BackendTLSPolicy { return &s.GatewayAPI.Policies })
}

// isNotServed reports whether a list or watch failed because the API server does not serve the kind.
func isNotServed(err error) bool { return meta.IsNoMatchError(err) || apierrors.IsNotFound(err) }

// IsNotInstalled reports whether a request for a kind of Gateway API failed because the kind's CRD does not exist.
// It asks the API server for the CRD. The error alone is not proof, because an API server that has just started
// may not yet serve a kind that is installed.
func IsNotInstalled(ctx context.Context, api client.Reader, plural string, err error) bool {
	if !isNotServed(err) {
		return false
	}
	crds := emptyCRDList()
	listErr := api.List(ctx, crds, client.MatchingFields{"metadata.name": plural + "." + gatewayv1.GroupName})
	return listErr == nil && len(crds.Items) == 0
}

func emptyCRDList() *metav1.PartialObjectMetadataList {
	list := &metav1.PartialObjectMetadataList{}
	list.SetGroupVersionKind(schema.GroupVersionKind{Group: "apiextensions.k8s.io", Version: "v1", Kind: "CustomResourceDefinitionList"})
	return list
}

// addOptionalKind adds a kind of Gateway API to the cache. The kind is watched whenever its CRD is installed and it may be read.
func addOptionalKind[T any, P Object[T]](c *Cache, plural string, emptyList client.ObjectList, field func(*snapshot.Snapshot) *[]P) {
	s := newStore[T, P](c)
	var (
		watching atomic.Bool
		// missing is set once the kind has been found not to be installed.
		missing atomic.Bool
		// unreadable is set once the kind could not be read, although it may have objects.
		unreadable atomic.Bool
	)
	// Berth cannot have served a Gateway without these two kinds. So their CRDs are never assumed to be too old.
	essential := plural == "gateways" || plural == "gatewayclasses"
	crdChanged := make(chan struct{}, 1)
	c.crdSignals = append(c.crdSignals, crdChanged)

	watchUntilUninstalled := func(ctx context.Context) {
		whileInstalled, cancel := context.WithCancel(ctx)
		defer cancel()
		watchKind(whileInstalled, s, emptyList, client.ListOptions{}, func(err error) {
			if IsNotInstalled(ctx, c.api, plural, err) {
				cancel()
			}
		})
	}
	pollAndWatch := func(ctx context.Context) {
		for interval := minCRDPollInterval; ctx.Err() == nil; interval = min(2*interval, maxCRDPollInterval) {
			err := c.api.List(ctx, emptyList.DeepCopyObject().(client.ObjectList), client.Limit(1))
			notServed := isNotServed(err)
			unservedTooLong := notServed && interval > crdServingGrace
			switch {
			case err == nil:
				watching.Store(true)
				watchUntilUninstalled(ctx)
				if ctx.Err() != nil {
					return // The store is not cleared, because a snapshot may still be taken and must not show the objects as deleted.
				}
				watching.Store(false)
				s.clear()
				interval = minCRDPollInterval
			// The kind counts as not installed if it was missing before and is still not served, if its CRD seems too
			// old to have version v1, or if its CRD does not exist.
			case notServed && missing.Load(), unservedTooLong && !essential, IsNotInstalled(ctx, c.api, plural, err):
				missing.Store(true)
			// The kind may have objects, but the operator lacks the right to list them, or an essential kind is not
			// served.
			case apierrors.IsForbidden(err), unservedTooLong:
				unreadable.Store(true)
				if c.servesGateways() {
					utilruntime.HandleErrorWithContext(ctx, err,
						"cannot read the Gateway API objects of one kind; check that kind's CRD and the ClusterRole berth-operator", "kind", plural)
					interval = min(interval, crdServingGrace)
				}
			case !notServed:
				interval = min(interval, time.Second) // The retry comes soon, because the cache may be waiting for this kind to sync.
			}
			select {
			case <-ctx.Done():
			case <-time.After(interval):
			case <-crdChanged:
				interval = minCRDPollInterval
			}
		}
	}
	c.kinds = append(c.kinds, kind{
		watch: pollAndWatch,
		isSynced: func() bool {
			if watching.Load() {
				return s.isListed()
			}
			// While Berth serves a Gateway, an unreadable kind keeps the cache from syncing. Otherwise the Gateway's
			// address and routes would disappear from the feed.
			return missing.Load() || unreadable.Load() && !c.servesGateways()
		},
		fill: func(snap *snapshot.Snapshot) { s.shareWith(snap, field(snap)) },
		read: func(ctx context.Context, snap *snapshot.Snapshot) error {
			err := listInto(ctx, c, emptyList, client.ListOptions{}, field(snap))
			if isNotServed(err) || apierrors.IsForbidden(err) {
				return nil
			}
			return err
		},
	})
}

// servesGateways reports whether some LoadBalancer is bound to a Gateway. It also returns true until the LoadBalancers are listed.
func (c *Cache) servesGateways() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return !c.balancers.listed || slices.ContainsFunc(c.balancers.objects, func(balancer *berthv1.LoadBalancer) bool {
		owner := balancer.Spec.ClaimRef
		return owner != nil && owner.Kind == berthv1.KindGateway && balancer.Status.Phase == berthv1.PhaseBound
	})
}

// watchCRDs watches the CRDs' metadata until the context ends. When a CRD of Gateway API changes, it wakes the kinds that are polling.
// If the operator may not watch CRDs, polling still finds a new kind within maxCRDPollInterval.
//
// It also sets hasRetryField, by whether the HTTPRoute CRD is from the experimental release channel.
func (c *Cache) watchCRDs(ctx context.Context) {
	request := func(raw metav1.ListOptions) (*metav1.PartialObjectMetadataList, *client.ListOptions) {
		return emptyCRDList(), &client.ListOptions{Raw: &raw, Limit: raw.Limit, Continue: raw.Continue}
	}
	changed := func(stored any) {
		crd, ok := stored.(metav1.Object)
		if !ok || !strings.HasSuffix(crd.GetName(), "."+gatewayv1.GroupName) {
			return
		}
		if crd.GetName() == httpRouteCRD {
			c.hasRetryField.Store(crd.GetAnnotations()[consts.ChannelAnnotation] == "experimental")
			c.onChange()
		}
		for _, signal := range c.crdSignals {
			raise(signal)
		}
	}
	_, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: &cache.ListWatch{
			ListWithContextFunc: func(ctx context.Context, raw metav1.ListOptions) (runtime.Object, error) {
				list, options := request(raw)
				return list, c.api.List(ctx, list, options)
			},
			WatchFuncWithContext: func(ctx context.Context, raw metav1.ListOptions) (watch.Interface, error) {
				list, options := request(raw)
				return c.api.Watch(ctx, list, options)
			},
		},
		ObjectType: &metav1.PartialObjectMetadata{},
		Transform: func(stored any) (any, error) {
			if crd, ok := stored.(*metav1.PartialObjectMetadata); ok {
				crd.Annotations = map[string]string{consts.ChannelAnnotation: crd.Annotations[consts.ChannelAnnotation]}
				crd.Labels, crd.ManagedFields = nil, nil
			}
			return stored, nil
		},
		Handler: cache.ResourceEventHandlerFuncs{AddFunc: changed, UpdateFunc: func(_, stored any) { changed(stored) }},
	})
	informer.RunWithContext(ctx)
}
