// Package probe tries the paths to a cluster's own nodes and pods, through its API server.
package probe

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"

	"github.com/berth-lb/berth/internal/feed/adminauth"
	"github.com/berth-lb/berth/internal/feed/reachapi"
	"github.com/berth-lb/berth/internal/routing"
)

// hopTimeout bounds each hop from the API server.
const hopTimeout = 3 * time.Second

// ErrNotTried wraps the error of a probe that says nothing of the network, as when the user may not send it.
var ErrNotTried = errors.New("not tried")

// Prober is safe for concurrent use.
type Prober struct {
	api rest.Interface

	readToken sync.Once
	token     string
	tokenErr  error
}

// New makes a prober, and sends nothing.
func New(config *rest.Config) (*Prober, error) {
	core, err := corev1client.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	return &Prober{api: core.RESTClient()}, nil
}

// Kubelet returns nil if the API server reaches a node's kubelet, at the address that the node registers.
func (p *Prober) Kubelet(ctx context.Context, node string) error {
	_, err := send(ctx, p.api.Get().Resource("nodes").Name(node).SubResource("proxy").Suffix("healthz"), hopTimeout)
	return reached(err)
}

// Pod returns nil if the API server gets any answer from a pod's port. The path must be one of the pod's own probes, so that asking does no harm.
func (p *Prober) Pod(ctx context.Context, pod *corev1.Pod, port int32, path string) error {
	_, err := send(ctx, p.toPod(pod, port).Suffix(path), hopTimeout)
	return reached(err)
}

// DiscardPort is one that pods leave closed, and that by its standard ignores what it is sent.
const DiscardPort = 9

// Knock is Pod for a pod with no probe of its own. A refusal proves the way there and back as well as an answer does.
func (p *Prober) Knock(ctx context.Context, pod *corev1.Pod) error {
	err := p.Pod(ctx, pod, DiscardPort, "")
	if err != nil && !errors.Is(err, ErrNotTried) && wasTurnedAway(err) {
		return nil
	}
	return err
}

// Describe puts an outcome into words.
func Describe(outcome reachapi.Outcome) string {
	switch outcome {
	case reachapi.Silent:
		return "no answer"
	case reachapi.NoRoute:
		return "no route to it"
	case reachapi.Refused:
		return "connection refused"
	default:
		return strings.ToLower(string(outcome))
	}
}

// Reach has a proxy connect to endpoints of its route table over TCP. An error is about the hop from the API server to the proxy.
func (p *Prober) Reach(ctx context.Context, proxy *corev1.Pod, endpoints []netip.AddrPort) (map[netip.AddrPort]reachapi.Outcome, error) {
	all := map[netip.AddrPort]reachapi.Outcome{}
	token, tokenErr := p.metricsToken(ctx, proxy.Namespace)
	for some := range slices.Chunk(endpoints, reachapi.MaxEndpoints) {
		request := p.toPod(proxy, adminPort(proxy)).Suffix(reachapi.Path).SetHeader(adminauth.Header, token)
		for _, endpoint := range some {
			request.Param(reachapi.Parameter, endpoint.String())
		}
		body, err := send(ctx, request, hopTimeout+reachapi.Timeout)
		if failure := reached(err); failure != nil {
			return all, failure
		}
		if apierrors.IsUnauthorized(err) {
			cause := cmp.Or(tokenErr, errors.New("it refused the token; check that it is connected to the operator"))
			return all, fmt.Errorf("%w: proxy %s needs the token in the Secret %s: %w", ErrNotTried, proxy.Name, adminauth.SecretName, cause)
		}
		var outcomes []reachapi.Outcome
		if err != nil || json.Unmarshal(body, &outcomes) != nil || len(outcomes) != len(some) {
			return all, fmt.Errorf("%w: proxy %s does not take the question; upgrade Berth", ErrNotTried, proxy.Name)
		}
		for i, endpoint := range some {
			all[endpoint] = outcomes[i]
		}
	}
	return all, nil
}

// metricsToken reads the token once. A failure matters only if a proxy then asks for the token: those of older releases do not.
func (p *Prober) metricsToken(ctx context.Context, namespace string) (string, error) {
	p.readToken.Do(func() {
		ctx, cancel := context.WithTimeout(ctx, hopTimeout)
		defer cancel()
		var stored corev1.Secret
		p.tokenErr = p.api.Get().Namespace(namespace).Resource("secrets").Name(adminauth.SecretName).Do(ctx).Into(&stored)
		p.token = string(stored.Data[adminauth.SecretKey])
	})
	return p.token, p.tokenErr
}

// Ask returns what a pod answers to a GET that carries the metrics token.
func (p *Prober) Ask(ctx context.Context, pod *corev1.Pod, port int32, path, token string) ([]byte, error) {
	return send(ctx, p.toPod(pod, port).Suffix(path).SetHeader(adminauth.Header, token), hopTimeout)
}

// adminPort is a proxy's, which differs on the host network.
func adminPort(proxy *corev1.Pod) int32 {
	for _, container := range proxy.Spec.Containers {
		if i := slices.IndexFunc(container.Ports, func(port corev1.ContainerPort) bool { return port.Name == "admin" }); i >= 0 {
			return container.Ports[i].ContainerPort
		}
	}
	return routing.AdminPort
}

func (p *Prober) toPod(pod *corev1.Pod, port int32) *rest.Request {
	return p.api.Get().Namespace(pod.Namespace).Resource("pods").Name(fmt.Sprint(pod.Name, ":", port)).SubResource("proxy")
}

func send(ctx context.Context, request *rest.Request, timeout time.Duration) ([]byte, error) {
	bounded, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	result := request.MaxRetries(0).Do(bounded)
	body, _ := result.Raw()
	switch {
	case ctx.Err() != nil:
		return nil, fmt.Errorf("%w: out of time", ErrNotTried)
	case bounded.Err() != nil:
		return nil, fmt.Errorf("no answer within %s", timeout)
	}
	return body, result.Error()
}
