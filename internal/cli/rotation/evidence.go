package rotation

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
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth-lb/berth/internal/control/children"
	"github.com/berth-lb/berth/internal/feed/adminauth"
	"github.com/berth-lb/berth/internal/feed/mount"
	"github.com/berth-lb/berth/internal/operator/clusterkeys"
)

// This file finds out whether a stage of the rotation is complete. The evidence is the operators' reports of which keys
// each pod has. The ring is the content of the Secret berth-feed: the keys and the current stage.

const (
	operatorMetricsPort = 8080
	// annotationCertificates is set on a pod only to make its kubelet refresh its volumes.
	annotationCertificates = "berth.dev/feed-certificates"
)

// isPublished reports whether the leading operator has written the ring's certificates and metrics token where
// kubelets and scrapers read them.
func (r *Rotation) isPublished(ctx context.Context, ring clusterkeys.Ring) (bool, error) {
	var certificates corev1.ConfigMap
	var token corev1.Secret
	err := cmp.Or(
		client.IgnoreNotFound(r.API.Get(ctx, client.ObjectKey{Namespace: r.Namespace, Name: children.FeedName}, &certificates)),
		client.IgnoreNotFound(r.API.Get(ctx, client.ObjectKey{Namespace: r.Namespace, Name: adminauth.SecretName}, &token)),
	)
	hasCertificates := certificates.Data[mount.CAFile] == string(ring.Certificates())
	hasToken := string(token.Data[adminauth.SecretKey]) == ring.InUse.MetricsToken()
	return hasCertificates && hasToken, err
}

// gatherEvidence lists the nodes and Berth's pods, and asks each running operator which keys the pods have. It
// asks the operators directly, so no report is older than this step.
func (r *Rotation) gatherEvidence(ctx context.Context, ring clusterkeys.Ring) (clusterkeys.Observation, error) {
	var nodes corev1.NodeList
	var berthPods corev1.PodList
	if err := r.API.List(ctx, &nodes); err != nil {
		return clusterkeys.Observation{}, err
	}
	if err := r.API.List(ctx, &berthPods, client.InNamespace(r.Namespace)); err != nil {
		return clusterkeys.Observation{}, err
	}
	evidence := clusterkeys.Observation{
		Nodes: nodes.Items, Pods: berthPods.Items, Reports: map[string]clusterkeys.Report{}, Failures: map[string]error{},
	}
	for i := range berthPods.Items {
		pod := &berthPods.Items[i]
		if !clusterkeys.IsRunningOperator(pod) {
			continue
		}
		report, err := r.askOperator(ctx, pod, ring)
		if err != nil {
			evidence.Failures[pod.Name] = err
		} else {
			evidence.Reports[pod.Name] = report
		}
	}
	// If the context has ended, the failures are not the operators' fault, so the evidence must not be used.
	return evidence, ctx.Err()
}

// askOperator fetches the report on keys from one operator's metrics port.
func (r *Rotation) askOperator(ctx context.Context, pod *corev1.Pod, ring clusterkeys.Ring) (clusterkeys.Report, error) {
	var report clusterkeys.Report
	body, err := r.Ask(ctx, pod, operatorMetricsPort, clusterkeys.ReportPath, ring.InUse.MetricsToken())
	switch {
	case err == nil:
		err = json.Unmarshal(body, &report)
	case apierrors.IsUnauthorized(err):
		err = errors.New("it has not read the Secret " + children.FeedName)
	default:
		err = fmt.Errorf("port %d: %w", operatorMetricsPort, err)
	}
	return report, err
}

// refreshMounts annotates the pods whose mounted certificates are out of date. A kubelet refreshes a pod's volumes
// when the pod changes, and otherwise only about once a minute.
func (r *Rotation) refreshMounts(ctx context.Context, ring clusterkeys.Ring, pods []corev1.Pod) {
	fingerprint := ring.Fingerprints().Certificates
	patch := client.RawPatch(types.MergePatchType,
		fmt.Appendf(nil, `{"metadata":{"annotations":{%q:%q}}}`, annotationCertificates, fingerprint))
	for i := range pods {
		pod := &pods[i]
		stale := slices.ContainsFunc(r.waits, func(wait clusterkeys.Wait) bool {
			return wait.Pod == pod.Name && wait.Cause == clusterkeys.CauseKubelet
		})
		if stale && pod.Annotations[annotationCertificates] != fingerprint {
			_ = r.API.Patch(ctx, pod, patch) // Without the annotation the rotation only takes longer.
		}
	}
}
