//go:build linux

package rig

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth-lb/berth/test/onlab"
)

// ReadNumbers returns the numbers that follow a key, which begins a line of the file.
func ReadNumbers(file, key string) ([]int64, error) {
	content, err := os.ReadFile(file)
	if err != nil {
		return nil, err
	}
	for line := range strings.Lines(string(content)) {
		fields := strings.Fields(line)
		if len(fields) == 0 || fields[0] != key {
			continue
		}
		var numbers []int64
		for _, field := range fields {
			if number, err := strconv.ParseInt(field, 10, 64); err == nil {
				numbers = append(numbers, number)
			}
		}
		if len(numbers) > 0 {
			return numbers, nil
		}
	}
	return nil, fmt.Errorf("%s has no number for %s", file, key)
}

// PeakRSS is the most bytes that a ready pod's process has had resident.
func PeakRSS(pod corev1.Pod) (int64, error) {
	process, err := onlab.ProcessOf(pod)
	if err != nil {
		return 0, err
	}
	kibibytes, err := ReadNumbers(process+"/status", "VmHWM:")
	if err != nil {
		return 0, err
	}
	return kibibytes[0] << 10, nil
}

// Tally is two counters that only grow, of which one is part of the other.
type Tally struct{ part, whole int64 }

// ShareSince returns how much part has grown since before, as a fraction of how much whole has grown.
func (t Tally) ShareSince(before Tally) float64 {
	return float64(t.part-before.part) / float64(max(t.whole-before.whole, 1))
}

// BusyTicks returns the busy ticks and the total ticks of all cores.
func BusyTicks() (Tally, error) {
	const idle, waiting, counted = 3, 4, 8 // The columns after these repeat earlier ones.
	columns, err := ReadNumbers("/proc/stat", "cpu")
	if err != nil {
		return Tally{}, err
	}
	var all int64
	for _, ticks := range columns[:counted] {
		all += ticks
	}
	return Tally{part: all - columns[idle] - columns[waiting], whole: all}, nil
}

// ThrottledPeriods returns the scheduling periods in which a container hit its CPU limit, and the total periods.
func ThrottledPeriods(process string) (Tally, error) {
	file := process + "/root/sys/fs/cgroup/cpu.stat"
	if _, err := os.Stat(file); err != nil {
		file = process + "/root/sys/fs/cgroup/cpu/cpu.stat" // cgroup v1
	}
	throttled, throttledErr := ReadNumbers(file, "nr_throttled")
	all, allErr := ReadNumbers(file, "nr_periods")
	if err := errors.Join(throttledErr, allErr); err != nil {
		return Tally{}, err
	}
	return Tally{part: throttled[0], whole: all[0]}, nil
}
