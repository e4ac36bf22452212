//go:build linux

package onlab

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// ContainerID returns the ID of a started pod's first container.
func ContainerID(pod corev1.Pod) string {
	return strings.TrimPrefix(pod.Status.ContainerStatuses[0].ContainerID, "containerd://")
}

// FindProcesses returns the folder /proc/PID of each process for which /proc/PID/file contains the text.
func FindProcesses(file, text string) []string {
	var found []string
	// Errors are ignored: the pattern is valid, and a process that has ended should not match.
	paths, _ := filepath.Glob("/proc/[0-9]*/" + file)
	for _, path := range paths {
		if content, _ := os.ReadFile(path); strings.Contains(string(content), text) {
			found = append(found, filepath.Dir(path))
		}
	}
	return found
}

// ProcessesOf lists the folders in /proc of the processes in a started pod's container.
func ProcessesOf(pod corev1.Pod) []string { return FindProcesses("cgroup", ContainerID(pod)) }

// ProcessOf returns the /proc folder of the only process in a started pod's container.
func ProcessOf(pod corev1.Pod) (string, error) {
	found := ProcessesOf(pod)
	if len(found) != 1 {
		return "", fmt.Errorf("pod %s has the processes %v, want one", pod.Name, found)
	}
	return found[0], nil
}
