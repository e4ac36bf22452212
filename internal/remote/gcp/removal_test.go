package gcp

import (
	"strings"
	"testing"

	"github.com/berth-lb/berth/internal/control/remoteapi"
	"github.com/berth-lb/berth/test/gce"
)

func TestRemoveEndsOnlyOnListsThatAreComplete(t *testing.T) {
	f := start(t)
	f.sync(shop(t))
	const kind = "compute#addressList"
	for name, reply := range map[string]gce.Resource{
		"a reply that is no list": {},
		"a partial list":          {"kind": kind, "warning": gce.Resource{"code": "PARTIAL_SUCCESS"}},
		"an unreachable scope":    {"kind": kind, "warning": gce.Resource{"code": "UNREACHABLE"}},
		"an unreachable zone":     {"kind": kind, "unreachables": []string{"zones/us-east1-b"}},
	} {
		f.SetFaults(func(call gce.Call) gce.Fault {
			switch {
			case !strings.HasSuffix(strings.ToLower(call.ID), "list"):
				return gce.Fault{}
			case reply["unreachables"] != nil && !strings.HasSuffix(call.ID, "aggregatedList"):
				return gce.Fault{Reply: gce.Resource{"kind": kind}}
			}
			return gce.Fault{Reply: reply}
		})
		t.Run(name, func(t *testing.T) {
			checkFault(t, f.driver.Remove(t.Context(), owner()), remoteapi.ReasonUnreachable, "not a complete list")
		})
	}
	f.SetFaults(nil)
	must(t, f.driver.Remove(t.Context(), owner()))
	checkEqual(t, "what is left", f.Resources(), nil)
}

func TestADeletionThatGets404IsNotTakenForDone(t *testing.T) {
	f := start(t)
	f.sync(shop(t))
	f.SetFaults(func(call gce.Call) gce.Fault {
		if call.Write {
			return gce.Fault{Failure: gce.NotFound}
		}
		return gce.Fault{}
	})
	if f.driver.Remove(t.Context(), owner()) == nil {
		t.Errorf("Remove succeeded, and the project still has %v", f.Resources())
	}
}
