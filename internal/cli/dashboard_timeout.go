package cli

import (
	"context"
	"io"
	"net/http"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

// API discovery takes no context, and a client that also watches can have no timeout of its own. So a hung API server
// would block the dashboard's reads, and its exit, for ever. This file gives such requests a context.

const discoveryTimeout = 15 * time.Second

// kubeconfigLoader is an alias, because an embedded field cannot have the name of its own method ClientConfig.
type kubeconfigLoader = clientcmd.ClientConfig

// boundedKubeconfig makes clients in which every request can end.
type boundedKubeconfig struct {
	kubeconfigLoader
	// lifetime ends when the command does.
	lifetime context.Context
}

func (k boundedKubeconfig) ClientConfig() (*rest.Config, error) {
	config, err := k.kubeconfigLoader.ClientConfig()
	if err == nil {
		config = rest.CopyConfig(config)
		config.Wrap(func(next http.RoundTripper) http.RoundTripper { return boundedTransport{next, k.lifetime} })
	}
	return config, err
}

// boundedTransport ends a request that has no context of its own after discoveryTimeout, or when lifetime ends.
type boundedTransport struct {
	next     http.RoundTripper
	lifetime context.Context
}

func (t boundedTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	if request.Context().Done() != nil {
		return t.next.RoundTrip(request)
	}
	ctx, cancel := context.WithTimeout(t.lifetime, discoveryTimeout)
	response, err := t.next.RoundTrip(request.WithContext(ctx))
	if err != nil {
		cancel()
		return nil, err
	}
	response.Body = cancellingBody{response.Body, cancel}
	return response, nil
}

// cancellingBody releases its request's context when it is closed.
type cancellingBody struct {
	io.ReadCloser
	cancel context.CancelFunc
}

func (b cancellingBody) Close() error {
	defer b.cancel()
	return b.ReadCloser.Close()
}
