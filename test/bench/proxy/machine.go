//go:build linux

package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// prepareNetwork sets up loopback.
// It refuses a network namespace that is in use, because it changes settings and the proxies listen on every address.
func prepareNetwork() error {
	interfaces, err := net.Interfaces()
	if err != nil {
		return err
	}
	for _, each := range interfaces {
		if each.Flags&net.FlagUp != 0 {
			return fmt.Errorf("interface %s is up, so this network namespace is not fresh; run make bench ONLY=proxy", each.Name)
		}
	}
	loopback, err := netlink.LinkByName("lo")
	if err != nil {
		return err
	}
	// Without TIME_WAIT, one contender's closed connections leave the next its full range of ports.
	return errors.Join(netlink.LinkSetUp(loopback), os.WriteFile("/proc/sys/net/ipv4/tcp_max_tw_buckets", []byte("0"), 0))
}

// splitCores moves this process, and so the load and the backend, to one core, and returns another for the proxies.
func splitCores(ctx context.Context) (string, error) {
	var allowed unix.CPUSet
	if err := unix.SchedGetaffinity(0, &allowed); err != nil {
		return "", err
	}
	var cores []string
	for core := 0; len(cores) < allowed.Count(); core++ {
		if allowed.IsSet(core) {
			cores = append(cores, strconv.Itoa(core))
		}
	}
	if len(cores) < 2 {
		return "", fmt.Errorf("only core %s may be used; the benchmark needs two", cores[0])
	}
	_, err := output(ctx, "taskset", "--all-tasks", "--cpu-list", "--pid", cores[0], strconv.Itoa(os.Getpid()))
	return cores[1], err
}

func output(ctx context.Context, program string, args ...string) (string, error) {
	printed, err := exec.CommandContext(ctx, program, args...).CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("%s: %w: %s", program, err, printed)
	}
	return string(printed), nil
}

// process is a server that runs as one process.
type process struct {
	command *exec.Cmd
	log     string
	ended   chan struct{}
}

func startProcess(log string, argv ...string) (*process, error) {
	file, err := os.Create(log)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	p := &process{command: exec.Command(argv[0], argv[1:]...), log: log, ended: make(chan struct{})}
	p.command.Stdout, p.command.Stderr = file, file
	p.command.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if err := p.command.Start(); err != nil {
		return nil, err
	}
	go func() {
		_ = p.command.Wait()
		close(p.ended)
	}()
	return p, nil
}

func (p *process) kill() {
	_ = p.command.Process.Kill()
	<-p.ended
}

// await repeats a check until it passes, the process ends or a minute is over.
func (p *process) await(ctx context.Context, check func() error) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	for {
		err := check()
		if err == nil {
			return nil
		}
		select {
		case <-time.After(50 * time.Millisecond):
			continue
		case <-p.ended:
		case <-ctx.Done():
		}
		return p.withLogTail(err)
	}
}

// withLogTail adds the end of the log to an error.
func (p *process) withLogTail(err error) error {
	log, _ := os.ReadFile(p.log)
	return fmt.Errorf("%w; the server's log ends:\n%s", err, bytes.TrimSpace(log[max(0, len(log)-1500):]))
}

// cpuTime is what all threads have used, in user space and in the kernel.
func (p *process) cpuTime() (time.Duration, error) {
	// This is how clock_getcpuclockid names another process's clock. It counts nanoseconds, where /proc counts ticks.
	clock := ^int32(p.command.Process.Pid)<<3 | 2
	var used unix.Timespec
	if err := unix.ClockGettime(clock, &used); err != nil {
		return 0, fmt.Errorf("read the CPU time: %w", err)
	}
	return time.Duration(used.Nano()), nil
}

// residentBytes is the RSS in bytes.
func (p *process) residentBytes() (int, error) {
	rollup, err := os.ReadFile(fmt.Sprintf("/proc/%d/smaps_rollup", p.command.Process.Pid))
	if err != nil {
		return 0, err
	}
	_, rest, _ := strings.Cut(string(rollup), "\nRss:")
	var kibibytes int
	if _, err := fmt.Sscan(rest, &kibibytes); err != nil {
		return 0, fmt.Errorf("read the RSS: %w", err)
	}
	return kibibytes << 10, nil
}
