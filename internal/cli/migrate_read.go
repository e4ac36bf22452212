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

// beforeBerth takes a kind that the cluster lacks for one with no objects.
type beforeBerth struct{ client.WithWatch }

func (b beforeBerth) List(ctx context.Context, list client.ObjectList, options ...client.ListOption) error {
	if err := b.WithWatch.List(ctx, list, options...); !meta.IsNoMatchError(err) {
		return err
	}
	return nil
}

func assess(command *cobra.Command, from *source, options migrate.Options) (report migrate.Report, err error) {
	var pods []*corev1.Pod
	var api client.Client
	from.world = func(ctx context.Context, cluster client.WithWatch, namespace string) (*snapshot.World, error) {
		api = cluster
		world, err := cache.Read(ctx, beforeBerth{cluster}, namespace)
		if err == nil {
			pods, err = controllerPods(ctx, cluster)
		}
		return world, err
	}
	read, err := from.read(command)
	if err != nil {
		return report, err
	}
	in := migrate.Input{Plan: read.Input, Pods: pods, Routes: ingress.Input{
		Ingresses: read.Ingresses, Services: read.Services, EndpointSlices: read.EndpointSlices, Secrets: read.Secrets, ConfigMaps: read.HeaderMaps,
		Network: resolve.Network(read.World, from.berthNamespace),
	}}
	in.Routes.Limits.Namespaces = resolve.RouteLimits(read.Namespaces)
	options.BerthNamespace = from.berthNamespace
	// Files are judged as the cluster that they are meant for.
	in.Plan.Standalone, in.Plan.Services = false, resolve.UsersServices(read.Services, from.berthNamespace)
	controller, err := migrate.Find(in, options)
	if err != nil {
		return report, failure{err}
	}
	configMaps := read.HeaderMaps
	if api != nil {
		if configMaps, err = wholeConfigMaps(command.Context(), api, controller); err != nil {
			return report, failure{from.explain(err, "this reads the controller's settings, so run it as an admin")}
		}
	}
	// A mistyped name would hide the settings that guard access.
	for _, flag := range []string{migrate.ArgConfigMap, migrate.ArgTCP, migrate.ArgUDP} {
		if name := options.Arguments[flag]; name != "" && !slices.ContainsFunc(configMaps, func(each *corev1.ConfigMap) bool { return each.Namespace+"/"+each.Name == name }) {
			return report, failure{fmt.Errorf("there is no ConfigMap %s, or it is malformed; correct --%s, or check the file with berth validate", name, flag)}
		}
	}
	return migrate.Assess(in, controller, configMaps, options), nil
}

// controllerPods reads by pages, since it keeps a few of what may be very many.
func controllerPods(ctx context.Context, api client.Client) ([]*corev1.Pod, error) {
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
		if next = page.Continue; next == "" {
			return pods, nil
		}
	}
}

// wholeConfigMaps asks again, since the mirror empties one that has a value of several lines, such as a snippet.
func wholeConfigMaps(ctx context.Context, api client.Client, controller *migrate.Controller) ([]*corev1.ConfigMap, error) {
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
