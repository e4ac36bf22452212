// Command berth-operator creates and deletes load balancers in a Kubernetes cluster, and sends speakers and proxies their configuration.
// This file only parses the flags and opens the ports. Package internal/operator does the work.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"net"
	"os"
	"os/signal"
	"runtime/debug"
	"strconv"
	"syscall"

	"github.com/go-logr/logr"
	"golang.org/x/sync/errgroup"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/client/config"
	controllerlog "sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/berth-lb/berth/internal/base/version"
	"github.com/berth-lb/berth/internal/feed"
	"github.com/berth-lb/berth/internal/inspect/team"
	"github.com/berth-lb/berth/internal/operator"
)

func main() {
	var options operator.Options
	var level slog.LevelVar
	proxies := &options.Proxies
	flag.StringVar(&proxies.Namespace, "namespace", "berth-system", "Berth's namespace, where proxies run")
	flag.StringVar(&proxies.Image, "proxy-image", "localhost/berth:"+version.Release, "the proxies' image")
	flag.StringVar(&proxies.Registry, "registry", "",
		"the registry prefix of the nginx and Traefik images (default: the prefix of --proxy-image)")
	flag.StringVar((*string)(&proxies.ImagePullPolicy), "proxy-image-pull-policy", "IfNotPresent", "the proxies' imagePullPolicy")
	flag.StringVar(&proxies.PriorityClass, "proxy-priority-class", "", "the proxies' priorityClassName")
	flag.Func("image-pull-secret", "a pull secret for the proxies' image; may be repeated", func(name string) error {
		proxies.ImagePullSecrets = append(proxies.ImagePullSecrets, name)
		return nil
	})
	flag.BoolVar(&proxies.GatewayAliases, "gateway-aliases", true, "give each Gateway a Service in its namespace")
	flag.StringVar(&proxies.ClusterDomain, "cluster-domain", "cluster.local",
		"the cluster's DNS domain, used in the Services of --gateway-aliases")
	flag.BoolVar(&options.CreateDefaultClass, "create-default-class", true,
		"create the classes builtin, nginx and traefik if there is no default class")
	flag.StringVar(&options.ClusterID, "cluster-id", "",
		"an ID that distinguishes this cluster from others on the LAN (default: a random ID, kept in the Secret berth-feed)")
	flag.StringVar(&options.Name, "name", os.Getenv("POD_NAME"), "the name of this replica's pod")
	memoryLimit := flag.Int64("memory-limit", 0,
		"the container's memory limit in bytes; unless GOMEMLIMIT is set, the garbage collector aims to use at most 70% of it")
	flag.TextVar(&level, "log-level", &slog.LevelVar{}, "debug, info, warn or error")
	flag.Parse()
	if *memoryLimit > 0 && os.Getenv("GOMEMLIMIT") == "" {
		debug.SetMemoryLimit(*memoryLimit / 10 * 7) // The other 30% is for the program's code and the kernel's socket buffers.
	}

	options.Logger = slog.New(slog.NewJSONHandler(os.Stderr, &slog.HandlerOptions{Level: &level}))
	controllerlog.SetLogger(logr.FromSlogHandler(options.Logger.Handler()))
	klog.SetSlogLogger(options.Logger)
	if err := run(options); err != nil {
		options.Logger.Error("the operator stopped", "error", err)
		os.Exit(1)
	}
}

// run runs the replica, and its ports for metrics, health and teams, until the process is told to stop or a port fails.
func run(options operator.Options) error {
	if options.Name == "" {
		return errors.New("the operator does not know its pod's name; set --name or POD_NAME")
	}
	options.Logger.Info("starting", "version", version.Release)
	restConfig, err := config.GetConfig()
	if err != nil {
		return fmt.Errorf("find the cluster's API server: %w", err)
	}
	options.FeedListener, err = net.Listen("tcp", ":"+strconv.Itoa(feed.Port))
	if err != nil {
		return fmt.Errorf("open the feed's port: %w", err)
	}
	replica, err := operator.New(restConfig, options)
	if err != nil {
		return err
	}
	core, err := corev1client.NewForConfig(restConfig)
	if err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, os.Interrupt)
	defer stop()
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return operator.Serve(ctx, ":8080", replica.MetricsHandler(), nil) })
	group.Go(func() error { return operator.Serve(ctx, ":8081", replica.HealthHandler(), nil) })
	teams := team.Handler(replica, core.Pods(options.Proxies.Namespace))
	group.Go(func() error { return operator.Serve(ctx, ":"+strconv.Itoa(team.Port), teams, replica.ServerTLS()) })
	group.Go(func() error {
		replica.Run(ctx)
		return nil
	})
	return group.Wait()
}
