package plan_test

import (
	"regexp"
	"strings"

	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/control/plan"
)

// checkPrivacy fails if a message to one team has the namespace of another, as in shop/web or service.shop.dns.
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

// checkMessage lets a message repeat the name of the LoadBalancer that its reader asked for.
func (s *store) checkMessage(reader, asked string, problem *fault.Fault, balancer *plan.Balancer) {
	s.t.Helper()
	problems := []*fault.Fault{problem}
	if balancer != nil {
		problems = append(problems, balancer.Diverted)
	}
	for _, each := range problems {
		if each == nil {
			continue
		}
		for _, found := range regexp.MustCompile(`(?:claim\.|service\.|gateway\.| )(shop|blog)[/.][\w-]+`).FindAllStringSubmatch(each.Message(), -1) {
			if found[1] != reader && !strings.Contains(asked, found[0]) && !strings.Contains(each.Message(), "certificateNames has"+found[0]) {
				s.t.Fatalf("namespace %s is told of %s: %s", reader, found[0], each.Message())
			}
		}
	}
}
