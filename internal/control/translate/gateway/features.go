package gateway

import (
	"slices"
	"strings"

	"sigs.k8s.io/gateway-api/pkg/features"
)

// Features are what a GatewayClass of the builtin provider advertises, sorted. The conformance suite tests just these.
func Features() []string {
	return slices.Sorted(slices.Values(texts([]features.FeatureName{
		features.SupportGateway, features.SupportReferenceGrant, features.SupportListenerSet,
		features.SupportHTTPRoute, features.SupportGRPCRoute, features.SupportTLSRoute, features.SupportTCPRoute, features.SupportUDPRoute,
		features.SupportBackendTLSPolicy, features.SupportBackendTLSPolicySANValidation,

		features.SupportGatewayPort8080, features.SupportGatewayStaticAddresses, features.SupportGatewayAddressEmpty, features.SupportGatewayInfrastructure,
		features.SupportGatewayHTTPListenerIsolation, features.SupportGatewayHTTPSListenerDetectMisdirectedRequests,
		features.SupportGatewayBackendClientCertificate, features.SupportGatewayFrontendClientCertificateValidation,
		features.SupportGatewayFrontendClientCertificateValidationInsecureFallback,

		features.SupportHTTPRouteMethodMatching, features.SupportHTTPRouteQueryParamMatching, features.SupportHTTPRouteDestinationPortMatching,
		features.SupportHTTPRouteParentRefPort, features.SupportHTTPRouteNamedRouteRule, features.SupportHTTPRouteCORS,
		features.SupportHTTPRouteResponseHeaderModification, features.SupportHTTPRouteBackendRequestHeaderModification,
		features.SupportHTTPRoutePortRedirect, features.SupportHTTPRouteSchemeRedirect, features.SupportHTTPRoutePathRedirect,
		features.SupportHTTPRoute303RedirectStatusCode, features.SupportHTTPRoute307RedirectStatusCode, features.SupportHTTPRoute308RedirectStatusCode,
		features.SupportHTTPRouteHostRewrite, features.SupportHTTPRoutePathRewrite,
		features.SupportHTTPRouteRequestMirror, features.SupportHTTPRouteRequestMultipleMirrors, features.SupportHTTPRouteRequestPercentageMirror,
		features.SupportHTTPRouteRequestTimeout, features.SupportHTTPRouteBackendTimeout,
		features.SupportHTTPRouteRetry, features.SupportHTTPRouteRetryBackendTimeout, features.SupportHTTPRouteRetryConnectionError,
		features.SupportHTTPRouteBackendProtocolH2C, features.SupportHTTPRouteBackendProtocolWebSocket,

		features.SupportGRPCRouteNamedRouteRule, features.SupportTLSRouteModeTerminate, features.SupportTLSRouteModeMixed,
	})))
}

// featuresOf leaves out retries where the API server would drop their field.
func featuresOf(objects Objects) []string {
	return slices.DeleteFunc(Features(), func(name string) bool {
		return !objects.RetryField && strings.HasPrefix(name, string(features.SupportHTTPRouteRetry))
	})
}
