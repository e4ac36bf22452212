package standalone

import (
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/berth-lb/berth/test/contract"
)

// These tests set PATH, so none is parallel.

const legacyClaim = `
apiVersion: k8s.io/v1
kind: Loadbalancerclaim
metadata:
  name: web
  namespace: shop
  annotations:
    ingress.alpha.k8s.io/ingress-class: ingress.alpha.k8s.io/ingress-nginx
    ingress.alpha.k8s.io/ingress-vip: 127.192.0.1
    ingress.alpha.k8s.io/ingress-cpu: 50m
    ingress.alpha.k8s.io/ingress-mem: 50Mi
    ingress.alpha.k8s.io/provisioning-required: required
`

// These are the responses of each provider to a request that matches no route.
const (
	builtinNotFound = "404 404 Not Found\n"
	nginxNotFound   = "<center>nginx</center>"
	traefikNotFound = "404 Not Found"
)

// emptyPath leaves no program on PATH, and returns a function that puts the real nginx or Traefik there.
func emptyPath(t *testing.T) (install func(name string)) {
	programs := map[string]string{"nginx": contract.Program(t, "nginx"), "traefik": contract.Program(t, "traefik")}
	folder := t.TempDir()
	t.Setenv("PATH", folder)
	return func(name string) { check(t, os.Symlink(programs[name], filepath.Join(folder, name))) }
}

// isNotFoundPage reports whether got is the 404 page notFound. The builtin proxy's page contains the text of Traefik's,
// so a match of the text alone is not enough.
func isNotFoundPage(got, notFound string) bool {
	return strings.Contains(got, notFound) && (got == builtinNotFound) == (notFound == builtinNotFound)
}

func freePort(t *testing.T, address string) netip.AddrPort {
	listener, err := net.Listen("tcp", address+":0")
	check(t, err)
	defer listener.Close()
	return netip.MustParseAddrPort(listener.Addr().String())
}

func claimYAMLAt(namespace, class string, address netip.AddrPort) string {
	const spec = "className: %s, addresses: [%s], listeners: [{name: a, protocol: HTTP, port: %d}]"
	return claimYAML(namespace, fmt.Sprintf(spec, class, address.Addr(), address.Port()))
}

func TestNginxServesTheLegacyClaim(t *testing.T) {
	emptyPath(t)("nginx")
	r := newRig(t)
	files := t.TempDir()
	t.Setenv("TMPDIR", files)
	r.write("claim.yaml", legacyClaim)
	r.write("site.yaml", ingressYAML("shop", "a.test", startTextBackend(t, "first")))
	r.start()
	r.expect("following edits\nclaim shop/web: serving 1 route on http://127.192.0.1:80 https://127.192.0.1:443\n")
	r.wantAnswer("127.192.0.1:80", "a.test", "200 first")
	r.wantAnswer("127.192.0.1:80", "b.test", nginxNotFound)

	r.write("site.yaml", ingressYAML("shop", "b.test", startTextBackend(t, "second")))
	r.expect("read site.yaml")
	r.wantAnswer("127.192.0.1:80", "b.test", "200 second")

	r.stop()
	r.wantAnswer("127.192.0.1:80", "b.test", "refused")
	if left, err := os.ReadDir(files); err != nil || len(left) > 0 {
		t.Errorf("nginx's files, which hold keys, are left: %v, %v", left, err)
	}
}

func TestAProgramThatIsInstalledLaterIsFound(t *testing.T) {
	install := emptyPath(t)
	r := newRig(t)
	r.write("shop.yaml", claimYAML("shop", "className: nginx, addresses: [127.0.0.1]")+
		ingressYAML("shop", "a.test", startTextBackend(t, "shop")))
	r.write("blog.yaml", claimYAML("blog", "addresses: [127.0.0.2]")+ingressYAML("blog", "a.test", startTextBackend(t, "blog")))
	r.start()
	r.expect("problem: shop.yaml:2: claim shop/web: provider nginx needs the program nginx on PATH; install it",
		"claim blog/web: serving", "claim shop/web: stalled")
	r.wantAnswer("127.0.0.2:80", "a.test", "200 blog")

	install("nginx")
	r.expect("fixed: shop.yaml:2: claim shop/web", "claim shop/web: serving")
	r.wantAnswer("127.0.0.1:80", "a.test", "200 shop")
	r.wantAnswer("127.0.0.1:80", "other.test", nginxNotFound)
}

func TestAChangeOfProviderKeepsThePortAndRequestsUnderWay(t *testing.T) {
	install := emptyPath(t)
	install("nginx")
	install("traefik")
	arrived, release := make(chan struct{}), make(chan struct{})
	address := freePort(t, "127.192.0.2")
	r := newRig(t)
	r.listen = Listen
	r.write("site.yaml", ingressYAML("shop", "a.test", startBackend(t, func(w http.ResponseWriter, _ *http.Request) {
		arrived <- struct{}{}
		<-release
		fmt.Fprint(w, "late")
	})))
	r.write("claim.yaml", claimYAMLAt("shop", "builtin", address))
	r.start()
	t.Cleanup(func() { close(release) })
	r.expect("claim shop/web: serving")
	r.wantAnswer(address.String(), "other.test", builtinNotFound)

	for _, next := range []struct{ class, notFound string }{
		{"nginx", nginxNotFound},
		{"traefik", traefikNotFound},
		{"builtin", builtinNotFound},
	} {
		answer := make(chan string, 1)
		go func() { answer <- r.get(address.String(), "a.test") }()
		select {
		case <-arrived:
		case got := <-answer:
			t.Fatalf("before the move to %s, a request got %q", next.class, got)
		}
		r.write("claim.yaml", claimYAMLAt("shop", next.class, address))
		r.expect("read claim.yaml")
		if got := r.get(address.String(), "other.test"); !isNotFoundPage(got, next.notFound) {
			t.Fatalf("the answer %q is not that of %s\n%s", got, next.class, r.printed())
		}
		release <- struct{}{}
		if got := <-answer; got != "200 late" {
			t.Errorf("in the move to %s, the request under way got %q", next.class, got)
		}
	}
	if strings.Contains(r.printed(), "problem") {
		t.Errorf("Berth's own program was reported as being in the way:\n%s", r.printed())
	}
}

func TestMetricsOfEveryProviderShareOnePage(t *testing.T) {
	install := emptyPath(t)
	install("nginx")
	install("traefik")
	r := newRigWithMetrics(t)
	r.write("claims.yaml", claimYAMLAt("a", "builtin", freePort(t, "127.192.0.21"))+claimYAMLAt("b", "nginx", freePort(t, "127.192.0.22"))+
		claimYAMLAt("c", "traefik", freePort(t, "127.192.0.23")))
	r.start()
	r.expect("claim c/web: serving")
	scraped := r.awaitSeries(
		`berth_proxy_routes{address="127.192.0.21",claim="web",claim_namespace="a"} 0`,
		`nginx_connections_active{address="127.192.0.22",claim="web",claim_namespace="b"} `,
		`berth_engine_up{address="127.192.0.22",claim="web",claim_namespace="b"} 1`,
		`berth_engine_up{address="127.192.0.23",claim="web",claim_namespace="c"} 1`,
		`traefik_config_reloads_total{address="127.192.0.23",claim="web",claim_namespace="c"} `,
	)
	if n := strings.Count(scraped, "\ngo_goroutines"); n != 1 {
		t.Errorf("the page has go_goroutines %d times", n)
	}
}
