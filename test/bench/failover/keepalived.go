//go:build linux

package main

import (
	"context"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/berth-lb/berth/test/onlab"
)

// keepalivedFile returns the path, without an extension, of the config and log of one case's keepalived.
func keepalivedFile(n node, caseIndex int) string {
	return n.file(fmt.Sprint("keepalived-", caseIndex))
}

// startKeepalived runs one keepalived for each addressCase, so that moving a hundred addresses does not delay a single one.
func (b *bench) startKeepalived(ctx context.Context, n node) error {
	for i, c := range b.cases {
		file := keepalivedFile(n, i)
		config := struct {
			Router int
			First  netip.Addr
			Rest   []netip.Addr
		}{Router: i + 1, First: c.keepalived[0], Rest: c.keepalived[1:]}
		if err := render(file+".conf", "keepalived.conf", config); err != nil {
			return err
		}
		pid := "/run/" + filepath.Base(file)
		err := startOn(ctx, n, file+".log", "keepalived", "--vrrp", "--dont-fork", "--log-console", "--no-syslog",
			"--use-file", file+".conf", "--pid", pid+".pid", "--vrrp_pid", pid+"-vrrp.pid")
		if err != nil {
			return err
		}
	}
	return nil
}

// startOn leaves a program running in a node's namespaces. A power cut ends the node's PID namespace, and the program with it.
func startOn(ctx context.Context, n node, logFile string, program ...string) error {
	pid, err := os.ReadFile(n.file("pid"))
	if err != nil {
		return err
	}
	log, err := os.Create(logFile)
	if err != nil {
		return err
	}
	defer log.Close()
	namespaces := "/proc/" + strings.TrimSpace(string(pid)) + "/ns/"
	enter := []string{
		"--net=" + namespaces + "net", "--mount=" + namespaces + "mnt", "--pid=" + namespaces + "pid_for_children", "setsid", "--fork",
	}
	command := exec.CommandContext(ctx, "nsenter", append(enter, program...)...)
	command.Stdout, command.Stderr = log, log
	if err := command.Run(); err != nil {
		return fmt.Errorf("cannot start %s on %s; see %s: %w", program[0], n, logFile, err)
	}
	return nil
}

// keepalivedStates lists the states that one keepalived has entered since its node's power came on.
func keepalivedStates(n node, caseIndex int) ([]string, error) {
	log, err := os.ReadFile(keepalivedFile(n, caseIndex) + ".log")
	var states []string
	for _, after := range strings.Split(string(log), ") Entering ")[1:] {
		state, _, _ := strings.Cut(after, " ")
		states = append(states, state)
	}
	return states, err
}

// checkKeepalivedRuns passes if each of the node's keepaliveds holds its addresses or stands by.
func (b *bench) checkKeepalivedRuns(n node) error {
	for i := range b.cases {
		states, err := keepalivedStates(n, i)
		if err != nil {
			return err
		}
		if len(states) == 0 || states[len(states)-1] == "FAULT" {
			return fmt.Errorf("%s.log has the states %v", keepalivedFile(n, i), states)
		}
	}
	return nil
}

func checkKeepalivedIsDead(n node) error {
	if left := onlab.FindProcesses("cmdline", n.file("keepalived-")); len(left) > 0 {
		return fmt.Errorf("%v outlived the power of %s", left, n)
	}
	return nil
}

// keepalivedTakeovers counts how often keepalived has become master on either node.
func (b *bench) keepalivedTakeovers() (count int, err error) {
	for _, n := range edgeNodes() {
		for i := range b.cases {
			states, err := keepalivedStates(n, i)
			if err != nil {
				return 0, err
			}
			count += strings.Count(strings.Join(states, " "), "MASTER")
		}
	}
	return count, nil
}
