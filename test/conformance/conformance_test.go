//go:build conformance

// Package conformance runs Gateway API's own tests against Berth, as a client on the lab's LAN.
// Run it with `make conformance`; the script beside this file lists the settings.
package conformance

import (
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/go-logr/logr"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"
	"sigs.k8s.io/gateway-api/apis/v1alpha2"
	"sigs.k8s.io/gateway-api/apis/v1alpha3"
	reportv1 "sigs.k8s.io/gateway-api/conformance/apis/v1"
	"sigs.k8s.io/gateway-api/conformance/tests"
	"sigs.k8s.io/gateway-api/conformance/utils/config"
	suitekubernetes "sigs.k8s.io/gateway-api/conformance/utils/kubernetes"
	"sigs.k8s.io/gateway-api/conformance/utils/suite"
	"sigs.k8s.io/gateway-api/pkg/features"
	"sigs.k8s.io/yaml"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/version"
	"github.com/berth-lb/berth/test/onlab"
)

const (
	reportFile = "dist/conformance.yaml"
	// These are as in testdata/setup.yaml, where no pool has the unusable address.
	className       = "berth"
	usableAddress   = "198.18.0.250"
	unusableAddress = "198.18.0.251"
)

// TestMain refuses to run anywhere but on the lab's LAN: the suite deletes things, and sends to its addresses.
func TestMain(m *testing.M) {
	if !onlab.Inside() {
		fmt.Fprintln(os.Stderr, "these tests run only inside the lab; use make conformance")
		os.Exit(1)
	}
	log.SetLogger(logr.Discard())
	os.Exit(m.Run())
}

func TestConformance(t *testing.T) {
	profiles := []suite.ConformanceProfile{
		suite.GatewayHTTPConformanceProfile,
		suite.GatewayGRPCConformanceProfile,
		suite.GatewayTLSConformanceProfile,
		suite.GatewayTCPConformanceProfile,
		suite.GatewayUDPConformanceProfile,
	}
	chosen := slices.DeleteFunc(slices.Clone(tests.ConformanceTests), func(test suite.ConformanceTest) bool {
		return slices.Contains(test.Features, features.SupportMesh)
	})
	only := os.Getenv("ONLY")
	if only == "http-core" {
		profiles = profiles[:1]
	}
	coreOnly := only == "core" || only == "http-core"
	if coreOnly {
		chosen = coreTests(profiles...)
	}
	names := strings.FieldsFunc(os.Getenv("RUN"), func(r rune) bool { return strings.ContainsRune(", |", r) })
	if len(names) > 0 {
		chosen = named(t, chosen, names)
	}

	options := labOptions(t)
	for _, profile := range profiles {
		options.ConformanceProfiles = append(options.ConformanceProfiles, profile.Name)
	}
	// The suite leaves out a test whose feature the class does not advertise, and its report does not count that one.
	inexpressible := inexpressibleFeatures(os.Getenv("CHANNEL"))
	options.Hook = func(test *testing.T, which suite.ConformanceTest, _ *suite.ConformanceTestSuite) {
		if test.Skipped() && !inexpressible.HasAny(which.Features...) {
			t.Errorf("%s did not run; it needs the features %v", which.ShortName, which.Features)
		}
	}
	// The features are read from the class's status, so it must have one first.
	suitekubernetes.GWCMustHaveAcceptedConditionTrue(t, options.Client, options.TimeoutConfig, className)
	run, err := suite.NewConformanceTestSuite(options)
	must(t, err)
	run.Setup(t, chosen)
	// This returns only once the parallel tests have ended too.
	t.Run("suite", func(t *testing.T) { must(t, run.Run(t, chosen)) })
	if !coreOnly && inexpressible.Len() == 0 && (len(names) == 0 || slices.Contains(names, "HTTPRouteRetry")) {
		t.Run("RetryFailedAttempts", func(t *testing.T) { retryFailedAttempts(t, run) })
	}
	if len(names) > 0 {
		return
	}

	report, err := run.Report()
	must(t, err)
	slices.SortFunc(report.ProfileReports, func(a, b reportv1.ProfileReport) int { return strings.Compare(a.Name, b.Name) })
	text, err := yaml.Marshal(report)
	must(t, err)
	must(t, os.WriteFile(reportFile, text, 0o644))
	for _, profile := range profiles {
		expectCore(t, report, profile)
	}
	if !coreOnly {
		expectExtendedHTTP(t, report, inexpressible)
	}
}

func named(t *testing.T, all []suite.ConformanceTest, names []string) []suite.ConformanceTest {
	var chosen []suite.ConformanceTest
	for _, name := range names {
		i := slices.IndexFunc(all, func(test suite.ConformanceTest) bool { return test.ShortName == name })
		if i < 0 {
			t.Fatalf("RUN names %q, which is not among the tests; use a short name such as HTTPRouteSimpleSameNamespace", name)
		}
		chosen = append(chosen, all[i])
	}
	return chosen
}

// labOptions names no features, so that the suite takes those that the class advertises. The timeouts are the suite's own.
func labOptions(t *testing.T) suite.ConformanceOptions {
	rest, err := onlab.AdminConfig()
	must(t, err)
	api, err := client.New(rest, client.Options{})
	must(t, err)
	// The suite makes a client for each test, with the default scheme that this one has too.
	must(t, gatewayv1.Install(api.Scheme()))
	must(t, v1alpha2.Install(api.Scheme()))
	must(t, v1alpha3.Install(api.Scheme()))
	must(t, apiextensionsv1.AddToScheme(api.Scheme()))
	clientset, err := kubernetes.NewForConfig(rest)
	must(t, err)
	address := func(value string) []gatewayv1.GatewaySpecAddress {
		return []gatewayv1.GatewaySpecAddress{{Type: ptr.To(gatewayv1.IPAddressType), Value: value}}
	}
	return suite.ConformanceOptions{
		Client:     api,
		Clientset:  clientset,
		RestConfig: rest,
		ManifestFS: []fs.FS{manifests(t), os.DirFS(".")},
		ConfigurableOptions: suite.ConfigurableOptions{
			GatewayClassName: className,
			// The suite keeps nearly all its Gateways in one namespace.
			NamespaceAnnotations: map[string]string{
				berthv1.AnnotationMaxLoadBalancers: "100", berthv1.AnnotationMaxProxies: "200",
				berthv1.AnnotationMaxProxyCPU: "10", berthv1.AnnotationMaxProxyMemory: "32Gi",
			},
			// The base resources stay to be looked at; the script removes them before the next run.
			CleanupTestResources:     true,
			TimeoutConfig:            config.DefaultTimeoutConfig(),
			UsableNetworkAddresses:   address(usableAddress),
			UnusableNetworkAddresses: address(unusableAddress),
			Implementation: reportv1.Implementation{
				Organization: "berth-lb",
				Project:      "berth",
				URL:          "https://github.com/berth-lb/berth",
				Version:      version.Release,
				Contact:      []string{"https://github.com/berth-lb/berth/issues"},
			},
		},
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
