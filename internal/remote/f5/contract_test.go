package f5

import (
	"net/netip"
	"os"
	"testing"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/control/remoteapi"
	"github.com/berth-lb/berth/internal/routing/capability"
	"github.com/berth-lb/berth/test/bigip"
	"github.com/berth-lb/berth/test/contract"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestContract(t *testing.T) {
	t.Parallel()
	p, _ := capability.Named("f5")
	if os.Getenv("BERTH_TEST_F5_URL") != "" {
		contract.RunRemote(t, p, realDevice)
		return
	}
	schema := bigip.LoadSchema(t)
	contract.RunRemote(t, p, func(t *testing.T) contract.Remote {
		device := bigip.StartWith(t, schema)
		t.Cleanup(func() {
			if refusals, left := device.Refusals(), device.Tenants(); len(refusals)+len(left) > 0 {
				t.Errorf("the device refused %.2000q, and still has %q", refusals, left)
			}
		})
		return contract.Remote{Driver: connect(t, device), Address: netip.MustParseAddr("127.77.5.1")}
	})
}

func realDevice(t *testing.T) contract.Remote {
	setting := func(name string) string {
		value := os.Getenv("BERTH_TEST_F5_" + name)
		if value == "" {
			t.Fatalf("BERTH_TEST_F5_%s is not set; docs/reference/f5.md says what a real device needs", name)
		}
		return value
	}
	ca, err := os.ReadFile(setting("CA_FILE"))
	must(t, err)
	address, err := netip.ParseAddr(setting("ADDRESS"))
	must(t, err)
	driver, err := New(berthv1.F5{URL: setting("URL")}, remoteapi.Credentials{
		Username: setting("USERNAME"),
		Password: []byte(setting("PASSWORD")),
		CA:       ca,
	})
	must(t, err)
	t.Cleanup(driver.Close)
	return contract.Remote{Driver: driver, Address: address, Real: true}
}

// connect returns a driver for the device that polls and retries with no delay.
func connect(t *testing.T, device *bigip.Device) *Driver {
	driver, err := New(device.Settings("east"), device.Credentials())
	must(t, err)
	driver.Pace.Poll, driver.Pace.Retry = 0, 0
	t.Cleanup(driver.Close)
	return driver
}
