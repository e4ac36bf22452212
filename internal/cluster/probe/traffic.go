package probe

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"

	"github.com/berth-lb/berth/internal/control/children"
	"github.com/berth-lb/berth/internal/control/snapshot"
	"github.com/berth-lb/berth/internal/feed/adminauth"
	"github.com/berth-lb/berth/internal/feed/trafficapi"
)

// operatorMetricsPort is the port on which an operator replica serves its metrics and the proxies' traffic.
const operatorMetricsPort = 8080

// Traffic asks an operator replica what the proxies of every claim have seen. It needs an admin's rights. The snapshot
// supplies the operator's pods and the metrics token, and the namespace is Berth's.
func (p *Prober) Traffic(
	ctx context.Context, objects *snapshot.Snapshot, namespace string,
) (map[types.NamespacedName]trafficapi.Evidence, error) {
	isToken := func(s *corev1.Secret) bool { return s.Namespace == namespace && s.Name == adminauth.SecretName }
	tokenSecret := slices.IndexFunc(objects.Secrets, isToken)
	replicas := slices.DeleteFunc(slices.Clone(objects.Pods), func(pod *corev1.Pod) bool {
		isReady := slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
			return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
		})
		return pod.Labels[children.LabelComponent] != "operator" || !isReady
	})
	switch {
	case len(replicas) == 0:
		return nil, errors.New("no operator is ready")
	case tokenSecret < 0:
		return nil, fmt.Errorf("cannot read the Secret %s/%s", namespace, adminauth.SecretName)
	}

	// The oldest replica is asked first, because it has the longest history.
	slices.SortFunc(replicas, func(a, b *corev1.Pod) int {
		return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(a.Name, b.Name))
	})
	var failure error
	for _, pod := range replicas {
		body, err := p.Get(ctx, pod, operatorMetricsPort, trafficapi.Path, string(objects.Secrets[tokenSecret].Data[adminauth.SecretKey]))
		if err == nil {
			return decodeTraffic(body)
		}
		if apierrors.IsNotFound(err) {
			err = errors.New("its release does not report traffic")
		}
		failure = fmt.Errorf("cannot ask operator %s through the API server: %w", pod.Name, err)
	}
	return nil, failure
}

func decodeTraffic(body []byte) (map[types.NamespacedName]trafficapi.Evidence, error) {
	var claims []trafficapi.ClaimEvidence
	if err := json.Unmarshal(body, &claims); err != nil {
		return nil, fmt.Errorf("cannot decode the operator's report of traffic: %w", err)
	}
	byClaim := map[types.NamespacedName]trafficapi.Evidence{}
	for _, each := range claims {
		byClaim[each.Claim] = each.Evidence
	}
	return byClaim, nil
}
