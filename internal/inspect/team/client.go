package team

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"sync"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"

	"github.com/berth-lb/berth/internal/inspect/explain"
	"github.com/berth-lb/berth/internal/inspect/overview"
)

const (
	// service is the Service and port through which the API server reaches the operator. A Role lets every user do that.
	service = "https:berth-teams:https"
	// ViewerAccount is the ServiceAccount whose token the role berth-claims-view may ask for. It exists only if a team creates it.
	ViewerAccount = "berth-viewer"

	tokenLifetime = 10 * time.Minute // This is the shortest that the API server allows.
	// The API server picks a replica at random, and may pick a dead one. So a request is tried several times, each briefly.
	attempts       = 3
	attemptTimeout = 4 * time.Second
)

// Client asks the operator about one namespace. It is safe for concurrent use.
type Client struct {
	core                      corev1client.CoreV1Interface
	namespace, berthNamespace string

	mu      sync.Mutex
	token   string
	renewAt time.Time
}

// NewClient makes a client. It sends no request.
func NewClient(config *rest.Config, namespace, berthNamespace string) (*Client, error) {
	core, err := corev1client.NewForConfig(config)
	return &Client{core: core, namespace: namespace, berthNamespace: berthNamespace}, err
}

// Namespace returns the namespace that the client asks about.
func (c *Client) Namespace() string { return c.namespace }

// currentToken returns a token of one of the namespace's ServiceAccounts. The API server stores nothing for it.
func (c *Client) currentToken(ctx context.Context) (string, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if time.Now().Before(c.renewAt) {
		return c.token, nil
	}
	asked := &authenticationv1.TokenRequest{
		Spec: authenticationv1.TokenRequestSpec{Audiences: []string{Audience}, ExpirationSeconds: new(int64(tokenLifetime.Seconds()))},
	}
	for _, account := range []string{"default", ViewerAccount} {
		issued, err := c.core.ServiceAccounts(c.namespace).CreateToken(ctx, account, asked, metav1.CreateOptions{})
		switch {
		case err == nil:
			c.token, c.renewAt = issued.Status.Token, time.Now().Add(tokenLifetime/2)
			return c.token, nil
		case !apierrors.IsForbidden(err) && !apierrors.IsNotFound(err):
			return "", fmt.Errorf("cannot get a token for namespace %s: %w", c.namespace, err)
		}
	}
	return "", fmt.Errorf("you may not get a token of a ServiceAccount in namespace %s; check -n, use the role edit, or have someone "+
		"with that role run: kubectl -n %[1]s create serviceaccount %s", c.namespace, ViewerAccount)
}

// newRequest starts a request that the API server forwards to the operator.
func (c *Client) newRequest(ctx context.Context, method, path string) (*rest.Request, error) {
	token, err := c.currentToken(ctx)
	request := c.core.RESTClient().Verb(method).Namespace(c.berthNamespace).Resource("services").Name(service).SubResource("proxy")
	return request.Suffix(path).SetHeader(TokenHeader, token).MaxRetries(0), err
}

// explainError rewords the error of a request to the operator.
func (c *Client) explainError(err error) error {
	switch {
	case apierrors.IsBadRequest(err):
		return err // The operator has said what is wrong with the query.
	case apierrors.IsForbidden(err):
		return fmt.Errorf("you may not reach the Service berth-teams in namespace %s; check --berth-namespace, "+
			"or ask an admin to add your group to the chart's value tenantRoles.groups", c.berthNamespace)
	}
	return fmt.Errorf("cannot ask Berth's operator through the API server: %w; ask an admin to run `berth doctor`", err)
}

// ask sends a query, or a GET if the query is nil, and decodes the answer.
func ask[Query, Answer any](ctx context.Context, c *Client, path string, query *Query) (answer Answer, err error) {
	method := http.MethodGet
	var body []byte
	if query != nil {
		method = http.MethodPost
		body, err = json.Marshal(query)
		if err != nil {
			return answer, err
		}
	}
	for attempt := 1; ; attempt++ {
		request, err := c.newRequest(ctx, method, path)
		if err != nil {
			return answer, err
		}
		bounded, cancel := context.WithTimeout(ctx, attemptTimeout)
		result := request.Body(body).Do(bounded)
		cancel()
		err = result.Error()
		if err == nil {
			text, _ := result.Raw()
			err = json.Unmarshal(text, &answer)
			return answer, err
		}
		if attempt == attempts || ctx.Err() != nil || apierrors.IsBadRequest(err) || apierrors.IsForbidden(err) {
			return answer, c.explainError(err)
		}
	}
}

// Overview returns the load balancers that serve the namespace, with only the namespace's routes.
func (c *Client) Overview(ctx context.Context) (overview.Overview, error) {
	return ask[struct{}, overview.Overview](ctx, c, overviewPath, nil)
}

// Explain says what the namespace's routes would do with a request.
func (c *Client) Explain(ctx context.Context, query explain.Query) (explain.Report, error) {
	answer, err := ask[explain.Query, explanation](ctx, c, explainPath, &query)
	for i := range min(len(answer.Titles), len(answer.LoadBalancers)) {
		answer.LoadBalancers[i].Title = answer.Titles[i]
	}
	return answer.Report, err
}

// Proxies names the proxy pods of the load balancers that serve the namespace.
func (c *Client) Proxies(ctx context.Context) (pods []string, err error) {
	view, err := c.Overview(ctx)
	for _, balancer := range view.LoadBalancers {
		for _, proxy := range balancer.Proxies {
			pods = append(pods, proxy.Name)
		}
	}
	return pods, err
}

// OpenLog opens a proxy's log, with only the lines about the namespace's routes. The operator ignores the option TailLines.
func (c *Client) OpenLog(ctx context.Context, pod string, options *corev1.PodLogOptions) (io.ReadCloser, error) {
	body, err := json.Marshal(options)
	if err != nil {
		return nil, err
	}
	request, err := c.newRequest(ctx, http.MethodPost, logsPath)
	if err != nil {
		return nil, err
	}
	stream, err := request.Param("pod", pod).Body(body).Stream(ctx)
	if err != nil {
		return nil, c.explainError(err)
	}
	return stream, nil
}
