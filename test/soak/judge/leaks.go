package judge

import (
	"fmt"
	"time"
)

// Usage is what one process has. Zero means that it was not measured.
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

// Usual notes what a process had near the start. Pods come and go, so each is later held to the largest of its role.
func (j *Judge) Usual(u Usage) {
	most := j.usual[u.Role]
	j.usual[u.Role] = Usage{Goroutines: max(most.Goroutines, u.Goroutines), Files: max(most.Files, u.Files), MemoryKiB: max(most.MemoryKiB, u.MemoryKiB)}
}

// Uses judges a process at rest. Memory may double, as Go's heap does between two collections.
func (j *Judge) Uses(at time.Time, u Usage) {
	usual, spare, spareFiles, spareKiB := j.usual[u.Role], 20, 20, 8<<10
	switch u.Role {
	case "operator":
		// Every speaker and proxy may by now be fed by one replica.
		spare, spareFiles, spareKiB = 80, 40, 16<<10
	case "proxy":
		// The clients that waited out a failover arrive at once, and their backend connections are kept for a minute.
		spareFiles = 100
	}
	for _, measure := range []struct {
		unit             string
		got, usual, most int
	}{
		{"goroutines", u.Goroutines, usual.Goroutines, usual.Goroutines + spare},
		{"open files", u.Files, usual.Files, usual.Files + spareFiles},
		{"KiB", u.MemoryKiB, usual.MemoryKiB, 2*usual.MemoryKiB + spareKiB},
	} {
		if measure.got > measure.most {
			j.Broke(NoLeak, at, u.Pod+"'s "+measure.unit, "it has %d; a %s had %d at the start, and may have %d", measure.got, u.Role, measure.usual, measure.most)
		}
	}
}
