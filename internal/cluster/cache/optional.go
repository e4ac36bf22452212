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

const (
	// The API server serves a kind a moment after its CRD changes, so the first looks come quickly.
	firstLook = 100 * time.Millisecond
	lastLook  = 2 * time.Minute
	// doubtFor is how long a CRD may go unserved before it is taken for one too old to have version v1.
	doubtFor = 2 * time.Second

	httpRouteCRD = "httproutes." + gatewayv1.GroupName
)

func (m *Cache) followGatewayAPI() {
	followIfInstalled(m, "gatewayclasses", &gatewayv1.GatewayClassList{}, func(w *snapshot.World) *[]*gatewayv1.GatewayClass { return &w.GatewayAPI.Classes })
	followIfInstalled(m, "gateways", &gatewayv1.GatewayList{}, func(w *snapshot.World) *[]*gatewayv1.Gateway { return &w.GatewayAPI.Gateways })
	followIfInstalled(m, "listenersets", &gatewayv1.ListenerSetList{}, func(w *snapshot.World) *[]*gatewayv1.ListenerSet { return &w.GatewayAPI.ListenerSets })
	followIfInstalled(m, "httproutes", &gatewayv1.HTTPRouteList{}, func(w *snapshot.World) *[]*gatewayv1.HTTPRoute { return &w.GatewayAPI.HTTPRoutes })
	followIfInstalled(m, "grpcroutes", &gatewayv1.GRPCRouteList{}, func(w *snapshot.World) *[]*gatewayv1.GRPCRoute { return &w.GatewayAPI.GRPCRoutes })
	followIfInstalled(m, "tlsroutes", &gatewayv1.TLSRouteList{}, func(w *snapshot.World) *[]*gatewayv1.TLSRoute { return &w.GatewayAPI.TLSRoutes })
	followIfInstalled(m, "tcproutes", &gatewayv1.TCPRouteList{}, func(w *snapshot.World) *[]*gatewayv1.TCPRoute { return &w.GatewayAPI.TCPRoutes })
	followIfInstalled(m, "udproutes", &gatewayv1.UDPRouteList{}, func(w *snapshot.World) *[]*gatewayv1.UDPRoute { return &w.GatewayAPI.UDPRoutes })
	followIfInstalled(m, "referencegrants", &gatewayv1.ReferenceGrantList{}, func(w *snapshot.World) *[]*gatewayv1.ReferenceGrant { return &w.GatewayAPI.Grants })
	followIfInstalled(m, "backendtlspolicies", &gatewayv1.BackendTLSPolicyList{}, func(w *snapshot.World) *[]*gatewayv1.BackendTLSPolicy { return &w.GatewayAPI.Policies })
}

func notServed(err error) bool { return meta.IsNoMatchError(err) || apierrors.IsNotFound(err) }

// NotInstalled says that a request for a kind of Gateway API failed for want of its CRD. The error
// alone does not tell, since an API server that has just started may not serve what is installed.
func NotInstalled(ctx context.Context, api client.Reader, plural string, err error) bool {
	crds := emptyCRDList()
	return notServed(err) && api.List(ctx, crds, client.MatchingFields{"metadata.name": plural + "." + gatewayv1.GroupName}) == nil && len(crds.Items) == 0
}

func emptyCRDList() *metav1.PartialObjectMetadataList {
	list := &metav1.PartialObjectMetadataList{}
	list.SetGroupVersionKind(schema.GroupVersionKind{Group: "apiextensions.k8s.io", Version: "v1", Kind: "CustomResourceDefinitionList"})
	return list
}

// followIfInstalled follows a kind for as long as its CRD is there and it may be read.
func followIfInstalled[T any, P Object[T]](m *Cache, plural string, emptyList client.ObjectList, field func(*snapshot.World) *[]P) {
	s := newStore[T, P](m)
	// missing says that the kind is one to do without, and unreadable that it may have objects all the same.
	var missing, unreadable, watching atomic.Bool
	// No Gateway was ever served without these two, so their CRDs cannot be too old while one is.
	essential := plural == "gateways" || plural == "gatewayclasses"
	news := make(chan struct{}, 1)
	m.awaitingCRDs = append(m.awaitingCRDs, news)

	run := func(ctx context.Context) {
		for wait := firstLook; ctx.Err() == nil; wait = min(2*wait, lastLook) {
			err := m.api.List(ctx, emptyList.DeepCopyObject().(client.ObjectList), client.Limit(1))
			if err == nil {
				installed, uninstall := context.WithCancel(ctx)
				watching.Store(true)
				watchKind(installed, s, emptyList, client.ListOptions{}, func(err error) {
					if NotInstalled(ctx, m.api, plural, err) {
						uninstall()
					}
				})
				uninstall()
				if ctx.Err() != nil {
					return // A snapshot may still be taken, and must not find the objects gone.
				}
				watching.Store(false)
				s.clear()
				wait = firstLook
			} else if notServed(err) && (missing.Load() || wait > doubtFor && !essential || NotInstalled(ctx, m.api, plural, err)) {
				missing.Store(true)
			} else if apierrors.IsForbidden(err) || notServed(err) && wait > doubtFor {
				if unreadable.Store(true); m.servesGateways() {
					utilruntime.HandleErrorWithContext(ctx, err, "waiting for a kind of Gateway API; check its CRD and the ClusterRole berth-operator", "kind", plural)
					wait = min(wait, doubtFor)
				}
			} else if !notServed(err) {
				wait = min(wait, time.Second) // The cache may be waiting for the answer.
			}
			select {
			case <-ctx.Done():
			case <-time.After(wait):
			case <-news:
				wait = firstLook
			}
		}
	}
	m.kinds = append(m.kinds, kind{
		run: run,
		settled: func() bool {
			if watching.Load() {
				return s.isListed()
			}
			// Doing without would take the Gateways' addresses and routes out of the feed.
			return missing.Load() || unreadable.Load() && !m.servesGateways()
		},
		fill: func(world *snapshot.World) { s.share(world, field(world)) },
		read: func(ctx context.Context, world *snapshot.World) error {
			if err := list(ctx, m, emptyList, client.ListOptions{}, field(world)); !notServed(err) && !apierrors.IsForbidden(err) {
				return err
			}
			return nil
		},
	})
}

// servesGateways says that a Gateway has a load balancer of its own, or that it is too early to tell.
func (m *Cache) servesGateways() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return !m.balancers.listed || slices.ContainsFunc(m.balancers.objects, func(balancer *berthv1.LoadBalancer) bool {
		return balancer.Spec.ClaimRef != nil && balancer.Spec.ClaimRef.Kind == berthv1.KindGateway && balancer.Status.Phase == berthv1.PhaseBound
	})
}

// watchCRDs wakes the kinds that wait for one of Gateway API's CRDs. Without the right to do so they are found within lastLook.
// It also notes which channel the HTTPRoute CRD is of.
func (m *Cache) watchCRDs(ctx context.Context) {
	request := func(raw metav1.ListOptions) (*metav1.PartialObjectMetadataList, *client.ListOptions) {
		return emptyCRDList(), &client.ListOptions{Raw: &raw, Limit: raw.Limit, Continue: raw.Continue}
	}
	changed := func(stored any) {
		crd, ok := stored.(metav1.Object)
		if !ok || !strings.HasSuffix(crd.GetName(), "."+gatewayv1.GroupName) {
			return
		}
		if crd.GetName() == httpRouteCRD {
			m.retryField.Store(crd.GetAnnotations()[consts.ChannelAnnotation] == "experimental")
			m.onChange()
		}
		for _, news := range m.awaitingCRDs {
			wake(news)
		}
	}
	_, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: &cache.ListWatch{
			ListWithContextFunc: func(ctx context.Context, raw metav1.ListOptions) (runtime.Object, error) {
				list, options := request(raw)
				return list, m.api.List(ctx, list, options)
			},
			WatchFuncWithContext: func(ctx context.Context, raw metav1.ListOptions) (watch.Interface, error) {
				list, options := request(raw)
				return m.api.Watch(ctx, list, options)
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
