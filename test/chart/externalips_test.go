package chart

import (
	"strings"
	"testing"
)

func TestExternalIPsAreRestrictedUnlessThatIsTurnedOff(t *testing.T) {
	cases := map[string]bool{"externalIPs.restrict=true": true, "externalIPs.restrict=false": false}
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

func TestValuesThatDoNotSayWhetherToRestrictExternalIPsAreRefused(t *testing.T) {
	for _, value := range []string{"externalIPs=null", "externalIPs.restrict=null"} {
		output, err := template(value).CombinedOutput()
		if err == nil || !strings.Contains(string(output), "missing property") {
			t.Errorf("with %s, Helm ended with %v and printed:\n%.500s", value, err, output)
		}
	}
}
