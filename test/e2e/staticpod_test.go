//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/berth-lb/berth/test/onlab"
)

// The static pod runs beside the cluster's own speakers, on two of their nodes.
func TestTheStaticPodNeedsNoAPIServer(t *testing.T) {
	const address, apiServer = "198.18.0.95", "198.18.0.2"
	c := withBerth(t)
	nodes := []string{"node1", "node2"}
	folder := onlab.File("static-pod")
	must(t, os.MkdirAll(folder, 0o755))
	forLab := strings.NewReplacer("192.0.2.100", address, "addressType: FQDN", "addressType: IPv4",
		"cp1.example.com", apiServer, "  - addresses: [cp2.example.com]\n", "")
	for _, name := range []string{"claim.yaml", "api-servers.yaml"} {
		text, err := os.ReadFile(filepath.Join(repoRoot, "examples/api-server/manifests", name))
		must(t, err)
		must(t, os.WriteFile(filepath.Join(folder, name), []byte(forLab.Replace(string(text))), 0o644))
	}
	must(t, os.WriteFile(filepath.Join(folder, "key"), []byte("a key that the nodes of this test share"), 0o600))

	// The list is empty for a node that is off.
	has := func(node string) bool {
		listed, _ := onlab.Run("ip", "-n", "lab-"+node, "address")
		return strings.Contains(listed, " "+address+"/")
	}
	t.Cleanup(func() {
		for _, node := range nodes {
			must(t, os.RemoveAll(onlab.File(node+"/manifests/berth.yaml")))
		}
		eventually(t, "the static pods to go", func() error {
			pods, err := onlab.Run("kubectl", "get", "pods", "--namespace", "kube-system", "-o", "name")
			if err == nil && (strings.Contains(pods, "pod/berth-node") || has(nodes[0]) || has(nodes[1])) {
				err = fmt.Errorf("they or their address are left: %s", pods)
			}
			return err
		})
		must(t, os.RemoveAll(folder))
	})
	c.repairAtEnd()
	for _, node := range nodes {
		c.run(berthProgram, "generate", "static-pod", "-f", folder, "--key-file", filepath.Join(folder, "key"),
			"--peer", "198.18.0.11,198.18.0.12", "-o", onlab.File(node+"/manifests/berth.yaml"))
	}
	throughAddress := func() error {
		_, err := onlab.Run("kubectl", "--server", "https://"+address+":8443", "--tls-server-name", apiServer,
			"--request-timeout", "5s", "get", "namespace", "default")
		return err
	}
	eventually(t, "kubectl to work through the address", throughAddress)
	holder, other := nodes[0], nodes[1]
	eventually(t, "one node to stand by", func() error {
		if has(other) {
			holder, other = other, holder
		}
		log, err := onlab.Run("sh", "-c", `cat "$0"/disk/var/log/pods/kube-system_berth-*/berth/*.log`, onlab.File(other))
		if err == nil && (has(other) || !strings.Contains(log, "standing by")) {
			err = errors.New(log)
		}
		return err
	})

	c.lab("poweroff", holder)
	eventually(t, "kubectl to work through "+other, throughAddress)

	c.lab("poweroff", other)
	c.lab("poweroff", "cp")
	c.powerOn(holder)
	eventually(t, "the address to return with no API server", func() error {
		conn, err := net.DialTimeout("tcp", address+":8443", time.Second)
		if err == nil {
			conn.Close()
		}
		return err
	})
	c.powerOn("cp", other)
	eventually(t, "kubectl to work again", throughAddress)
}
