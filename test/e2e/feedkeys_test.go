//go:build e2e && verify

package e2e

import (
	"strings"
	"testing"
	"time"
)

func TestRotatingTheKeysGoesUnnoticed(t *testing.T) {
	c := withBerth(t)
	b := c.newAppUnderLoad("rotation", 77)
	before, oldToken, began := c.storedSecret("berth-feed"), c.metricsToken(), time.Now()
	b.expectUnnoticed(func() {
		output := c.berth(0, "rotate-keys", "--scraper-grace", "0s", "--timeout", "170s")
		t.Log(output)
		expectLines(t, output, "stage 3 of 3", "the old ones are refused")
	})
	for entry, value := range c.storedSecret("berth-feed") {
		if kept := string(value) == string(before[entry]); kept != (entry == "cluster-id") || before[entry] == nil {
			t.Errorf("entry %s of the Secret is not as a rotation leaves it", entry)
		}
	}
	for _, speaker := range c.component("speaker") {
		log := c.kubectl("logs", "--namespace", systemNamespace, speaker.Name, "--since-time", began.Format(time.RFC3339))
		if strings.Contains(log, "ignoring heartbeats") {
			t.Errorf("speaker %s refused heartbeats:\n%s", speaker.Name, log)
		}
	}
	from := b.team.runningPod()
	for _, pod := range append(c.component("operator"), c.proxies(b.web)...) {
		c.expectAdminStatus(from, pod, "/metrics", oldToken, 401)
		c.expectAdminStatus(from, pod, "/metrics", c.metricsToken(), 200)
	}
	// The feed still carries changes.
	b.useBackendsOn("node2")
	b.awaitHealthy()
}
