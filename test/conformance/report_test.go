//go:build conformance

package conformance

import (
	"slices"
	"testing"

	"k8s.io/apimachinery/pkg/util/sets"
	reportv1 "sigs.k8s.io/gateway-api/conformance/apis/v1"
	"sigs.k8s.io/gateway-api/conformance/tests"
	"sigs.k8s.io/gateway-api/conformance/utils/suite"
	"sigs.k8s.io/gateway-api/pkg/features"
)

// extendedHTTPFeatures is the number that the docs state. Another release of the suite may have more.
const extendedHTTPFeatures = 38

// inexpressibleFeatures are those whose field the channel's CRDs lack.
func inexpressibleFeatures(channel string) suite.FeaturesSet {
	if channel != "standard" {
		return nil
	}
	return sets.New(features.SupportHTTPRouteRetry, features.SupportHTTPRouteRetryBackendTimeout,
		features.SupportHTTPRouteRetryConnectionError)
}

// coreTests are the tests that are core in at least one of the profiles.
func coreTests(profiles ...suite.ConformanceProfile) []suite.ConformanceTest {
	return slices.DeleteFunc(slices.Clone(tests.ConformanceTests), func(test suite.ConformanceTest) bool {
		return !slices.ContainsFunc(profiles, func(profile suite.ConformanceProfile) bool {
			return profile.CoreFeatures.HasAll(test.Features...)
		})
	})
}

func reportOn(t *testing.T, report *reportv1.ConformanceReport, profile suite.ConformanceProfile) reportv1.ProfileReport {
	i := slices.IndexFunc(report.ProfileReports, func(r reportv1.ProfileReport) bool { return r.Name == string(profile.Name) })
	if i < 0 {
		t.Fatalf("the report has no profile %s", profile.Name)
	}
	return report.ProfileReports[i]
}

func expectCore(t *testing.T, report *reportv1.ConformanceReport, profile suite.ConformanceProfile) {
	core, all := reportOn(t, report, profile).Core, len(coreTests(profile))
	t.Logf("%s: %d of %d core tests passed", profile.Name, core.Passed, all)
	if core.Result != reportv1.Success || int(core.Passed) != all {
		t.Errorf("%s: not every core test passed; failed: %v, skipped: %v", profile.Name, core.FailedTests, core.SkippedTests)
	}
}

func expectExtendedHTTP(t *testing.T, report *reportv1.ConformanceReport, inexpressible suite.FeaturesSet) {
	profile := suite.GatewayHTTPConformanceProfile
	extended := reportOn(t, report, profile).Extended
	if extended == nil {
		t.Fatalf("%s: no extended test ran", profile.Name)
	}
	t.Logf("%s: %d extended tests passed, with %d of %d features advertised",
		profile.Name, extended.Passed, len(extended.SupportedFeatures), profile.ExtendedFeatures.Len())
	if extended.Result != reportv1.Success {
		t.Errorf("%s: not every extended test passed; failed: %v, skipped: %v", profile.Name, extended.FailedTests, extended.SkippedTests)
	}
	if want := extendedHTTPFeatures - inexpressible.Len(); len(extended.SupportedFeatures) != want {
		t.Errorf("%s: want %d extended features; the class does not advertise %v", profile.Name, want, extended.UnsupportedFeatures)
	}
}
