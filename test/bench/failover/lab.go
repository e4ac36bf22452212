//go:build linux

package main

import (
	"context"
	"fmt"
	"net"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/test/bench/rig"
	"github.com/berth-lb/berth/test/onlab"
)

// node is one of the two nodes that hold addresses. node3 has the backend and the operators, and is never cut.
type node int

func edgeNodes() []node { return []node{1, 2} }

func (n node) String() string { return fmt.Sprintf("node%d", int(n)) }
func (n node) other() node    { return 3 - n }

func (n node) file(name string) string { return onlab.File(n.String() + "/" + name) }

func (n node) has(mac net.HardwareAddr) bool { return onlab.HostWith(mac) == n.String() }

func (n node) powerOff(ctx context.Context) error {
	return rig.Execute(ctx, onlab.Script, "poweroff", n.String())
}

func speakerLabels() client.MatchingLabels {
	return client.MatchingLabels{"app.kubernetes.io/component": "speaker"}
}

func proxyLabels(claim string) client.MatchingLabels {
	return client.MatchingLabels{berthv1.LabelClaimNamespace: benchNamespace, berthv1.LabelClaimName: claim}
}

// readyPod returns the Berth pod on the node that has the labels.
// Its container must be ready, and must not have started before since.
func (b *bench) readyPod(ctx context.Context, n node, labels client.MatchingLabels, since time.Time) (corev1.Pod, error) {
	var pods corev1.PodList
	if err := b.List(ctx, &pods, client.InNamespace(onlab.SystemNamespace), labels,
		client.MatchingFields{"spec.nodeName": n.String()}); err != nil {
		return corev1.Pod{}, err
	}
	for _, pod := range pods.Items {
		for _, status := range pod.Status.ContainerStatuses {
			if running := status.State.Running; status.Ready && running != nil && !running.StartedAt.Time.Before(since.Truncate(time.Second)) {
				return pod, nil
			}
		}
	}
	return corev1.Pod{}, fmt.Errorf("%s has no ready pod with the labels %v", n, labels)
}
