package doctor

import (
	"cmp"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/berth-lb/berth/internal/feed/reachapi"
)

// checkEndpoints reports the backends that have a wrong targetPort or no ready endpoint.
func checkEndpoints(e *examination, r *Report) {
	for _, b := range e.backends {
		if finding, found := e.findWrongPort(b); found {
			r.add(finding)
		} else if len(b.endpoints) == 0 {
			e.reportNoEndpoint(r, b)
		}
	}
}

// findWrongPort returns a finding if a backend's pods do not seem to listen on its targetPort.
// The result of a connection counts for more than the declared ports, because a pod may listen on a port that it does not declare.
func (e *examination) findWrongPort(b backend) (Finding, bool) {
	target := b.targetPort()
	finding := Finding{
		Check: WrongPort, Severity: Problem, Object: "Service " + keyOf(b.service).String(),
		Summary: fmt.Sprintf("port %d leads to targetPort %s, where its pods do not listen", b.port.Port, target.String()),
		Remedy: "Set the Service's targetPort to the port that the pods listen on, " +
			"and have them listen on every address, not on localhost alone.",
	}
	anyConnected := false
	for _, proxy := range e.proxiesOf(b.claim) {
		for _, to := range b.endpoints {
			outcome := e.outcomes[proxy.Name][to.address]
			anyConnected = anyConnected || outcome == reachapi.Connected
			// Some CNIs refuse the connections that a NetworkPolicy forbids. Such a refusal says nothing about the port.
			if outcome == reachapi.Refused && to.pod != nil && !e.isBlockedByPolicy(proxy, to, b.protocol()) {
				finding.Evidence = append(finding.Evidence,
					fmt.Sprintf("pod %s is ready, but refuses connections to %s", to.pod.Name, to.address))
			}
		}
	}
	anyRefused := len(finding.Evidence) > 0

	var declared []string
	declaresTarget := false
	for _, pod := range b.selectedPods {
		for _, port := range containerPorts(pod) {
			declared = append(declared, strings.TrimSpace(fmt.Sprint(port.ContainerPort, " ", port.Name)))
			declaresTarget = declaresTarget || port.ContainerPort == resolvePort(pod, target, b.protocol())
		}
	}
	if len(declared) > 0 {
		finding.Evidence = append(finding.Evidence, "the pods declare "+nounAndNames("port", declared))
	} else if len(b.selectedPods) > 0 {
		finding.Evidence = append(finding.Evidence, "the pods declare no port")
	}

	// A targetPort that is a name can work only if a pod declares that name.
	isUnknownName := target.Type == intstr.String && len(b.selectedPods) > 0 && !declaresTarget
	switch {
	case anyRefused || isUnknownName:
		return finding, true
	// The port works or is declared, or there is nothing to judge by: the pods declare no port, or none is ready.
	case anyConnected || declaresTarget || len(declared) == 0 || len(b.endpoints) == 0:
		return finding, false
	}
	// No connection has settled the question, and the pods declare only other ports.
	finding.Severity = Warning
	finding.Summary = fmt.Sprintf("port %d leads to targetPort %s, which none of its pods declares", b.port.Port, target.String())
	finding.Remedy = "Correct the Service's targetPort or, if the pods do listen there, list that port in their containers."
	return finding, true
}

// reportNoEndpoint says why a backend has no ready endpoint. A new Service or a new pod is given time to become ready.
func (e *examination) reportNoEndpoint(r *Report, b backend) {
	finding := Finding{
		Check: NoReadyEndpoint, Severity: Problem, Object: "Service " + keyOf(b.service).String(),
		Summary:  "it has no ready endpoint, so its traffic fails",
		Evidence: []string{fmt.Sprintf("no EndpointSlice has a ready address for port %d", b.port.Port)},
		Remedy:   "Give it an EndpointSlice with a ready address, and with the same port names as the Service.",
	}
	isNew := e.isCluster && e.isRecent(b.service.CreationTimestamp, propagationTime)
	if e.isCluster && len(b.service.Spec.Selector) > 0 && len(b.selectedPods) == 0 {
		finding.Evidence = append(finding.Evidence,
			fmt.Sprintf("its selector %s matches no running pod", labels.Set(b.service.Spec.Selector)))
		finding.Remedy = "Start the pods, or correct the Service's selector."
	}
	finding.Evidence = append(finding.Evidence, e.explainScheduling(b.selectedPods).evidence()...)
	for _, pod := range b.selectedPods {
		state := string(pod.Status.Phase)
		isFailing := false
		for _, container := range pod.Status.ContainerStatuses {
			if waiting := container.State.Waiting; waiting != nil {
				state = waiting.Reason
				isFailing = isFailing || isStartFailure(waiting.Reason)
			}
		}
		if !isFailing && e.isRecent(pod.CreationTimestamp, startupTime) {
			isNew = true
		}
		finding.Evidence = append(finding.Evidence,
			fmt.Sprintf("pod %s on node %s is not a ready endpoint: %s", pod.Name, cmp.Or(pod.Spec.NodeName, "(none)"), state))
		finding.Remedy = fmt.Sprintf("Find why the pods are not ready: kubectl -n %s describe pod %s", pod.Namespace, pod.Name)
	}
	if isNew {
		r.addNotChecked("endpoints of %s: it or its pods have just been created", finding.Object)
	} else {
		r.add(finding)
	}
}
