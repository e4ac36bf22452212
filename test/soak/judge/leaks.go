package judge

import (
	"fmt"
	"time"
)

// Usage is the resource usage of one process. A zero field was not measured.
type Usage struct {
	// Role is "operator", "speaker" or "proxy".
	Role, Pod         string
	Goroutines, Files int
	// MemoryKiB is resident and anonymous, so the program's own file does not count.
	MemoryKiB int
	Age       time.Duration
}

func (u Usage) String() string {
	text := u.Pod + ":"
	if u.Goroutines > 0 {
		text += fmt.Sprintf(" %d goroutines", u.Goroutines)
	}
	if u.Files > 0 {
		text += fmt.Sprintf(" %d files %.1f MiB after %s", u.Files, float64(u.MemoryKiB)/1024, u.Age)
	}
	return text
}

// RecordBaseline records a process's usage near the start of the run. Pods are replaced during a run, so the baseline
// is kept for each role, as the largest value seen.
func (j *Judge) RecordBaseline(u Usage) {
	highest := j.baseline[u.Role]
	j.baseline[u.Role] = Usage{
		Goroutines: max(highest.Goroutines, u.Goroutines),
		Files:      max(highest.Files, u.Files),
		MemoryKiB:  max(highest.MemoryKiB, u.MemoryKiB),
	}
}

// CheckUsage records a breach if an idle process uses much more than its role's baseline. Memory may double, as Go's
// heap does between two collections.
func (j *Judge) CheckUsage(at time.Time, u Usage) {
	baseline := j.baseline[u.Role]
	spareGoroutines := 20
	spareFiles := 20
	spareKiB := 8 << 10
	switch u.Role {
	case "operator":
		// Every speaker and proxy may by now be fed by one replica.
		spareGoroutines = 80
		spareFiles = 40
		spareKiB = 16 << 10
	case "proxy":
		// The clients that waited out a failover arrive at once, and their backend connections are kept for a minute.
		spareFiles = 100
	}
	for _, measure := range []struct {
		unit                   string
		got, baseline, highest int
	}{
		{"goroutines", u.Goroutines, baseline.Goroutines, baseline.Goroutines + spareGoroutines},
		{"open files", u.Files, baseline.Files, baseline.Files + spareFiles},
		{"KiB", u.MemoryKiB, baseline.MemoryKiB, 2*baseline.MemoryKiB + spareKiB},
	} {
		if measure.got > measure.highest {
			j.RecordBreach(NoLeak, at, u.Pod+"'s "+measure.unit, "it has %d; a %s had %d at the start, and may have %d",
				measure.got, u.Role, measure.baseline, measure.highest)
		}
	}
}
