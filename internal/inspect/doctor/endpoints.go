package doctor

import (
	"cmp"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/berth-lb/berth/internal/feed/reachapi"
)

func checkEndpoints(e *evidence, r *Report) {
	for _, each := range e.backends {
		if wrong, found := e.wrongPort(each); found {
			r.add(wrong)
		} else if len(each.endpoints) == 0 {
			e.explainNoEndpoint(r, each)
		}
	}
}

// wrongPort believes a connection over what pods declare, since a pod may listen on a port that it does not list.
func (e *evidence) wrongPort(b backend) (Finding, bool) {
	target := b.target()
	finding := Finding{
		Check: WrongPort, Severity: Problem, Object: "Service " + keyOf(b.service).String(),
		Summary: fmt.Sprintf("port %d leads to targetPort %s, where its pods do not listen", b.port.Port, target.String()),
		Remedy:  "Set the Service's targetPort to the port that the pods listen on, and have them listen on every address, not on localhost alone.",
	}
	connected := false
	for _, proxy := range e.proxiesOf(b.claim) {
		for _, each := range b.endpoints {
			outcome := e.outcomes[proxy.Name][each.address]
			connected = connected || outcome == reachapi.Connected
			// Some CNIs reject what a policy forbids.
			if outcome == reachapi.Refused && each.pod != nil && !e.blocked(proxy, each, b.protocol()) {
				finding.Evidence = append(finding.Evidence, fmt.Sprintf("pod %s is ready, but refuses connections to %s", each.pod.Name, each.address))
			}
		}
	}
	var declared []string
	matches := false
	for _, pod := range b.selected {
		for _, port := range portsOf(pod) {
			declared = append(declared, strings.TrimSpace(fmt.Sprint(port.ContainerPort, " ", port.Name)))
			matches = matches || port.ContainerPort == portOf(pod, target, b.protocol())
		}
	}
	refused, byName := len(finding.Evidence) > 0, target.Type == intstr.String
	if len(declared) > 0 {
		finding.Evidence = append(finding.Evidence, "the pods declare "+named("port", declared))
	} else if len(b.selected) > 0 {
		finding.Evidence = append(finding.Evidence, "the pods declare no port")
	}
	switch {
	case refused, byName && len(b.selected) > 0 && !matches:
		return finding, true
	case connected || matches || len(declared) == 0 || len(b.endpoints) == 0:
		return finding, false
	}
	finding.Severity = Warning
	finding.Summary = fmt.Sprintf("port %d leads to targetPort %s, which none of its pods declares", b.port.Port, target.String())
	finding.Remedy = "Correct the Service's targetPort or, if the pods do listen there, list that port in their containers."
	return finding, true
}

func (e *evidence) explainNoEndpoint(r *Report, b backend) {
	finding := Finding{
		Check: NoReadyEndpoint, Severity: Problem, Object: "Service " + keyOf(b.service).String(), Summary: "it has no ready endpoint, so its traffic fails",
		Evidence: []string{fmt.Sprintf("no EndpointSlice has a ready address for port %d", b.port.Port)},
		Remedy:   "Give it an EndpointSlice with a ready address, and with the same port names as the Service.",
	}
	fresh := e.live && e.within(settling, b.service.CreationTimestamp)
	if e.live && len(b.service.Spec.Selector) > 0 && len(b.selected) == 0 {
		finding.Evidence = append(finding.Evidence, fmt.Sprintf("its selector %s matches no running pod", labels.Set(b.service.Spec.Selector)))
		finding.Remedy = "Start the pods, or correct the Service's selector."
	}
	for _, pod := range b.selected {
		state, failing := string(pod.Status.Phase), false
		for _, container := range pod.Status.ContainerStatuses {
			if waiting := container.State.Waiting; waiting != nil {
				state, failing = waiting.Reason, failing || isFailure(waiting.Reason)
			}
		}
		fresh = fresh || !failing && e.within(starting, pod.CreationTimestamp)
		finding.Evidence = append(finding.Evidence, fmt.Sprintf("pod %s on node %s is not a ready endpoint: %s", pod.Name, cmp.Or(pod.Spec.NodeName, "(none)"), state))
		finding.Remedy = fmt.Sprintf("Find why the pods are not ready: kubectl -n %s describe pod %s", pod.Namespace, pod.Name)
	}
	if fresh {
		r.omit("endpoints of %s: it or its pods have just been created", finding.Object)
	} else {
		r.add(finding)
	}
}
