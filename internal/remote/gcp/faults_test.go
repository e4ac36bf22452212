package gcp

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/berth-lb/berth/internal/control/remoteapi"
	"github.com/berth-lb/berth/test/gce"
)

// retryThroughFaults repeats action until it succeeds. Each distinct API call fails the first time that it is made. If
// crash is set, each failure also stops the driver, and a new driver takes over.
func (f *fixture) retryThroughFaults(fault gce.Fault, crash bool, action func(context.Context) error) {
	f.t.Helper()
	defer f.SetFaults(nil)
	seen := map[string]bool{}
	for range 200 {
		ctx, cancel := context.WithCancel(f.t.Context())
		f.SetFaults(func(call gce.Call) gce.Fault {
			key := call.ID + call.Target
			if seen[key] || fault.InOperation && !call.Write {
				return gce.Fault{}
			}
			seen[key] = true
			if crash {
				cancel()
			}
			return fault
		})
		err := action(ctx)
		cancel()
		if err == nil {
			f.SetFaults(nil)
			if len(seen) < 8 {
				f.t.Fatalf("only %d calls met the fault", len(seen))
			}
			return
		}
		// TestLastingFaultIsExplained checks the reason.
		checkFault(f.t, err, reasonOf(f.t, err), "Google Cloud")
		if crash {
			f.restart()
		}
	}
	f.t.Fatal("it does not converge")
}

// runLifecycle creates, changes and removes a load balancer while the fault hits every call once.
func (f *fixture) runLifecycle(fault gce.Fault, crash bool) {
	var given []string
	for _, desired := range []remoteapi.Desired{shop(f.t), changedShop(f.t)} {
		f.retryThroughFaults(fault, crash, func(ctx context.Context) error {
			result, err := f.driver.Sync(ctx, desired)
			for _, address := range result.Addresses {
				given = append(given, address.String())
			}
			return err
		})
		f.checkConverged(desired)
	}
	checkEqual(f.t, "the addresses that were given", slices.Compact(given), []string{
		f.Get(resourcePath(addresses, "ipv4"))["address"].(string),
	})
	f.retryThroughFaults(fault, crash, func(ctx context.Context) error { return f.driver.Remove(ctx, owner()) })
	checkEqual(f.t, "what is left", f.Resources(), nil)
}

func TestEachFaultAtEachStep(t *testing.T) {
	t.Parallel()
	for failure := range expectedFaults() {
		for _, fault := range []gce.Fault{{}, {After: true}, {InOperation: true}, {InOperation: true, After: true}} {
			fault.Failure = failure
			if failure != gce.Dropped || !fault.InOperation {
				t.Run(fmt.Sprintf("%+v", fault), func(t *testing.T) { start(t).runLifecycle(fault, false) })
			}
		}
	}
}

func TestCrashAtEachStep(t *testing.T) {
	t.Parallel()
	for _, after := range []bool{false, true} {
		t.Run(fmt.Sprint("after=", after), func(t *testing.T) {
			start(t).runLifecycle(gce.Fault{Failure: gce.Dropped, After: after}, true)
		})
	}
}

func TestRemoveAfterAnUnfinishedSync(t *testing.T) {
	f, desired := start(t), shop(t)
	requests, _, err := DryRun(f.driver.settings, desired)
	must(t, err)
	for last := range requests {
		ctx, cancel := context.WithCancel(t.Context())
		writes := 0
		f.SetFaults(func(call gce.Call) gce.Fault {
			if call.Write {
				writes++
				if writes > last {
					cancel()
					return gce.Fault{Failure: gce.Dropped, After: true}
				}
			}
			return gce.Fault{}
		})
		_, err := f.driver.Sync(ctx, desired)
		cancel()
		checkFault(t, err, remoteapi.ReasonUnreachable, "")
		f.SetFaults(nil)
		f.restart()
		must(t, f.driver.Remove(t.Context(), owner()))
		checkEqual(t, fmt.Sprint("what is left after write ", last), f.Resources(), nil)
	}
}

// expectedFaults maps each simulated failure to the reason and a fragment of the message that the driver must report.
func expectedFaults() map[gce.Failure][2]string {
	return map[gce.Failure][2]string{
		gce.Dropped:          {remoteapi.ReasonUnreachable, "can reach the API"},
		gce.Unavailable:      {remoteapi.ReasonUnreachable, "status 503"},
		gce.RateLimited:      {remoteapi.ReasonBusy, "rate limit"},
		gce.RateLimited403:   {remoteapi.ReasonBusy, "rate limit"},
		gce.QuotaExceeded:    {remoteapi.ReasonQuota, "BACKEND_SERVICES"},
		gce.NotReady:         {remoteapi.ReasonBusy, "under way"},
		gce.InUse:            {remoteapi.ReasonConflict, "still uses that resource"},
		gce.StaleFingerprint: {remoteapi.ReasonBusy, "changed the resource at the same time"},
		gce.PolicyViolated:   {remoteapi.ReasonRefused, "constraints/compute.restrictLoadBalancerCreationForTypes"},
		gce.TooLarge:         {remoteapi.ReasonRefused, "too large"},
		gce.Forbidden:        {remoteapi.ReasonCredentials, "compute.urlMaps.create"},
		gce.Unauthorized:     {remoteapi.ReasonCredentials, "access token"},
	}
}

// The simulator's messages quote the token and the request, which here has a private key.
func TestLastingFaultIsExplained(t *testing.T) {
	f, desired := start(t), shop(t)
	for failure, want := range expectedFaults() {
		for _, inOperation := range []bool{false, true} {
			f.SetFaults(func(call gce.Call) gce.Fault {
				if call.ID != "compute.sslCertificates.insert" {
					return gce.Fault{}
				}
				return gce.Fault{Failure: failure, InOperation: inOperation}
			})
			result, err := f.driver.Sync(t.Context(), desired)
			checkFault(t, err, want[0], want[1])
			if len(result.Addresses) != 1 || !strings.Contains(err.Error(), "sslCertificates/berth-") {
				t.Errorf("%s: got addresses %v and %q, want one and the certificate's name", failure, result.Addresses, err)
			}
		}
	}
}

func TestLostReplyIsNotDoneTwice(t *testing.T) {
	f, desired, seen := start(t), shop(t), map[string]bool{}
	f.SetFaults(func(call gce.Call) gce.Fault {
		if key := call.ID + call.Target; call.Write && !seen[key] {
			seen[key] = true
			return gce.Fault{Failure: gce.Unavailable, After: true}
		}
		return gce.Fault{}
	})
	f.sync(desired)
	// Without its request ID, the second try of an insert would be refused, and the driver would read again.
	readings := slices.DeleteFunc(f.Calls(), func(call gce.Call) bool { return call.ID != "compute.globalAddresses.list" })
	if len(readings) != 1 {
		t.Errorf("the project was read %d times, want once", len(readings))
	}
	f.checkConverged(desired)
}

func TestSpentQuotaStopsOnlyWhatNeedsIt(t *testing.T) {
	f, desired := start(t), shop(t)
	f.sync(desired)
	f.SetQuota("backendServices", len(f.all(services)))
	group, renewed := f.all(groups)[0], newPair(t)
	desired.Table.Backends["web"] = backend(9)
	desired.Table.Backends["api"] = backend(8)
	desired.Table.Certificates["default"] = renewed
	addRoute(desired, "api.test", "/", "api")
	_, err := f.driver.Sync(t.Context(), desired)
	checkFault(t, err, remoteapi.ReasonQuota, "backendServices/")
	checkEqual(t, "the members", f.Endpoints(group), []string{"192.0.2.9:8080"})
	checkEqual(t, "the certificates", f.all(certificates), []string{
		resourcePath(certificates, "cert-"+digest(string(renewed.Chain))),
	})
	f.SetQuota("backendServices", 10)
	f.sync(desired)
	f.checkConverged(desired)
}
