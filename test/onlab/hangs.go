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

// HungEngine returns a fault that suspends nginx's workers, or Traefik, in a proxy's container. berth-proxy and nginx's
// master process keep running.
func HungEngine(pod corev1.Pod) Fault {
	return suspendedProcesses(func() ([]string, error) {
		engines := filterByProgram(ProcessesOf(pod), "nginx: worker", "traefik")
		if len(engines) == 0 {
			return nil, fmt.Errorf("pod %s runs neither nginx's workers nor Traefik", pod.Name)
		}
		return engines, nil
	})
}

// HungKubeProxy returns a fault that suspends a node's kube-proxy. The node keeps its forwarding rules. kube-proxy's
// ports accept connections but never answer.
func HungKubeProxy(node string) Fault {
	return suspendedProcesses(func() ([]string, error) {
		process, err := kubeProxyOn(node)
		return []string{process}, err
	})
}

// StaleKubeProxies returns a fault that cuts the nodes' kube-proxies off from the API server. They keep running and
// answer on their ports, but their watches receive nothing. The kubelets keep their existing connections.
func StaleKubeProxies(nodes ...string) Fault {
	inject := func() error {
		var matches []string
		for _, node := range nodes {
			ports, err := kubeProxySourcePorts(node)
			if err != nil {
				return err
			}
			toAPI := "ip saddr " + AddressOf(node) + " tcp dport " + apiPort
			matches = append(matches, toAPI+" tcp flags syn", toAPI+" tcp sport "+setOf(ports...),
				"ip daddr "+AddressOf(node)+" tcp sport "+apiPort+" tcp dport "+setOf(ports...))
		}
		return Block(matches...)
	}
	return Fault{Inject: inject, Repair: Unblock}
}

const apiPort = "6443"

// kubeProxySourcePorts lists the source ports of the connections from a node's kube-proxy to the API server.
func kubeProxySourcePorts(node string) ([]string, error) {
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

// kubeProxyOn returns the /proc folder of the kube-proxy in a node's network namespace.
func kubeProxyOn(node string) (string, error) {
	network, err := os.Stat("/run/netns/lab-" + node)
	if err != nil {
		return "", err
	}
	for _, process := range filterByProgram(FindProcesses("cmdline", File("kubeconfig")), "kube-proxy") {
		own, err := os.Stat(process + "/ns/net")
		if err == nil && os.SameFile(own, network) {
			return process, nil
		}
	}
	return "", fmt.Errorf("%s runs no kube-proxy", node)
}

// filterByProgram returns the processes whose program name or title begins with one of the names.
func filterByProgram(processes []string, names ...string) []string {
	var found []string
	for _, process := range processes {
		// A process that has ended has no command line, so it does not match.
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

// suspendedProcesses returns a fault that sends SIGSTOP to processes, and SIGCONT when it is repaired. find returns the
// processes' folders in /proc. The fault keeps a handle on each process, so that no signal reaches a later process with
// the same ID.
func suspendedProcesses(find func() ([]string, error)) Fault {
	var stopped []*os.Process
	inject := func() error {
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
	return Fault{Inject: inject, Repair: func() error { return signalAll(stopped, syscall.SIGCONT) }}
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
