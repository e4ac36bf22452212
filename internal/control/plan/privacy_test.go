package plan_test

import (
	"regexp"
	"strings"

	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/control/plan"
)

// checkPrivacy fails if a message to one team names an object of another namespace, such as shop/web or service.shop.dns.
func (s *store) checkPrivacy() {
	s.t.Helper()
	if s.Standalone {
		return
	}
	for _, claim := range s.last.Claims {
		s.checkMessage(claim.Stored.Namespace, claim.Stored.Spec.LoadBalancerName, claim.Problem, claim.Balancer)
	}
	for _, service := range s.last.Services {
		s.checkMessage(service.Stored.Namespace, "", service.Problem, service.Balancer)
	}
}

// checkMessage checks the messages that one claim or Service gets. The argument reader is its namespace.
// A message may repeat a name that the reader wrote: a certificate name, or the LoadBalancer name in asked.
func (s *store) checkMessage(reader, asked string, problem *fault.Fault, balancer *plan.Balancer) {
	s.t.Helper()
	problems := []*fault.Fault{problem}
	if balancer != nil {
		problems = append(problems, balancer.ExternalIPFault)
	}
	for _, each := range problems {
		if each == nil {
			continue
		}
		objectName := regexp.MustCompile(`(?:claim\.|service\.|gateway\.| )(shop|blog)[/.][\w-]+`)
		for _, found := range objectName.FindAllStringSubmatch(each.Message(), -1) {
			name, namespace := found[0], found[1]
			writtenByReader := strings.Contains(asked, name) || strings.Contains(each.Message(), "certificateNames has"+name)
			if namespace != reader && !writtenByReader {
				s.t.Fatalf("namespace %s is told of %s: %s", reader, name, each.Message())
			}
		}
	}
}
