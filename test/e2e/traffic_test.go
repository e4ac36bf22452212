//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"sigs.k8s.io/controller-runtime/pkg/client"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/test/certtest"
	"github.com/berth-lb/berth/test/echo/reply"
	"github.com/berth-lb/berth/test/onlab"
)

// berthAs runs the CLI with only a team's rights, in the team's namespace.
func (c *cluster) berthAs(m *team, args ...string) (output string, code int) {
	c.t.Helper()
	output, err := onlab.Run(berthProgram, append(args, "--kubeconfig", c.kubeconfigOf(m))...)
	return output, exitCode(err)
}

// kubeconfigOf writes a kubeconfig with a team's token and namespace, and returns its path.
func (c *cluster) kubeconfigOf(m *team) string {
	c.t.Helper()
	path := filepath.Join(c.t.TempDir(), "kubeconfig")
	must(c.t, clientcmd.WriteToFile(clientcmdapi.Config{
		Clusters: map[string]*clientcmdapi.Cluster{
			"lab": {Server: c.config.Host, CertificateAuthority: c.config.CAFile, CertificateAuthorityData: c.config.CAData},
		},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{"lab": {Token: m.token}},
		Contexts:       map[string]*clientcmdapi.Context{"lab": {Cluster: "lab", AuthInfo: "lab", Namespace: m.namespace}},
		CurrentContext: "lab",
	}, path))
	return path
}

func TestATeamOnASharedClaimSeesWhatItsTrafficGets(t *testing.T) {
	t.Parallel()
	c := withBerth(t)
	blog, owner := c.newTeam("blog", "edit"), c.newTeam("owner", "edit")
	selector := &metav1.LabelSelector{MatchLabels: map[string]string{corev1.LabelMetadataName: blog.namespace}}
	shared := owner.startWebApp(c.newClass("traffic", berthv1.LoadBalancerClassSpec{AllowSharing: true}),
		berthv1.Settings{IngressNamespaces: selector, AccessLog: new(true)})
	blog.deployEcho("blog", 1)
	blog.expose("wrong-port", "blog", 9090, 1)
	chain, key := certtest.Expired(t, "expired.blog.test")
	blog.create(&corev1.Secret{ObjectMeta: blog.named("old"), Data: map[string][]byte{"tls.crt": chain, "tls.key": key}})
	for name, service := range map[string]string{"good": "blog", "wrong": "wrong-port", "expired": "blog"} {
		ingress := owner.ingress(name, "web", rule(name+".blog.test", prefix("/", service)))
		ingress.Namespace = blog.namespace
		if name == "expired" {
			ingress.Spec.TLS = []networkingv1.IngressTLS{{Hosts: []string{"expired.blog.test"}, SecretName: "old"}}
		}
		blog.create(ingress)
	}
	shared.address = owner.awaitReady(shared.web)
	sendRequests := func() {
		must(t, shared.serves())
		for _, host := range []string{"good.blog.test", "wrong.blog.test"} {
			_, err := get(shared.address, "http://"+host+"/").send()
			must(t, err)
		}
	}

	// expect repeats a command until it prints all the parts. It must never print anything of the owner's routes.
	expect := func(as *team, wantCode int, command string, parts ...string) string {
		t.Helper()
		var output string
		eventually(t, "berth "+command, func() error {
			sendRequests()
			var code int
			output, code = c.berthAs(as, strings.Fields(command)...)
			if strings.Contains(output, appHost) || strings.Contains(output, owner.namespace+"/app") {
				t.Fatalf("berth %s shows another team's route:\n%s", command, output)
			}
			isMissing := func(part string) bool { return !regexp.MustCompile(part).MatchString(output) }
			if code != wantCode || slices.ContainsFunc(parts, isMissing) {
				return fmt.Errorf("want exit code %d and %q, got %d and\n%s", wantCode, parts, code, output)
			}
			return nil
		})
		return output
	}
	const refused = `connection refused by \S+:9090`
	status := []string{
		"/good: healthy", `[\d.]+ req/s, 0% errors, [\d.]+ ms mean`,
		"/wrong: failing", refused, "100% errors", "/expired: failing", "certificate .*/old expired on",
	}
	t.Log(expect(blog, 0, "status", status...))
	t.Log(expect(blog, 1, "explain http://wrong.blog.test/", "failing: "+refused))
	expect(blog, 1, "explain https://expired.blog.test/", "failing: certificate .*/old expired on")
	expect(blog, 0, "explain http://good.blog.test/", "health +healthy")
	expect(blog, 1, "explain http://"+shared.address.String()+"/ --probe -H Host:wrong.blog.test", "endpoints failed: "+refused)
	t.Log(expect(blog, 1, "doctor --skip HostNotResolving",
		"RequestsFailing: Ingress .*/wrong", refused, "CertificateExpiring", "Problems: 2"))
	expect(blog, 0, "logs", `"host":"good.blog.test"`, "request failed.*connection refused")
	expect(blog, 0, "logs --route ingress/typo", "no line is about Ingress")
	if lines := expect(blog, 0, "logs --route ingress/good --tail 1", "good.blog.test"); strings.Contains(lines, "wrong") {
		t.Errorf("--route shows another route:\n%s", lines)
	}
	expectLines(t, c.berth(0, "status", "-n", blog.namespace), "/good: healthy", "/wrong: failing", "connection refused by")
	expectLines(t, c.berth(1, "explain", "http://wrong.blog.test/"), "failing: connection refused by", "100% errors")

	// The role view is enough once the team has opted in, and gives nothing of another namespace.
	viewer := c.join(blog.namespace, "view")
	expect(viewer, 1, "status", "cannot show 3 routes", "create serviceaccount berth-viewer")
	blog.create(&corev1.ServiceAccount{ObjectMeta: blog.named("berth-viewer")})
	expect(viewer, 0, "status", status...)
	expect(blog, 1, "logs -n "+owner.namespace, "you may not get a token")

	blog.awaitRouteFailing("wrong", "connection refused by")
	blog.awaitRouteFailing("expired", "expired on")

	// Commands that were started before the mend show it.
	watched, followed := c.startBerthAs(blog, "status", "--watch"), c.startBerthAs(blog, "logs", "--follow", "--tail", "0")
	awaitOutput := func(output func() string, pattern string) {
		t.Helper()
		eventually(t, "the output "+pattern, func() error {
			sendRequests()
			if !regexp.MustCompile(pattern).MatchString(output()) || strings.Contains(output(), appHost) {
				return fmt.Errorf("got\n%s", output())
			}
			return nil
		})
	}
	awaitOutput(watched, "/wrong: failing")
	service := &corev1.Service{ObjectMeta: blog.named("wrong-port")}
	blog.refresh(service)
	blog.edit(service, func() { service.Spec.Ports[0].TargetPort = intstr.FromInt(reply.FirstPort) })
	awaitOutput(watched, "/wrong: healthy")
	awaitOutput(followed, `"host":"wrong.blog.test".*"status":200`)
}

// startBerthAs runs the CLI with a team's rights until the test ends. The result returns what it has printed so far.
func (c *cluster) startBerthAs(m *team, args ...string) (output func() string) {
	c.t.Helper()
	file, err := os.Create(filepath.Join(c.t.TempDir(), "output"))
	must(c.t, err)
	defer file.Close()
	command := exec.CommandContext(c.t.Context(), filepath.Join(repoRoot, berthProgram), append(args, "--kubeconfig", c.kubeconfigOf(m))...)
	command.Stdout, command.Stderr = file, file
	must(c.t, command.Start())
	c.t.Cleanup(func() { _ = command.Wait() }) // The end of the test has killed it.
	return func() string {
		text, err := os.ReadFile(file.Name())
		must(c.t, err)
		return string(text)
	}
}

// awaitRouteFailing waits until an Ingress has exactly one event RouteFailing, which has the cause.
func (m *team) awaitRouteFailing(ingress, cause string) {
	m.t.Helper()
	eventually(m.t, "an event on Ingress "+ingress, func() error {
		var events corev1.EventList
		must(m.t, m.List(m.t.Context(), &events, client.InNamespace(m.namespace),
			client.MatchingFields{"involvedObject.name": ingress, "reason": "RouteFailing"}))
		if len(events.Items) != 1 || !strings.Contains(events.Items[0].Message, cause) {
			return fmt.Errorf("got %+v", events.Items)
		}
		return nil
	})
}
