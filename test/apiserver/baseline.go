package apiserver

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// baseline is every object that a server had before its first test.
type baseline struct {
	clientset *kubernetes.Clientset
	metadata  metadata.Interface
	objects   map[types.UID]storedObject
}

type storedObject struct {
	resource schema.GroupVersionResource
	metav1.ObjectMeta
}

func (o storedObject) String() string {
	return fmt.Sprintf("%s %s/%s", o.resource.Resource, o.Namespace, o.Name)
}

// outlivesDeletion is true for the kinds that the API server goes on serving or enforcing for a while after they are deleted.
func (o storedObject) outlivesDeletion() bool {
	return slices.Contains([]string{"apiextensions.k8s.io", "admissionregistration.k8s.io"}, o.resource.Group) ||
		slices.Contains([]string{"limitranges", "resourcequotas", "servicecidrs"}, o.resource.Resource)
}

func recordBaseline(ctx context.Context, admin *rest.Config) (*baseline, error) {
	config := rest.CopyConfig(admin)
	// Listing every kind includes the deprecated ones.
	config.WarningHandlerWithContext = rest.NoWarnings{}
	clientset, err := kubernetes.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	metadataClient, err := metadata.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	b := &baseline{clientset: clientset, metadata: metadataClient}
	b.objects, err = b.listAll(ctx)
	return b, err
}

func (b *baseline) listAll(ctx context.Context) (map[types.UID]storedObject, error) {
	served, err := b.clientset.ServerPreferredResources()
	if err != nil {
		return nil, err
	}
	deletable := discovery.FilteredBy(discovery.SupportsAllVerbs{Verbs: []string{"list", "delete"}}, served)
	resources, err := discovery.GroupVersionResources(deletable)
	if err != nil {
		return nil, err
	}
	objects := map[types.UID]storedObject{}
	for resource := range resources {
		list, err := b.metadata.Resource(resource).List(ctx, metav1.ListOptions{})
		if err != nil {
			return nil, fmt.Errorf("listing %s: %w", resource.Resource, err)
		}
		for _, item := range list.Items {
			// The API server keeps renewing a Lease of its own.
			if resource.Resource != "leases" || item.Namespace != metav1.NamespaceSystem {
				objects[item.UID] = storedObject{resource, item.ObjectMeta}
			}
		}
	}
	return objects, nil
}

// restore deletes the objects that were added. It succeeds only once a list of every kind shows exactly the baseline.
func (b *baseline) restore() error {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	for {
		added, err := b.added(ctx)
		if err != nil || len(added) == 0 {
			return err
		}
		for _, object := range added {
			err := b.remove(ctx, object)
			if client.IgnoreNotFound(err) != nil {
				return fmt.Errorf("deleting %s: %w", object, err)
			}
		}
	}
}

// added lists the objects that are not in the baseline. It fails if deleting them would not bring the baseline back.
func (b *baseline) added(ctx context.Context) ([]storedObject, error) {
	now, err := b.listAll(ctx)
	if err != nil {
		return nil, err
	}
	for uid, before := range b.objects {
		if now[uid].ResourceVersion != before.ResourceVersion {
			return nil, fmt.Errorf("%s was changed or deleted", before)
		}
		delete(now, uid)
	}
	var contents, namespaces []storedObject
	for _, object := range now {
		switch {
		case object.outlivesDeletion():
			return nil, fmt.Errorf("%s was added, and could still have an effect after its deletion", object)
		case object.resource.Resource == "namespaces":
			namespaces = append(namespaces, object)
		default:
			contents = append(contents, object)
		}
	}
	// Namespaces come last, since a finalizer cannot be removed from an object whose namespace is gone.
	return append(contents, namespaces...), nil
}

// remove also does the work of the kubelet and the controllers that would otherwise finish a deletion.
func (b *baseline) remove(ctx context.Context, object storedObject) error {
	api := b.metadata.Resource(object.resource).Namespace(object.Namespace)
	if len(object.Finalizers) > 0 {
		_, err := api.Patch(ctx, object.Name, types.MergePatchType, []byte(`{"metadata":{"finalizers":null}}`), metav1.PatchOptions{})
		if err != nil {
			return err
		}
	}
	atOnce := metav1.DeleteOptions{GracePeriodSeconds: new(int64(0)), PropagationPolicy: new(metav1.DeletePropagationBackground)}
	err := api.Delete(ctx, object.Name, atOnce)
	if err != nil || object.resource.Resource != "namespaces" {
		return err
	}
	namespaces := b.clientset.CoreV1().Namespaces()
	namespace, err := namespaces.Get(ctx, object.Name, metav1.GetOptions{})
	if err != nil {
		return err
	}
	namespace.Spec = corev1.NamespaceSpec{}
	_, err = namespaces.Finalize(ctx, namespace, metav1.UpdateOptions{})
	return err
}
