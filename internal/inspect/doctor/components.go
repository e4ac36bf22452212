package doctor

import (
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/berth-lb/berth/internal/control/children"
	"github.com/berth-lb/berth/internal/feed"
	"github.com/berth-lb/berth/internal/feed/speakerapi"
)

// This file checks Berth's own programs: the operator and the speakers. It also checks two things on the nodes that can
// get in their way: kube-proxy without strict ARP, and pods that use ports 80 and 443. A node record is what a node's
// speaker has reported about the node.

// operator returns the operator's Deployment, or nil if it does not exist.
func (e *examination) operator() *appsv1.Deployment {
	for _, deployment := range e.Deployments {
		if deployment.Name == "berth-operator" {
			return deployment
		}
	}
	return nil
}

func (e *examination) isOperatorReady() bool {
	return e.operator() != nil && e.operator().Status.ReadyReplicas > 0
}

// checkComponents checks that Berth's own programs run: first the operator, and then the speakers, which report to it.
func checkComponents(e *examination, r *Report) {
	switch {
	case !e.isInstalled:
		r.addNotChecked("claims, speakers, proxies and host names: Berth is not installed in namespace %s", e.namespace)
	case !e.isOperatorReady():
		e.reportOperatorDown(r)
	default:
		e.checkSpeakers(r)
	}
}

// checkSpeakers reports the speakers that are not connected to the operator, and those that get no heartbeats from each other.
func (e *examination) checkSpeakers(r *Report) {
	speakers := slices.DeleteFunc(slices.Clone(e.Pods), func(pod *corev1.Pod) bool {
		return pod.Labels[children.LabelComponent] != "speaker"
	})
	// A speaker whose pod has just been created is given time to start and to connect.
	nodesWithNewSpeaker := map[string]bool{}
	for _, pod := range speakers {
		if e.isRecent(pod.CreationTimestamp, 2*propagationTime) {
			nodesWithNewSpeaker[pod.Spec.NodeName] = true
		}
	}

	disconnected := facts{}
	for _, pod := range speakers {
		node := pod.Spec.NodeName
		// Other checks cover a node that is unreachable, or that has no record because the ConfigMap berth-nodes is full.
		record, hasRecord := e.nodeRecords[node]
		if !hasRecord || e.kubeletErrors[node] != nil {
			continue
		}
		if !record.Reporting && !nodesWithNewSpeaker[node] && pod.DeletionTimestamp == nil {
			disconnected.add(node, "pod %s on node %s is %s, and is not connected to the operator", pod.Name, node, pod.Status.Phase)
		}
	}
	r.addForNodes(SpeakerNotReporting, Problem, disconnected, "no speaker reports from %s",
		fmt.Sprintf("Read the speaker's log. It must reach Service %s/berth-feed on TCP port %d, "+
			"which needs kube-proxy and a route to the operator's pods.", e.namespace, feed.Port))

	// A speaker that has just started, or a node whose address has changed, is expected to miss heartbeats.
	stale := e.staleAddresses()
	isExpected := func(node string) bool { return nodesWithNewSpeaker[node] || stale[node] != nil }
	for _, node := range sortedKeys(e.nodeRecords) {
		for _, peer := range e.nodeRecords[node].SilentPeers {
			peerIsUp := e.nodeRecords[peer].Reporting && e.kubeletErrors[peer] == nil
			if peerIsUp && !isExpected(node) && !isExpected(peer) {
				r.add(e.heartbeatsFinding(fmt.Sprintf("%s gets no heartbeats from %s, though both report to the operator", node, peer)))
			}
		}
	}
}

// reportOperatorDown reports that no operator is ready. A new install is given time to start, unless its pods are already failing.
func (e *examination) reportOperatorDown(r *Report) {
	r.addNotChecked("speakers: they report to the operator, so statuses and node records may be out of date")
	finding := Finding{
		Check: OperatorDown, Severity: Problem, Object: "Deployment " + e.namespace + "/berth-operator",
		Summary:  "no operator is ready, so no change takes effect",
		Evidence: []string{"the Deployment does not exist"},
		Remedy:   "Run berth install, or name Berth's namespace with --berth-namespace.",
	}
	operator := e.operator()
	if operator == nil {
		r.add(finding)
		return
	}
	pods := slices.DeleteFunc(slices.Clone(e.allPods), func(pod *corev1.Pod) bool {
		return pod.Namespace != e.namespace || pod.Labels[children.LabelComponent] != "operator" || pod.DeletionTimestamp != nil
	})
	failures := describeFailedContainers(pods)
	isScaledUp := operator.Spec.Replicas == nil || *operator.Spec.Replicas > 0
	if len(failures) == 0 && isScaledUp && e.isRecent(operator.CreationTimestamp, startupTime) {
		r.addNotChecked("the operator: it has just been installed")
		return
	}
	scheduling := e.explainScheduling(pods)
	noneReady := fmt.Sprintf("0 of its %d pods are ready", operator.Status.Replicas)
	finding.Evidence = slices.Concat([]string{noneReady}, failures, scheduling.evidence())
	finding.Remedy = fmt.Sprintf("Scale it up if it has no pods. Otherwise: kubectl -n %s describe pods -l %s=operator",
		e.namespace, children.LabelComponent)
	if len(scheduling.taints) > 0 {
		finding.Remedy = "Give the Deployment a toleration for the taint, with the chart's value operator.tolerations. " +
			"Or remove the taint from a node."
	}
	r.add(finding)
}

// describeFailedContainers returns a line for each container of the pods that has failed to start.
func describeFailedContainers(pods []*corev1.Pod) []string {
	var lines []string
	for _, pod := range pods {
		for _, container := range pod.Status.ContainerStatuses {
			if waiting := container.State.Waiting; waiting != nil && isStartFailure(waiting.Reason) {
				lines = append(lines, fmt.Sprintf("pod %s on node %s cannot run image %s: %s",
					pod.Name, pod.Spec.NodeName, container.Image, waiting.Reason))
			}
		}
	}
	return lines
}

// isStartFailure reports whether a waiting container's reason means that it has failed to start, and is not just slow.
func isStartFailure(reason string) bool {
	return strings.HasSuffix(reason, "BackOff") || strings.Contains(reason, "Err") || reason == "InvalidImageName"
}

func (e *examination) heartbeatsFinding(evidence string) Finding {
	return Finding{
		Check: HeartbeatsBlocked, Severity: Problem, Object: "DaemonSet " + e.namespace + "/berth-speaker",
		Summary:  "speakers do not get each other's heartbeats, so failover is slow or fails",
		Evidence: []string{evidence},
		Remedy:   fmt.Sprintf("Allow UDP port %d between the nodes, in both directions.", speakerapi.HeartbeatPort),
	}
}

// checkStrictARP reports kube-proxy in IPVS mode without strict ARP. Every node then answers ARP for every virtual IP.
// The kernel settings that the nodes report count for more than kube-proxy's ConfigMap, because kube-proxy may not be
// running with that ConfigMap.
func checkStrictARP(e *examination, r *Report) {
	var evidence []string
	reportingNodes := 0
	for _, node := range sortedKeys(e.nodeRecords) {
		record := e.nodeRecords[node]
		if !record.Reporting {
			continue
		}
		reportingNodes++
		if record.IPVS && !record.StrictARP {
			evidence = append(evidence, node+" has the interface kube-ipvs0, and net.ipv4.conf.all.arp_ignore is 0")
		}
	}
	configLacksStrictARP := e.kubeProxy.Mode == "ipvs" && !e.kubeProxy.IPVS.StrictARP
	// The ConfigMap alone is evidence only if the nodes cannot settle the question. They cannot if no node reports. Nor can
	// they before Berth is installed, if some node lacks a record: without speakers, only the node on which the doctor runs
	// has one.
	tooFewReports := reportingNodes == 0 || !e.isInstalled && reportingNodes < len(e.Nodes)
	if configLacksStrictARP && (len(evidence) > 0 || tooFewReports) {
		evidence = append(evidence, "ConfigMap kube-system/kube-proxy has mode: ipvs, and ipvs.strictARP is not true")
	}
	if len(evidence) > 0 {
		r.add(Finding{
			Check: StrictARP, Severity: Problem, Object: "DaemonSet kube-system/kube-proxy",
			Summary:  "kube-proxy is in IPVS mode without strict ARP, so every node answers for every virtual IP",
			Evidence: evidence,
			Remedy:   "Set ipvs.strictARP: true in kube-proxy's configuration, and restart it.",
		})
	} else if reportingNodes == 0 && e.kubeProxy.Mode == "" {
		r.addNotChecked("kube-proxy's mode: no speaker reports, and no ConfigMap kube-system/kube-proxy names it")
	}
}

// checkHostPorts warns of pods that use TCP port 80 or 443 of their node. It runs only before Berth is installed.
// After that, a claim that needs a taken port reports the clash in its status.
func checkHostPorts(e *examination, r *Report) {
	if e.isInstalled {
		return
	}
	for _, pod := range e.allPods {
		if children.HasEnded(pod) || pod.DeletionTimestamp != nil || pod.Spec.NodeName == "" {
			continue
		}
		object := "Pod " + keyOf(pod).String()
		if len(pod.OwnerReferences) > 0 {
			object = pod.OwnerReferences[0].Kind + " " + pod.Namespace + "/" + pod.OwnerReferences[0].Name
		}
		for _, port := range containerPorts(pod) {
			isWebPort := port.HostPort == 80 || port.HostPort == 443
			if !isWebPort || port.Protocol == corev1.ProtocolUDP {
				continue
			}
			r.add(Finding{
				Check: PortClash, Severity: Warning, Object: object,
				Summary:  "it uses port 80 or 443 of its nodes",
				Evidence: []string{fmt.Sprintf("pod %s has host port %d on node %s", pod.Name, port.HostPort, pod.Spec.NodeName)},
				Remedy: "Remove it if Berth replaces it. " +
					"Otherwise keep claims with exposure HostNetwork off those nodes, or give them other listeners.",
			})
		}
	}
	r.addNotChecked("ports 80 and 443 of processes outside pods: run ss -lntp on each node")
}
