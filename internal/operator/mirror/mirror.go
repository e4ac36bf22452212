// Package mirror keeps in memory the objects that the operator reads, and hands them out as one snapshot.
package mirror

import (
	"cmp"
	"context"
	"strconv"
	"sync"
	"sync/atomic"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	policyv1 "k8s.io/api/policy/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apimachinery/pkg/watch"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/translate/gateway"
)

// World is a snapshot. Its objects are shared with the mirror, so they are only read.
type World struct {
	// Revision is the latest resource version that the mirror had seen.
	Revision uint64

	Claims         []*berthv1.LoadBalancerClaim
	Classes        []*berthv1.LoadBalancerClass
	Pools          []*berthv1.AddressPool
	LoadBalancers  []*berthv1.LoadBalancer
	Namespaces     []*corev1.Namespace
	Nodes          []*corev1.Node
	Ingresses      []*networkingv1.Ingress
	IngressClasses []*networkingv1.IngressClass
	Services       []*corev1.Service
	EndpointSlices []*discoveryv1.EndpointSlice
	Secrets        []*corev1.Secret
	// HeaderMaps are every namespace's ConfigMaps. One that cannot be a list of headers has no data but its ca.crt.
	HeaderMaps []*corev1.ConfigMap
	// ServiceCIDRs is empty before Kubernetes 1.33.
	ServiceCIDRs []*networkingv1.ServiceCIDR

	// GatewayAPI has nothing of a kind whose CRD is not installed.
	GatewayAPI gateway.Objects

	// These are of Berth's own namespace.
	Pods        []*corev1.Pod
	Deployments []*appsv1.Deployment
	Budgets     []*policyv1.PodDisruptionBudget
	ConfigMaps  []*corev1.ConfigMap
	// Roles and RoleBindings are empty while they may not be read, as during an upgrade. Nothing that serves depends on them.
	Roles        []*rbacv1.Role
	RoleBindings []*rbacv1.RoleBinding
}

// Mirror watches every kind in World.
type Mirror struct {
	api client.WithWatch
	// reader is all that looking once needs.
	reader    client.Reader
	namespace string
	onChange  func()
	kinds     []kind
	pods      cache.Store
	balancers cache.SharedIndexInformer
	// awaitingCRDs has a signal for each kind that may not be installed.
	awaitingCRDs []chan struct{}
	retryField   atomic.Bool
}

type kind struct {
	run func(context.Context)
	// settled says that the kind has been listed, or is one to do without.
	settled cache.InformerSynced
	fill    func(*World)
	// read lists the kind once, with no informer.
	read func(context.Context, *World) error
}

// New makes a mirror that calls onChange, which must not block, after each change.
func New(api client.WithWatch, namespace string, onChange func()) *Mirror {
	m := &Mirror{api: api, reader: api, namespace: namespace, onChange: onChange}
	everywhere, own := client.ListOptions{}, client.ListOptions{Namespace: namespace}
	// The two commonest large Secrets can never hold a certificate.
	certificates := client.ListOptions{FieldSelector: fields.ParseSelectorOrDie("type!=helm.sh/release.v1,type!=kubernetes.io/service-account-token")}

	follow(m, &berthv1.LoadBalancerClaimList{}, everywhere, func(w *World) *[]*berthv1.LoadBalancerClaim { return &w.Claims })
	follow(m, &berthv1.LoadBalancerClassList{}, everywhere, func(w *World) *[]*berthv1.LoadBalancerClass { return &w.Classes })
	follow(m, &berthv1.AddressPoolList{}, everywhere, func(w *World) *[]*berthv1.AddressPool { return &w.Pools })
	m.balancers = follow(m, &berthv1.LoadBalancerList{}, everywhere, func(w *World) *[]*berthv1.LoadBalancer { return &w.LoadBalancers })
	follow(m, &corev1.NamespaceList{}, everywhere, func(w *World) *[]*corev1.Namespace { return &w.Namespaces })
	follow(m, &corev1.NodeList{}, everywhere, func(w *World) *[]*corev1.Node { return &w.Nodes })
	follow(m, &networkingv1.IngressList{}, everywhere, func(w *World) *[]*networkingv1.Ingress { return &w.Ingresses })
	follow(m, &networkingv1.IngressClassList{}, everywhere, func(w *World) *[]*networkingv1.IngressClass { return &w.IngressClasses })
	follow(m, &corev1.ServiceList{}, everywhere, func(w *World) *[]*corev1.Service { return &w.Services })
	follow(m, &discoveryv1.EndpointSliceList{}, everywhere, func(w *World) *[]*discoveryv1.EndpointSlice { return &w.EndpointSlices })
	follow(m, &corev1.SecretList{}, certificates, func(w *World) *[]*corev1.Secret { return &w.Secrets })
	follow(m, &corev1.ConfigMapList{}, everywhere, func(w *World) *[]*corev1.ConfigMap { return &w.HeaderMaps })
	follow(m, &networkingv1.ServiceCIDRList{}, everywhere, func(w *World) *[]*networkingv1.ServiceCIDR { return &w.ServiceCIDRs })
	follow(m, &appsv1.DeploymentList{}, own, func(w *World) *[]*appsv1.Deployment { return &w.Deployments })
	follow(m, &policyv1.PodDisruptionBudgetList{}, own, func(w *World) *[]*policyv1.PodDisruptionBudget { return &w.Budgets })
	follow(m, &corev1.ConfigMapList{}, own, func(w *World) *[]*corev1.ConfigMap { return &w.ConfigMaps })
	follow(m, &rbacv1.RoleList{}, own, func(w *World) *[]*rbacv1.Role { return &w.Roles })
	follow(m, &rbacv1.RoleBindingList{}, own, func(w *World) *[]*rbacv1.RoleBinding { return &w.RoleBindings })
	m.pods = follow(m, &corev1.PodList{}, own, func(w *World) *[]*corev1.Pod { return &w.Pods }).GetStore()
	m.followGatewayAPI()
	return m
}

// Object is a pointer to a Kubernetes object of type T.
type Object[T any] interface {
	*T
	client.Object
}

func follow[T any, P Object[T]](m *Mirror, emptyList client.ObjectList, scope client.ListOptions, field func(*World) *[]P) cache.SharedIndexInformer {
	k, informer := newKind(m, emptyList, scope, field)
	m.kinds = append(m.kinds, k)
	return informer
}

func newKind[T any, P Object[T]](m *Mirror, emptyList client.ObjectList, scope client.ListOptions, field func(*World) *[]P) (kind, cache.SharedIndexInformer) {
	request := func(raw metav1.ListOptions) (client.ObjectList, *client.ListOptions) {
		options := scope
		options.Raw, options.Limit, options.Continue = &raw, raw.Limit, raw.Continue
		return emptyList.DeepCopyObject().(client.ObjectList), &options
	}
	_, optional := emptyList.(*networkingv1.ServiceCIDRList)
	var withheld atomic.Bool
	informer := cache.NewSharedIndexInformer(&cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, raw metav1.ListOptions) (runtime.Object, error) {
			list, options := request(raw)
			if err := m.api.List(ctx, list, options); !optional || !meta.IsNoMatchError(err) {
				withheld.Store(isWithheld(list, err))
				return list, err
			}
			return list, nil
		},
		WatchFuncWithContext: func(ctx context.Context, raw metav1.ListOptions) (watch.Interface, error) {
			list, options := request(raw)
			watcher, err := m.api.Watch(ctx, list, options)
			if optional && meta.IsNoMatchError(err) && raw.SendInitialEvents == nil {
				return watch.NewFake(), nil // silent until stopped
			}
			return watcher, err
		},
	}, P(new(T)), 0, nil)
	// Both fail only on an informer that has started.
	_ = informer.SetTransform(m.trim)
	_, _ = informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    func(any) { m.onChange() },
		UpdateFunc: func(any, any) { m.onChange() },
		DeleteFunc: func(any) { m.onChange() },
	})
	return kind{
		run:     informer.RunWithContext,
		settled: func() bool { return informer.HasSynced() || withheld.Load() },
		fill: func(world *World) {
			stored := informer.GetStore().List()
			objects := make([]P, len(stored))
			for i, object := range stored {
				objects[i] = object.(P)
			}
			*field(world) = objects
			revision, _ := strconv.ParseUint(informer.LastSyncResourceVersion(), 10, 64)
			world.Revision = max(world.Revision, revision)
		},
		read: func(ctx context.Context, world *World) error {
			if err := list(ctx, m, emptyList, scope, field(world)); !isWithheld(emptyList, err) && (!optional || !meta.IsNoMatchError(err)) {
				return err
			}
			return nil
		},
	}, informer
}

func list[P client.Object](ctx context.Context, m *Mirror, emptyList client.ObjectList, scope client.ListOptions, into *[]P) error {
	listed := emptyList.DeepCopyObject().(client.ObjectList)
	if err := m.reader.List(ctx, listed, &scope); err != nil {
		return err
	}
	return meta.EachListItem(listed, func(object runtime.Object) error {
		*into = append(*into, object.(P))
		_, err := m.trim(object)
		return err
	})
}

// isWithheld says that a list was forbidden, and is of a kind to do without.
func isWithheld(list client.ObjectList, err error) bool {
	switch list.(type) {
	case *rbacv1.RoleList, *rbacv1.RoleBindingList:
		return apierrors.IsForbidden(err)
	}
	return false
}

// Read is the world as it is now, for a program that looks once. With an error it has the kinds that could be read.
func Read(ctx context.Context, api client.WithWatch, namespace string) (*World, error) {
	return New(api, namespace, nil).read(ctx)
}

// ReadGatewayAPI is that part of Read.
func ReadGatewayAPI(ctx context.Context, api client.Reader) (gateway.Objects, error) {
	m := &Mirror{reader: api}
	m.followGatewayAPI()
	world, err := m.read(ctx)
	return world.GatewayAPI, err
}

func (m *Mirror) read(ctx context.Context) (*World, error) {
	world, kinds := &World{}, m.kinds
	failures := make([]error, len(kinds))
	var lists sync.WaitGroup
	for i, each := range kinds {
		lists.Go(func() { failures[i] = each.read(ctx, world) })
	}
	lists.Wait()
	return world, cmp.Or(failures...)
}

// NewScheme knows every kind that Berth reads or writes.
func NewScheme() *runtime.Scheme {
	scheme := runtime.NewScheme()
	utilruntime.Must(clientgoscheme.AddToScheme(scheme))
	utilruntime.Must(berthv1.AddToScheme(scheme))
	utilruntime.Must(gatewayv1.Install(scheme))
	return scheme
}

// Run watches until the context ends.
func (m *Mirror) Run(ctx context.Context) {
	var informers sync.WaitGroup
	for _, each := range m.kinds {
		informers.Go(func() { each.run(ctx) })
	}
	informers.Go(func() { m.watchCRDs(ctx) })
	informers.Wait()
}

// WaitUntilFull reports whether every kind was listed before the context ended.
// Nothing may be planned or served from a mirror that is not full.
func (m *Mirror) WaitUntilFull(ctx context.Context) bool {
	var synced []cache.InformerSynced
	for _, each := range m.kinds {
		synced = append(synced, each.settled)
	}
	return cache.WaitForCacheSync(ctx.Done(), synced...)
}

// Snapshot is the world as the mirror has it now.
func (m *Mirror) Snapshot() *World {
	world := &World{}
	for _, each := range m.kinds {
		each.fill(world)
	}
	world.GatewayAPI.RetryField = m.retryField.Load()
	return world
}

// Pod finds a pod of Berth's namespace, or nil.
func (m *Mirror) Pod(namespace, name string) *corev1.Pod {
	stored, _, _ := m.pods.GetByKey(namespace + "/" + name)
	pod, _ := stored.(*corev1.Pod)
	return pod
}
