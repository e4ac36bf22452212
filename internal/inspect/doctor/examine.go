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

// DefaultTimeout leaves a second of ten for starting and printing.
const DefaultTimeout = 9 * time.Second

// Options may all be left out.
type Options struct {
	// BerthNamespace is berth-system unless set.
	BerthNamespace string
	// DNSServer takes the place of the system's resolver.
	DNSServer netip.AddrPort
	// Skip names checks to leave out.
	Skip []string
	// Pools are planned, and are checked like those that exist.
	Pools   []Span
	Timeout time.Duration
}

// Examine reads and probes a cluster, and writes nothing. An error means that it could not be read.
func Examine(ctx context.Context, config *rest.Config, options Options) (Report, error) {
	timeout := cmp.Or(options.Timeout, DefaultTimeout)
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	config = rest.CopyConfig(config)
	config.QPS = -1
	prober, err := probe.New(config)
	if err != nil {
		return Report{}, err
	}
	config.Timeout = timeout // Discovery takes no context.
	api, err := client.NewWithWatch(config, client.Options{Scheme: cache.NewScheme()})
	if err != nil {
		return Report{}, err
	}
	e, report := &evidence{namespace: cmp.Or(options.BerthNamespace, "berth-system"), live: true, planned: options.Pools}, &Report{}
	if err := e.read(ctx, api, report); err != nil {
		return Report{}, err
	}
	if !e.installed {
		e.lookAtThisMachine(report)
	}
	e.sendProbes(ctx, prober, options, report)
	e.judge(report)
	return report.finished(options.Skip), nil
}

// reader goes without the kinds that are absent, or that the doctor can spare, and takes from nodes what the mirror drops.
type reader struct {
	client.WithWatch
	mutex    sync.Mutex
	evidence *evidence
	report   *Report

	secretsHidden bool
}

func (r *reader) List(ctx context.Context, list client.ObjectList, options ...client.ListOption) error {
	err := r.WithWatch.List(ctx, list, options...)
	r.mutex.Lock()
	defer r.mutex.Unlock()
	switch typed := list.(type) {
	case *corev1.NodeList:
		for _, node := range typed.Items {
			r.evidence.annotations[node.Name] = node.Annotations
		}
	case *corev1.SecretList:
		if apierrors.IsForbidden(err) {
			r.secretsHidden = true
			r.report.omit("certificates in Secrets: %v", err)
			return nil
		}
	case *networkingv1.NetworkPolicyList:
		if apierrors.IsForbidden(err) {
			r.report.omit("NetworkPolicies: %v", err)
			return nil
		}
	}
	if meta.IsNoMatchError(err) {
		return nil
	}
	return err
}

func (e *evidence) read(ctx context.Context, api client.WithWatch, report *Report) error {
	var (
		lists                                        sync.WaitGroup
		allPods                                      corev1.PodList
		policies                                     networkingv1.NetworkPolicyList
		kubeProxy                                    corev1.ConfigMap
		worldErr, podsErr, policiesErr, kubeProxyErr error
	)
	// One discovery first, so that an API server that is down is waited for once.
	if _, err := api.RESTMapper().RESTMapping(corev1.SchemeGroupVersion.WithKind("Node").GroupKind(), "v1"); err != nil {
		return err
	}
	e.annotations = map[string]map[string]string{}
	lenient := &reader{WithWatch: api, evidence: e, report: report}
	lists.Go(func() { e.World, worldErr = cache.Read(ctx, lenient, e.namespace) })
	// From the API server's cache, since a large cluster has many.
	lists.Go(func() {
		podsErr = api.List(ctx, &allPods, &client.ListOptions{Raw: &metav1.ListOptions{ResourceVersion: "0"}})
	})
	lists.Go(func() { policiesErr = lenient.List(ctx, &policies) })
	lists.Go(func() {
		kubeProxyErr = client.IgnoreNotFound(api.Get(ctx, client.ObjectKey{Namespace: metav1.NamespaceSystem, Name: "kube-proxy"}, &kubeProxy))
	})
	var unreadMonitors Report
	lists.Go(func() { e.monitors = readMonitors(ctx, api, &unreadMonitors) })
	lists.Wait()
	report.NotChecked = append(report.NotChecked, unreadMonitors.NotChecked...)
	if err := cmp.Or(worldErr, podsErr, policiesErr); err != nil {
		return err
	}
	if err := cmp.Or(kubeProxyErr, yaml.Unmarshal([]byte(kubeProxy.Data["config.conf"]), &e.kubeProxy)); err != nil {
		report.omit("kube-proxy's ConfigMap: %v", err)
	}
	for i := range allPods.Items {
		e.allPods = append(e.allPods, &allPods.Items[i])
	}
	e.policies, e.SecretsHidden = policies.Items, lenient.secretsHidden
	e.derive(time.Now())
	return nil
}

// derive works out what follows from the objects.
func (e *evidence) derive(now time.Time) {
	e.now, e.records = now, nodes.Read(e.ConfigMaps)
	e.installed = e.operator() != nil || len(e.Claims)+len(e.LoadBalancers) > 0
	e.Resolution = resolve.Cluster(e.World, e.namespace, nil, now)
	e.backends = e.findBackends()
}

// lookAtThisMachine stands in for a speaker, if the machine is one of the nodes.
func (e *evidence) lookAtThisMachine(report *Report) {
	links, _ := net.Interfaces() // Without them it is taken for no node, and the report says so.
	record := nodes.Record{Reporting: true}
	for _, link := range links {
		each := speakerapi.Interface{Name: link.Name}
		addresses, _ := link.Addrs()
		for _, address := range addresses {
			if prefix, err := netip.ParsePrefix(address.String()); err == nil && prefix.Addr().IsGlobalUnicast() {
				each.Prefixes = append(each.Prefixes, prefix)
			}
		}
		record.Interfaces = append(record.Interfaces, each)
	}
	name, _ := os.Hostname()
	boot, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	for _, node := range e.Nodes {
		// The name and the boot still tell a node whose address has changed.
		same := strings.EqualFold(node.Name, name) && len(boot) > 0 && node.Status.NodeInfo.BootID == strings.TrimSpace(string(boot))
		if !same && !slices.ContainsFunc(internalIPs(node), record.Has) {
			continue
		}
		var err error
		if record.Host, err = host.Look(); err != nil {
			report.omit("this machine's routes: %v", err)
		}
		e.records[node.Name] = record
		return
	}
}
