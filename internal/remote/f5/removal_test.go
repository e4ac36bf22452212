package f5

import (
	"testing"

	"github.com/berth-lb/berth/internal/control/remoteapi"
	"github.com/berth-lb/berth/test/bigip"
)

func TestAnOverloadedDeviceIsNotTakenToHaveRemovedATenant(t *testing.T) {
	t.Parallel()
	device, desired := bigip.Start(t), shop(newPair(t), "shop.test")
	driver := connect(t, device)
	must(t, syncTo(t.Context(), driver, desired))

	device.SetOverloaded(true)
	checkFault(t, driver.Remove(t.Context(), desired.Owner), remoteapi.ReasonBusy, "overloaded")
	checkEqual(t, "tenants during the overload", len(device.Tenants()), 1)

	device.SetOverloaded(false)
	must(t, driver.Remove(t.Context(), desired.Owner))
	checkEqual(t, "tenants afterwards", len(device.Tenants()), 0)
}

func TestAnOverloadedDeviceIsNotWrittenToUnchecked(t *testing.T) {
	t.Parallel()
	device, desired := bigip.Start(t), shop(newPair(t), "shop.test")
	ours, err := tenantOf(desired.Owner)
	must(t, err)
	device.Declare(t, ours.name, foreignTenant)
	foreign := device.Declaration(ours.name)

	device.SetOverloaded(true)
	checkFault(t, syncTo(t.Context(), connect(t, device), desired), remoteapi.ReasonBusy, "overloaded")
	checkEqual(t, "the tenant that is not Berth's", device.Declaration(ours.name), foreign)
}

// A leader that crashes can leave a task running that creates the tenant. One 404 about that task does not prove that it has ended.
func TestRemoveWaitsForARunningTaskWhicheverRequestGetsA404(t *testing.T) {
	t.Parallel()
	schema, desired := bigip.LoadSchema(t), shop(newPair(t), "shop.test")
	ours, err := tenantOf(desired.Owner)
	must(t, err)
	content, _, err := render(desired)
	must(t, err)
	path, body, err := declarationRequest(ours, content, "")
	must(t, err)
	for step := 1; step <= 4; step++ {
		device := bigip.StartWith(t, schema)
		driver := connect(t, device)
		device.Inject(bigip.Fault{Kind: bigip.Slow, Step: 1})
		_, err := driver.call(t.Context(), "POST", path, body)
		must(t, err)
		device.InjectAlso(bigip.Fault{Kind: bigip.Starting, Step: step})
		if driver.Remove(t.Context(), desired.Owner) != nil {
			must(t, driver.Remove(t.Context(), desired.Owner))
		}
		device.Settle()
		if len(device.Tenants()) > 0 {
			t.Errorf("after a 404 to request %d, Remove succeeded and the device serves %v", step, device.Tenants())
		}
	}
}
