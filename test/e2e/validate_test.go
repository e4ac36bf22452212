//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	berthv1 "github.com/berth-lb/berth/api/v1"
)

func TestATeamChecksItsFilesAgainstASharedClaim(t *testing.T) {
	t.Parallel()
	c := withBerth(t)
	blog, owner := c.newTeam("validate", "edit"), c.newTeam("landlord", "edit")
	selector := &metav1.LabelSelector{MatchLabels: map[string]string{corev1.LabelMetadataName: blog.namespace}}
	class := c.newClass("validate", berthv1.LoadBalancerClassSpec{AllowSharing: true})
	owner.claimOf(class, "web", berthv1.Settings{IngressNamespaces: selector, Replicas: new(int32(1))})
	owner.create(owner.ingress("private-name", "web", rule("taken.test", prefix("/", "app"))))
	blog.expose("blog", "blog", 8080, 0)
	live := owner.ingress("main", "web", rule("blog.test", prefix("/", "blog")))
	live.Namespace = blog.namespace
	blog.create(live)
	blog.create(&corev1.Secret{ObjectMeta: blog.named("unused"), StringData: map[string]string{corev1.TLSCertKey: "x"}})

	// expect repeats the command until the operator has seen the objects, and then it must print the pattern.
	expect := func(host, secret, annotations, more string, wantCode int, pattern string) {
		t.Helper()
		file := filepath.Join(t.TempDir(), "new.yaml")
		must(t, os.WriteFile(file, fmt.Appendf(nil, `apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: new, annotations: {%s}}
spec:
  ingressClassName: %s.web
  tls: [{hosts: [%[3]s], secretName: %[4]s}]
  rules: [{host: %[3]s, http: {paths: [{path: /new, pathType: Prefix, backend: {service: {name: blog, port: {number: 80}}}}]}}]
%[5]s`, annotations, owner.namespace, host, secret, more), 0o600))
		eventually(t, "berth validate to print "+pattern, func() error {
			output, code := c.berthAs(blog, "validate", "-n", blog.namespace, "-f", file)
			if strings.Contains(output, "private-name") {
				t.Fatalf("the output names another team's Ingress:\n%s", output)
			}
			if code != wantCode || !regexp.MustCompile("(?s)"+pattern).MatchString(output) {
				return fmt.Errorf("got exit code %d and\n%s", code, output)
			}
			return nil
		})
	}
	expect("blog.test", "unused", "", "", 0, `against the cluster.*not checked: .*no route uses yet: Secret \S+/unused\n1 route, 0 problems`)
	expect("blog.test", "absent", "", "", 1, `Secret "absent" does not exist`)
	expect("blog.test", "absent", "", "---\n{apiVersion: v1, kind: Secret, metadata: {name: absent}}", 1, `has no tls.crt.*1 problem\n`)
	expect("taken.test", "unused", "", "", 1, "host taken.test belongs to another namespace")
	expect("blog.test", "unused", "nginx.ingress.kubernetes.io/server-snippet: gzip on;", "", 1, "/main: these live paths would close")

	typo := owner.ingress("typo", "wbe", rule("typo.test", prefix("/", "blog")))
	typo.Namespace = blog.namespace
	blog.create(typo)
	for _, command := range []string{"status", "doctor", "explain http://typo.test/"} {
		eventually(t, "berth "+command+" to name the right class once", func() error {
			output, _ := c.berthAs(blog, strings.Fields(command)...)
			if strings.Count(strings.Join(strings.Fields(output), " "), "spec.ingressClassName to "+owner.namespace+".web") != 1 {
				return fmt.Errorf("got\n%s", output)
			}
			return nil
		})
	}

	var stored networkingv1.IngressList
	must(t, blog.List(t.Context(), &stored, client.InNamespace(blog.namespace)))
	if len(stored.Items) != 2 {
		t.Errorf("the namespace has %d Ingresses, want only the two that the test created", len(stored.Items))
	}
}
