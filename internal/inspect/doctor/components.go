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

func (e *evidence) operator() *appsv1.Deployment {
	if i := slices.IndexFunc(e.Deployments, func(each *appsv1.Deployment) bool { return each.Name == "berth-operator" }); i >= 0 {
		return e.Deployments[i]
	}
	return nil
}

func (e *evidence) operatorUp() bool {
	return e.operator() != nil && e.operator().Status.ReadyReplicas > 0
}

// checkComponents looks at the operator and the speakers.
func checkComponents(e *evidence, r *Report) {
	if !e.installed {
		r.omit("claims, speakers, proxies and host names: Berth is not installed in namespace %s", e.namespace)
		return
	}
	if !e.operatorUp() {
		e.explainOperator(r)
		return
	}
	silent, fresh := facts{}, map[string]bool{}
	speakers := slices.DeleteFunc(slices.Clone(e.Pods), func(pod *corev1.Pod) bool { return pod.Labels[children.LabelComponent] != "speaker" })
	for _, pod := range speakers {
		fresh[pod.Spec.NodeName] = fresh[pod.Spec.NodeName] || e.within(2*settling, pod.CreationTimestamp)
	}
	for _, pod := range speakers {
		node := pod.Spec.NodeName
		// A node that is out of reach, or has no room in the record, has that said of it.
		if record, known := e.records[node]; known && !record.Reporting && !fresh[node] && pod.DeletionTimestamp == nil && e.kubelets[node] == nil {
			silent.note(node, "pod %s on node %s is %s, and not in touch with the operator", pod.Name, node, pod.Status.Phase)
		}
	}
	r.addForNodes(SpeakerNotReporting, Problem, silent, "no speaker reports from %s", fmt.Sprintf("Read the speaker's log. It must reach "+
		"Service %s/berth-feed on TCP port %d, which takes kube-proxy and a route to the operator's pods.", e.namespace, feed.Port))
	stale := e.staleAddresses()
	for _, node := range keys(e.records) {
		for _, peer := range e.records[node].Unheard {
			if e.records[peer].Reporting && e.kubelets[peer] == nil && !fresh[node] && !fresh[peer] && stale[node] == nil && stale[peer] == nil {
				r.add(e.heartbeatsBlocked(fmt.Sprintf("%s does not hear %s, though both report to the operator", node, peer)))
			}
		}
	}
}

func (e *evidence) explainOperator(r *Report) {
	r.omit("speakers: they report to the operator, so statuses and node records may be out of date")
	finding := Finding{
		Check: OperatorDown, Severity: Problem, Object: "Deployment " + e.namespace + "/berth-operator", Summary: "no operator is ready, so no change takes effect",
		Evidence: []string{"the Deployment does not exist"}, Remedy: "Run berth install, or name Berth's namespace with --berth-namespace.",
	}
	if operator := e.operator(); operator != nil {
		stuck := e.stuckOperators()
		if len(stuck) == 0 && e.within(starting, operator.CreationTimestamp) && (operator.Spec.Replicas == nil || *operator.Spec.Replicas > 0) {
			r.omit("the operator: it has just been installed")
			return
		}
		finding.Evidence = append([]string{fmt.Sprintf("0 of its %d pods are ready", operator.Status.Replicas)}, stuck...)
		finding.Remedy = "Scale it up if it has no pods. Otherwise: kubectl -n " + e.namespace + " describe pods -l " + children.LabelComponent + "=operator"
	}
	r.add(finding)
}

// stuckOperators describes the operator's pods that waiting will not mend.
func (e *evidence) stuckOperators() []string {
	var lines []string
	for _, pod := range e.allPods {
		if pod.Namespace != e.namespace || pod.Labels[children.LabelComponent] != "operator" || pod.DeletionTimestamp != nil {
			continue
		}
		for _, container := range pod.Status.ContainerStatuses {
			if waiting := container.State.Waiting; waiting != nil && isFailure(waiting.Reason) {
				lines = append(lines, fmt.Sprintf("pod %s on node %s cannot run image %s: %s", pod.Name, pod.Spec.NodeName, container.Image, waiting.Reason))
			}
		}
	}
	return lines
}

// isFailure tells a container that has failed to start from one that is on its way.
func isFailure(reason string) bool {
	return strings.HasSuffix(reason, "BackOff") || strings.Contains(reason, "Err") || reason == "InvalidImageName"
}

func (e *evidence) heartbeatsBlocked(fact string) Finding {
	return Finding{
		Check: HeartbeatsBlocked, Severity: Problem, Object: "DaemonSet " + e.namespace + "/berth-speaker", Summary: "speakers do not hear each other, so failover is slow or fails",
		Evidence: []string{fact}, Remedy: fmt.Sprintf("Allow UDP port %d between the nodes, in both directions.", speakerapi.HeartbeatPort),
	}
}

// checkStrictARP believes a node's own kernel over the ConfigMap.
func checkStrictARP(e *evidence, r *Report) {
	var lines []string
	known := 0
	for _, node := range keys(e.records) {
		if record := e.records[node]; record.Reporting {
			if known++; record.IPVS && !record.StrictARP {
				lines = append(lines, node+" has the interface kube-ipvs0, and net.ipv4.conf.all.arp_ignore is 0")
			}
		}
	}
	if e.kubeProxy.Mode == "ipvs" && !e.kubeProxy.IPVS.StrictARP && (len(lines) > 0 || known == 0 || !e.installed && known < len(e.Nodes)) {
		lines = append(lines, "ConfigMap kube-system/kube-proxy has mode: ipvs, and ipvs.strictARP is not true")
	}
	if len(lines) > 0 {
		r.add(Finding{
			Check: StrictARP, Severity: Problem, Object: "DaemonSet kube-system/kube-proxy", Summary: "kube-proxy is in IPVS mode without strict ARP, so every node answers for every virtual IP",
			Evidence: lines, Remedy: "Set ipvs.strictARP: true in kube-proxy's configuration, and restart it.",
		})
	} else if known == 0 && e.kubeProxy.Mode == "" {
		r.omit("kube-proxy's mode: no speaker reports, and no ConfigMap kube-system/kube-proxy names it")
	}
}

// checkHostPorts is for before installation. Afterwards, a claim that needs a taken port says so.
func checkHostPorts(e *evidence, r *Report) {
	if e.installed {
		return
	}
	for _, pod := range e.allPods {
		for _, port := range portsOf(pod) {
			if port.HostPort != 80 && port.HostPort != 443 || port.Protocol == corev1.ProtocolUDP || children.Ended(pod) || pod.DeletionTimestamp != nil || pod.Spec.NodeName == "" {
				continue
			}
			object := "Pod " + keyOf(pod).String()
			if len(pod.OwnerReferences) > 0 {
				object = pod.OwnerReferences[0].Kind + " " + pod.Namespace + "/" + pod.OwnerReferences[0].Name
			}
			r.add(Finding{
				Check: PortClash, Severity: Warning, Object: object, Summary: "it holds a web port of its nodes",
				Evidence: []string{fmt.Sprintf("pod %s has host port %d on node %s", pod.Name, port.HostPort, pod.Spec.NodeName)},
				Remedy:   "Remove it if Berth replaces it. Otherwise keep claims with exposure HostNetwork off those nodes, or give them other listeners.",
			})
		}
	}
	r.omit("ports 80 and 443 of processes outside pods: run ss -lntp on each node")
}
