package doctor

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth-lb/berth/internal/control/ipam"
	"github.com/berth-lb/berth/internal/control/plan"
)

// kube-proxy forwards any IP in a Service's spec.externalIPs to that Service. So a team could use the field to take the
// traffic of another team's load balancer.

// checkExternalIPs reports each Service that has spec.externalIPs. A Service that lists a load balancer's address is a
// problem. In a cluster, any other Service with external IPs is a warning, because its team would need a grant to create
// it again.
func checkExternalIPs(e *examination, r *Report) {
	diverted := facts{}
	for _, balancer := range e.Plan.Balancers {
		for _, diversion := range balancer.ExternalIPConflicts {
			diverted.add(keyOf(diversion.Service).String(),
				"spec.externalIPs has %s, which is the address of %s", diversion.Address, ownerTitle(balancer))
		}
	}
	for _, service := range e.Services {
		key := keyOf(service).String()
		switch {
		case len(diverted[key]) > 0:
			r.add(Finding{
				Check: ExternalIPInUse, Severity: Problem, Object: "Service " + key,
				Summary:  "it can take the traffic of a load balancer",
				Evidence: diverted[key],
				Remedy: fmt.Sprintf("Remove the address from spec.externalIPs:\nkubectl edit service %s --namespace %s",
					service.Name, service.Namespace),
			})
		case len(service.Spec.ExternalIPs) > 0 && e.isCluster:
			r.add(Finding{
				Check: ExternalIPInUse, Severity: Warning, Object: "Service " + key,
				Summary:  "it has external IPs, which only an admin or a namespace with a grant may add",
				Evidence: e.describeExternalIPs(service),
				Remedy:   externalIPsRemedy(service.Namespace),
			})
		}
	}
}

// ownerTitle names the claim, Gateway or Service that a load balancer belongs to.
func ownerTitle(balancer *plan.Balancer) string {
	if balancer.Claim != nil {
		return balancer.Claim.Title()
	}
	return "Service " + balancer.Services[0].Key().String()
}

// describeExternalIPs returns a line for each external IP of a Service. The line names any pool that lists the IP.
func (e *examination) describeExternalIPs(service *corev1.Service) []string {
	var lines []string
	for _, address := range plan.ExternalIPs(service) {
		line := "spec.externalIPs has " + address.String()
		for _, pool := range e.Pools {
			if ipam.RangesContain(pool.Spec.Addresses, address) {
				line += ", so pool " + pool.Name + " does not hand that address out"
			}
		}
		lines = append(lines, line)
	}
	return lines
}

func externalIPsRemedy(namespace string) string {
	return "The Service keeps working and can be edited. " +
		"If its team must be able to create it again, and may be trusted with any address, run:\n" +
		"kubectl create rolebinding berth-external-ips --namespace " + namespace +
		" --clusterrole berth-external-ips --group system:authenticated\n" +
		"Otherwise replace it with a Service of type LoadBalancer."
}
