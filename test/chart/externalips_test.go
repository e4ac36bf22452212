package chart

import "testing"

func TestExternalIPsAreRestrictedUnlessThatIsTurnedOff(t *testing.T) {
	// A null stands for values that an earlier release saved.
	cases := map[string]bool{"externalIPs.restrict=true": true, "externalIPs=null": true, "externalIPs.restrict=false": false}
	for value, want := range cases {
		objects := render(t, value)
		for _, kind := range []string{"ValidatingAdmissionPolicy", "ValidatingAdmissionPolicyBinding", "ClusterRole"} {
			_, found := objects[kind+"/berth-external-ips"]
			if found != want {
				t.Errorf("with %s, the %s is there: %t", value, kind, found)
			}
		}
	}
}
