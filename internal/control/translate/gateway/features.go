package gateway

import (
	"slices"

	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"
	"sigs.k8s.io/gateway-api/pkg/features"
)

// featuresOf returns the features that a GatewayClass of the builtin provider advertises, sorted.
// The conformance suite tests exactly these features.
func featuresOf(objects Objects) []gatewayv1.SupportedFeature {
	names := []features.FeatureName{
		features.SupportGateway,
		features.SupportReferenceGrant,
		features.SupportListenerSet,
		features.SupportHTTPRoute,
		features.SupportGRPCRoute,
		features.SupportTLSRoute,
		features.SupportTCPRoute,
		features.SupportUDPRoute,
		features.SupportBackendTLSPolicy,
		features.SupportBackendTLSPolicySANValidation,

		features.SupportGatewayPort8080,
		features.SupportGatewayStaticAddresses,
		features.SupportGatewayAddressEmpty,
		features.SupportGatewayInfrastructure,
		features.SupportGatewayHTTPListenerIsolation,
		features.SupportGatewayHTTPSListenerDetectMisdirectedRequests,
		features.SupportGatewayBackendClientCertificate,
		features.SupportGatewayFrontendClientCertificateValidation,
		features.SupportGatewayFrontendClientCertificateValidationInsecureFallback,

		features.SupportHTTPRouteMethodMatching,
		features.SupportHTTPRouteQueryParamMatching,
		features.SupportHTTPRouteDestinationPortMatching,
		features.SupportHTTPRouteParentRefPort,
		features.SupportHTTPRouteNamedRouteRule,
		features.SupportHTTPRouteCORS,
		features.SupportHTTPRouteResponseHeaderModification,
		features.SupportHTTPRouteBackendRequestHeaderModification,
		features.SupportHTTPRoutePortRedirect,
		features.SupportHTTPRouteSchemeRedirect,
		features.SupportHTTPRoutePathRedirect,
		features.SupportHTTPRoute303RedirectStatusCode,
		features.SupportHTTPRoute307RedirectStatusCode,
		features.SupportHTTPRoute308RedirectStatusCode,
		features.SupportHTTPRouteHostRewrite,
		features.SupportHTTPRoutePathRewrite,
		features.SupportHTTPRouteRequestMirror,
		features.SupportHTTPRouteRequestMultipleMirrors,
		features.SupportHTTPRouteRequestPercentageMirror,
		features.SupportHTTPRouteRequestTimeout,
		features.SupportHTTPRouteBackendTimeout,
		features.SupportHTTPRouteBackendProtocolH2C,
		features.SupportHTTPRouteBackendProtocolWebSocket,

		features.SupportGRPCRouteNamedRouteRule,
		features.SupportTLSRouteModeTerminate,
		features.SupportTLSRouteModeMixed,
	}
	// Without the field in the CRD, the API server would drop a route's retry settings.
	if objects.RetryField {
		names = append(names,
			features.SupportHTTPRouteRetry, features.SupportHTTPRouteRetryBackendTimeout, features.SupportHTTPRouteRetryConnectionError)
	}
	slices.Sort(names)
	return mapSlice(names, func(name features.FeatureName) gatewayv1.SupportedFeature {
		return gatewayv1.SupportedFeature{Name: gatewayv1.FeatureName(name)}
	})
}
