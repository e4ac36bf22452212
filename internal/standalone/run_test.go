package standalone

import (
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

func TestEditsAreFollowed(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.write("shop.yaml", claimYAML("shop", "addresses: [127.0.0.1]")+ingressYAML("shop", "a.test", startTextBackend(t, "shop")))
	r.start()
	r.expect("claim shop/web: serving 1 route on http://127.0.0.1:80 https://127.0.0.1:443\n")
	r.wantAnswer("127.0.0.1:80", "a.test", "200 shop")
	r.wantAnswer("127.0.0.1:80", "other.test", "404")

	r.write("new/folder/blog.yaml", claimYAML("blog", "addresses: [127.0.0.2]")+ingressYAML("blog", "a.test", startTextBackend(t, "blog")))
	r.expect("claim blog/web: serving")
	r.wantAnswer("127.0.0.2:80", "a.test", "200 blog")

	r.write("shop.yaml", claimYAML("shop", "adresses: [127.0.0.1]"))
	r.expect("problem: shop.yaml:2: ", "keeping the last good version of shop.yaml")
	r.wantAnswer("127.0.0.1:80", "a.test", "200 shop")

	r.write("shop.yaml", claimYAML("shop", "addresses: [127.0.0.3]")+ingressYAML("shop", "b.test", startTextBackend(t, "moved")))
	r.expect("read shop.yaml", "fixed: shop.yaml:2", "claim shop/web: serving 1 route on http://127.0.0.3:80")
	r.wantAnswer("127.0.0.3:80", "b.test", "200 moved")

	r.remove("shop.yaml")
	r.expect("removed shop.yaml", "claim shop/web: removed")
	if got := r.get("127.0.0.3:80", "b.test"); strings.Contains(got, "moved") {
		t.Errorf("a removed claim answered %q", got)
	}
	if n := strings.Count(r.printed(), "claim blog/web"); n != 1 {
		t.Errorf("a claim that did not change was printed %d times:\n%s", n, r.printed())
	}
}

func TestABusyPortHarmsNoOtherClaimAndIsRetried(t *testing.T) {
	t.Parallel()
	otherProgram, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	defer otherProgram.Close()
	busy := netip.MustParseAddrPort(otherProgram.Addr().String())
	r := newRig(t)
	r.listen = func(address netip.AddrPort) (net.Listener, error) {
		if address == busy {
			return Listen(address)
		}
		return r.listenOnFreePort(address)
	}
	spec := fmt.Sprintf("addresses: [127.0.0.1], listeners: [{name: a, protocol: HTTP, port: %d}]", busy.Port())
	r.write("shop.yaml", claimYAML("shop", spec)+ingressYAML("shop", "a.test", startTextBackend(t, "shop")))
	r.write("blog.yaml", claimYAML("blog", "addresses: [127.0.0.2]")+ingressYAML("blog", "a.test", startTextBackend(t, "blog")))
	r.start()
	r.expect("problem: shop.yaml:2: claim shop/web: "+busy.String()+" is in use by another program; stop",
		"claim blog/web: serving", "claim shop/web: stalled")
	r.wantAnswer("127.0.0.2:80", "a.test", "200 blog")
	check(t, otherProgram.Close())
	r.expect("fixed: shop.yaml:2: claim shop/web", "claim shop/web: serving")
	r.wantAnswer(busy.String(), "a.test", "200 shop")

	// One edit hands the address and the port to another claim.
	r.write("shop.yaml", claimYAML("next", spec)+ingressYAML("next", "a.test", startTextBackend(t, "next")))
	r.expect("read shop.yaml\nclaim next/web: serving")
	r.wantAnswer(busy.String(), "a.test", "200 next")
}

func TestDeniedDefaultPortsFallBack(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.listen = func(address netip.AddrPort) (net.Listener, error) {
		if address.Port() < 1024 {
			return nil, os.NewSyscallError("bind", syscall.EACCES)
		}
		return r.listenOnFreePort(address)
	}
	ingress := ingressYAML("shop", "a.test", startTextBackend(t, "shop"))
	r.write("shop.yaml", claimYAML("shop", "addresses: [127.0.0.1]")+ingress)
	r.write("named.yaml", claimYAML("named", "addresses: [127.0.0.2], listeners: [{name: a, protocol: HTTP, port: 80}]"))
	r.start()
	r.expect("problem: named.yaml:2: claim named/web: this user may not bind 127.0.0.2:80; choose a port above 1023",
		"notice: shop.yaml:2: claim shop/web: this user may not bind 127.0.0.1:80, so port 8080 is used instead",
		"claim shop/web: serving 1 route on http://127.0.0.1:8080 https://127.0.0.1:8443")
	r.wantAnswer("127.0.0.1:8080", "a.test", "200 shop")

	refused := claimYAML("shop", "className: gone, addresses: [127.0.0.1], listeners: [{name: a, protocol: HTTP, port: 9000}]")
	r.write("shop.yaml", refused+ingress)
	r.expect(`class "gone" does not exist`)
	r.wantAnswer("127.0.0.1:8080", "a.test", "200 shop")
}

func TestStoppingLetsARequestFinish(t *testing.T) {
	t.Parallel()
	arrived, release := make(chan struct{}), make(chan struct{})
	r := newRig(t)
	port := startBackend(t, func(w http.ResponseWriter, _ *http.Request) {
		close(arrived)
		<-release
		fmt.Fprint(w, "late")
	})
	r.write("shop.yaml", claimYAML("shop", "addresses: [127.0.0.1]")+ingressYAML("shop", "a.test", port))
	r.start()
	r.expect("claim shop/web: serving")
	answer := make(chan string)
	go func() { answer <- r.get("127.0.0.1:80", "a.test") }()
	<-arrived
	go r.stop()
	eventually(t, func() bool { return strings.Contains(r.get("127.0.0.1:80", "other.test"), "refused") },
		func() string { return "the port stayed open" })
	close(release)
	if got := <-answer; got != "200 late" {
		t.Errorf("the request under way got %q", got)
	}
}

func TestTheExampleServes(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	files, err := filepath.Glob("../../examples/standalone/*.yaml")
	check(t, err)
	port := startTextBackend(t, "store")
	for _, file := range files {
		content, err := os.ReadFile(file)
		check(t, err)
		r.write(filepath.Base(file), strings.ReplaceAll(string(content), "port: 8000", fmt.Sprint("port: ", port)))
	}
	r.start()
	r.expect("following edits\nclaim shop/web: serving 1 route on http://127.0.0.1:8080 https://127.0.0.1:8443\n")
	r.wantAnswer("127.0.0.1:8080", "shop.example.com", "200 store")
}
