package operator

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	authenticationv1 "k8s.io/api/authentication/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/secret"
	"github.com/berth-lb/berth/internal/control/children"
	"github.com/berth-lb/berth/internal/feed"
	"github.com/berth-lb/berth/internal/feed/mount"
)

const speakerAccount = "berth-speaker"

// The feed's topics.
const (
	topicSpeakers = "speakers"
	topicReports  = "reports"
)

func proxyTopic(childName string) string { return "proxy/" + childName }

// authenticate works out which pod a token is bound to. The topic comes from
// that pod's label, which only Berth's namespace can set, so a proxy that is
// broken into gets nothing but its own load balancer's keys.
func (o *Operator) authenticate(ctx context.Context, token secret.Bytes) (feed.Identity, error) {
	if o.credentials.Load().isReplicaToken(token) {
		return feed.Identity{Topic: topicReports}, nil
	}
	current := o.current.Load()
	if current == nil {
		return feed.Identity{}, errors.New("this operator is not in touch with the API server")
	}
	review := &authenticationv1.TokenReview{Spec: authenticationv1.TokenReviewSpec{Token: string(token), Audiences: []string{mount.Audience}}}
	if len(token) == 0 {
		return feed.Identity{}, errors.New("the token is empty")
	}
	if err := o.api.Create(ctx, review); err != nil {
		o.Logger.Debug("cannot review a token", "error", err)
		return feed.Identity{}, errors.New("this operator cannot reach the API server to check the token")
	}
	user := review.Status.User
	account, ours := strings.CutPrefix(user.Username, "system:serviceaccount:"+o.namespace()+":")
	if !review.Status.Authenticated || !slices.Contains(review.Status.Audiences, mount.Audience) || !ours {
		return feed.Identity{}, fmt.Errorf("the token is not a valid one of namespace %s for audience %s", o.namespace(), mount.Audience)
	}
	names, uids := user.Extra["authentication.kubernetes.io/pod-name"], user.Extra["authentication.kubernetes.io/pod-uid"]
	if len(names) != 1 || len(uids) != 1 {
		return feed.Identity{}, errors.New("the token is not bound to a pod")
	}
	pod := current.Pod(o.namespace(), names[0])
	if pod == nil || string(pod.UID) != uids[0] || pod.Spec.NodeName == "" {
		return feed.Identity{}, fmt.Errorf("this operator has not seen pod %s on a node yet", names[0])
	}
	identity := feed.Identity{Pod: pod.Name, Node: pod.Spec.NodeName}
	switch child := pod.Labels[berthv1.LabelLoadBalancer]; {
	case account == speakerAccount:
		identity.Topic = topicSpeakers
	case account == children.ServiceAccount && child != "":
		identity.Topic = proxyTopic(child)
	default:
		return feed.Identity{}, fmt.Errorf("pod %s is neither a speaker nor a proxy", pod.Name)
	}
	return identity, nil
}
