package doctor

import (
	"cmp"
	"context"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"go.yaml.in/yaml/v3"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth-lb/berth/internal/cluster/cache"
	"github.com/berth-lb/berth/internal/cluster/probe"
	"github.com/berth-lb/berth/internal/control/nodes"
	"github.com/berth-lb/berth/internal/control/resolve"
	"github.com/berth-lb/berth/internal/feed/speakerapi"
	"github.com/berth-lb/berth/internal/speaker/host"
)

// DefaultTimeout keeps `berth doctor` under ten seconds, with one second left for starting and printing.
const DefaultTimeout = 9 * time.Second

// Options configure Examine. Every field is optional.
type Options struct {
	// BerthNamespace defaults to berth-system.
	BerthNamespace string
	// DNSServer is asked instead of the system's resolver.
	DNSServer netip.AddrPort
	// Skip names the checks to leave out.
	Skip []string
	// Pools are the ranges of pools that do not exist yet. They are checked like existing pools.
	Pools []AddressRange
	// Timeout limits reading and probing together. It defaults to DefaultTimeout.
	Timeout time.Duration
}

// Examine reads a cluster, probes it, and runs every check. It writes nothing.
// It returns an error only if the cluster could not be read.
func Examine(ctx context.Context, config *rest.Config, options Options) (Report, error) {
	timeout := cmp.Or(options.Timeout, DefaultTimeout)
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	config = rest.CopyConfig(config)
	config.QPS = -1 // The probes all run at once, so the client must not throttle them.
	prober, err := probe.New(config)
	if err != nil {
		return Report{}, err
	}
	config.Timeout = timeout // API discovery takes no context, so it needs a timeout of its own.
	api, err := client.NewWithWatch(config, client.Options{Scheme: cache.NewScheme()})
	if err != nil {
		return Report{}, err
	}
	e := &examination{namespace: cmp.Or(options.BerthNamespace, "berth-system"), isCluster: true, plannedPools: options.Pools}
	report := &Report{}
	if err := e.read(ctx, api, report); err != nil {
		return Report{}, err
	}
	if !e.isInstalled {
		e.recordLocalNode(report)
	}
	var trafficErr error
	var reading sync.WaitGroup
	if len(e.Routes.Tables) > 0 && !slices.Contains(options.Skip, RequestsFailing) {
		reading.Go(func() { e.traffic, trafficErr = prober.Traffic(ctx, e.Snapshot, e.namespace) })
	}
	e.sendProbes(ctx, prober, options, report)
	reading.Wait()
	if trafficErr != nil {
		report.addNotChecked("the routes' traffic: %v", trafficErr)
	}
	e.runChecks(report)
	return report.finalize(options.Skip), nil
}

// lenientClient is a client whose List returns no error for a kind that is not installed,
// or for Secrets and NetworkPolicies that the user may not list. It also saves the nodes' annotations, which the cache drops.
type lenientClient struct {
	client.WithWatch

	// mutex protects the fields below, because the kinds are listed in parallel.
	mutex           sync.Mutex
	report          *Report
	nodeAnnotations map[string]map[string]string
	secretsHidden   bool
}

func (c *lenientClient) List(ctx context.Context, list client.ObjectList, options ...client.ListOption) error {
	err := c.WithWatch.List(ctx, list, options...)
	c.mutex.Lock()
	defer c.mutex.Unlock()
	switch typed := list.(type) {
	case *corev1.NodeList:
		for _, node := range typed.Items {
			c.nodeAnnotations[node.Name] = node.Annotations
		}
	case *corev1.SecretList:
		if apierrors.IsForbidden(err) {
			c.secretsHidden = true
			c.report.addNotChecked("certificates in Secrets: %v", err)
			return nil
		}
	case *networkingv1.NetworkPolicyList:
		if apierrors.IsForbidden(err) {
			c.report.addNotChecked("NetworkPolicies: %v", err)
			return nil
		}
	}
	if meta.IsNoMatchError(err) {
		return nil
	}
	return err
}

// read fills the examination with the cluster's objects, and with the plan and the backends that follow from them.
func (e *examination) read(ctx context.Context, api client.WithWatch, report *Report) error {
	// Discovery runs once before the parallel lists. Otherwise each list would wait in turn for an API server that is down.
	if _, err := api.RESTMapper().RESTMapping(corev1.SchemeGroupVersion.WithKind("Node").GroupKind(), "v1"); err != nil {
		return err
	}
	var (
		lists         sync.WaitGroup
		allPods       corev1.PodList
		policies      networkingv1.NetworkPolicyList
		kubeProxy     corev1.ConfigMap
		monitorReport Report

		snapshotErr, podsErr, policiesErr, kubeProxyErr error
	)
	lenient := &lenientClient{WithWatch: api, report: report, nodeAnnotations: map[string]map[string]string{}}
	lists.Go(func() { e.Snapshot, snapshotErr = cache.Read(ctx, lenient, e.namespace) })
	lists.Go(func() {
		// A large cluster has many pods. Resource version 0 lets the API server answer from its cache.
		podsErr = api.List(ctx, &allPods, &client.ListOptions{Raw: &metav1.ListOptions{ResourceVersion: "0"}})
	})
	lists.Go(func() { policiesErr = lenient.List(ctx, &policies) })
	lists.Go(func() {
		key := client.ObjectKey{Namespace: metav1.NamespaceSystem, Name: "kube-proxy"}
		kubeProxyErr = client.IgnoreNotFound(api.Get(ctx, key, &kubeProxy))
	})
	lists.Go(func() { e.monitors = readMonitors(ctx, api, &monitorReport) })
	lists.Wait()

	report.NotChecked = append(report.NotChecked, monitorReport.NotChecked...)
	if err := cmp.Or(snapshotErr, podsErr, policiesErr); err != nil {
		return err
	}
	parseErr := yaml.Unmarshal([]byte(kubeProxy.Data["config.conf"]), &e.kubeProxy)
	if err := cmp.Or(kubeProxyErr, parseErr); err != nil {
		report.addNotChecked("kube-proxy's ConfigMap: %v", err)
	}
	for i := range allPods.Items {
		e.allPods = append(e.allPods, &allPods.Items[i])
	}
	e.policies = policies.Items
	e.nodeAnnotations = lenient.nodeAnnotations
	e.SecretsHidden = lenient.secretsHidden

	e.now = time.Now()
	e.nodeRecords = nodes.Read(e.ConfigMaps)
	e.isInstalled = e.operator() != nil || len(e.Claims)+len(e.LoadBalancers) > 0
	e.Resolution = resolve.Cluster(e.Snapshot, e.namespace, nil, e.now)
	e.backends = e.findBackends()
	return nil
}

// recordLocalNode makes a node record from this machine's own network, if this machine is one of the nodes.
// Before Berth is installed, there is no speaker to supply that record.
func (e *examination) recordLocalNode(report *Report) {
	record := nodes.Record{Reporting: true, Interfaces: localInterfaces()}
	hostname, _ := os.Hostname()
	bootID, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	for _, node := range e.Nodes {
		// The host name and the boot ID identify the node even after its address has changed.
		isSameBoot := len(bootID) > 0 && node.Status.NodeInfo.BootID == strings.TrimSpace(string(bootID))
		isSameMachine := isSameBoot && strings.EqualFold(node.Name, hostname)
		if !isSameMachine && !slices.ContainsFunc(internalIPs(node), record.HasAddress) {
			continue
		}
		var err error
		record.Host, err = host.Read()
		if err != nil {
			report.addNotChecked("this machine's routes: %v", err)
		}
		e.nodeRecords[node.Name] = record
		return
	}
}

// localInterfaces lists this machine's interfaces with their global unicast addresses.
// It ignores errors. If no node then matches this machine, the report lists the nodes' networks as not checked.
func localInterfaces() (interfaces []speakerapi.Interface) {
	links, _ := net.Interfaces()
	for _, link := range links {
		each := speakerapi.Interface{Name: link.Name}
		addresses, _ := link.Addrs()
		for _, address := range addresses {
			if prefix, err := netip.ParsePrefix(address.String()); err == nil && prefix.Addr().IsGlobalUnicast() {
				each.Prefixes = append(each.Prefixes, prefix)
			}
		}
		interfaces = append(interfaces, each)
	}
	return interfaces
}
