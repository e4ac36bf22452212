package gcp

import (
	"net/netip"
	"os"
	"strings"
	"testing"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/control/remoteapi"
	"github.com/berth-lb/berth/internal/routing/capability"
	"github.com/berth-lb/berth/test/contract"
	"github.com/berth-lb/berth/test/gce"
)

func TestContract(t *testing.T) {
	t.Parallel()
	gcp, _ := capability.Named("gcp")
	if os.Getenv("BERTH_TEST_GCP_PROJECT") != "" {
		contract.RunRemote(t, gcp, realProject)
		return
	}
	groups := 0
	contract.RunRemote(t, gcp, func(t *testing.T) contract.Remote {
		project := gce.Start(t)
		settings, machine := project.Settings("contract"), remoteapi.Machine{}
		groups++
		if groups%2 == 0 { // Every second group of tests uses VM endpoints instead of hybrid ones.
			settings.HybridZone = ""
			machine = remoteapi.Machine{Project: gce.ProjectID, Zone: gce.Zone, Name: "node"}
			project.AddMachine(machine.Zone, machine.Name, netip.MustParseAddr("127.0.0.1"))
		}
		t.Cleanup(func() { checkEqual(t, "what is left", project.Resources(), nil) })
		d, err := New(settings, project.Credentials())
		must(t, err)
		t.Cleanup(d.Close)
		return contract.Remote{Driver: d, Machine: machine}
	})
}

func realProject(t *testing.T) contract.Remote {
	settings := berthv1.GCP{
		Project:    os.Getenv("BERTH_TEST_GCP_PROJECT"),
		Network:    os.Getenv("BERTH_TEST_GCP_NETWORK"),
		HybridZone: os.Getenv("BERTH_TEST_GCP_HYBRID_ZONE"),
		Endpoint:   publicEndpoint,
	}
	zone, name, onMachine := strings.Cut(os.Getenv("BERTH_TEST_GCP_MACHINE"), "/")
	key, err := os.ReadFile(os.Getenv("BERTH_TEST_GCP_KEY_FILE"))
	if err != nil || settings.Network == "" || onMachine == (settings.HybridZone != "") {
		t.Fatalf("set BERTH_TEST_GCP_KEY_FILE (%v), BERTH_TEST_GCP_NETWORK, "+
			"and either BERTH_TEST_GCP_HYBRID_ZONE or BERTH_TEST_GCP_MACHINE (ZONE/NAME)", err)
	}
	d, err := New(settings, remoteapi.Credentials{ServiceAccountKey: key})
	must(t, err)
	t.Cleanup(d.Close)
	return contract.Remote{Driver: d, Machine: remoteapi.Machine{Project: settings.Project, Zone: zone, Name: name}, Real: true}
}
