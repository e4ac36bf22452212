package operator

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	authenticationv1 "k8s.io/api/authentication/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/secret"
	"github.com/berth-lb/berth/internal/control/children"
	"github.com/berth-lb/berth/internal/feed"
	"github.com/berth-lb/berth/internal/feed/mount"
)

// speakerAccount is the ServiceAccount of the speakers' pods.
const speakerAccount = "berth-speaker"

// A topic is the name of one document on the feed. All speakers get topicSpeakers, which has their config. The other
// operator replicas get topicReports, which has the reports of the speakers and proxies that are connected to this replica.
const (
	topicSpeakers = "speakers"
	topicReports  = "reports"
)

// proxyTopic returns the topic that carries one load balancer's route table.
func proxyTopic(childName string) string { return "proxy/" + childName }

// authenticate checks the token of a client of the feed, and returns the client's pod and the topic that it may read.
// Another operator replica gets only a topic: topicReports, or topicTraffic if its token ends in trafficTokenSuffix.
// The client shows the error in its own log.
//
// A proxy's topic comes from its pod's label, which only someone with rights to Berth's namespace can set.
// So a compromised proxy can read only its own load balancer's route table and keys.
func (o *Operator) authenticate(ctx context.Context, token secret.Bytes) (feed.Identity, error) {
	if o.credentials.Load().isReplicaToken(token) {
		return feed.Identity{Topic: topicReports}, nil
	}
	replicaToken, wantsTraffic := bytes.CutSuffix(token, []byte(trafficTokenSuffix))
	if wantsTraffic && o.credentials.Load().isReplicaToken(replicaToken) {
		return feed.Identity{Topic: topicTraffic}, nil
	}
	synced := o.syncedCache.Load()
	if synced == nil {
		return feed.Identity{}, errNoView
	}
	user, account, err := o.reviewToken(ctx, string(token), mount.Audience)
	if err != nil {
		return feed.Identity{}, err
	}
	if account.Namespace != o.namespace() {
		return feed.Identity{}, fmt.Errorf("the token is not a valid ServiceAccount token of namespace %s", o.namespace())
	}
	names := user.Extra["authentication.kubernetes.io/pod-name"]
	uids := user.Extra["authentication.kubernetes.io/pod-uid"]
	if len(names) != 1 || len(uids) != 1 {
		return feed.Identity{}, errors.New("the token is not bound to a pod")
	}
	pod := synced.Pod(o.namespace(), names[0])
	if pod == nil || string(pod.UID) != uids[0] || pod.Spec.NodeName == "" {
		return feed.Identity{}, fmt.Errorf("this operator has not seen pod %s on a node yet", names[0])
	}
	identity := feed.Identity{Pod: pod.Name, Node: pod.Spec.NodeName}
	switch child := pod.Labels[berthv1.LabelLoadBalancer]; {
	case account.Name == speakerAccount:
		identity.Topic = topicSpeakers
	case account.Name == children.ServiceAccount && child != "":
		identity.Topic = proxyTopic(child)
	default:
		return feed.Identity{}, fmt.Errorf("pod %s is neither a speaker nor a proxy", pod.Name)
	}
	return identity, nil
}

// reviewToken has the API server check a ServiceAccount's token for an audience, and returns whose token it is.
func (o *Operator) reviewToken(
	ctx context.Context, token, audience string,
) (user authenticationv1.UserInfo, account types.NamespacedName, err error) {
	if token == "" {
		return user, account, errors.New("the token is empty")
	}
	review := &authenticationv1.TokenReview{Spec: authenticationv1.TokenReviewSpec{Token: token, Audiences: []string{audience}}}
	if err := o.api.Create(ctx, review); err != nil {
		o.Logger.Debug("cannot review a token", "error", err)
		return user, account, explainReviewFailure(err)
	}
	qualified, isServiceAccount := strings.CutPrefix(review.Status.User.Username, "system:serviceaccount:")
	if !review.Status.Authenticated || !slices.Contains(review.Status.Audiences, audience) || !isServiceAccount {
		return user, account, fmt.Errorf("the token is not a valid ServiceAccount token for audience %s", audience)
	}
	account.Namespace, account.Name, _ = strings.Cut(qualified, ":")
	return review.Status.User, account, nil
}

// explainReviewFailure tells a client why its token could not be checked.
// It leaves out the error's own text, because the client has not been authenticated.
func explainReviewFailure(err error) error {
	_, apiServerAnswered := errors.AsType[*apierrors.StatusError](err)
	switch {
	case apierrors.IsForbidden(err):
		return errors.New("this operator may not create TokenReviews to check the token; check the ClusterRole berth-operator")
	case apiServerAnswered:
		return errors.New("the API server failed to check the token for this operator")
	}
	return errors.New("this operator cannot reach the API server to check the token")
}
