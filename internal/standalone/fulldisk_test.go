package standalone

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// fillDisk makes each save of the state fail until the returned function is called. It puts a folder in place of the
// temporary file, which stops root too.
func (r *rig) fillDisk() (free func()) {
	obstacle := filepath.Join(r.state, stateFileName+".tmp")
	check(r.t, os.MkdirAll(filepath.Join(obstacle, "full"), 0o700))
	return func() { check(r.t, os.RemoveAll(obstacle)) }
}

func (r *rig) storedState() string {
	content, err := os.ReadFile(filepath.Join(r.state, stateFileName))
	check(r.t, err)
	return string(content)
}

func TestARestartOnAFullDiskServesOnlyTheRecordedAddresses(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.state = t.TempDir()
	balancer := func(name, address string) string {
		return "---\n{apiVersion: berth.dev/v1, kind: LoadBalancer, metadata: {name: " + name + "}, " +
			"spec: {addresses: [" + address + "], namespaceSelector: {}}}\n"
	}
	common := poolYAML("127.0.1.1-127.0.1.9") + balancer("spare", "127.0.2.1") + claimYAML("shop", "")
	r.write("all.yaml", common+claimYAML("moving", "addresses: [127.0.1.5]"))
	r.start()
	r.expect("claim moving/web: serving", "claim shop/web: serving 0 routes on http://127.0.1.1:80")
	r.stop()
	before := r.storedState()

	free := r.fillDisk()
	r.write("all.yaml", common+ingressYAML("shop", "shop.test", startTextBackend(t, "hello"))+claimYAML("moving", "addresses: [127.0.1.6]")+
		claimYAML("blog", "")+claimYAML("guest", "loadBalancerName: spare")+
		balancer("new", "127.0.2.2")+claimYAML("late", "loadBalancerName: new"))
	r.start()
	r.expect("cannot save the state", "claim blog/web: waiting", "claim guest/web: waiting",
		"claim moving/web: serving 0 routes on http://127.0.1.5:80", "claim shop/web: serving 1 route on http://127.0.1.1:80")
	r.wantAnswer("127.0.1.1:80", "shop.test", "200 hello")
	for _, address := range []string{"127.0.1.2", "127.0.1.6", "127.0.2.1", "127.0.2.2"} {
		if strings.Contains(r.printed(), "http://"+address) {
			t.Errorf("%s is served, though it is not recorded:\n%s", address, r.printed())
		}
	}
	if r.storedState() != before {
		t.Errorf("the state changed to %s", r.storedState())
	}

	free()
	r.expect("claim blog/web: serving 0 routes on http://127.0.1.2:80", "claim guest/web: serving 0 routes on http://127.0.2.1:80",
		"claim late/web: serving 0 routes on http://127.0.2.2:80", "claim moving/web: serving 0 routes on http://127.0.1.6:80")
	if !strings.Contains(r.storedState(), "127.0.1.2") {
		t.Errorf("the new address is not in the state: %s", r.storedState())
	}
}

func TestADiskThatFillsDuringARunDelaysNewAddresses(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.state = t.TempDir()
	r.write("pool.yaml", poolYAML("127.0.1.1"))
	r.write("claim.yaml", claimYAML("shop", ""))
	r.start()
	r.expect("claim shop/web: serving")

	free := r.fillDisk()
	r.write("claim.yaml", claimYAML("blog", ""))
	r.expect("cannot save the state")
	if strings.Contains(r.printed(), "claim blog/web: serving") {
		t.Fatalf("an address that the state gives to another claim is served:\n%s", r.printed())
	}
	free()
	r.expect("claim blog/web: serving 0 routes on http://127.0.1.1:80")
}
