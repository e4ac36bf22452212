// Package probe tests the network paths to a cluster's nodes and pods. It sends its requests through the API server's proxy.
// `berth doctor`, `berth explain` and `berth rotate-keys` use it. Start with Prober in probe.go.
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

// hopTimeout is the time limit of one request through the API server.
const hopTimeout = 3 * time.Second

// ErrNotTried marks the error of a probe that shows nothing about the network, for example because the user may not send it.
var ErrNotTried = errors.New("not tried")

// Prober sends probes through the API server. It is safe for concurrent use.
type Prober struct {
	api rest.Interface

	readToken sync.Once
	token     string
	tokenErr  error
}

// New makes a prober. It sends no request.
func New(config *rest.Config) (*Prober, error) {
	core, err := corev1client.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	return &Prober{api: core.RESTClient()}, nil
}

// Kubelet returns nil if the API server can reach a node's kubelet, at the address in the Node's status.
func (p *Prober) Kubelet(ctx context.Context, node string) error {
	_, err := send(ctx, p.api.Get().Resource("nodes").Name(node).SubResource("proxy").Suffix("healthz"), hopTimeout)
	return networkError(err)
}

// Pod returns nil if the API server gets any HTTP answer from a pod's port.
// The path must be that of one of the pod's own health probes, so that the request is harmless.
func (p *Prober) Pod(ctx context.Context, pod *corev1.Pod, port int32, path string) error {
	_, err := send(ctx, p.podRequest(pod, port).Suffix(path), hopTimeout)
	return networkError(err)
}

// DiscardPort is the port of the discard protocol. Pods leave it closed, and a server that did listen would ignore what it is sent.
const DiscardPort = 9

// PodWithoutProbe is like Prober.Pod, for a pod that has no Kubernetes health probe whose port and path could be requested.
// It returns nil if the API server can reach the pod.
// It connects to DiscardPort, because a refused connection proves that packets travel in both directions.
func (p *Prober) PodWithoutProbe(ctx context.Context, pod *corev1.Pod) error {
	err := p.Pod(ctx, pod, DiscardPort, "")
	if err != nil && !errors.Is(err, ErrNotTried) && wasRefusedOrClosed(err) {
		return nil
	}
	return err
}

// Describe returns the outcome of a connection attempt as text for a message.
func Describe(outcome reachapi.Outcome) string {
	switch outcome {
	case reachapi.Silent:
		return "no answer"
	case reachapi.NoRoute:
		return "no route to host"
	case reachapi.Refused:
		return "connection refused"
	default:
		return strings.ToLower(string(outcome))
	}
}

// Reach asks a proxy to open TCP connections to endpoints of its route table, and returns the outcome for each endpoint.
// An error is about the request to the proxy, and never about an endpoint.
func (p *Prober) Reach(ctx context.Context, proxy *corev1.Pod, endpoints []netip.AddrPort) (map[netip.AddrPort]reachapi.Outcome, error) {
	all := map[netip.AddrPort]reachapi.Outcome{}
	token, tokenErr := p.metricsToken(ctx, proxy.Namespace)
	for batch := range slices.Chunk(endpoints, reachapi.MaxEndpoints) {
		request := p.podRequest(proxy, adminPort(proxy)).Suffix(reachapi.Path).SetHeader(adminauth.Header, token)
		for _, endpoint := range batch {
			request.Param(reachapi.Parameter, endpoint.String())
		}
		body, err := send(ctx, request, hopTimeout+reachapi.Timeout)
		// The first check is for a request that never reached the proxy. Any other error is an HTTP status from the proxy.
		if failure := networkError(err); failure != nil {
			return all, failure
		}
		if err != nil {
			return all, fmt.Errorf("%w: proxy %s %w", ErrNotTried, proxy.Name, explainProxyStatus(err, tokenErr))
		}
		var outcomes []reachapi.Outcome
		err = json.Unmarshal(body, &outcomes)
		if err != nil || len(outcomes) != len(batch) {
			return all, fmt.Errorf("%w: proxy %s gave an unreadable answer; check that it runs the same release of Berth as this command",
				ErrNotTried, proxy.Name)
		}
		for i, endpoint := range batch {
			all[endpoint] = outcomes[i]
		}
	}
	return all, nil
}

// explainProxyStatus explains the error status with which a proxy answered Reach. The text follows the words "proxy NAME".
// tokenErr is the error from reading the metrics token, or nil.
func explainProxyStatus(err, tokenErr error) error {
	switch {
	case apierrors.IsUnauthorized(err):
		cause := cmp.Or(tokenErr, errors.New("it refused the token; check that it is connected to the operator"))
		return fmt.Errorf("needs the token in the Secret %s: %w", adminauth.SecretName, cause)
	case apierrors.IsNotFound(err):
		return errors.New("is too old to test its endpoints; upgrade Berth")
	}
	var code int32
	if status, isStatus := errors.AsType[*apierrors.StatusError](err); isStatus {
		code = status.ErrStatus.Code
	}
	return fmt.Errorf("answered the request to test its endpoints with status %d; read the pod's log", code)
}

// metricsToken reads the metrics token from its Secret in Berth's namespace. Only the first call reads the Secret. Later
// calls get the same token or the same error, even a timeout, whichever namespace they pass.
// An error matters only if a proxy then asks for the token, which proxies of older releases do not.
// The metrics token is the credential for the admin ports of Berth's pods.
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

// Get sends a GET to a pod, and returns the body of the response. It sends the caller's token as the metrics token, and does
// not read the Secret itself.
func (p *Prober) Get(ctx context.Context, pod *corev1.Pod, port int32, path, token string) ([]byte, error) {
	return send(ctx, p.podRequest(pod, port).Suffix(path).SetHeader(adminauth.Header, token), hopTimeout)
}

// adminPort returns a proxy's admin port. On the host network, that is not the default port.
func adminPort(proxy *corev1.Pod) int32 {
	for _, container := range proxy.Spec.Containers {
		i := slices.IndexFunc(container.Ports, func(port corev1.ContainerPort) bool { return port.Name == "admin" })
		if i >= 0 {
			return container.Ports[i].ContainerPort
		}
	}
	return routing.AdminPort
}

// podRequest starts a GET that the API server forwards to a pod's port.
func (p *Prober) podRequest(pod *corev1.Pod, port int32) *rest.Request {
	return p.api.Get().Namespace(pod.Namespace).Resource("pods").Name(fmt.Sprint(pod.Name, ":", port)).SubResource("proxy")
}

// send sends a request once, with a timeout. If the caller's own context ends first, the error wraps ErrNotTried.
func send(ctx context.Context, request *rest.Request, timeout time.Duration) ([]byte, error) {
	bounded, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	result := request.MaxRetries(0).Do(bounded)
	body, _ := result.Raw()
	switch {
	case ctx.Err() != nil:
		return nil, fmt.Errorf("%w: the command ran out of time", ErrNotTried)
	case bounded.Err() != nil:
		return nil, fmt.Errorf("no answer within %s", timeout)
	}
	return body, result.Error()
}
