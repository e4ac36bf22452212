package cli

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth-lb/berth/internal/cli/migrate"
	"github.com/berth-lb/berth/internal/cluster/cache"
	"github.com/berth-lb/berth/internal/control/resolve"
	"github.com/berth-lb/berth/internal/control/snapshot"
	"github.com/berth-lb/berth/internal/control/translate/ingress"
)

// This file reads the input of `berth migrate`. "The controller" is the ingress-nginx controller that Berth is to
// replace.

// missingKindsClient is a client for a cluster that may not have Berth's CRDs yet. Listing an unknown kind gives
// an empty list.
type missingKindsClient struct{ client.WithWatch }

func (c missingKindsClient) List(ctx context.Context, list client.ObjectList, options ...client.ListOption) error {
	if err := c.WithWatch.List(ctx, list, options...); !meta.IsNoMatchError(err) {
		return err
	}
	return nil
}

// assessMigration reads the cluster or the files, finds the ingress-nginx controller, and returns the report on
// replacing it.
func assessMigration(command *cobra.Command, objectSource *source, options migrate.Options) (report migrate.Report, err error) {
	var pods []*corev1.Pod
	var api client.Client // It stays nil if the objects come from files.
	objectSource.readSnapshot = func(ctx context.Context, cluster client.WithWatch, namespace string) (*snapshot.Snapshot, error) {
		api = cluster
		objects, err := cache.Read(ctx, missingKindsClient{cluster}, namespace)
		if err == nil {
			pods, err = listControllerPods(ctx, cluster)
		}
		return objects, err
	}
	read, err := objectSource.read(command)
	if err != nil {
		return report, err
	}
	in := migrate.Input{Plan: read.Input, Pods: pods, Routes: ingress.Input{
		Ingresses:      read.Ingresses,
		Services:       read.Services,
		EndpointSlices: read.EndpointSlices,
		Secrets:        read.Secrets,
		ConfigMaps:     read.RouteConfigMaps,
		Network:        resolve.ReadNetwork(read.Snapshot, objectSource.berthNamespace),
	}}
	in.Routes.Limits.Namespaces = resolve.RouteLimits(read.Namespaces)
	options.BerthNamespace = objectSource.berthNamespace
	// Files are assessed by the rules of a cluster, and not by those of `berth run`.
	in.Plan.Standalone = false
	in.Plan.Services = resolve.UsersServices(read.Services, objectSource.berthNamespace)
	controller, err := migrate.Find(in, options)
	if err != nil {
		return report, failure{err}
	}
	configMaps := read.RouteConfigMaps
	if api != nil {
		configMaps, err = readControllerConfigMaps(command.Context(), api, controller)
		if err != nil {
			return report, failure{objectSource.withRemedy(err, "this command reads the controller's settings, so run it as an admin")}
		}
	}
	// A ConfigMap that the user named must exist. Otherwise a mistyped name would hide the controller's access
	// settings.
	for _, flag := range []string{migrate.ArgConfigMap, migrate.ArgTCP, migrate.ArgUDP} {
		name := options.Arguments[flag]
		hasName := func(each *corev1.ConfigMap) bool { return each.Namespace+"/"+each.Name == name }
		if name != "" && !slices.ContainsFunc(configMaps, hasName) {
			return report, failure{
				fmt.Errorf("there is no ConfigMap %s, or it is malformed; correct --%s, or check the file with berth validate", name, flag),
			}
		}
	}
	return migrate.Assess(in, controller, configMaps, options), nil
}

// listControllerPods returns the pods that run ingress-nginx. It lists the cluster's pods page by page to save
// memory.
func listControllerPods(ctx context.Context, api client.Client) ([]*corev1.Pod, error) {
	var pods []*corev1.Pod
	for next := ""; ; {
		var page corev1.PodList
		if err := api.List(ctx, &page, client.Limit(500), client.Continue(next)); err != nil {
			return nil, err
		}
		for i := range page.Items {
			if migrate.IsController(&page.Items[i]) {
				pods = append(pods, page.Items[i].DeepCopy())
			}
		}
		next = page.Continue
		if next == "" {
			return pods, nil
		}
	}
}

// readControllerConfigMaps reads the controller's ConfigMaps from the API server, and skips any that do not exist.
// The snapshot's copies will not do, because the cache empties a ConfigMap that has a multi-line value such as a
// snippet.
func readControllerConfigMaps(ctx context.Context, api client.Client, controller *migrate.Controller) ([]*corev1.ConfigMap, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	var configMaps []*corev1.ConfigMap
	for _, name := range controller.ConfigMaps() {
		configMap := &corev1.ConfigMap{}
		if err := api.Get(ctx, name, configMap); err == nil {
			configMaps = append(configMaps, configMap)
		} else if client.IgnoreNotFound(err) != nil {
			return nil, err
		}
	}
	return configMaps, nil
}
