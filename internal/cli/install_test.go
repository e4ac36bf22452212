package cli

import (
	"bytes"
	"cmp"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/client-go/rest"

	"github.com/berth-lb/berth/test/apiserver"
)

// installRig runs berth and kubectl as an admin of a real API server.
type installRig struct {
	*testing.T
	apiserver.Server
	kubectlPath string
}

func newInstallRig(t *testing.T) installRig {
	t.Parallel()
	return installRig{T: t, Server: apiserver.Start(t, false), kubectlPath: filepath.Join(apiserver.Assets(t), "kubectl")}
}

func (r installRig) kubectl(line string, stdin ...string) string {
	r.Helper()
	args := append(strings.Fields(line), "--kubeconfig", r.Kubeconfig, "--cache-dir", filepath.Dir(r.Kubeconfig))
	command := exec.Command(r.kubectlPath, args...)
	var stderr bytes.Buffer
	command.Stdin, command.Stderr = strings.NewReader(strings.Join(stdin, "\n---\n")), &stderr
	printed, err := command.Output()
	if err != nil {
		r.Fatalf("kubectl %s: %v\n%s", line, err, &stderr)
	}
	return string(printed)
}

// installProcess is a berth command that runs in a goroutine.
type installProcess struct {
	installRig
	mu      sync.Mutex
	printed bytes.Buffer
	code    chan int
}

func (r installRig) start(line string) *installProcess {
	p, args := &installProcess{installRig: r, code: make(chan int, 1)}, strings.Fields(line)
	if !strings.Contains(line, "--kubeconfig") {
		args = append(args, "--kubeconfig", r.Kubeconfig)
	}
	go func() { p.code <- Main(args, nil, p, p) }()
	return p
}

func (p *installProcess) Write(data []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.printed.Write(data)
}

func (p *installProcess) output() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.printed.String()
}

// says waits until the command has printed the text.
func (p *installProcess) says(text string) *installProcess {
	p.Helper()
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(10 * time.Millisecond) {
		ended := len(p.code) > 0
		if strings.Contains(p.output(), text) {
			return p
		}
		if ended || time.Now().After(deadline) {
			p.Fatalf("no %q in:\n%s", text, p.output())
		}
	}
}

// exits waits for the command to end, checks its exit code, and returns its output.
func (p *installProcess) exits(want int) string {
	p.Helper()
	if code := <-p.code; code != want {
		p.Fatalf("exit code %d, want %d:\n%s", code, want, p.output())
	}
	return p.output()
}

func (r installRig) equal(got, want string) {
	r.Helper()
	if got != want {
		r.Fatalf("got:\n%s\nwant:\n%s", got, want)
	}
}

func TestInstallFromBootToRemoval(t *testing.T) {
	r := newInstallRig(t)
	const (
		manifests = "-f ../../deploy/install.yaml"
		versions  = "get " + manifests + " -o jsonpath={.items[*].metadata.resourceVersion}"
		images    = "get -n berth-system deployment,daemonset -o jsonpath={..image}"
	)

	// The kubeconfig is written after the installs start. Its server first refuses connections, and then answers 503
	// and 403.
	target, err := url.Parse(r.Admin.Host)
	must(t, err)
	relay := httputil.NewSingleHostReverseProxy(target)
	relay.Transport, err = rest.TransportFor(r.Admin)
	must(t, err)
	var refusal atomic.Int32
	refusal.Store(http.StatusServiceUnavailable)
	front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if code := refusal.Load(); code == 0 {
			relay.ServeHTTP(w, request)
		} else {
			w.WriteHeader(int(code))
		}
	}))
	defer front.Close()
	closed := httptest.NewServer(nil)
	closed.Close()
	late := filepath.Join(t.TempDir(), "kubeconfig")
	point := func(server string) {
		must(t, os.WriteFile(late+".new", fmt.Appendf(nil, `{"apiVersion": "v1", "kind": "Config", "current-context": "c",
"clusters": [{"name": "c", "cluster": {"server": %q}}], "contexts": [{"name": "c", "context": {"cluster": "c"}}]}`, server), 0o600))
		must(t, os.Rename(late+".new", late))
	}
	var hosts []*installProcess
	for _, registry := range []string{"", "--registry registry.test/a", ""} {
		install := r.start("install --wait=false --timeout 2m --pool 192.0.2.0/28 --kubeconfig " + late + " " + registry)
		hosts = append(hosts, install.says("waiting for a kubeconfig"))
	}
	point(closed.URL)
	hosts[0].says("connection refused")
	point(front.URL)
	hosts[0].says("unable to handle the request")
	refusal.Store(http.StatusForbidden)
	hosts[0].says("to admit this user")
	refusal.Store(0)
	for _, host := range hosts {
		host.exits(0)
	}
	r.equal(fmt.Sprint(strings.Count(r.kubectl(images), "registry.test/a/berth:")), "2")

	before := r.kubectl(versions)
	r.start("install --wait=false --pool 192.0.2.64/28").says("already installed").says("--pool is not applied").exits(0)
	r.equal(r.kubectl(versions), before)
	r.equal(r.kubectl("get addresspools -o jsonpath={..addresses}"), `["192.0.2.0/28"]`)

	const replicas = "get -n berth-system deployment berth-operator -o jsonpath={.spec.replicas}"
	r.kubectl("scale -n berth-system deployment berth-operator --replicas 3")
	r.start("install --wait=false --registry registry.test/a/").says("its .spec.replicas was edited").exits(0)
	r.equal(r.kubectl(replicas), "3")
	r.start("install --wait=false --force-conflicts").exits(0)
	r.equal(r.kubectl(replicas), "2")
	r.kubectl("scale -n berth-system deployment berth-operator --replicas 3")
	r.kubectl("label --overwrite -n berth-system deployment berth-operator app.kubernetes.io/version=0.0.1")
	r.start("install --wait=false").exits(0)
	r.equal(r.kubectl(replicas), "2")

	waiting := r.start("install --timeout 2m").says("berth-operator (0 of 2 ready)")
	r.kubectl("create -f -", `{"apiVersion": "v1", "kind": "Pod",
"metadata": {"namespace": "berth-system", "name": "o", "labels": {"app.kubernetes.io/component": "operator"}},
"spec": {"nodeName": "n1", "serviceAccountName": "berth-operator", "containers": [{"name": "c", "image": "i"}]}}`)
	const status = "patch -n berth-system --subresource status --type merge "
	r.kubectl(status + `pod o -p {"status":{"containerStatuses":[{"name":"c","image":"i","state":{"waiting":{"reason":"ErrImagePull"}}}]}}`)
	waiting.says("node n1 cannot pull image i")
	r.kubectl(status + `deployment berth-operator -p ` +
		`{"status":{"observedGeneration":9,"replicas":2,"updatedReplicas":2,"readyReplicas":2,"availableReplicas":2}}`)
	waiting.says("berth-speaker (0 of 0 ready)")
	r.kubectl(status + `daemonset berth-speaker -p ` +
		`{"status":{"observedGeneration":9,"desiredNumberScheduled":1,"updatedNumberScheduled":1,"numberAvailable":1}}`)
	waiting.exits(0)

	r.kubectl("label --overwrite -n berth-system deployment berth-operator app.kubernetes.io/version=99.0.0")
	before = r.kubectl(versions)
	r.start("install --registry registry.test/b").says("99.0.0 is installed, which is newer").exits(0)
	r.equal(r.kubectl(versions), before)

	r.kubectl("annotate -n berth-system deployment berth-operator meta.helm.sh/release-name=lb meta.helm.sh/release-namespace=berth-system")
	r.start("install").says("Helm release lb").exits(1)
	r.start("uninstall --force").says("Helm release lb").exits(1)
	r.kubectl("annotate -n berth-system deployment berth-operator meta.helm.sh/release-name-")

	r.kubectl("create -f -",
		`{"apiVersion": "berth.dev/v1", "kind": "LoadBalancerClaim",
"metadata": {"name": "web", "finalizers": ["berth.dev/recycle"]}, "spec": {}}`,
		`{"apiVersion": "berth.dev/v1", "kind": "LoadBalancer",
"metadata": {"name": "far", "finalizers": ["berth.dev/recycle"]}, "spec": {"addresses": ["192.0.2.1"]}}`,
		`{"apiVersion": "networking.k8s.io/v1", "kind": "IngressClass",
"metadata": {"name": "web", "labels": {"app.kubernetes.io/managed-by": "berth"}}, "spec": {"controller": "berth.dev/ingress"}}`)
	r.kubectl(status + `loadbalancer far -p ` +
		`{"status":{"footprints":[{"provider":"gcp","className":"g","gcp":{"clusterName":"lab","project":"my-project"}}]}}`)
	r.kubectl("create -n berth-system service loadbalancer guest --tcp 80")
	r.kubectl(status + `service guest --field-manager berth-operator -p {"status":{"loadBalancer":{"ingress":[{"ip":"192.0.2.2"}]}}}`)
	r.start("uninstall").says("LoadBalancer far").says("pass --force").exits(1)
	r.equal(r.kubectl("get loadbalancerclaims -o jsonpath={..name}{..deletionTimestamp}"), "web")

	removal := r.start("uninstall --force --timeout 2m").says("waiting for the operator to remove LoadBalancer far")
	r.kubectl("delete -n berth-system deployment berth-operator")
	removal.says("Google Cloud project my-project (clusterName lab) still has the objects of LoadBalancer far").
		says("Service guest in it is not Berth's").exits(0)
	r.equal(r.kubectl("get --ignore-not-found -o name "+manifests)+r.kubectl("get ingressclasses -o name"), "namespace/berth-system\n")
	r.equal(r.kubectl("get -n berth-system service guest -o jsonpath={.status.loadBalancer}"), "{}")

	r.kubectl("delete -n berth-system service guest")
	r.kubectl("delete -n berth-system pod o --force")
	creations := map[string]string{
		"Secret":     "secret generic guest",
		"ConfigMap":  "configmap guest",
		"Deployment": "deployment guest --image i",
	}
	for kind, creation := range creations {
		r.kubectl("create -n berth-system " + creation)
		r.start("uninstall --force --timeout 1m").says(kind + " guest in it is not Berth's").exits(0)
		r.kubectl("delete -n berth-system " + kind + " guest")
	}

	// No controller manager runs, so the test itself finishes the namespace's deletion.
	r.kubectl("create -n berth-system configmap kube-root-ca.crt")
	removal = r.start("uninstall --force --timeout 2m").says("the deletion of Namespace berth-system")
	finalized := r.kubectl(`patch namespace berth-system --dry-run=client -o json --type merge -p {"spec":{"finalizers":[]}}`)
	r.kubectl("replace --raw /api/v1/namespaces/berth-system/finalize -f -", finalized)
	removal.exits(0)
	r.start("uninstall --force").exits(0)
	r.start("uninstall").says("not installed").exits(0)
}

func TestInstallOverKubectlThenLogs(t *testing.T) {
	r := newInstallRig(t)
	// Simulate an earlier version that had a label which this version lacks.
	earlier := strings.ReplaceAll(r.start("install --dry-run --registry registry.test/k").exits(0),
		"\n    app.kubernetes.io/component: speaker\nspec:",
		"\n    old: label\n    app.kubernetes.io/component: speaker\nspec:")
	r.kubectl("apply -f -", earlier)
	const old = "get -n berth-system daemonset -l old -o name"
	r.equal(r.kubectl(old), "daemonset.apps/berth-speaker\n")
	r.start("install --wait=false").says("images from registry.test/k").exits(0)
	r.equal(r.kubectl(old), "")

	// This fake kubelet ends each log stream at once. After lines is raised, later streams have one more line.
	var lines atomic.Int32
	kubelet := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		fmt.Fprintf(w, "2026-01-01T00:00:00.1Z tail=%s \x1b\n", cmp.Or(request.URL.Query().Get("tailLines"), "all"))
		if query := request.URL.Query(); query.Has("sinceSeconds") || query.Has("previous") {
			fmt.Fprintf(w, "2026-01-01T00:00:00.1Z since=%s previous=%s\n", query.Get("sinceSeconds"), query.Get("previous"))
		}
		if lines.Load() > 0 {
			fmt.Fprintln(w, "2026-01-01T00:00:00.2Z later")
		}
	}))
	defer kubelet.Close()
	r.kubectl("create -f -", `{"apiVersion": "v1", "kind": "Node", "metadata": {"name": "n1"},
"status": {"addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
"daemonEndpoints": {"kubeletEndpoint": {"Port": `+strings.TrimPrefix(kubelet.URL, "https://127.0.0.1:")+`}}}}`)
	for _, pod := range []string{"a", "b", "other"} {
		r.kubectl(`run -n berth-system --image i --overrides {"spec":{"nodeName":"n1","serviceAccountName":"berth-proxy"}} ` + pod)
	}
	r.kubectl("create -f -", `{"apiVersion": "berth.dev/v1", "kind": "LoadBalancerClaim", "metadata": {"name": "web"}, "spec": {}}`)
	r.start("logs web").says("has no proxy").exits(1)
	runs := func(pod string) {
		r.kubectl(`patch loadbalancerclaim web --subresource status --type merge -p ` +
			`{"status":{"proxies":[{"name":"` + pod + `","serving":true}]}}`)
	}
	runs("a")
	r.equal(r.start("logs web --tail 3").exits(0), "[a] tail=3 \uFFFD\n")
	r.start("logs web --since 90500ms").says("[a] since=91 previous=\n").exits(0)
	r.start("logs web --previous").says("[a] since= previous=true\n").exits(0)

	// The tenant has its own token. The Role and RoleBinding are the same as the operator would write.
	r.kubectl("create serviceaccount tenant")
	r.kubectl("create rolebinding tenant --clusterrole berth-claims-edit --serviceaccount default:tenant")
	r.kubectl("create -n berth-system role logs --verb get --resource pods/log --resource-name a --resource-name b")
	r.kubectl("create -n berth-system rolebinding logs --role logs --serviceaccount default:berth-logs")
	must(t, os.WriteFile(r.Kubeconfig+".tenant", fmt.Appendf(nil, `{"apiVersion": "v1", "kind": "Config", "current-context": "c",
"clusters": [{"name": "c", "cluster": {"server": %q, "insecure-skip-tls-verify": true}}], "users": [{"name": "u", "user": {"token": %q}}],
"contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}]}`,
		r.Admin.Host, strings.TrimSpace(r.kubectl("create token tenant"))), 0o600))
	asTenant := " --kubeconfig " + r.Kubeconfig + ".tenant"
	following := r.start("logs web -f --tail 1" + asTenant).says("[a] tail=1")
	lines.Add(1)
	following.says("[a] later")
	runs("b")
	following.says("[b] later")
	runs("other")
	r.start("logs web" + asTenant).says(`pods "other" is forbidden`).exits(1)
	r.kubectl("delete loadbalancerclaim web")
	printed := following.says("not found").exits(1)
	r.equal(fmt.Sprint(strings.Count(printed, "[a]"), strings.Count(printed, "[b] tail=all"), strings.Count(printed, "[other]")), "2 1 0")
}
