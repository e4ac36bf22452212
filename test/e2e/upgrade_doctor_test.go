//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"os/exec"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth-lb/berth/internal/control/translate/annotations"
	"github.com/berth-lb/berth/internal/inspect/doctor"
)

// affectedObject is an object of the old cluster that the new doctor must name before the upgrade.
type affectedObject struct {
	// check and object are those of the doctor's finding.
	check, object string
	// grant follows the finding's remedy, before the upgrade. It is nil if the object needs no grant.
	grant func(remedy string)
}

// addAffectedObjects has a case for each default that has changed since the last release.
// A case creates its objects, passes the requests that must go on working to keepAsking, and returns the finding that it expects.
func (u *upgrade) addAffectedObjects() []affectedObject {
	u.t.Helper()
	return []affectedObject{
		u.addWrongPort(),
		u.addSharedHost(),
		u.addCallToAnotherNamespace(),
		u.addExternalIP(),
		u.addIgnoredAccessRule(),
		// These claims have tolerations. The second gets no grant, and its proxy must still be upgraded and go on serving.
		{check: doctor.ClaimOverLimit, object: "LoadBalancerClaim " + u.shop.namespace + "/web", grant: u.runCommands},
		{check: doctor.ClaimOverLimit, object: "LoadBalancerClaim " + u.engines.namespace + "/nginx"},
	}
}

// addWrongPort makes a fault that only a proxy can see, so the new doctor finds it only if it can ask the old proxies.
func (u *upgrade) addWrongPort() affectedObject {
	u.t.Helper()
	u.shop.expose("wrong", "app", 8999, 1)
	u.shop.create(u.shop.ingress("wrong", "web", rule("wrong.test", prefix("/", "wrong"))))
	return affectedObject{check: doctor.WrongPort, object: "Service " + u.shop.namespace + "/wrong"}
}

// addSharedHost has another team serve a path of the shop's host.
func (u *upgrade) addSharedHost() affectedObject {
	u.t.Helper()
	ingress := u.shop.ingress("news", "web", rule(appHost, prefix("/news", "app")))
	ingress.Namespace = u.team.namespace
	u.team.create(ingress)
	u.keepAsking(u.team, get(u.shop.address, "http://"+appHost+"/news"))
	return affectedObject{check: doctor.HostNotGranted, object: "Ingress " + u.team.namespace + "/news", grant: u.addToShopClass}
}

// addCallToAnotherNamespace has a team use the shop's backend as its auth service.
func (u *upgrade) addCallToAnotherNamespace() affectedObject {
	u.t.Helper()
	ingress := u.team.ingress("staff", "web", rule("staff.test", prefix("/", "app")))
	ingress.Annotations = map[string]string{annotations.Prefix + "auth-url": "http://app." + u.shop.namespace + ".svc/"}
	u.team.create(ingress)
	u.keepAsking(u.team, get(u.addresses[0], "http://staff.test/"))
	return affectedObject{check: doctor.CallNotGranted, object: "Ingress " + u.team.namespace + "/staff", grant: u.runCommands}
}

// addExternalIP gives a Service an external IP that is in no pool.
func (u *upgrade) addExternalIP() affectedObject {
	u.t.Helper()
	u.shop.create(&corev1.Service{ObjectMeta: u.shop.named("external"), Spec: corev1.ServiceSpec{
		ExternalIPs: []string{"198.18.0.66"}, Ports: []corev1.ServicePort{{Port: 80}},
	}})
	return affectedObject{check: doctor.ExternalIPInUse, object: "Service " + u.shop.namespace + "/external", grant: u.runCommands}
}

// addIgnoredAccessRule gives an HTTPRoute source ranges that exclude the client. The release ignores them.
func (u *upgrade) addIgnoredAccessRule() affectedObject {
	u.t.Helper()
	route := u.shop.markedRoute("ranges", "ranges.test")
	route.Annotations = map[string]string{"berth.dev/source-ranges": "192.0.2.0/24"}
	must(u.t, u.Create(u.t.Context(), route))
	eventually(u.t, "the route to serve", servedByRoute(u.shop.address, "ranges.test", "ranges"))
	u.keepAsking(u.shop.team, get(u.shop.address, "http://ranges.test/"))
	return affectedObject{check: doctor.AccessRuleNotApplied, object: "HTTPRoute " + u.shop.namespace + "/ranges", grant: u.runCommands}
}

func (a affectedObject) isNamedBy(finding doctor.Finding) bool {
	return finding.Check == a.check && finding.Object == a.object
}

// awaitFindings runs the working tree's doctor until it names each affected object, and nothing else.
func (u *upgrade) awaitFindings(affected []affectedObject) []doctor.Finding {
	u.t.Helper()
	// The test's hosts are in no DNS, its certificates last a day, and most of its claims have one proxy.
	skipped := []string{doctor.HostNotResolving, doctor.CertificateExpiring, doctor.SinglePointOfFailure}
	var report doctor.Report
	eventually(u.t, "the new doctor to name the affected objects", func() error {
		command := exec.CommandContext(u.t.Context(), berthProgram, "doctor", "--skip", strings.Join(skipped, ","), "-o", "json")
		command.Dir = repoRoot
		output, err := command.Output()
		report = doctor.Report{}
		if json.Unmarshal(output, &report) != nil {
			u.t.Fatalf("the doctor ended with %v, and printed:\n%s", err, output)
		}
		for _, object := range affected {
			if !slices.ContainsFunc(report.Findings, object.isNamedBy) {
				return fmt.Errorf("it does not report %s for %s:\n%s", object.check, object.object, output)
			}
		}
		for _, finding := range report.Findings {
			if !slices.ContainsFunc(affected, func(object affectedObject) bool { return object.isNamedBy(finding) }) {
				return fmt.Errorf("it reports %s for %s, which is not affected:\n%s", finding.Check, finding.Object, output)
			}
		}
		u.t.Logf("before the upgrade, the new doctor says:\n%s", output)
		return nil
	})
	return report.Findings
}

// applyGrants follows the remedies that the doctor printed, as an admin would.
func (u *upgrade) applyGrants(affected []affectedObject, findings []doctor.Finding) {
	u.t.Helper()
	for _, object := range affected {
		if object.grant != nil {
			object.grant(findings[slices.IndexFunc(findings, object.isNamedBy)].Remedy)
		}
	}
}

// runCommands runs the kubectl commands in a remedy.
func (u *upgrade) runCommands(remedy string) {
	u.t.Helper()
	var commands []string
	for line := range strings.Lines(remedy) {
		if strings.HasPrefix(strings.TrimSpace(line), "kubectl ") {
			commands = append(commands, line)
		}
	}
	if len(commands) == 0 {
		u.t.Fatalf("this remedy has no kubectl command: %s", remedy)
	}
	u.run("sh", "-ec", strings.Join(commands, ""))
}

// addToShopClass takes a remedy of one sentence, followed by YAML for the spec of the shop's class.
func (u *upgrade) addToShopClass(remedy string) {
	u.t.Helper()
	_, fields, _ := strings.Cut(remedy, "\n")
	patch := "spec:\n  " + strings.ReplaceAll(fields, "\n", "\n  ")
	u.kubectl("patch", "loadbalancerclass", u.shop.web.Spec.ClassName, "--type", "merge", "--patch", patch)
}
