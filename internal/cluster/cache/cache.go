// Package cache keeps in memory the objects that the operator reads, and hands them out as one snapshot.
package cache

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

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
	"k8s.io/apimachinery/pkg/types"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/control/translate/gateway"

	"github.com/berth-lb/berth/internal/control/snapshot"
)

// pageSize bounds what is in memory untrimmed, with an API server that cannot stream a list.
const pageSize = 500

// Cache watches every kind in snapshot.World.
type Cache struct {
	api client.WithWatch
	// reader is all that looking once needs.
	reader        client.Reader
	namespace     string
	onChange      func()
	kinds         []kind
	pods          *store[corev1.Pod, *corev1.Pod]
	balancers     *store[berthv1.LoadBalancer, *berthv1.LoadBalancer]
	quotas        *store[corev1.ResourceQuota, *corev1.ResourceQuota]
	quotasChanged chan struct{}
	// awaitingCRDs has a signal for each kind that may not be installed.
	awaitingCRDs []chan struct{}
	retryField   atomic.Bool

	// mu guards every store, and what follows.
	mu sync.Mutex
	// edits counts the changes that a snapshot would show.
	edits uint64
	// mentions counts the objects that say each thing, and defaults has those that are a name with no namespace.
	mentions map[mention]int
	defaults map[mention]bool
	// onMention is told what may now be wanted. An empty namespace stands for all.
	onMention []func(namespace, name string)
	// debts are the objects that are being fetched. While held waits for some, last is the snapshot.
	debts    map[*debt]bool
	last     *snapshot.World
	held     *hold
	holdEnds *time.Timer
}

type kind struct {
	run func(context.Context)
	// fetch is set for a kind that is kept on demand.
	fetch func(context.Context)
	// settled says that the kind has been listed, or is one to do without.
	settled func() bool
	fill    func(*snapshot.World)
	// read lists the kind once, with no watch.
	read func(context.Context, *snapshot.World) error
}

func newCache(namespace string, onChange func()) *Cache {
	return &Cache{namespace: namespace, onChange: onChange, mentions: map[mention]int{}, defaults: map[mention]bool{}, debts: map[*debt]bool{}}
}

// New makes a cache that calls onChange, which must not block, after each change.
func New(api client.WithWatch, namespace string, onChange func()) *Cache {
	m := newCache(namespace, onChange)
	m.api, m.reader = api, api
	everywhere, own := client.ListOptions{}, client.ListOptions{Namespace: namespace}
	// The two commonest large Secrets can never hold a certificate.
	certificates := client.ListOptions{FieldSelector: fields.ParseSelectorOrDie("type!=helm.sh/release.v1,type!=kubernetes.io/service-account-token")}
	// A pod that has ended still shows its address, which another pod may have by now.
	// One that has none is left out too, because nothing bounds how many pods a team leaves pending.
	running := client.ListOptions{FieldSelector: fields.ParseSelectorOrDie("status.phase!=Succeeded,status.phase!=Failed,status.podIP!=")}

	follow(m, &berthv1.LoadBalancerClaimList{}, everywhere, func(w *snapshot.World) *[]*berthv1.LoadBalancerClaim { return &w.Claims })
	follow(m, &berthv1.LoadBalancerClassList{}, everywhere, func(w *snapshot.World) *[]*berthv1.LoadBalancerClass { return &w.Classes })
	follow(m, &berthv1.AddressPoolList{}, everywhere, func(w *snapshot.World) *[]*berthv1.AddressPool { return &w.Pools })
	m.balancers = follow(m, &berthv1.LoadBalancerList{}, everywhere, func(w *snapshot.World) *[]*berthv1.LoadBalancer { return &w.LoadBalancers })
	follow(m, &corev1.NamespaceList{}, everywhere, func(w *snapshot.World) *[]*corev1.Namespace { return &w.Namespaces })
	follow(m, &corev1.NodeList{}, everywhere, func(w *snapshot.World) *[]*corev1.Node { return &w.Nodes })
	follow(m, &networkingv1.IngressList{}, everywhere, func(w *snapshot.World) *[]*networkingv1.Ingress { return &w.Ingresses })
	follow(m, &networkingv1.IngressClassList{}, everywhere, func(w *snapshot.World) *[]*networkingv1.IngressClass { return &w.IngressClasses })
	follow(m, &corev1.ServiceList{}, everywhere, func(w *snapshot.World) *[]*corev1.Service { return &w.Services })
	follow(m, &discoveryv1.EndpointSliceList{}, everywhere, func(w *snapshot.World) *[]*discoveryv1.EndpointSlice { return &w.EndpointSlices })
	followOnDemand(m, &corev1.SecretList{}, certificates, func(w *snapshot.World) *[]*corev1.Secret { return &w.Secrets })
	followOnDemand(m, &corev1.ConfigMapList{}, everywhere, func(w *snapshot.World) *[]*corev1.ConfigMap { return &w.HeaderMaps })
	follow(m, &networkingv1.ServiceCIDRList{}, everywhere, func(w *snapshot.World) *[]*networkingv1.ServiceCIDR { return &w.ServiceCIDRs })
	follow(m, &appsv1.DeploymentList{}, own, func(w *snapshot.World) *[]*appsv1.Deployment { return &w.Deployments })
	follow(m, &policyv1.PodDisruptionBudgetList{}, own, func(w *snapshot.World) *[]*policyv1.PodDisruptionBudget { return &w.Budgets })
	follow(m, &corev1.ConfigMapList{}, own, func(w *snapshot.World) *[]*corev1.ConfigMap { return &w.ConfigMaps })
	follow(m, &corev1.LimitRangeList{}, own, func(w *snapshot.World) *[]*corev1.LimitRange { return &w.LimitRanges })
	follow(m, &rbacv1.RoleList{}, own, func(w *snapshot.World) *[]*rbacv1.Role { return &w.Roles })
	follow(m, &rbacv1.RoleBindingList{}, own, func(w *snapshot.World) *[]*rbacv1.RoleBinding { return &w.RoleBindings })
	// Every pod is watched, because nothing else says whose an address is. A tenant may be able to write
	// EndpointSlices, a pod need be in no Service, and some CNIs give pods addresses from the same subnet as other machines.
	follow(m, &corev1.PodList{}, running, func(w *snapshot.World) *[]*corev1.Pod { return &w.PodAddresses })
	m.pods = follow(m, &corev1.PodList{}, own, func(w *snapshot.World) *[]*corev1.Pod { return &w.Pods })
	m.followQuotas()
	m.followGatewayAPI()
	return m
}

// Object is a pointer to a Kubernetes object of type T.
type Object[T any] interface {
	*T
	client.Object
}

// watchKind keeps a store current until the context ends. It shows each answer's error, or nil, to heed.
func watchKind[T any, P Object[T]](ctx context.Context, s *store[T, P], emptyList client.ObjectList, scope client.ListOptions, heed func(error)) {
	request := func(raw metav1.ListOptions) (client.ObjectList, *client.ListOptions) {
		options := scope
		options.Raw, options.Limit, options.Continue = &raw, raw.Limit, raw.Continue
		return emptyList.DeepCopyObject().(client.ObjectList), &options
	}
	reflector := cache.NewReflectorWithOptions(&cache.ListWatch{
		ListWithContextFunc: func(_ context.Context, raw metav1.ListOptions) (runtime.Object, error) {
			raw.ResourceVersion = "" // With one, the API server may ignore the limit.
			list, options := request(raw)
			err := s.api.List(ctx, list, options)
			if heed(err); err != nil && !isTooNew(list, err) {
				return nil, err
			}
			return s.reducePage(list)
		},
		WatchFuncWithContext: func(ctx context.Context, raw metav1.ListOptions) (watch.Interface, error) {
			list, options := request(raw)
			watcher, err := s.api.Watch(ctx, list, options)
			if heed(err); isTooNew(list, err) && raw.SendInitialEvents == nil {
				return watch.NewFake(), nil // silent until stopped
			}
			return watcher, err
		},
	}, P(new(T)), s, cache.ReflectorOptions{})
	reflector.WatchListPageSize = pageSize
	reflector.RunWithContext(ctx)
}

func follow[T any, P Object[T]](m *Cache, emptyList client.ObjectList, scope client.ListOptions, field func(*snapshot.World) *[]P) *store[T, P] {
	s := newStore[T, P](m)
	var withheld atomic.Bool
	m.kinds = append(m.kinds, kind{
		run: func(ctx context.Context) {
			watchKind(ctx, s, emptyList, scope, func(err error) { withheld.Store(isWithheld(emptyList, err)) })
		},
		settled: func() bool { return s.isListed() || withheld.Load() },
		fill:    func(world *snapshot.World) { s.share(world, field(world)) },
		read: func(ctx context.Context, world *snapshot.World) error {
			if err := list(ctx, m, emptyList, scope, field(world)); !isWithheld(emptyList, err) && !isTooNew(emptyList, err) {
				return err
			}
			return nil
		},
	})
	return s
}

func list[P client.Object](ctx context.Context, m *Cache, emptyList client.ObjectList, scope client.ListOptions, into *[]P) error {
	listed := emptyList.DeepCopyObject().(client.ObjectList)
	if err := m.reader.List(ctx, listed, &scope); err != nil {
		return err
	}
	return meta.EachListItem(listed, func(object runtime.Object) error {
		*into = append(*into, object.(P))
		m.trim(object.(P))
		return nil
	})
}

// isTooNew says that a request failed for a kind that older clusters lack.
func isTooNew(list client.ObjectList, err error) bool {
	_, optional := list.(*networkingv1.ServiceCIDRList)
	return optional && meta.IsNoMatchError(err)
}

// isWithheld says that a list was forbidden, and is of a kind to do without.
func isWithheld(list client.ObjectList, err error) bool {
	switch list.(type) {
	case *rbacv1.RoleList, *rbacv1.RoleBindingList, *corev1.LimitRangeList:
		return apierrors.IsForbidden(err)
	}
	return false
}

// Read is the world as it is now, for a program that looks once. With an error it has the kinds that could be read.
func Read(ctx context.Context, api client.WithWatch, namespace string) (*snapshot.World, error) {
	return New(api, namespace, nil).read(ctx)
}

// ReadGatewayAPI is that part of Read.
func ReadGatewayAPI(ctx context.Context, api client.Reader) (gateway.Objects, error) {
	m := &Cache{reader: api}
	m.followGatewayAPI()
	world, err := m.read(ctx)
	return world.GatewayAPI, err
}

func (m *Cache) read(ctx context.Context) (*snapshot.World, error) {
	world, kinds := &snapshot.World{}, m.kinds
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
func (m *Cache) Run(ctx context.Context) {
	var watches sync.WaitGroup
	for _, each := range m.kinds {
		if each.fetch == nil {
			watches.Go(func() { each.run(ctx) })
			continue
		}
		watches.Go(func() { each.fetch(ctx) })
		watches.Go(func() {
			// Once the mentions are known, the list brings what they name, and none needs a request of its own.
			if await(ctx, func() bool { return m.settled(func(other kind) bool { return other.fetch == nil }) }) {
				each.run(ctx)
			}
		})
	}
	watches.Go(func() { m.watchCRDs(ctx) })
	watches.Wait()
}

// WaitUntilFull reports whether every kind was listed before the context ended.
// Nothing may be planned or served from a cache that is not full.
func (m *Cache) WaitUntilFull(ctx context.Context) bool {
	if !await(ctx, func() bool { return m.settled(func(kind) bool { return true }) }) {
		return false
	}
	// Waiting for later debts too would let a stream of mentions keep the cache from ever being full.
	m.mu.Lock()
	first := m.newHold()
	m.held = first
	m.mu.Unlock()
	return await(ctx, func() bool {
		m.mu.Lock()
		defer m.mu.Unlock()
		return first.isPaid()
	})
}

func (m *Cache) settled(counts func(kind) bool) bool {
	return !slices.ContainsFunc(m.kinds, func(each kind) bool { return counts(each) && !each.settled() })
}

func await(ctx context.Context, condition func() bool) bool {
	return wait.PollUntilContextCancel(ctx, 25*time.Millisecond, true, func(context.Context) (bool, error) { return condition(), nil }) == nil
}

// Pod finds a pod of Berth's namespace, or nil.
func (m *Cache) Pod(namespace, name string) *corev1.Pod {
	return m.pods.find(types.NamespacedName{Namespace: namespace, Name: name})
}
