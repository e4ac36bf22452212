package standalone

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestAddressesOutliveARestartWithABrokenFile(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.state = filepath.Join(r.folder, "state")
	r.write("pool.yaml", poolYAML("127.0.1.1-127.0.1.9"))
	r.write("shop.yaml", claimYAML("shop", ""))
	r.start()
	r.expect("claim shop/web: serving 0 routes on http://127.0.1.1:80")
	r.stop()

	r.write("shop.yaml", "kind: [")
	r.write("blog.yaml", claimYAML("blog", ""))
	r.write("thief.yaml", claimYAML("thief", "addresses: [127.0.1.1]"))
	for range 2 {
		r.start()
		r.expect("found 4 files", "address 127.0.1.1 is held by", "leaving out shop.yaml",
			"claim blog/web: serving 0 routes on http://127.0.1.2:80")
		r.stop()
	}
	r.start()
	r.expect("leaving out shop.yaml")
	r.write("shop.yaml", claimYAML("shop", ""))
	r.expect("claim shop/web: serving 0 routes on http://127.0.1.1:80")
	r.stop()

	// With every file readable, a claim that is missing has been deleted.
	r.remove("shop.yaml")
	r.start()
	r.expect("claim thief/web: serving 0 routes on http://127.0.1.1:80")
}

func TestADeletionCountsWhileAnotherFileIsBroken(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.write("junk.yaml", "[")
	r.write("a.yaml", claimYAML("a", "addresses: [127.0.0.1]"))
	r.write("b.yaml", claimYAML("b", "addresses: [127.0.0.1]"))
	r.start()
	r.expect("held by claim a/web", "claim b/web: stalled")
	r.remove("a.yaml")
	r.expect("claim b/web: serving")
}

func TestADeclaredLoadBalancerStaysUntilItsClaimGoes(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	declared := "{apiVersion: berth.dev/v1, kind: LoadBalancer, metadata: {name: edge}, spec: {addresses: [127.0.0.7], namespaceSelector: {}}}"
	r.write("edge.yaml", declared)
	r.write("a.yaml", claimYAML("a", "loadBalancerName: edge"))
	r.start()
	r.expect("claim a/web: serving 0 routes on http://127.0.0.7:80")
	r.write("edge.yaml", strings.Replace(declared, ".7", ".8", 1))
	r.expect("claim a/web: serving 0 routes on http://127.0.0.8:80")
	r.remove("edge.yaml")
	r.expect("removed edge.yaml")
	r.wantAnswer("127.0.0.8:80", "a.test", "404")
	r.write("a.yaml", claimYAML("b", "addresses: [127.0.0.8]"))
	r.expect("claim b/web: serving 0 routes on http://127.0.0.8:80")
}

func TestStateOfFormat1Opens(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.state = t.TempDir()
	check(t, os.CopyFS(r.state, os.DirFS("testdata/format1")))
	r.write("all.yaml", poolYAML("127.0.1.1-127.0.1.9")+claimYAML("shop", "")+claimYAML("new", ""))
	r.start()
	// In the fixture, 127.0.1.1 has been released. A pool reuses a released address last, so the new claim gets the next one.
	r.expect("claim new/web: serving 0 routes on http://127.0.1.2:80", "claim shop/web: serving 0 routes on http://127.0.1.5:80")
}

func TestStateIsLockedHasNoKeyAndIsNotRewritten(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.state = t.TempDir()
	const secret = "---\n{apiVersion: v1, kind: Secret, metadata: {name: a}, data: {tls.key: aHVudGVyMg==}}\n"
	r.write("a.yaml", claimYAML("shop", "addresses: [127.0.0.1]")+secret)
	r.start()
	r.expect("serving")
	err := Run(t.Context(), Options{Paths: []string{r.folder}, StateDir: r.state})
	if err == nil || !strings.Contains(err.Error(), "in use by another berth") {
		t.Errorf("a second run gave %v", err)
	}
	path := filepath.Join(r.state, stateFileName)
	content, err := os.ReadFile(path)
	check(t, err)
	text := string(content)
	if !strings.Contains(text, "127.0.0.1") || strings.Contains(text, "aHVudGVyMg") || strings.Contains(text, "hunter2") {
		t.Errorf("the state is %s", text)
	}
	before, err := os.Stat(path)
	check(t, err)
	r.stop()
	r.start()
	r.expect("serving")
	if after, err := os.Stat(path); err != nil || !os.SameFile(before, after) || !before.ModTime().Equal(after.ModTime()) {
		t.Errorf("the state was written again with no change (%v)", err)
	}
}

func TestUnusableStateIsRefusedAndLeftAlone(t *testing.T) {
	t.Parallel()
	stopped, cancel := context.WithCancel(t.Context())
	cancel()
	for content, want := range map[string]string{
		``:                   "damaged",
		`{"format": 1, "loa`: "damaged",
		`{}`:                 "damaged",
		`{"format": 1, "loadBalancers": {"a": null}}`:                   "damaged",
		`{"format": 1, "loadBalancers": {}, "ledger": {"nothing": {}}}`: "damaged",
		`{"format": 2, "loadBalancers": 7}`:                             "run the newer berth",
	} {
		state := t.TempDir()
		path := filepath.Join(state, stateFileName)
		check(t, os.WriteFile(path, []byte(content), 0o600))
		err := Run(stopped, Options{Paths: []string{t.TempDir()}, StateDir: state, OnStatus: func(Status) {}})
		if err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), path) {
			t.Errorf("%s gave %v", content, err)
		}
		if after, _ := os.ReadFile(path); string(after) != content {
			t.Errorf("%s was overwritten with %s", content, after)
		}
	}
}
