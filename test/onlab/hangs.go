//go:build linux

package onlab

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	corev1 "k8s.io/api/core/v1"
)

// HungEngine stops nginx's workers, or Traefik, in a proxy's container. berth-proxy and nginx's master run on.
func HungEngine(pod corev1.Pod) Fault {
	return hung(func() ([]string, error) {
		engines := running(ProcessesOf(pod), "nginx: worker", "traefik")
		if len(engines) == 0 {
			return nil, fmt.Errorf("pod %s runs neither nginx's workers nor Traefik", pod.Name)
		}
		return engines, nil
	})
}

// HungKubeProxy stops a node's kube-proxy. Its rules stay as they are, and its ports accept connections but answer none.
func HungKubeProxy(node string) Fault {
	return hung(func() ([]string, error) {
		process, err := kubeProxyOn(node)
		return []string{process}, err
	})
}

// StaleKubeProxies leaves the nodes' kube-proxies as an outage of the API server does: they run, and answer on their
// ports, but their watches are dead. The kubelets keep the connections that they have.
func StaleKubeProxies(nodes ...string) Fault {
	strike := func() error {
		var matches []string
		for _, node := range nodes {
			ports, err := kubeProxysPortsToAPI(node)
			if err != nil {
				return err
			}
			toAPI := "ip saddr " + AddressOf(node) + " tcp dport " + apiPort
			matches = append(matches, toAPI+" tcp flags syn", toAPI+" tcp sport "+setOf(ports...),
				"ip daddr "+AddressOf(node)+" tcp sport "+apiPort+" tcp dport "+setOf(ports...))
		}
		return Block(matches...)
	}
	return Fault{Strike: strike, Mend: Unblock}
}

const apiPort = "6443"

// kubeProxysPortsToAPI lists the source ports of the connections from a node's kube-proxy to the API server.
func kubeProxysPortsToAPI(node string) ([]string, error) {
	sockets, err := Run("nsenter", "--net=/run/netns/lab-"+node,
		"ss", "--no-header", "--numeric", "--tcp", "--processes", "state", "established", "dport", "=", ":"+apiPort)
	if err != nil {
		return nil, err
	}
	var ports []string
	for line := range strings.Lines(sockets) {
		// The columns are the two queues, the local address, the peer's address and the process.
		columns := strings.Fields(line)
		if len(columns) == 5 && strings.Contains(columns[4], `"kube-proxy"`) {
			ports = append(ports, strings.TrimPrefix(columns[2], AddressOf(node)+":"))
		}
	}
	if len(ports) == 0 {
		return nil, fmt.Errorf("kube-proxy on %s has none of these connections to the API server:\n%s", node, sockets)
	}
	return ports, nil
}

// kubeProxyOn is the folder in /proc of the kube-proxy in a node's network namespace.
func kubeProxyOn(node string) (string, error) {
	network, err := os.Stat("/run/netns/lab-" + node)
	if err != nil {
		return "", err
	}
	for _, process := range running(FindProcesses("cmdline", File("kubeconfig")), "kube-proxy") {
		own, err := os.Stat(process + "/ns/net")
		if err == nil && os.SameFile(own, network) {
			return process, nil
		}
	}
	return "", fmt.Errorf("%s runs no kube-proxy", node)
}

// running keeps the processes whose program's name, or title, begins with one of the names.
func running(processes []string, names ...string) []string {
	var found []string
	for _, process := range processes {
		// A process that has ended is no match.
		commandLine, _ := os.ReadFile(process + "/cmdline")
		program, _, _ := strings.Cut(string(commandLine), "\x00")
		for _, name := range names {
			if strings.HasPrefix(filepath.Base(program), name) {
				found = append(found, process)
			}
		}
	}
	return found
}

// hung stops the processes whose folders in /proc find lists, and resumes those that still exist.
// It keeps a handle on each, so that no signal reaches a later process with the same ID.
func hung(find func() ([]string, error)) Fault {
	var stopped []*os.Process
	strike := func() error {
		folders, err := find()
		if err != nil {
			return err
		}
		for _, folder := range folders {
			id, err := strconv.Atoi(filepath.Base(folder))
			if err != nil {
				return err
			}
			process, err := os.FindProcess(id)
			if err != nil {
				return err
			}
			stopped = append(stopped, process)
		}
		return signalAll(stopped, syscall.SIGSTOP)
	}
	return Fault{Strike: strike, Mend: func() error { return signalAll(stopped, syscall.SIGCONT) }}
}

func signalAll(processes []*os.Process, signal syscall.Signal) error {
	var failures []error
	for _, process := range processes {
		err := process.Signal(signal)
		if !errors.Is(err, os.ErrProcessDone) {
			failures = append(failures, err)
		}
	}
	return errors.Join(failures...)
}
