package doctor_test

import (
	"strings"
	"testing"
	"time"

	"github.com/berth-lb/berth/internal/inspect/doctor"
	"github.com/berth-lb/berth/internal/inspect/overview"
	"github.com/berth-lb/berth/internal/standalone"
	"github.com/berth-lb/berth/internal/standalone/manifest"
)

func TestFromObjects(t *testing.T) {
	const stray = `apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: stray}
spec:
  ingressClassName: gone
  defaultBackend: {service: {name: store, port: {number: 80}}}
`
	for extra, want := range map[string]string{"": "", stray: doctor.IngressUnserved} {
		set, err := manifest.Load([]string{"../../../examples/standalone", "-"}, strings.NewReader(extra))
		if err != nil {
			t.Fatal(err)
		}
		objects, resolution := standalone.Resolve(set)
		findings, got := doctor.ExamineObjects(objects, resolution, overview.Live{Now: time.Now()}), ""
		for _, finding := range findings {
			got += finding.Check
		}
		if got != want {
			t.Errorf("want %q, got %v", want, findings)
		}
	}
}
