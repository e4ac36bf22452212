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
	"github.com/berth-lb/berth/internal/base/objectref"
	"github.com/berth-lb/berth/internal/control/snapshot"
	"github.com/berth-lb/berth/internal/control/translate/gateway"
)

// pageSize is the number of objects in one page of a list. With an API server that cannot stream lists,
// it limits how many untrimmed objects are in memory at once.
const pageSize = 500

// Cache watches every kind that a snapshot has. It is safe for concurrent use.
type Cache struct {
	api client.WithWatch
	// reader lists objects without watching them. ReadGatewayAPI sets only reader, and leaves api nil.
	reader client.Reader
	// namespace is Berth's own namespace.
	namespace     string
	onChange      func()
	kinds         []kind
	pods          *store[corev1.Pod, *corev1.Pod]
	balancers     *store[berthv1.LoadBalancer, *berthv1.LoadBalancer]
	quotas        *store[corev1.ResourceQuota, *corev1.ResourceQuota]
	quotasChanged chan struct{}
	// crdSignals has one channel for each kind of Gateway API. watchCRDs signals them all when a CRD of Gateway API changes.
	crdSignals []chan struct{}
	// hasRetryField is true if the installed HTTPRoute CRD has the experimental retry field.
	hasRetryField atomic.Bool

	// mu protects every store, and the fields below.
	mu sync.Mutex
	// changeCount counts the changes that a snapshot would show.
	changeCount uint64
	// referenceCounts has the number of times that the cached objects make each reference.
	referenceCounts map[reference]int
	// defaultNames has the references that come from a default of a class or shared claim. Each has a name and no
	// namespace.
	defaultNames map[reference]bool
	// onReference has one function for each on-demand kind. It is called with the name of an object that may now be referenced.
	// An empty namespace means every namespace.
	onReference []func(namespace, name string)
	// pendingFetches has the unfinished fetches of all kinds.
	pendingFetches map[*pendingFetch]bool
	// waiting is the snapshot that is waiting for fetches, or nil. Meanwhile Snapshot returns lastSnapshot.
	waiting      *pendingSnapshot
	lastSnapshot *snapshot.Snapshot
	// waitTimer calls onChange when the waiting snapshot has waited long enough.
	waitTimer *time.Timer
}

// kind has the operations on one cached kind. They are closures, so that kinds with different Go types fit in one slice.
type kind struct {
	// watch keeps the kind's store up to date until the context ends.
	watch func(context.Context)
	// runFetchers fetches referenced objects until the context ends. It is nil unless the kind is kept on demand.
	runFetchers func(context.Context)
	// has reports whether the store knows an object, if only by name. It is nil unless the kind is kept on demand.
	// The caller must hold the cache's lock.
	has func(objectref.Ref) bool
	// isSynced reports whether the kind has been listed, or is unavailable and the operator can work without it.
	isSynced func() bool
	// fill puts the store's objects in a snapshot. The caller must hold the cache's lock.
	fill func(*snapshot.Snapshot)
	// read lists the kind from the API server straight into a snapshot, with no watch.
	read func(context.Context, *snapshot.Snapshot) error
}

func newCache(namespace string, onChange func()) *Cache {
	return &Cache{
		namespace:       namespace,
		onChange:        onChange,
		referenceCounts: map[reference]int{},
		defaultNames:    map[reference]bool{},
		pendingFetches:  map[*pendingFetch]bool{},
	}
}

// New makes a cache that calls onChange after each change. onChange must not block. The namespace is Berth's own.
func New(api client.WithWatch, namespace string, onChange func()) *Cache {
	c := newCache(namespace, onChange)
	c.api = api
	c.reader = api

	// These kinds are watched in the whole cluster.
	everywhere := client.ListOptions{}
	addKind(c, &berthv1.LoadBalancerClaimList{}, everywhere,
		func(s *snapshot.Snapshot) *[]*berthv1.LoadBalancerClaim { return &s.Claims })
	addKind(c, &berthv1.LoadBalancerClassList{}, everywhere,
		func(s *snapshot.Snapshot) *[]*berthv1.LoadBalancerClass { return &s.Classes })
	addKind(c, &berthv1.AddressPoolList{}, everywhere,
		func(s *snapshot.Snapshot) *[]*berthv1.AddressPool { return &s.Pools })
	c.balancers = addKind(c, &berthv1.LoadBalancerList{}, everywhere,
		func(s *snapshot.Snapshot) *[]*berthv1.LoadBalancer { return &s.LoadBalancers })
	addKind(c, &corev1.NamespaceList{}, everywhere,
		func(s *snapshot.Snapshot) *[]*corev1.Namespace { return &s.Namespaces })
	addKind(c, &corev1.NodeList{}, everywhere,
		func(s *snapshot.Snapshot) *[]*corev1.Node { return &s.Nodes })
	addKind(c, &networkingv1.IngressList{}, everywhere,
		func(s *snapshot.Snapshot) *[]*networkingv1.Ingress { return &s.Ingresses })
	addKind(c, &networkingv1.IngressClassList{}, everywhere,
		func(s *snapshot.Snapshot) *[]*networkingv1.IngressClass { return &s.IngressClasses })
	addKind(c, &corev1.ServiceList{}, everywhere,
		func(s *snapshot.Snapshot) *[]*corev1.Service { return &s.Services })
	addKind(c, &discoveryv1.EndpointSliceList{}, everywhere,
		func(s *snapshot.Snapshot) *[]*discoveryv1.EndpointSlice { return &s.EndpointSlices })
	// Helm releases and ServiceAccount tokens are the most common large Secrets, and Berth never needs either.
	usefulSecrets := client.ListOptions{
		FieldSelector: fields.ParseSelectorOrDie("type!=helm.sh/release.v1,type!=kubernetes.io/service-account-token"),
	}
	addOnDemandKind(c, &corev1.SecretList{}, usefulSecrets,
		func(s *snapshot.Snapshot) *[]*corev1.Secret { return &s.Secrets })
	addOnDemandKind(c, &corev1.ConfigMapList{}, everywhere,
		func(s *snapshot.Snapshot) *[]*corev1.ConfigMap { return &s.RouteConfigMaps })
	addKind(c, &networkingv1.ServiceCIDRList{}, everywhere,
		func(s *snapshot.Snapshot) *[]*networkingv1.ServiceCIDR { return &s.ServiceCIDRs })

	// These kinds are watched only in Berth's namespace.
	own := client.ListOptions{Namespace: namespace}
	addKind(c, &appsv1.DeploymentList{}, own,
		func(s *snapshot.Snapshot) *[]*appsv1.Deployment { return &s.Deployments })
	addKind(c, &policyv1.PodDisruptionBudgetList{}, own,
		func(s *snapshot.Snapshot) *[]*policyv1.PodDisruptionBudget { return &s.Budgets })
	addKind(c, &corev1.ConfigMapList{}, own,
		func(s *snapshot.Snapshot) *[]*corev1.ConfigMap { return &s.ConfigMaps })
	addKind(c, &corev1.LimitRangeList{}, own,
		func(s *snapshot.Snapshot) *[]*corev1.LimitRange { return &s.LimitRanges })
	addKind(c, &rbacv1.RoleList{}, own,
		func(s *snapshot.Snapshot) *[]*rbacv1.Role { return &s.Roles })
	addKind(c, &rbacv1.RoleBindingList{}, own,
		func(s *snapshot.Snapshot) *[]*rbacv1.RoleBinding { return &s.RoleBindings })

	// The pods of all namespaces are watched, because nothing else reliably shows which namespace an IP belongs to. A tenant may be able
	// to write EndpointSlices, a pod need not be in a Service, and some CNIs give pods IPs from the same subnet as other machines.
	//
	// Ended pods are left out, because they still show an IP that another pod may have by now.
	// Pods with no IP are left out too, because nothing limits how many pods a team leaves pending.
	withIP := client.ListOptions{
		FieldSelector: fields.ParseSelectorOrDie("status.phase!=Succeeded,status.phase!=Failed,status.podIP!="),
	}
	addKind(c, &corev1.PodList{}, withIP,
		func(s *snapshot.Snapshot) *[]*corev1.Pod { return &s.PodAddresses })
	c.pods = addKind(c, &corev1.PodList{}, own,
		func(s *snapshot.Snapshot) *[]*corev1.Pod { return &s.Pods })

	c.addQuotas()
	c.addGatewayAPI()
	return c
}

// Object is a pointer to a Kubernetes object of type T.
type Object[T any] interface {
	*T
	client.Object
}

// watchKind lists and watches one kind into a store until the context ends.
// It calls onResult with the error of each list or watch request, or with nil if the request succeeded.
func watchKind[T any, P Object[T]](
	ctx context.Context, s *store[T, P], emptyList client.ObjectList, scope client.ListOptions, onResult func(error),
) {
	newRequest := func(raw metav1.ListOptions) (client.ObjectList, *client.ListOptions) {
		options := scope
		options.Raw = &raw
		options.Limit = raw.Limit
		options.Continue = raw.Continue
		return emptyList.DeepCopyObject().(client.ObjectList), &options
	}
	reflector := cache.NewReflectorWithOptions(&cache.ListWatch{
		ListWithContextFunc: func(_ context.Context, raw metav1.ListOptions) (runtime.Object, error) {
			raw.ResourceVersion = "" // The API server may ignore the page size in a list that names a resource version.
			list, options := newRequest(raw)
			err := s.api.List(ctx, list, options)
			onResult(err)
			if err != nil && !isUnsupportedKind(list, err) {
				return nil, err
			}
			return s.reducePage(list)
		},
		WatchFuncWithContext: func(ctx context.Context, raw metav1.ListOptions) (watch.Interface, error) {
			list, options := newRequest(raw)
			watcher, err := s.api.Watch(ctx, list, options)
			onResult(err)
			// An unsupported kind gets an empty list, and then a watch that sends no events.
			// A streamed list must still fail, so that the reflector falls back to the plain list above.
			if isUnsupportedKind(list, err) && raw.SendInitialEvents == nil {
				return watch.NewFake(), nil
			}
			return watcher, err
		},
	}, P(new(T)), s, cache.ReflectorOptions{})
	reflector.WatchListPageSize = pageSize
	reflector.RunWithContext(ctx)
}

// addKind adds a kind to the cache, and returns its store. The parameter scope selects the objects to watch. The
// function field returns the field of a snapshot that gets those objects.
func addKind[T any, P Object[T]](
	c *Cache, emptyList client.ObjectList, scope client.ListOptions, field func(*snapshot.Snapshot) *[]P,
) *store[T, P] {
	s := newStore[T, P](c)
	var toleratedForbidden atomic.Bool
	c.kinds = append(c.kinds, kind{
		watch: func(ctx context.Context) {
			watchKind(ctx, s, emptyList, scope, func(err error) { toleratedForbidden.Store(isToleratedForbidden(emptyList, err)) })
		},
		isSynced: func() bool { return s.isListed() || toleratedForbidden.Load() },
		fill:     func(snap *snapshot.Snapshot) { s.shareWith(snap, field(snap)) },
		read: func(ctx context.Context, snap *snapshot.Snapshot) error {
			err := listInto(ctx, c, emptyList, scope, field(snap))
			if isToleratedForbidden(emptyList, err) || isUnsupportedKind(emptyList, err) {
				return nil
			}
			return err
		},
	})
	return s
}

// listInto lists objects from the API server, trims them, and appends them to a slice.
func listInto[P client.Object](ctx context.Context, c *Cache, emptyList client.ObjectList, scope client.ListOptions, into *[]P) error {
	listed := emptyList.DeepCopyObject().(client.ObjectList)
	if err := c.reader.List(ctx, listed, &scope); err != nil {
		return err
	}
	return meta.EachListItem(listed, func(object runtime.Object) error {
		*into = append(*into, object.(P))
		c.trim(object.(P))
		return nil
	})
}

// isUnsupportedKind reports whether a request failed because the cluster is too old to have the kind. Only ServiceCIDR may be missing.
func isUnsupportedKind(list client.ObjectList, err error) bool {
	_, optional := list.(*networkingv1.ServiceCIDRList)
	return optional && meta.IsNoMatchError(err)
}

// isToleratedForbidden reports whether a request was forbidden for a kind that the operator can work without.
// During an upgrade, the operator may not have the right to read these kinds yet.
func isToleratedForbidden(list client.ObjectList, err error) bool {
	switch list.(type) {
	case *rbacv1.RoleList, *rbacv1.RoleBindingList, *corev1.LimitRangeList:
		return apierrors.IsForbidden(err)
	}
	return false
}

// Read lists every kind once and returns a snapshot, for a program that needs no watch. The namespace is Berth's own.
// If it returns an error, the snapshot still has the kinds that could be read.
func Read(ctx context.Context, api client.WithWatch, namespace string) (*snapshot.Snapshot, error) {
	return New(api, namespace, nil).read(ctx)
}

// ReadGatewayAPI is like Read, but lists only the kinds of Gateway API.
func ReadGatewayAPI(ctx context.Context, api client.Reader) (gateway.Objects, error) {
	c := &Cache{reader: api}
	c.addGatewayAPI()
	snap, err := c.read(ctx)
	return snap.GatewayAPI, err
}

// read lists all kinds in parallel, and returns the error of the first kind that failed.
func (c *Cache) read(ctx context.Context) (*snapshot.Snapshot, error) {
	snap := &snapshot.Snapshot{}
	failures := make([]error, len(c.kinds))
	var lists sync.WaitGroup
	for i, each := range c.kinds {
		lists.Go(func() { failures[i] = each.read(ctx, snap) })
	}
	lists.Wait()
	return snap, cmp.Or(failures...)
}

// NewScheme returns a scheme with every kind that Berth reads or writes.
func NewScheme() *runtime.Scheme {
	scheme := runtime.NewScheme()
	utilruntime.Must(clientgoscheme.AddToScheme(scheme))
	utilruntime.Must(berthv1.AddToScheme(scheme))
	utilruntime.Must(gatewayv1.Install(scheme))
	return scheme
}

// Run watches all kinds until the context ends.
func (c *Cache) Run(ctx context.Context) {
	var watches sync.WaitGroup
	for _, each := range c.kinds {
		if each.runFetchers == nil {
			watches.Go(func() { each.watch(ctx) })
			continue
		}
		watches.Go(func() { each.runFetchers(ctx) })
		watches.Go(func() {
			// An on-demand kind is listed after all other kinds, when the references are known.
			// The list then keeps the referenced objects, and none of them needs a fetch of its own.
			isOrdinary := func(other kind) bool { return other.runFetchers == nil }
			if waitUntil(ctx, func() bool { return c.allSynced(isOrdinary) }) {
				each.watch(ctx)
			}
		})
	}
	watches.Go(func() { c.watchCRDs(ctx) })
	watches.Wait()
}

// WaitForSync waits until every kind is listed and the referenced objects are fetched. It returns false if the context ends first.
// Nothing may be planned or served from the cache before it has synced.
func (c *Cache) WaitForSync(ctx context.Context) bool {
	everyKind := func(kind) bool { return true }
	if !waitUntil(ctx, func() bool { return c.allSynced(everyKind) }) {
		return false
	}
	// Only the fetches that are pending now are waited for. Otherwise a stream of new references could delay the sync for ever.
	c.mu.Lock()
	first := c.takeSnapshot()
	c.waiting = first
	c.mu.Unlock()
	return waitUntil(ctx, func() bool {
		c.mu.Lock()
		defer c.mu.Unlock()
		return first.isComplete()
	})
}

// allSynced reports whether every kind that the filter selects has synced.
func (c *Cache) allSynced(filter func(kind) bool) bool {
	return !slices.ContainsFunc(c.kinds, func(each kind) bool { return filter(each) && !each.isSynced() })
}

// waitUntil polls until the condition is true. It returns false if the context ends first.
func waitUntil(ctx context.Context, condition func() bool) bool {
	err := wait.PollUntilContextCancel(ctx, 25*time.Millisecond, true, func(context.Context) (bool, error) {
		return condition(), nil
	})
	return err == nil
}

// Pod returns a pod of Berth's namespace as the cache has it now, or nil. The caller must not change the pod.
func (c *Cache) Pod(namespace, name string) *corev1.Pod {
	return c.pods.find(types.NamespacedName{Namespace: namespace, Name: name})
}
