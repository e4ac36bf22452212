//go:build linux

package main

import (
	"context"
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth-lb/berth/internal/feed/adminauth"
	"github.com/berth-lb/berth/test/onlab"
	"github.com/berth-lb/berth/test/soak/judge"
)

// measure calls note with the goroutines, open files and memory of each of Berth's processes.
func (s *soak) measure(ctx context.Context, note func(judge.Usage)) error {
	var usages []judge.Usage
	err := retry(ctx, func() error {
		usages = nil
		var stored corev1.Secret
		if err := s.api.Get(ctx, client.ObjectKey{Namespace: onlab.SystemNamespace, Name: adminauth.SecretName}, &stored); err != nil {
			return err
		}
		pods, err := s.pods(ctx)
		for _, pod := range pods {
			if pod.Namespace != onlab.SystemNamespace || s.runsEngine(pod) {
				continue
			}
			usage, err := usageOf(pod, string(stored.Data[adminauth.SecretKey]))
			if err != nil {
				return fmt.Errorf("measuring pod %s: %w", pod.Name, err)
			}
			usages = append(usages, usage)
		}
		return err
	})
	for _, usage := range usages {
		fmt.Println("    ", usage)
		note(usage)
	}
	return err
}

// runsEngine reports whether a pod runs nginx or Traefik, whose processes are not measured.
func (s *soak) runsEngine(pod corev1.Pod) bool {
	for frontend := range s.frontends {
		if groupOf(pod) == proxiesOf(frontend) {
			return frontend.Provider != ""
		}
	}
	return false
}

func usageOf(pod corev1.Pod, token string) (judge.Usage, error) {
	usage := judge.Usage{Role: roleOf(pod), Pod: pod.Name}
	if err := onlab.CheckRunning(pod, time.Time{}); err != nil {
		return usage, err
	}
	usage.Age = time.Since(pod.Status.ContainerStatuses[0].State.Running.StartedAt.Time).Round(time.Second)
	process, err := onlab.ProcessOf(pod)
	if err != nil {
		return usage, err
	}
	files, err := os.ReadDir(process + "/fd")
	if err != nil {
		return usage, err
	}
	usage.Files = len(files)
	status, err := os.ReadFile(process + "/status")
	if err != nil {
		return usage, err
	}
	usage.MemoryKiB, err = numberAfter("RssAnon:", string(status))
	if err != nil || usage.Role == "speaker" {
		return usage, err
	}
	port := map[string]int{"operator": 8080, "proxy": 9254}[usage.Role]
	// The client has no route to pods, so it asks on the pod's own loopback.
	metrics, err := onlab.Run("nsenter", "--net="+process+"/ns/net", "curl", "--silent", "--fail", "--max-time", "10", "--noproxy", "*",
		"--header", "Authorization: Bearer "+token, fmt.Sprintf("http://127.0.0.1:%d/metrics", port))
	if err != nil {
		return usage, err
	}
	usage.Goroutines, err = numberAfter("go_goroutines", metrics)
	return usage, err
}

// numberAfter reads the number on the line that begins with a key.
func numberAfter(key, text string) (int, error) {
	for line := range strings.Lines(text) {
		if fields := strings.Fields(line); len(fields) > 1 && fields[0] == key {
			return strconv.Atoi(fields[1])
		}
	}
	return 0, fmt.Errorf("no line begins with %s", key)
}

// countSpeakersGoroutines calls note with each speaker's goroutine count. Speakers have no metrics port, so it sends
// SIGQUIT and reads the traceback from the log. That kills the speakers, so call it only when no frontend exists.
func (s *soak) countSpeakersGoroutines(ctx context.Context, note func(judge.Usage)) (restartTimes, error) {
	restarted := restartTimes{"speaker": time.Now()}
	var pods []corev1.Pod
	listPods := func() (err error) {
		pods, err = s.pods(ctx)
		return err
	}
	if err := retry(ctx, listPods); err != nil {
		return nil, err
	}
	for _, pod := range pods {
		if groupOf(pod) != "speaker" {
			continue
		}
		if err := onlab.Signal(pod, "SIGQUIT"); err != nil {
			return nil, err
		}
		file := onlab.File(fmt.Sprintf("%s/disk/var/log/pods/%s_%s_%s/speaker/%d.log",
			pod.Spec.NodeName, pod.Namespace, pod.Name, pod.UID, pod.Status.ContainerStatuses[0].RestartCount))
		usage := judge.Usage{Role: "speaker", Pod: pod.Name}
		if err := await(ctx, time.Minute, 100*time.Millisecond, func() error {
			log, err := os.ReadFile(file)
			if err == nil {
				usage.Goroutines, err = goroutinesIn(string(log))
			}
			return err
		}); err != nil {
			return nil, fmt.Errorf("counting the goroutines of pod %s: %w", pod.Name, err)
		}
		fmt.Println("    ", usage)
		note(usage)
	}
	return restarted, nil
}

// goroutinesIn counts the goroutines in a Go traceback. It returns an error until the traceback is complete, which the
// dump of the CPU registers at its end shows.
func goroutinesIn(log string) (int, error) {
	if !regexp.MustCompile(`(?m)(^| )(rip|pc) +0x`).MatchString(log) {
		return 0, fmt.Errorf("its log of %d bytes has no whole traceback", len(log))
	}
	return len(regexp.MustCompile(`(?m)(^| )goroutine [1-9]\d* .*\]:$`).FindAllString(log, -1)), nil
}
