package cli

import (
	"testing"

	"github.com/berth-lb/berth/test/apiserver"
)

func TestDoctorScripts(t *testing.T) {
	runScripts(t, "testdata/doctor", "KUBECONFIG="+apiserver.Start(t, false).Kubeconfig)
}
